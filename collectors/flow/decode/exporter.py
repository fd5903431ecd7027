"""What is remembered of each exporter between datagrams."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ..faults import Fault, Faults
from .sampling import Rates
from .templates import Template

SFLOW, V5, V9, IPFIX = 0, 5, 9, 10  # the first two octets of a datagram
MAX_TEMPLATES = 4096  # for each exporter, as are the next three
MAX_TEMPLATE_FIELDS = 200_000
MAX_STREAMS = 1024
MAX_DOMAINS = 1024
REORDER_WINDOW = 10_000

K = TypeVar("K")
V = TypeVar("V")
Session = tuple[int, int, int]  # version, domain, and for IPFIX the source port (RFC 7011, section 8)


def remember(table: dict[K, V], key: K, value: V, limit: int) -> bool:
    """Store a value, and say whether the one that was stored longest ago had to go."""
    table.pop(key, None)
    table[key] = value
    if full := len(table) > limit:
        del table[next(iter(table))]
    return full


def _step(before: int, sequence: int) -> int:
    return (sequence - before + 2**31) % 2**32 - 2**31


class Held(NamedTuple):
    """A set that cannot be read yet, as a datagram of its own."""

    stream: "Stream"
    datagram: bytes
    arrival_ms: int


@dataclass(eq=False)
class Exporter:
    index: int
    name: str
    faults: Faults
    sampling_rate: float | None = None  # from the config
    templates: dict[tuple[Session, int], Template] = field(default_factory=dict)
    template_fields: int = 0
    rates: dict[int, Rates] = field(default_factory=lambda: {V9: Rates(), IPFIX: Rates()})  # by protocol
    boot_ms: dict[int, int] = field(default_factory=dict)  # by domain
    streams: dict[tuple[int, int, int], "Stream"] = field(default_factory=dict)
    restored: dict[Session, int] = field(default_factory=dict)  # the last sequence number, until the next comes
    held: deque[Held] = field(default_factory=deque)
    held_octets: int = 0
    received: int = 0  # datagrams, as is `lost`
    lost: float = 0
    upsets: int = 0  # events after which the records so far cannot be trusted to be whole

    def fault(self, fault: Fault, times: int = 1) -> None:
        self.faults.count(fault, self.name, times)

    def stream(self, version: int, domain: int, port: int) -> "Stream":
        key = (version, domain, port)
        stream = self.streams.get(key) or Stream(self, (version, domain, port if version == IPFIX else 0))
        remember(self.streams, key, stream, MAX_STREAMS)
        return stream

    def resume(self, session: Session, sequence: int) -> None:
        """An export that restarted while nobody listened may have given its ids to other templates and samplers."""
        if _step(self.restored.pop(session), sequence) < 0:
            for key in [key for key in self.templates if key[0] == session]:
                self.define(key, None)
            rates = self.rates[session[0]]
            self.rates[session[0]] = Rates(promised=rates.promised or bool(rates.known))

    def define(self, key: tuple[Session, int], template: Template | None) -> None:
        """Store a template, or with None forget it."""
        if old := self.templates.pop(key, None):
            self.template_fields -= len(old.fields)
        if template:
            self.templates[key] = template
            self.template_fields += len(template.fields)
        while len(self.templates) > MAX_TEMPLATES or self.template_fields > MAX_TEMPLATE_FIELDS:
            self.template_fields -= len(self.templates.pop(next(iter(self.templates))).fields)
            self.fault(Fault.OVER_LIMIT)


@dataclass(eq=False, slots=True)
class Stream:
    """Datagrams that share one run of sequence numbers."""

    exporter: Exporter
    session: Session
    fingerprint: int = 0  # of the last datagram
    sequence: int = -1  # of the furthest datagram so far
    count: int = -1  # by how much that one moves the sequence on, or -1 if that is unknown
    records: int = 0  # its flow records, which some exporters number in place of what their protocol says
    deviates: int = 0  # above zero where the stream has mostly been numbered in such a way
    owed: int = 0  # skipped numbers that may yet come, out of order
    owed_size: int = 1
    agent_drops: dict[int, int] = field(default_factory=dict)  # sFlow's running count, by data source

    def malformed(self) -> None:
        self.exporter.fault(Fault.MALFORMED)
        self.exporter.lost += self.sequence >= 0  # stray bytes that resemble a header are no loss of export

    def advance(self, sequence: int, count: int, records: int) -> None:
        step = _step(self.sequence, sequence)
        if self.sequence < 0 or sequence == self.sequence == 0:
            pass  # the first datagram, or an exporter that numbers none
        elif step >= 0:
            self._forward(step, count, records)
        elif count == 0:
            return  # templates alone, which some exporters send with a stale number
        elif self.owed and -step < REORDER_WINDOW:
            repaid = min(self.owed, max(count, 0))
            self.owed -= repaid
            self.exporter.lost -= repaid / self.owed_size
            return
        else:
            self.exporter.fault(Fault.RESTART)
            self.exporter.upsets += 1
            self.owed = 0
        self.sequence, self.count, self.records = sequence, count, records

    def _forward(self, step: int, count: int, records: int) -> None:
        if self.session[0] == V9:  # softflowd before 1.0 numbers its records, and not its datagrams
            usual, unusual, deviant = step == 1, step in (records, self.records), max(records, self.records, 1)
        else:  # softflowd's IPFIX includes a datagram's own records in its number
            usual, unusual, deviant = step in (self.count, self.records), step in (count, records), count
        if min(count, self.count) >= 0 and step:
            self.deviates = max(-8, min(self.deviates + unusual - usual, 8))
        expected = deviant if self.deviates > 0 else self.count
        if 0 <= expected < step:
            self.owed, self.owed_size = step - expected, max(count, self.count, 1)
            self.exporter.lost += self.owed / self.owed_size
            self.exporter.fault(Fault.LOST)
