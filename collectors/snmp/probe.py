"""For `tmsrd check --probe`: binds and reads every counter once, as a poll would."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tmsrd.components import EdgePort
from tmsrd.names import first_few
from tmsrd.network import Network
from tmsrd.setup.probing import Finding, Probe, Verdict
from tmsrd.setup.survey import Role

from .binding import Binding, Source, bind
from .config import DeviceSection
from .poller import DOWN, SHORTEST_GAP_S, top_speed, wrap_s
from .ports import Ports, read_ports
from .rates import Rate
from .session import Answer, Session
from .sums import Sum, sums_of, to_readings
from .varbinds import COUNTER32, COUNTER64, unpack_index
from .visits import visit


@dataclass(frozen=True)
class Visit:
    findings: Sequence[Finding]
    sound: set[Sum]  # the sums to which this device gives its whole part
    edge_ports: Sequence[EdgePort]


def probe(devices: Sequence[DeviceSection], network: Network, named_ports: Sequence[EdgePort]) -> Probe:
    findings: list[Finding] = []
    edge_ports: list[EdgePort] = []
    whole: dict[Sum, bool] = {}
    for device, found in zip(devices, visit(devices, partial(_try, network)), strict=True):
        if isinstance(found, str):
            nodes = {counter.edge_of for counter in device.counters}
            as_named = [port for port in named_ports if port.host == device.host and port.node in nodes]
            found = Visit([Finding(device.label, found, Verdict.FAILED)], set(), as_named)
        findings += found.findings
        edge_ports += found.edge_ports
        for counter in device.counters:
            for total in sums_of(counter).values():
                whole[total] = whole.get(total, True) and total in found.sound
    return Probe(findings, to_readings(0, {total: Rate(0, 0) for total in whole if whole[total]}, network), edge_ports)


async def _try(network: Network, session: Session, device: DeviceSection) -> Visit:
    binding = await bind(session, device.counters)
    sources = {source for members in binding.members.values() for source in members.values()}
    answers = await session.get(sorted({oid for source in sources for oid in source.oids if oid}))
    for total, members in list(binding.members.items()):
        if fault := next(filter(None, (_fault(source, answers) for source in members.values())), None):
            binding.fail(total, fault)
    spoilt: dict[str, list[str]] = {}
    for total, fault in binding.faults.items():
        spoilt.setdefault(fault, []).append(str(total))
    findings = [
        Finding(device.label, f"no reading of {first_few(totals)}: {fault}", Verdict.FAILED)
        for fault, totals in spoilt.items()
    ] or [Finding(device.label, f"answers, with {len(sources)} counter(s) in {len(binding.members)} sum(s)")]
    # On these devices, every port is either an edge port or a link.
    if not any(one.edge_of or (one.link and one.link[0] in network.transit) for one in device.counters):
        return Visit(findings, set(binding.members), [])
    ports = await read_ports(session)
    findings += [Finding(device.label, note, Verdict.NOTE) for note in _notes(device, binding, ports)]
    edge_ports = [
        EdgePort(node, device.host, ports.interfaces.by_index[index].name)
        for node, indexes in _edges(device, binding, ports).items()
        for index in indexes
        if ports.is_up(index)
    ]
    return Visit(findings, set(binding.members), edge_ports)


def _fault(source: Source, answers: Mapping[bytes, Answer]) -> str | None:
    tag = answers[source.octets].tag
    if tag == COUNTER64 or (source.status and answers[source.status].value in DOWN):
        return None
    if tag != COUNTER32:
        return f"{source.label} is no counter on this device. Choose another."
    if wrap_s(top_speed(source, answers)) <= SHORTEST_GAP_S:
        return f"{source.label} has 32 bits, and may wrap between polls. Use SNMP 2c or 3, or give its `max_bps`."
    return None


def _edges(device: DeviceSection, binding: Binding, ports: Ports) -> dict[str, list[int]]:
    """The interfaces that each node's patterns stand for."""
    edges = {}
    for counter in device.counters:
        if counter.edge_of and (members := binding.members.get(sums_of(counter)["in"])):
            indexes = {unpack_index(octets)[-1] for octets in members}
            edges[counter.edge_of] = sorted(indexes & ports.interfaces.by_index.keys())
    return edges


def _notes(device: DeviceSection, binding: Binding, ports: Ports) -> Iterator[str]:
    interfaces = ports.interfaces

    def names(indexes: Sequence[int]) -> str:
        return first_few([interfaces.by_index[index].name for index in indexes])

    for node, indexes in _edges(device, binding, ports).items():
        live = [index for index in indexes if ports.is_up(index)]
        if odd := [index for index in live if ports.role(ports.outermost(index)) is not Role.TRAFFIC]:
            yield (
                f"the edge ports of {node} include {names(odd)}, whose traffic may be management or count twice. "
                "If so, `exclude` them."
            )
    known = set[int]()
    for counter in device.counters:
        if counter.edge_of or counter.uplink_of or counter.link:
            known = known.union(interfaces.choose(counter), *map(interfaces.named, counter.exclude))
    covered = {ports.outermost(index) for index in known}
    if rest := [
        top for top in ports.tops if top not in covered and ports.role(top) is Role.TRAFFIC and ports.is_up(top)
    ]:
        yield (
            f"up, but in no total or link: {names(rest)}. "
            "Add those that are edge ports, or the totals are too low. `exclude` the others."
        )
