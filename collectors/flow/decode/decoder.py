"""Sorts a batch by exporter and protocol, follows sequence numbers, and replays the sets that had to wait."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..batch import Batch, Ints
from ..config import MAX_EXPORTERS, Address
from ..faults import Fault, Faults
from ..flows import Flows
from .exporter import IPFIX, SFLOW, V5, V9, Exporter, Held, Stream
from .sequences import follow, without_repeats
from .sflow import agent_end, decode_sflow
from .templated import TemplatedBatch
from .times import MAX_SKEW_MS
from .totals import Totals
from .v5 import decode_v5

MAX_HELD_OCTETS, MAX_HELD_OCTETS_IN_ALL = 16 << 20, 128 << 20
HELD_OVERHEAD_OCTETS = 200
MAX_STRANGERS_NAMED = 32
# Where each header has its sequence number, its domain and the time of export, and how long it is.
LAYOUTS = {V5: (16, 20, 8, 24), V9: (12, 16, 8, 20), IPFIX: (8, 12, 4, 16), SFLOW: (0, 0, 0, 24)}


class Decoder:
    """`exporters` gives the addresses to accept, each with the config's sampling rate. None accepts all.

    With `as_sent`, records are given as they are, and not as the traffic that each adds.
    """

    def __init__(
        self, exporters: Mapping[Address, float | None] | None, *, timeout_s: float = 60, as_sent: bool = False
    ) -> None:
        self.faults = Faults()
        self.exporters: dict[Address, Exporter] = {}
        for address, sampling_rate in (exporters or {}).items():
            self.exporters[address] = Exporter(len(self.exporters), str(address), self.faults, sampling_rate)
        self.has_news = False  # set when a template or a rate is learned
        self._accepts_all = exporters is None
        self._totals = None if as_sent else Totals(round(timeout_s * 1000))
        self._strangers: set[Address] = set()
        self._held_octets = 0

    def decode(self, batch: Batch, senders: Sequence[tuple[Address, int]]) -> Iterator[Flows]:
        """The records in a batch. `batch.source` indexes `senders`, which are addresses and ports."""
        known = np.array([self._exporter(address) is not None for address, _ in senders], bool)[batch.source]
        for source, times in zip(*np.unique(batch.source[~known], return_counts=True), strict=True):
            self.faults.count(Fault.STRANGER, self._stranger(senders[source][0]), int(times))
        versions, readable = batch.u16(batch.start), np.zeros(len(batch), bool)
        versions[(versions == SFLOW) & (batch.u32(batch.start) != 5)] = -1
        learned: set[Exporter] = set()
        for version, (*_, header_octets) in LAYOUTS.items():
            if (which := known & (versions == version) & (batch.stop - batch.start >= header_octets)).any():
                readable |= which
                yield from filter(len, self._decode(version, batch.take(which), senders, learned))
        for source in batch.source[known & ~readable].tolist():
            self.faults.count(Fault.UNKNOWN_PROTOCOL, str(senders[source][0]))
        self.has_news |= bool(learned)
        for _ in range(2):  # a replay can bring the options for which other held sets wait
            waiting, learned = learned, set()
            for exporter in waiting:
                yield from self._replay(exporter, learned)

    def leftovers(self) -> Iterator[Flows]:
        """The records that still wait for their sampling rate."""
        for exporter in self.exporters.values():
            for rates in exporter.rates.values():
                rates.promised = False
            yield from self._replay(exporter, set(), last_chance=True)

    def forget_held(self, before_ms: int) -> None:
        for exporter in self.exporters.values():
            while exporter.held and exporter.held[0].arrival_ms < before_ms:
                self._release(exporter)

    def _exporter(self, address: Address) -> Exporter | None:
        if self._accepts_all and address not in self.exporters and len(self.exporters) < MAX_EXPORTERS:
            self.exporters[address] = Exporter(len(self.exporters), str(address), self.faults)
        return self.exporters.get(address)

    def _stranger(self, address: Address) -> str:
        if len(self._strangers) < MAX_STRANGERS_NAMED:
            self._strangers.add(address)
        return str(address) if address in self._strangers else "others"

    def _decode(
        self, version: int, batch: Batch, senders: Sequence[tuple[Address, int]], learned: set[Exporter]
    ) -> Iterator[Flows]:
        keys, source = np.unique(batch.source << 32 | _domains(version, batch), return_inverse=True)
        ends = ((senders[key >> 32], key & 0xFFFFFFFF) for key in keys.tolist())
        streams = [self.exporters[address].stream(version, domain, port) for (address, port), domain in ends]
        batch = without_repeats(replace(batch, source=source), streams, _sequences(version, batch))
        if not len(batch):
            return
        for index, stream in enumerate(streams):
            if stream.session in stream.exporter.restored and len(own := np.flatnonzero(batch.source == index)):
                stream.exporter.resume(stream.session, int(_sequences(version, batch)[own[0]]))
        counts = records = np.ones(len(batch), np.int64)
        if version == SFLOW:
            yield from decode_sflow(batch, streams)
        elif version == V5:
            yield from decode_v5(batch, streams)
            counts = records = batch.u16(batch.start + 2)
        else:
            decoding = TemplatedBatch(version, batch, streams, self._hold_new, self._totals, learned=learned)
            yield from decoding.flows()
            records = decoding.records
            if version == IPFIX:
                counts = np.where(decoding.unread, -1, records + decoding.options_records)
        follow(batch, streams, _sequences(version, batch), counts, records)
        if version != SFLOW:
            self._report_skew(batch, streams, batch.u32(batch.start + LAYOUTS[version][2]))

    def _report_skew(self, batch: Batch, streams: Sequence[Stream], export_s: Ints) -> None:
        skew_ms = export_s * 1000 - batch.arrival_ms
        wrong = np.abs(skew_ms) > MAX_SKEW_MS
        for source, skew in dict(zip(batch.source[wrong].tolist(), skew_ms[wrong].tolist(), strict=True)).items():
            self.faults.measure(Fault.SKEW, streams[source].exporter.name, round(skew / 1000))

    def _hold_new(self, stream: Stream, datagram: bytes, arrival_ms: int, fault: Fault) -> None:
        stream.exporter.fault(fault)
        self._hold(stream, datagram, arrival_ms, fault)

    def _hold(self, stream: Stream, datagram: bytes, arrival_ms: int, _: Fault) -> None:
        exporter = stream.exporter
        exporter.held.append(Held(stream, datagram, arrival_ms))
        exporter.held_octets += len(datagram) + HELD_OVERHEAD_OCTETS
        self._held_octets += len(datagram) + HELD_OVERHEAD_OCTETS
        while exporter.held and (exporter.held_octets > MAX_HELD_OCTETS or self._held_octets > MAX_HELD_OCTETS_IN_ALL):
            self._release(exporter)
            exporter.fault(Fault.OVER_LIMIT)
            exporter.lost += 1

    def _release(self, exporter: Exporter) -> Held:
        held = exporter.held.popleft()
        exporter.held_octets -= len(held.datagram) + HELD_OVERHEAD_OCTETS
        self._held_octets -= len(held.datagram) + HELD_OVERHEAD_OCTETS
        return held

    def _replay(self, exporter: Exporter, learned: set[Exporter], last_chance: bool = False) -> Iterator[Flows]:
        waiting = [self._release(exporter) for _ in range(len(exporter.held))]
        for version in (V9, IPFIX):
            if own := [held for held in waiting if held.stream.session[0] == version]:
                streams: dict[Stream, int] = {}
                source = [streams.setdefault(held.stream, len(streams)) for held in own]
                batch = Batch.of([held.datagram for held in own], [held.arrival_ms for held in own], source)
                decoding = TemplatedBatch(version, batch, list(streams), self._hold, self._totals, last_chance, learned)
                yield from (replace(flows, replayed=True) for flows in decoding.flows() if len(flows))
        exporter.held = deque(sorted(exporter.held, key=lambda held: held.arrival_ms))


def _domains(version: int, batch: Batch) -> Ints:
    if version == SFLOW:  # the sub-agent, and the agent too, in case a relay sends for several
        return batch.u32(agent_end(batch)) ^ batch.gather("<u4", agent_end(batch) - 4).astype(np.int64)
    at = batch.start + LAYOUTS[version][1]
    return batch.u16(at) if version == V5 else batch.u32(at)


def _sequences(version: int, batch: Batch) -> Ints:
    return batch.u32(agent_end(batch) + 4 if version == SFLOW else batch.start + LAYOUTS[version][0])
