"""The `collectors.capture` section."""

from typing import Literal

from pydantic import Field

from ..flow.config import ViewSection


class CaptureSection(ViewSection):
    interface: str | None = Field(None, min_length=1)  # the offline commands need none
    capture_filter: str | None = None
    display_filter: str | None = None
    addresses: Literal["inner", "outer"] = "outer"
