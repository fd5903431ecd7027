"""Options and arguments that several commands share."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

DEFAULT_CONFIG = Path("/etc/tmsrd/tmsrd.yaml")
# Whoever opens a file reports its faults, so that a missing config exits with 78 and a missing input with 1.
PATH = click.Path(path_type=Path, readable=False)


class _Time(click.ParamType):
    """ISO 8601, in UTC unless it has an offset, or Unix seconds. Gives Unix seconds."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = str(value).strip()
        if text.isdecimal() and len(text) in (9, 10):  # eight digits are an ISO date
            return int(text)
        try:
            moment = datetime.fromisoformat(text.upper())
        except ValueError:
            self.fail(f"{value!r} is not a time. Write it like 2026-03-04T12:00:00Z, or in Unix seconds.", param, ctx)
        return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


TIME = _Time()

config_option = click.option(
    "-c", "--config", "config_path", type=PATH, default=DEFAULT_CONFIG, show_default=True, help="The config file."
)
inputs_argument = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
