"""A device's interfaces: choosing them by name, and knowing which carry the same traffic."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from .config import CounterSection
from .session import Session
from .varbinds import Oid, Value, parse_oid, text

IF_DESCR, IF_TYPE, IF_SPEED, IF_OPER_STATUS, IF_IN_OCTETS, IF_OUT_OCTETS = (
    (*parse_oid("1.3.6.1.2.1.2.2.1"), column) for column in (2, 3, 5, 8, 10, 16)
)
IF_NAME, IF_HC_IN_OCTETS, IF_HC_OUT_OCTETS, IF_HIGH_SPEED, IF_ALIAS, IF_DISCONTINUITY_TIME = (
    (*parse_oid("1.3.6.1.2.1.31.1.1.1"), column) for column in (1, 6, 10, 15, 18, 19)
)
IF_STACK_STATUS = parse_oid("1.3.6.1.2.1.31.1.2.1.3")  # .higher.lower
LAG_OF_PORT = parse_oid("1.2.840.10006.300.43.1.2.1.1.13")  # dot3adAggPortAttachedAggID
LAG_TYPE, VLAN_TYPES = 161, (135, 136)  # IANAifType-MIB
_SUB_INTERFACE = re.compile(r"(.+?)(?:\.\d+|-mpls layer)")


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Interface:
    index: int
    name: str
    name_column: Oid  # ifName, or ifDescr on a device without it
    long_name: str
    description: str


@dataclass(frozen=True)
class Interfaces:
    by_index: Mapping[int, Interface]
    parent: Mapping[int, int]  # of each sub-interface
    lag: Mapping[int, int]  # of each member port

    @cached_property
    def by_name(self) -> dict[str, list[int]]:
        named: dict[str, list[int]] = {}
        for port in self.by_index.values():
            named.setdefault(port.name, []).append(port.index)
        return named

    def named(self, pattern: str) -> set[int]:
        """A name as it stands wins over the same text as a pattern or as an ifDescr."""
        ports = self.by_index.values()
        return set(self.by_name.get(pattern, ())) or {
            port.index for port in ports if matches(port.name, [pattern]) or matches(port.long_name, [pattern])
        }

    def choose(self, counter: CounterSection) -> set[int]:
        """The interfaces that fit a counter's `interface` and `description`, less those in its `exclude`."""
        chosen = set().union(*map(self.named, counter.interface)) if counter.interface else set(self.by_index)
        if counter.description:
            chosen = {index for index in chosen if matches(self.by_index[index].description, counter.description)}
        excluded = set().union(*map(self.named, counter.exclude))
        return {index for index in chosen if index not in excluded and excluded.isdisjoint(self.holders(index))}

    def holders(self, index: int) -> list[int]:
        """The interfaces that count all of this one's traffic too: its parent port, that port's LAG, and so on."""
        chain = [index]
        while (outer := self.parent.get(chain[-1]) or self.lag.get(chain[-1])) and outer not in chain:
            chain.append(outer)
        return chain[1:]

    def outermost(self, chosen: set[int], counting: set[int]) -> set[int]:
        """`chosen` without those whose traffic another of them counts.

        A holder that has never counted gives way, as it may be only a name: PAN-OS has `tunnel` over `tunnel.1`.
        """
        chosen = chosen - ({holder for index in chosen for holder in self.holders(index)} - counting)
        return {index for index in chosen if not any(holder in chosen for holder in self.holders(index))}

    def overlapping(self, chosen: Iterable[int], others: Collection[int]) -> set[int]:
        """Those of `chosen` that share traffic with another interface in `others`."""
        around = {holder for other in others for holder in self.holders(other)}
        # A LAG's sub-interface and its member port share a part of their traffic, though neither holds the other.
        lags = {is_member: set[int]() for is_member in (False, True)}
        for other in others:
            lags[self._within_member(other)].update(self.holders(other))
        return {
            index
            for index in chosen
            if index in around
            or any(holder in others for holder in self.holders(index))
            or not lags[not self._within_member(index)].isdisjoint(self._lags_around(index))
        }

    def _within_member(self, index: int) -> bool:
        return any(port in self.lag for port in (index, *self.holders(index)))

    def _lags_around(self, index: int) -> list[int]:
        return [holder for holder in self.holders(index) if holder in self.lag.values()]


async def read_interfaces(session: Session, counters: Sequence[CounterSection]) -> Interfaces:
    async def column(oid: Oid) -> dict[int, Value]:
        return {index[0]: value for index, value in (await session.walk(oid)).items() if len(index) == 1}

    names, long_names = await column(IF_NAME), await column(IF_DESCR)
    descriptions = await column(IF_ALIAS) if any(counter.description for counter in counters) else {}
    ports = {}
    for index in names | long_names:
        name, long_name = text(names.get(index)), text(long_names.get(index))
        name_column = IF_NAME if name else IF_DESCR
        ports[index] = Interface(index, name or long_name, name_column, long_name, text(descriptions.get(index)))
    layers = [(index[0], index[1]) for index in await session.walk(IF_STACK_STATUS) if len(index) == 2 and all(index)]
    parent, lag = _nesting(ports, layers, await column(IF_TYPE) if layers else {})
    for index, attached in (await column(LAG_OF_PORT)).items():
        if isinstance(attached, int) and attached in ports and attached != index:
            lag[index] = attached
    return Interfaces(ports, parent, lag)


def _nesting(
    ports: Mapping[int, Interface], layers: Sequence[tuple[int, int]], types: Mapping[int, Value]
) -> tuple[dict[int, int], dict[int, int]]:
    """Each sub-interface's parent and each member's LAG, from names and from ifStackTable's (higher, lower) pairs."""
    index_of = {port.name: index for index, port in ports.items()}
    stems = {index: _SUB_INTERFACE.fullmatch(port.name) for index, port in ports.items()}
    parent = {index: index_of[stem[1]] for index, stem in stems.items() if stem and stem[1] in index_of}
    # Junos stacks logical units, such as ae0.0 on xe-0/0/0.0. It is their ports that form the LAG.
    pairs = {(parent.get(higher, higher), parent.get(lower, lower)) for higher, lower in layers}
    pairs = {(higher, lower) for higher, lower in pairs if higher != lower}
    width = Counter(higher for higher, _ in pairs)
    lag = {}
    for higher, lower in sorted(pairs):
        if types.get(higher) == LAG_TYPE or (width[higher] > 1 and types.get(higher) not in VLAN_TYPES):
            lag[lower] = higher
        elif width[higher] == 1:
            parent[higher] = lower
    return parent, lag
