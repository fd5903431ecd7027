"""Serves the daemon's metrics at /metrics, and its verdict at /healthz."""

from tmsrd.components import Site
from tmsrd.config.address import Address, Listen
from tmsrd.config.fields import Section
from tmsrd.estimate import Estimate


class PrometheusSection(Section):
    listen: Listen = Address("127.0.0.1", 9877)


class PrometheusPlugin:
    Config = PrometheusSection

    def __init__(self, config: PrometheusSection, site: Site) -> None:
        self._listen, self._name = config.listen, site.name

    def notes(self) -> list[str]:
        return [f"serves http://{self._listen}/metrics and /healthz"]

    def start(self) -> None:
        from tmsrd.health.serving import Server  # not above, to keep `tmsrd check` quick

        from .exposition import Exposition

        self._server = Server(self._listen, Exposition(self._name).app)
        self._server.start()

    def publish(self, estimate: Estimate) -> None:
        """The metrics are about the daemon. A matrix would be a series for every pair."""

    def stop(self) -> None:
        self._server.stop()
