"""The `collectors.mqtt` section."""

from typing import Literal, Self

from pydantic import Field, model_validator

from tmsrd.broker.config import BrokerSection
from tmsrd.broker.messages import topic_root
from tmsrd.config.fields import EndName, KeyFault, Name, Seconds, Section
from tmsrd.errors import suggest

MAX_SENDERS = 1000


class MeasuredSection(Section):
    """A node, a group or `*` of whose traffic each of these senders sees a part."""

    of: EndName
    by: list[Name] = Field(min_length=1)
    origin: Literal["counter", "flow"] | None = None


class MqttSection(BrokerSection):
    senders: list[Name] = Field(min_length=1, max_length=MAX_SENDERS)
    wait: Seconds = Field(90, gt=0, le=7200)  # longer than a flow collector takes with its default active timeout
    measured: tuple[MeasuredSection, ...] = ()
    redundant: bool = False

    @property
    def topics(self) -> dict[str, str]:
        """The sender at each topic. A script publishes on it, and a daemon below it."""
        return {f"{topic_root(sender)}/readings": sender for sender in self.senders}

    @property
    def topic_filters(self) -> list[str]:
        return [f"{topic}/#" for topic in self.topics]

    @model_validator(mode="after")
    def _check_senders(self) -> Self:
        lists = {("senders",): self.senders} | {("measured", n, "by"): each.by for n, each in enumerate(self.measured)}
        for key, names in lists.items():
            for position, name in enumerate(names):
                if name not in self.senders:
                    raise KeyFault(f"{name!r} is not in `senders`. {suggest(name, self.senders)}", (*key, position))
                if name in names[:position]:
                    raise KeyFault(f"{name!r} is listed twice. Remove one.", (*key, position))
        for number, each in enumerate(self.measured):
            if any(one.of == each.of and one.origin == each.origin for one in self.measured[:number]):
                raise KeyFault(f"{each.of!r} is listed twice. Name all its senders in one entry.", ("measured", number))
        return self
