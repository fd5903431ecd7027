"""Finds the OIDs that the config's names stand for on a device, as it is now."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tmsrd.errors import suggest

from . import interfaces as mib
from .config import CounterSection
from .interfaces import Interfaces, matches, read_interfaces
from .session import Session
from .sums import Direction, Sum, sums_of
from .tables import TABLES
from .varbinds import Oid, Value, pack, text

OCTETS: dict[Direction, tuple[Oid, Oid]] = {
    "in": (mib.IF_IN_OCTETS, mib.IF_HC_IN_OCTETS),
    "out": (mib.IF_OUT_OCTETS, mib.IF_HC_OUT_OCTETS),
}
GUARDS = {"status": mib.IF_OPER_STATUS, "discontinuity": mib.IF_DISCONTINUITY_TIME}
SPEEDS = {"speed": mib.IF_SPEED, "high_speed": mib.IF_HIGH_SPEED}  # only a 32-bit counter needs them at every poll

PortSide = tuple[int, Direction]


class Source(NamedTuple):
    """One counter, and the objects that are read beside it. OIDs are packed, and empty where there is none."""

    label: str
    octets: bytes
    max_bps: float | None
    name: str = ""
    name_oid: bytes = b""  # must still read `name`, or the index has gone to something else
    speed: bytes = b""
    high_speed: bytes = b""
    status: bytes = b""
    discontinuity: bytes = b""

    @property
    def oids(self) -> tuple[bytes, ...]:
        """The guards come after the counter, so that they catch whatever happened before it was read."""
        return self.octets, self.speed, self.high_speed, self.status, self.discontinuity, self.name_oid


@dataclass
class Binding:
    """The counters in each sum. A sum that has a fault is left out: a part of it would be wrong."""

    members: dict[Sum, dict[bytes, Source]] = field(default_factory=dict)
    faults: dict[Sum, str] = field(default_factory=dict)
    speeds_bps: dict[bytes, float] = field(default_factory=dict)  # by counter; a change in one spoils no sum

    def add(self, total: Sum, sources: Sequence[Source]) -> None:
        if total not in self.faults:
            self.members.setdefault(total, {}).update({source.octets: source for source in sources})

    def fail(self, total: Sum, fault: str) -> None:
        self.faults[total] = fault
        self.members.pop(total, None)


async def bind(session: Session, counters: Sequence[CounterSection]) -> Binding:
    binding, ports = Binding(), Interfaces({}, {}, {})
    if any(counter.kind == "interface" or "ifIndex" in _index_of(counter) for counter in counters):
        ports = await read_interfaces(session, counters)
    await _bind_interfaces(binding, session, ports, [counter for counter in counters if counter.kind == "interface"])
    for kind in TABLES:
        if chosen := [counter for counter in counters if counter.kind == kind]:
            await _bind_table(binding, session, ports, chosen)
    for counter in counters:
        if counter.oid:
            label = ".".join(map(str, counter.oid))
            binding.add(sums_of(counter)["out"], [Source(label, pack(counter.oid), counter.max_bps)])
    return binding


def _index_of(counter: CounterSection) -> list[str]:
    return list(TABLES[counter.kind].index) if counter.kind in TABLES else []


def _unmatched_port(counter: CounterSection, ports: Interfaces) -> str | None:
    for pattern in counter.interface:
        if not ports.named(pattern):
            return f"no interface is called {pattern!r}. {suggest(pattern, ports.by_name)}"
    if (counter.interface or counter.description) and not ports.choose(counter):
        return f"no interface is left for {', '.join(counter.description or counter.interface)}. Check the patterns."
    return None


async def _bind_interfaces(
    binding: Binding, session: Session, ports: Interfaces, counters: Sequence[CounterSection]
) -> None:
    core = set[int]().union(*(ports.choose(counter) for counter in counters if counter.link or counter.uplink_of))
    chosen: dict[Sum, dict[PortSide, CounterSection]] = {}
    for counter in counters:
        indexes, fault = ports.choose(counter), _unmatched_port(counter, ports)
        if counter.edge_of and not fault:
            indexes -= core | ports.overlapping(indexes, core)
            fault = None if indexes else "its edge ports are all part of links or uplinks. Choose others."
        for direction, total in sums_of(counter).items():
            chosen.setdefault(total, {}).update({(index, direction): counter for index in indexes})
            if fault:
                binding.fail(total, fault)
    octets = await _octet_counters(session, {index for members in chosen.values() for index, _ in members})
    counting = {index for (index, _), (_, value) in octets.items() if value}
    kept = {total: ports.outermost({index for index, _ in members}, counting) for total, members in chosen.items()}
    _refuse_overlaps(binding, ports, counters, kept)
    sources = await _port_sources(session, ports, {side: column for side, (column, _) in octets.items()})
    speed_oids = {source.octets: pack((*mib.IF_HIGH_SPEED, index)) for (index, _), source in sources.items()}
    speeds = await session.get(sorted(set(speed_oids.values())))
    for oid, speed_oid in speed_oids.items():
        if isinstance(mbps := speeds[speed_oid].value, int):
            binding.speeds_bps[oid] = mbps * 1e6
    for total, members in chosen.items():
        counted = [(key, counter) for key, counter in members.items() if key[0] in kept[total]]
        binding.add(total, [sources[key]._replace(max_bps=counter.max_bps) for key, counter in counted])


def _refuse_overlaps(
    binding: Binding, ports: Interfaces, counters: Sequence[CounterSection], kept: dict[Sum, set[int]]
) -> None:
    """Fail the sums in which traffic would still count twice, or count for two nodes or two links."""
    for total, indexes in kept.items():
        if shared := ports.overlapping(indexes, indexes):
            names = " and ".join(sorted(ports.by_index[index].name for index in shared)[:4])
            binding.fail(total, f"{names} carry some of the same traffic. Choose the LAG, or only its members.")
    for role in ("edge_of", "uplink_of", "link"):
        owners = {getattr(counter, role): sums_of(counter) for counter in counters if getattr(counter, role)}
        for owner, totals in owners.items():
            own = kept[totals["in"]]
            others = set[int]().union(*(kept[rival["in"]] for name, rival in owners.items() if name != owner))
            if others and (shared := own & others or ports.overlapping(own, others)):
                name = ports.by_index[min(shared)].name
                for total in totals.values():
                    binding.fail(total, f"{name} is also under another `{role}`. Use `exclude` to give it to one.")


async def _octet_counters(session: Session, indexes: Iterable[int]) -> dict[PortSide, tuple[Oid, Value]]:
    """The column to read, with its value: the 64-bit one, unless only the 32-bit one counts."""
    sides = [(index, direction) for index in sorted(indexes) for direction in OCTETS]
    answers = await session.get([pack((*column, index)) for index, direction in sides for column in OCTETS[direction]])
    found = {}
    for index, direction in sides:
        narrow, wide = ((column, answers[pack((*column, index))].value) for column in OCTETS[direction])
        found[index, direction] = narrow if wide[1] is None or (narrow[1] and not wide[1]) else wide
    return found


async def _port_sources(session: Session, ports: Interfaces, columns: Mapping[PortSide, Oid]) -> dict[PortSide, Source]:
    """Each counter, with those of its guards that the device has."""
    wanted = {
        (index, direction): {
            name: pack((*guard, index))
            for name, guard in (GUARDS | (SPEEDS if column == OCTETS[direction][0] else {})).items()
        }
        for (index, direction), column in columns.items()
    }
    answers = await session.get(sorted({oid for guards in wanted.values() for oid in guards.values()}))
    sources = {}
    for (index, direction), guards in wanted.items():
        port = ports.by_index[index]
        present = {name: oid for name, oid in guards.items() if answers[oid].value is not None}
        label, octets = f"{port.name} ({direction})", pack((*columns[index, direction], index))
        sources[index, direction] = Source(label, octets, None, port.name, pack((*port.name_column, index)), **present)
    return sources


async def _bind_table(
    binding: Binding, session: Session, ports: Interfaces, counters: Sequence[CounterSection]
) -> None:
    kind, table = counters[0].kind, TABLES[counters[0].kind]
    rows = {index: table.fields(index) for index in await session.walk(table.octets)}
    for name, column in table.columns.items():
        values = await session.walk(column)
        for index, fields in rows.items():
            fields[name] = text(values.get(index))
    rows = {index: row for index, row in rows.items() if not any(row[k] in never for k, never in table.never.items())}
    if table.last_resort:
        first_choice = {index: row for index, row in rows.items() if not table.last_resort.items() <= row.items()}
        covered = {row["name"] for row in first_choice.values()}
        rows = {index: row for index, row in rows.items() if index in first_choice or row["name"] not in covered}

    def source(index: Oid, counter: CounterSection) -> Source:
        row = rows[index]
        found = Source(f"{kind} {row['name']}", pack((*table.octets, *index)), counter.max_bps)
        if port := ports.by_index.get(int(row.get("ifIndex") or 0)):
            name_oid = pack((*port.name_column, port.index))
            return found._replace(label=f"{found.label} on {port.name}", name_oid=name_oid, name=port.name)
        return found

    for counter in counters:
        total, among = sums_of(counter)["out"], rows
        if counter.filter:
            among = {index: row for index, row in among.items() if matches(row["filter"], counter.filter)}
        if counter.interface or counter.description:
            chosen = ports.choose(counter)
            among = {index: row for index, row in among.items() if _on_ports(int(row["ifIndex"] or 0), chosen, ports)}
        if fault := _unmatched_port(counter, ports):
            binding.fail(total, fault)
        for pattern in getattr(counter, kind):
            if found := [source(index, counter) for index, row in among.items() if matches(row["name"], [pattern])]:
                binding.add(total, found)
            elif not fault:
                hint = suggest(pattern, (row["name"] for row in among.values()))
                binding.fail(total, f"{table.title} has no {kind} {pattern!r}. {hint}")


def _on_ports(index: int, chosen: set[int], ports: Interfaces) -> bool:
    """Class counters sit on logical units, which a config may name by their port."""
    return index in chosen or not chosen.isdisjoint(ports.holders(index))
