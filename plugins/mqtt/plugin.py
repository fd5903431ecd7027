"""Which payload goes to which topic."""

import ssl
from collections.abc import Iterator
from typing import ClassVar
from urllib.parse import quote

from pydantic import BaseModel

from tmsrd.components import Site
from tmsrd.errors import ConfigError
from tmsrd.estimate import Estimate

from . import influx, payloads
from .config import MqttSection
from .connection import Connection


class MqttPlugin:
    Config: ClassVar[type[BaseModel]] = MqttSection
    _connection: Connection

    def __init__(self, config: MqttSection, site: Site) -> None:
        self._config, self._name = config, site.name
        self._root = f"tmsrd/{topic_level(site.name)}"
        if config.ca_file:
            self._tls()

    def start(self) -> None:
        client_id = self._config.client_id or f"tmsrd-{topic_level(self._name)}"
        self._connection = Connection(self._config, self._tls(), client_id, f"{self._root}/status")

    def publish(self, estimate: Estimate) -> None:
        for topic, payload in self.messages(estimate):
            self._connection.send(f"{self._root}/{topic}", payload, retain=topic == "summary")
        self._connection.flush()

    def stop(self) -> None:
        self._connection.close()

    def messages(self, estimate: Estimate) -> Iterator[tuple[str, bytes]]:
        """Topics below the root, with their payloads. The summary comes last, and so marks the interval complete."""
        name, limit = self._name, self._config.max_part_bytes
        for payload in payloads.coarse(name, estimate, limit):
            yield "coarse", payload
        for part, payload in enumerate(payloads.matrix(name, estimate, limit), 1):
            yield f"matrix/{part}", payload
        if self._config.node_topics:
            for row, node in enumerate(estimate.nodes):
                for payload in payloads.node(name, estimate, row, limit):
                    yield f"node/{topic_level(node)}", payload
        if self._config.influx:
            for payload in influx.payloads(name, estimate, limit):
                yield "influx", payload
        yield "summary", payloads.summary(name, estimate)

    def _tls(self) -> ssl.SSLContext | None:
        path = self._config.ca_file
        try:
            return ssl.create_default_context(cafile=path) if self._config.url.tls else None
        except OSError as error:
            cause = "it holds no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
            raise ConfigError(f"cannot use {path}: {cause}. Name the broker's CA certificate.", ("ca_file",)) from None


def topic_level(name: str) -> str:
    """Percent-encoded, since `/`, `+` and `#` have meanings in a topic."""
    return quote(name, safe="")
