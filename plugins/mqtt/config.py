"""The `plugins.mqtt` section."""

from dataclasses import dataclass
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import Field, PlainValidator, model_validator

from tmsrd.config.fields import FilePath, KeyFault, Name, Secret, Section

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
MIN_PART_BYTES = 8_000  # holds one pair, however long the names
MAX_PART_BYTES = 268_000_000  # MQTT 3.1.1, 2.2.3: a packet is under 256 MiB


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    tls: bool

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _broker(url: Any) -> Broker:
    """No message quotes the URL, since it may hold a password."""
    if "@" in str(url):
        raise ValueError("must not hold a user name or password. Give them as `username` and `password`.")
    try:
        parts = urlsplit(str(url))
        port, host = parts.port, parts.hostname or ""
        host.encode("idna")  # as the resolver will
        if host and port != 0 and parts.path in ("", "/") and not parts.query and not parts.fragment:
            return Broker(host, port or DEFAULT_PORTS[parts.scheme], parts.scheme == "mqtts")
    except (KeyError, ValueError):
        pass
    raise ValueError("must be mqtts://HOST[:PORT], or mqtt://HOST[:PORT] for a broker without TLS.")


class MqttSection(Section):
    url: Annotated[Broker, PlainValidator(_broker)]
    username: str | None = None
    password: Secret | None = None
    ca_file: FilePath | None = None
    client_id: Name | None = None
    max_part_bytes: int = Field(120_000, ge=MIN_PART_BYTES, le=MAX_PART_BYTES)
    node_topics: bool = False
    influx: bool = False

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.password is not None and not self.username:
            raise KeyFault("needs a `username` beside it.", ("password",))
        if self.ca_file and not self.url.tls:
            raise KeyFault("has no effect without TLS. Start the `url` with mqtts://, or remove this.", ("ca_file",))
        return self
