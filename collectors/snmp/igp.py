"""For `tmsrd init`: each interface's addresses, IGP metric and IGP neighbours."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface

from .session import Session
from .varbinds import Oid, Value, parse_oid

IF_INDEX_OF_ADDRESS, MASK_OF_ADDRESS = (parse_oid(f"1.3.6.1.2.1.4.20.1.{number}") for number in (2, 3))  # RFC 4293
OSPF_METRIC = parse_oid("1.3.6.1.2.1.14.8.1.4")  # RFC 4750: .address.ifIndexIfUnnumbered.tos
OSPF_NEIGHBOUR_STATE = parse_oid("1.3.6.1.2.1.14.10.1.6")  # .itsAddress.ifIndexIfUnnumbered
ISIS_METRIC = parse_oid("1.3.6.1.2.1.138.1.4.1.1.3")  # RFC 4444, isisCircLevelWideMetric: .circuit.level
ISIS_NEIGHBOUR_STATE = parse_oid("1.3.6.1.2.1.138.1.6.1.1.2")  # .circuit.number
IF_INDEX_OF_CIRCUIT = parse_oid("1.3.6.1.2.1.138.1.3.2.1.2")


@dataclass(frozen=True)
class Igp:
    """All by ifIndex."""

    addresses: Mapping[int, list[IPv4Interface]]
    metrics: Mapping[int, int]  # IS-IS's at its highest level, or else OSPF's
    with_neighbours: set[Value]


async def read_igp(session: Session) -> Igp:
    owners, circuits = await session.walk(IF_INDEX_OF_ADDRESS), await session.walk(IF_INDEX_OF_CIRCUIT)
    addresses = _addresses(owners, await session.walk(MASK_OF_ADDRESS))
    rows = [(circuits.get(row[:1]), metric) for row, metric in sorted((await session.walk(ISIS_METRIC)).items())] or [
        (row[4] or owners.get(row[:4]), metric)
        for row, metric in (await session.walk(OSPF_METRIC)).items()
        if row[5:] == (0,)
    ]
    metrics = {index: one for index, one in rows if isinstance(index, int) and isinstance(one, int) and one}
    with_neighbours = {circuits.get(row[:1]) for row in await session.walk(ISIS_NEIGHBOUR_STATE)}
    for row in await session.walk(OSPF_NEIGHBOUR_STATE):
        with suppress(ValueError):
            far, (unnumbered,) = IPv4Address(bytes(row[:4])), row[4:]
            on_subnet = {index for index, own in addresses.items() if any(far in one.network for one in own)}
            with_neighbours |= {unnumbered} if unnumbered else on_subnet
    return Igp(addresses, metrics, with_neighbours)


def _addresses(owners: Mapping[Oid, Value], masks: Mapping[Oid, Value]) -> dict[int, list[IPv4Interface]]:
    found: dict[int, list[IPv4Interface]] = {}
    for row, index in owners.items():
        if isinstance(index, int) and isinstance(mask := masks.get(row), bytes):
            with suppress(ValueError):
                found.setdefault(index, []).append(IPv4Interface((bytes(row), str(IPv4Address(mask)))))
    return found
