"""For `tmsrd init`: a device's ports, with their LLDP neighbours and IGP metrics."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from tmsrd.config.load import explain
from tmsrd.errors import TmsrdError
from tmsrd.setup.survey import Neighbour, Port, Survey

from .config import DeviceSection
from .igp import read_igp
from .interfaces import Interfaces
from .messages import DeviceFault
from .ports import column, read_ports
from .session import Session
from .varbinds import Value, pack, parse_oid, text
from .visits import visit

SYS_NAME = pack(parse_oid("1.3.6.1.2.1.1.5.0"))
# LLDP-MIB (IEEE 802.1AB). A neighbour's index is timeMark.localPort.number.
OWN_CHASSIS = pack(parse_oid("1.0.8802.1.1.2.1.3.2.0"))
OWN_PORT_ID, OWN_PORT_DESCRIPTION = (parse_oid(f"1.0.8802.1.1.2.1.3.7.1.{number}") for number in (3, 4))
FAR_CHASSIS, FAR_PORT_ID, FAR_NAME = (parse_oid(f"1.0.8802.1.1.2.1.4.1.1.{number}") for number in (5, 7, 9))
_SUB_INTERFACE = re.compile(r".+\.(?!32767$)\d+")  # Junos adds unit 32767 by itself
_ANY_COUNTER = {"interface": "*", "src": "*", "dst": "*"}  # a device's section must have one


def discover(devices: Sequence[Mapping[str, Any]]) -> list[Survey | str]:
    """Each device's survey, or why there is none. A device is its entry in the config, without `counters`."""
    try:
        sections = [DeviceSection.model_validate({**device, "counters": [_ANY_COUNTER]}) for device in devices]
    except ValidationError as error:  # its own text would quote the secrets
        key, message = explain(error.errors()[0])
        raise TmsrdError(f"the SNMP {key[0] if key else 'device'}: {message}") from None
    return visit(sections, _survey)


async def _survey(session: Session, _: DeviceSection) -> Survey:
    own = await session.get([SYS_NAME, OWN_CHASSIS])
    ports = await read_ports(session)
    interfaces = ports.interfaces
    if not interfaces.by_index:
        raise DeviceFault("shows no interfaces. Add IF-MIB to the SNMP view")
    neighbours, igp = await _neighbours(session, interfaces), await read_igp(session)
    within: dict[int, list[int]] = {}
    for index in interfaces.by_index:
        for holder in (index, *interfaces.holders(index)):
            within.setdefault(holder, []).append(index)
    parts = Counter(
        parent
        for index, parent in interfaces.parent.items()
        if _SUB_INTERFACE.fullmatch(interfaces.by_index[index].name)
    )

    def port(index: int, members: Sequence[int] = ()) -> Port:
        found = {igp.metrics[inner] for inner in within[index] if inner in igp.metrics}
        return Port(
            name=interfaces.by_index[index].name,
            description=interfaces.by_index[index].description,
            role=ports.role(index),
            up=ports.is_up(index),
            neighbours=tuple(one for inner in within[index] for one in neighbours.get(inner, ())),
            members=tuple(port(member) for member in members),
            sub_interfaces=parts[index],
            metric=found.pop() if len(found) == 1 else None,
            has_igp_neighbour=not igp.with_neighbours.isdisjoint(within[index]),
            addresses=tuple(one for inner in within[index] for one in igp.addresses.get(inner, ())),
        )

    tops = [port(index, ports.members.get(index, ())) for index in ports.tops]
    return Survey(text(own[SYS_NAME].value), tops, _octets(own[OWN_CHASSIS].value), neighbours.get(None, ()))


async def _neighbours(session: Session, interfaces: Interfaces) -> dict[int | None, list[Neighbour]]:
    """By ifIndex, or under None where that can't be told."""
    if not (chassis := await session.walk(FAR_CHASSIS)):
        return {}
    names, far_ports = await session.walk(FAR_NAME), await session.walk(FAR_PORT_ID)
    ids, descriptions = await column(session, OWN_PORT_ID), await column(session, OWN_PORT_DESCRIPTION)
    found: dict[int | None, list[Neighbour]] = {}
    for row, far in chassis.items():
        if len(row) == 3:
            index = _if_index(row[1], text(ids.get(row[1])), text(descriptions.get(row[1])), interfaces)
            neighbour = Neighbour(text(names.get(row)), _octets(far), text(far_ports.get(row)))
            found.setdefault(index, []).append(neighbour)
    return found


def _if_index(number: int, port_id: str, description: str, interfaces: Interfaces) -> int | None:
    """LLDP's port number is an ifIndex on some devices and a bridge port on others, so names come first."""
    for label in filter(None, (port_id, description)):
        for field in ("name", "long_name", "description"):
            fits = [port.index for port in interfaces.by_index.values() if getattr(port, field) == label]
            if len(fits) == 1:
                return fits[0]
    return number if port_id == str(number) and number in interfaces.by_index else None


def _octets(value: Value) -> bytes:
    return value if isinstance(value, bytes) else b""
