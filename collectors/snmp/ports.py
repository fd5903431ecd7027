"""Tells the ports that carry a device's traffic from its other interfaces."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tmsrd.setup.survey import Role

from .config import CounterSection
from .interfaces import IF_OPER_STATUS, IF_TYPE, LAG_TYPE, Interfaces, read_interfaces
from .session import Session
from .varbinds import Oid, Value

UP = 1
# IANAifType-MIB: Ethernet under its five numbers, serial lines, PPP and packet over SONET.
PHYSICAL_TYPES = (6, 7, 62, 69, 117, 22, 23, 171)
# Many agents call every interface Ethernet, so the names count too.
_LAG = re.compile(r"(ae|be|bundle-\w+?|po|port-?channel|eth-trunk|bridge-aggregation|bond|team|lagg?-?|reth)\d+", re.I)
_VIRTUAL = re.compile(
    r"(lo|loopback|vl|vlan|vlanif|irb|bvi?|br|virbr|docker|tun|tap|ifb|vqos|wg|vxlan|dummy|jsrv|cbp|pip)\d*"
    r"|(veth|br-|lt-|lc-|pfe-|pfh-|vcp-).*",
    re.I,
)
_MANAGEMENT = re.compile(
    r"(mgmt|mgt|management|meth|m-gigabit|oob|re\d:mgmt).*|(fxp|v?me|bme|ma|mg|(.*-)?ha)[\d/]*", re.I
)
_MANAGEMENT_LABEL = re.compile(r"\W*(mgmt|management|oob|out.of.band)\W*", re.I)
_JUNOS_PORT, _JUNOS_INTERNAL = re.compile(r"(ge|xe|et)-\d+/\d+/\d+"), re.compile(r"em\d+")
_WITH_DESCRIPTIONS = CounterSection(description=("*",), src="*", dst="*")


@dataclass(frozen=True)
class Ports:
    interfaces: Interfaces
    types: Mapping[int, Value]
    statuses: Mapping[int, Value]

    def is_up(self, index: int) -> bool:
        return self.statuses.get(index, UP) == UP

    def outermost(self, index: int) -> int:
        """The LAG or port that counts this interface's traffic. A VLAN that is stacked on ports counts only a part."""
        real = [holder for holder in self.interfaces.holders(index) if self.role(holder) is not Role.VIRTUAL]
        return real[-1] if real else index

    def role(self, index: int) -> Role:
        port = self.interfaces.by_index[index]
        if _MANAGEMENT.fullmatch(port.name) or _MANAGEMENT_LABEL.fullmatch(port.description):
            return Role.MANAGEMENT
        if _VIRTUAL.fullmatch(port.name) or (self._is_junos and _JUNOS_INTERNAL.fullmatch(port.name)):
            return Role.VIRTUAL
        if index in self.members:
            return Role.TRAFFIC
        if self.types.get(index) == LAG_TYPE or _LAG.fullmatch(port.name):
            return Role.BARE_LAG
        return Role.TRAFFIC if self.types.get(index) in (*PHYSICAL_TYPES, None) else Role.VIRTUAL

    @cached_property
    def tops(self) -> list[int]:
        """The interfaces that are no part of another."""
        return [index for index in sorted(self.interfaces.by_index) if self.outermost(index) == index]

    @cached_property
    def members(self) -> dict[int, Sequence[int]]:
        """Of each LAG."""
        members: dict[int, Sequence[int]] = {}
        for member, lag in sorted(self.interfaces.lag.items()):
            members[lag] = [*members.get(lag, ()), member]
        return members

    @cached_property
    def _is_junos(self) -> bool:
        return any(_JUNOS_PORT.fullmatch(name) for name in self.interfaces.by_name)


async def read_ports(session: Session) -> Ports:
    interfaces = await read_interfaces(session, [_WITH_DESCRIPTIONS])
    known = interfaces.by_index.keys()
    # ifStackTable may name rows that the view hides.
    parent, lag = (
        {inner: outer for inner, outer in holders.items() if {inner, outer} <= known}
        for holders in (interfaces.parent, interfaces.lag)
    )
    types, statuses = await column(session, IF_TYPE), await column(session, IF_OPER_STATUS)
    return Ports(Interfaces(interfaces.by_index, parent, lag), types, statuses)


async def column(session: Session, oid: Oid) -> dict[int, Value]:
    """A column of a table that one number indexes."""
    return {index[0]: value for index, value in (await session.walk(oid)).items() if len(index) == 1}
