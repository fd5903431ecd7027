"""Which payload goes to which topic."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from pydantic import BaseModel

from tmsrd.broker import readings_wire
from tmsrd.broker.messages import Message, topic_level, topic_root
from tmsrd.components import Gap, Site
from tmsrd.estimate import Estimate
from tmsrd.readings import Readings
from tmsrd.setup.probing import Finding, Probe

from . import influx, payloads
from .config import MqttSection

if TYPE_CHECKING:
    from .delivery import Delivery


class MqttPlugin:
    Config: ClassVar[type[BaseModel]] = MqttSection
    _delivery: "Delivery"

    def __init__(self, config: MqttSection, site: Site) -> None:
        self._config, self._site = config, site
        self._root, self._client_id = topic_root(site.name), f"tmsrd-{topic_level(site.name)}"

    def probe(self) -> Probe:
        from tmsrd.broker.probe import probe

        # Two levels, as `matrix/1` has: an ACL with `+` in place of `#` would let one level through.
        found = probe(self._config, self._client_id, write=f"{self._root}/probe/acl")
        return Probe([Finding(f"broker {self._config.url}", found)])

    def start(self) -> None:
        from .delivery import Delivery  # not above, to keep `tmsrd check` quick

        topics = [f"{self._root}/readings/999999", *map(self._node_topic, self._site.network.nodes)]
        self._delivery = Delivery(self._config, self._client_id, self._root, max(topics, key=len))

    def publish(self, estimate: Estimate) -> None:
        self._delivery.deliver(estimate.start, partial(self.parts, estimate), self.summary(estimate))

    def publish_readings(self, readings: Readings) -> None:
        self._delivery.deliver(readings.start, partial(self.parts_of_readings, readings))

    def publish_gap(self, gap: Gap) -> None:
        message = Message(f"{self._root}/missing", payloads.missing(self._site.name, gap))
        self._delivery.deliver(gap.start, lambda _: [message])

    def is_waiting(self) -> bool:
        return self._delivery.is_waiting

    def stop(self) -> None:
        self._delivery.stop()

    def parts(self, estimate: Estimate, limit: int) -> Iterator[Message]:
        name, root = self._site.name, self._root
        for payload in payloads.coarse(name, estimate, limit):
            yield Message(f"{root}/coarse", payload)
        matrix = payloads.binary_matrix if self._config.encoding == "binary" else payloads.matrix
        for part, payload in enumerate(matrix(name, estimate, limit), 1):
            yield Message(f"{root}/matrix/{part}", payload)
        if self._config.node_topics:
            for node, payload in payloads.nodes(name, estimate, limit):
                yield Message(self._node_topic(node), payload)
        if self._config.influx:
            for payload in influx.payloads(name, estimate, limit):
                yield Message(f"{root}/influx", payload)

    def summary(self, estimate: Estimate) -> Message:
        """It goes last, and so marks the interval's end."""
        return Message(f"{self._root}/summary", payloads.summary(self._site.name, estimate), retain=True)

    def parts_of_readings(self, readings: Readings, limit: int) -> Iterator[Message]:
        """Retained, since after a restart of the broker the sender may be back before the receiver is."""
        for part, payload in enumerate(readings_wire.cut(readings, self._site, limit), 1):
            yield Message(f"{self._root}/readings/{part}", payload, retain=True)

    def _node_topic(self, node: str) -> str:
        return f"{self._root}/node/{topic_level(node)}"
