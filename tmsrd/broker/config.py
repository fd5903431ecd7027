"""The keys that say how to reach a broker. Each section that needs one extends `BrokerSection`."""

import ssl
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from tmsrd.config.fields import FilePath, KeyFault, Name, Secret, Section

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
MAX_LOGIN_BYTES = 65_535  # MQTT 5, 1.5.4 and 1.5.6
MIN_PART_BYTES = 8_000  # holds one pair, however long the names
MAX_PART_BYTES = 268_000_000  # MQTT 5, 2.1.4: a packet is under 256 MiB
NEEDS = {"password": "username", "key_file": "cert_file", "key_password": "cert_file"}


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: bool

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(url: Any) -> Address:
    """No message quotes the URL, since it may hold a password."""
    if "@" in str(url):
        raise ValueError("must not hold a user name or password. Give them as `username` and `password`.")
    try:
        parts = urlsplit(str(url))
        port, host = parts.port, parts.hostname or ""
        host.encode("idna")  # as the resolver will
        if host and port != 0 and parts.path in ("", "/") and not parts.query and not parts.fragment:
            return Address(host, port or DEFAULT_PORTS[parts.scheme], parts.scheme == "mqtts")
    except (KeyError, ValueError):
        pass
    raise ValueError("must be mqtts://HOST[:PORT], or mqtt://HOST[:PORT] for a broker without TLS.")


class BrokerSection(Section):
    url: Annotated[Address, PlainValidator(_address, json_schema_input_type=str)]
    username: str | None = None
    password: Secret | None = None
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    key_password: Secret | None = None
    version: Annotated[
        Literal["auto", "5", "3.1.1"], BeforeValidator(str, json_schema_input_type=Literal["auto", 5, "5", "3.1.1"])
    ] = "auto"
    client_id: Name | None = None

    @model_validator(mode="after")
    def _check_broker(self) -> Self:
        for key, needed in NEEDS.items():
            if getattr(self, key) is not None and not getattr(self, needed):
                raise KeyFault(f"needs a `{needed}` beside it.", (key,))
        for key, text in ("username", self.username), ("password", self.password and self.password.get_secret_value()):
            if len(str(text).encode(errors="replace")) > MAX_LOGIN_BYTES:
                raise KeyFault(f"is longer than the {MAX_LOGIN_BYTES} bytes that MQTT carries.", (key,))
        for key in "ca_file", "cert_file":
            if getattr(self, key) and not self.url.tls:
                raise KeyFault("has no effect without TLS. Start the `url` with mqtts://, or remove this.", (key,))
        if self.ca_file or self.cert_file:
            self.tls_context()
        return self

    def tls_context(self) -> ssl.SSLContext:
        """Verifies the broker's certificate and host name. The files are read anew, so a renewal needs no restart."""
        for key in "ca_file", "cert_file", "key_file":
            try:
                if path := getattr(self, key):
                    path.open("rb").close()
            except OSError as error:
                raise KeyFault(f"cannot read {path}: {error.strerror}.", (key,)) from None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except ssl.SSLError:
            raise KeyFault(
                f"{self.ca_file} holds no certificate in PEM form. Name the broker's CA certificate.", ("ca_file",)
            ) from None
        if self.cert_file:
            # Given no password at all, OpenSSL would ask for one at the terminal.
            password = self.key_password.get_secret_value() if self.key_password else ""
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password)
            except (ssl.SSLError, ValueError):
                raise KeyFault(
                    f"cannot use {self.cert_file} with the key in {self.key_file or 'the same file'}. Both must be in "
                    "PEM form and belong together, and an encrypted key needs its `key_password`.",
                    ("cert_file",),
                ) from None
        return context


class PublisherSection(BrokerSection):
    max_part_bytes: int = Field(120_000, ge=MIN_PART_BYTES, le=MAX_PART_BYTES)  # AWS IoT takes 128 kB
