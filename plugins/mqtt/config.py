"""The `plugins.mqtt` section."""

from typing import Literal

from tmsrd.broker.config import PublisherSection


class MqttSection(PublisherSection):
    encoding: Literal["json", "binary"] = "json"
    node_topics: bool = False
    influx: bool = False
