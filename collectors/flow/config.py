"""The `collectors.flow` section."""

from ipaddress import IPv4Address, IPv6Address, ip_address
from itertools import combinations
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, PlainValidator, model_validator

from tmsrd.config.address import parse_address
from tmsrd.config.fields import EndName, KeyFault, Seconds, Section

MAX_EXPORTERS = 8192
Address = IPv4Address | IPv6Address


class Endpoint(NamedTuple):
    address: Address
    port: int

    def __str__(self) -> str:
        return f"[{self.address}]:{self.port}" if self.address.version == 6 else f"{self.address}:{self.port}"


def _address(text: Any) -> Address:
    try:
        address = ip_address(str(text))
    except ValueError:
        raise ValueError(f"{text!r} is not an IP address. Give the one that the datagrams come from.") from None
    return getattr(address, "ipv4_mapped", None) or address


def _endpoint(text: Any) -> Endpoint:
    host, port = parse_address(text, '"0.0.0.0:2055" or "[::]:2055"')
    return Endpoint(ip_address(host), port)


class ViewSection(Section):
    """What an exporter or a mirror port sees."""

    covers: EndName
    sees: Literal["all", "between_groups"] = "all"


class ExporterSection(ViewSection):
    address: Annotated[Address, PlainValidator(_address)]
    edge_interfaces: Annotated[tuple[Annotated[int, Field(ge=0, lt=2**32)], ...], Field(min_length=1)] | None = None
    sampling_rate: float | None = Field(None, ge=1, le=2**32)
    covers_all_ports: bool = False  # whatever the SNMP section suggests


class FlowSection(Section):
    listen: tuple[Annotated[Endpoint, PlainValidator(_endpoint)], ...] = Field(
        (Endpoint(IPv4Address("0.0.0.0"), 2055),), min_length=1
    )
    active_timeout: Seconds = Field(60, ge=0, le=3600)
    exporters: tuple[ExporterSection, ...] = Field(min_length=1, max_length=MAX_EXPORTERS)

    @model_validator(mode="after")
    def _counts_nothing_twice(self) -> Self:
        for index, endpoint in enumerate(self.listen):
            if endpoint in self.listen[:index]:
                raise KeyFault(f"{endpoint} is listed twice. Remove one.", ("listen", index))
        by_address: dict[Address, list[int]] = {}
        sees: dict[str, str] = {}
        for index, exporter in enumerate(self.exporters):
            by_address.setdefault(exporter.address, []).append(index)
            if sees.setdefault(exporter.covers, exporter.sees) != exporter.sees:
                message = f"the exporters that cover {exporter.covers!r} form one cut. Give them the same `sees`."
                raise KeyFault(message, ("exporters", index, "sees"))
        for indexes in by_address.values():
            for earlier, later in combinations(indexes, 2):
                _check_shared_address(self.exporters[earlier], self.exporters[later], later)
        return self


def _check_shared_address(one: ExporterSection, other: ExporterSection, index: int) -> None:
    if one.covers == other.covers:
        message = f"{one.address} already covers {one.covers!r}. Merge the two entries."
        raise KeyFault(message, ("exporters", index, "address"))
    if not one.edge_interfaces or not other.edge_interfaces or set(one.edge_interfaces) & set(other.edge_interfaces):
        message = f"{one.address} is listed twice. Give each entry `edge_interfaces`, with none in common."
        raise KeyFault(message, ("exporters", index, "address"))
    if one.sampling_rate != other.sampling_rate:
        message = f"{one.address} is listed twice. Give both entries the same `sampling_rate`."
        raise KeyFault(message, ("exporters", index, "sampling_rate"))
