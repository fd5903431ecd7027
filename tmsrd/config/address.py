"""An address to listen on."""

from ipaddress import IPv4Address, IPv6Address
from typing import Annotated, Any, NamedTuple

from pydantic import PlainSerializer, PlainValidator

LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    host: str  # an IP address
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: Any, example: str) -> Address:
    host, _, port = str(text).rpartition(":")
    try:
        checked = IPv6Address(host[1:-1]) if host[:1] + host[-1:] == "[]" else IPv4Address(host)
        if 0 < int(port) < 65536:
            return Address(str(checked), int(port))
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not an address and a port. Write it like {example}.")


def _local_by_default(text: Any) -> Address:
    port = str(text).removeprefix("localhost:")
    return parse_address(f"{LOOPBACK}:{port}" if port.isdigit() else text, '"127.0.0.1:8080" or "[::1]:8080"')


# For a server. A bare port is on loopback.
Listen = Annotated[Address, PlainValidator(_local_by_default, json_schema_input_type=str | int), PlainSerializer(str)]
