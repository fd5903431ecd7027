"""The collector as the daemon sees it. What only `run` and `probe` need is imported there, to keep `check` quick."""

from typing import ClassVar

from pydantic import BaseModel

from tmsrd.broker.messages import topic_level
from tmsrd.components import Channel, Site
from tmsrd.errors import ConfigError
from tmsrd.setup.probing import Finding, Probe

from .config import MqttSection

HANDOVER_S, HANDOVER_S_PER_PAIR = 0.5, 3e-6  # to merge an interval and store it


class MqttCollector:
    Config: ClassVar[type[BaseModel]] = MqttSection

    def __init__(self, config: MqttSection, site: Site) -> None:
        if site.name in config.senders:
            key = ("senders", config.senders.index(site.name))
            raise ConfigError("is this daemon's own `name`. Give each daemon a name of its own.", key)
        self._config, self._site = config, site
        self._client_id = f"tmsrd-{topic_level(site.name)}-collector"

    @property
    def delay_s(self) -> float:
        return self._config.wait + HANDOVER_S + HANDOVER_S_PER_PAIR * len(self._site.network.nodes) ** 2

    @property
    def may_overlap(self) -> bool:
        return not self._config.redundant

    def probe(self) -> Probe:
        from tmsrd.broker.probe import probe

        found = probe(self._config, self._client_id, read=self._config.topic_filters)
        return Probe([Finding(f"broker {self._config.url}", found)])

    def run(self, channel: Channel) -> None:
        from .receiving import receive

        receive(self._config, self._site, self._client_id, channel)
