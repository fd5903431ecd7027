"""Captures of flow export, through the same decoder as the daemon's."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from ipaddress import ip_address
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from tmsrd.errors import TmsrdError
from tmsrd.readings import Readings

from .batch import Batch, Floats, Ints
from .config import Address
from .decode import Decoder
from .decode.state import dump_state, restore_state
from .faults import Fault, Faults
from .flows import Addresses, Flows, Numbers, Side, address_of, is_set
from .pcap import Datagram, read_datagrams
from .pipeline import Pipeline

BATCH_DATAGRAMS, BATCH_MS = 2048, 500
LOOK_AHEAD_DATAGRAMS = 10_000
MAX_STEP_BACK_MS, MAX_SILENT_INTERVALS = 5000, 8
VERSIONS = (b"\0\x05", b"\0\x09", b"\0\x0a", b"\0\0\0\x05")
COLUMNS = (
    *("exporter", "src", "dst", "octets", "reverse_octets", "sampling_rate", "packets", "start", "end"),
    *("direction", "input_interface", "output_interface", "src_as", "dst_as", "bgp_next_hop"),
)


def _export(path: Path) -> Iterator[Datagram]:
    return (datagram for datagram in read_datagrams(path) if datagram.payload.startswith(VERSIONS))


def _batches(datagrams: Iterable[Datagram]) -> Iterator[tuple[Batch, list[tuple[Address, int]]]]:
    """Datagrams of one half second of the clock, so that no batch runs over the start of an interval."""
    pending: list[Datagram] = []
    for datagram in datagrams:
        if pending and (
            len(pending) == BATCH_DATAGRAMS or datagram.time_ms // BATCH_MS != pending[0].time_ms // BATCH_MS
        ):
            yield _batch(pending)
            pending = []
        pending.append(datagram)
    if pending:
        yield _batch(pending)


def _batch(datagrams: Sequence[Datagram]) -> tuple[Batch, list[tuple[Address, int]]]:
    senders: dict[tuple[bytes, int], int] = {}
    source = [senders.setdefault((datagram.src, datagram.port), len(senders)) for datagram in datagrams]
    batch = Batch.of([datagram.payload for datagram in datagrams], [datagram.time_ms for datagram in datagrams], source)
    return batch, [(ip_address(address), port) for address, port in senders]


def decode_capture(path: Path, decoder: Decoder) -> Iterator[Flows]:
    for batch, senders in _batches(_export(path)):
        yield from decoder.decode(batch, senders)
    yield from decoder.leftovers()


def is_export(path: Path) -> bool:
    """Whether a capture is of flow export, and not of traffic that happens to include some."""
    first = list(islice(read_datagrams(path), BATCH_DATAGRAMS))
    return sum(datagram.payload.startswith(VERSIONS) for datagram in first) > len(first) / 2


def exporters_in(paths: Sequence[Path]) -> list[Address]:
    """The addresses that sent flow records."""
    decoder = Decoder(None, as_sent=True)
    seen = {
        index
        for path in paths
        for flows in decode_capture(path, decoder)
        for index in np.unique(flows.exporter).tolist()
    }
    return [address for address, exporter in decoder.exporters.items() if exporter.index in seen]


def replay(
    paths: Sequence[Path], start: Callable[[int], Pipeline], interval_s: int, ports: Collection[int]
) -> Iterator[Readings]:
    """The readings that the daemon would have had. `start` gives a pipeline that listens from a time on."""
    firsts = {path: first.time_ms for path in paths if (first := next(_export(path), None))}
    datagrams = chain.from_iterable(map(_export, sorted(firsts, key=firsts.__getitem__)))
    pipeline: Pipeline | None = None
    last_ms, faults, saved = 0, Faults(), b""
    for batch, senders in _batches(_to_one_collector(datagrams, ports)):
        now_ms = int(batch.arrival_ms[0])
        silence_ms = now_ms - pipeline.next_close_ms if pipeline else 0
        if pipeline and (now_ms < last_ms - MAX_STEP_BACK_MS or silence_ms > MAX_SILENT_INTERVALS * interval_s * 1000):
            yield from _finish(pipeline, last_ms, faults)
            saved, pipeline = dump_state(pipeline.decoder.exporters.values(), last_ms / 1000), None
        if not pipeline:
            pipeline = start(now_ms)
            restore_state(pipeline.decoder.exporters.values(), saved, now_ms / 1000)
        yield from pipeline.close_due(now_ms)
        pipeline.receive(batch, senders)
        last_ms = int(batch.arrival_ms[-1])
    if pipeline:
        yield from _finish(pipeline, last_ms, faults)
        pipeline.meter.unmapped.log(last_ms / 1000)
    faults.log(0)


def _finish(pipeline: Pipeline, last_ms: int, faults: Faults) -> Iterator[Readings]:
    yield from pipeline.close_due(last_ms + pipeline.wait_ms)
    faults.counts.update(pipeline.decoder.faults.counts)


def _to_one_collector(datagrams: Iterator[Datagram], ports: Collection[int]) -> Iterator[Datagram]:
    """A capture can hold a router's export to several collectors, which is the same traffic again.

    `ports` are those that the config listens on. They need not be the capture's, if it has no choice of ports.
    """
    ahead = list(islice(datagrams, LOOK_AHEAD_DATAGRAMS))
    listened = {(d.src, d.payload[:2]) for d in ahead if d.dst_port in ports}
    first: dict[tuple[bytes, bytes], Datagram] = {}
    for datagram in chain(ahead, datagrams):
        export = (datagram.src, datagram.payload[:2])
        if export in listened and datagram.dst_port not in ports:
            continue
        if datagram.dst == (earlier := first.setdefault(export, datagram)).dst:
            if export not in listened and datagram.dst_port != earlier.dst_port:
                raise TmsrdError(
                    f"{ip_address(datagram.src)} exports to ports {earlier.dst_port} and {datagram.dst_port}, perhaps "
                    "the same traffic to both. Put the ports to count under collectors.flow.listen."
                )
            yield datagram


def record_rows(path: Path) -> Iterator[Sequence[Any]]:
    """COLUMNS, and then each record as it was sent."""
    next(read_datagrams(path), None)  # so that a bad file gives its error before any output
    yield COLUMNS
    decoder = Decoder(None, as_sent=True)
    names: list[str] = []
    unknown_rate: set[str] = set()
    for flows in decode_capture(path, decoder):
        if len(names) < len(decoder.exporters):
            names = [exporter.name for exporter in decoder.exporters.values()]
        yield from zip(*_columns(flows, names), strict=True)
        unknown_rate.update(names[index] for index in flows.exporter[np.isnan(flows.sampling_rate)].tolist())
    faults = decoder.faults
    for exporter in decoder.exporters.values():  # what waited for a while and was then read is no fault here
        faults.counts[Fault.NO_TEMPLATE, exporter.name] = len(exporter.held)
        if exporter.name not in unknown_rate:
            del faults.counts[Fault.NO_RATE, exporter.name]
        if not exporter.held:
            del faults.counts[Fault.NO_TEMPLATE, exporter.name]
    faults.log(0)


def _columns(flows: Flows, names: Sequence[str]) -> list[Sequence[Any]]:
    blank = [""] * len(flows)

    def numbers(column: Floats | Numbers | None) -> Sequence[Any]:
        return blank if column is None else [int(number) for number in column.tolist()]

    def addresses(side: Side) -> Sequence[str]:
        if side.address is None:
            return blank
        if side.prefix_length is None:
            return _texts(side.address)
        return [f"{text}/{length}" for text, length in zip(_texts(side.address), side.prefix_length, strict=True)]

    def times(ms: Ints) -> Sequence[Any]:
        return list(np.datetime_as_string(ms.astype("datetime64[ms]"), timezone="UTC"))

    next_hop: Sequence[str] = blank
    for hops in (flows.dst.next_hop6, flows.dst.next_hop4):
        if hops is not None:
            next_hop = list(np.where(is_set(hops), _texts(hops), next_hop))
    return [
        [names[index] for index in flows.exporter.tolist()],
        addresses(flows.src),
        addresses(flows.dst),
        numbers(flows.octets),
        [0] * len(flows) if flows.reverse_octets is None else numbers(flows.reverse_octets),
        ["" if np.isnan(rate) else f"{rate:.12g}" for rate in flows.sampling_rate.tolist()],
        numbers(flows.packets),
        times(flows.start_ms),
        times(np.where(flows.end_ms - flows.start_ms == 1, flows.start_ms, flows.end_ms)),
        blank if flows.egress is None else list(np.where(flows.egress, "egress", "ingress")),
        *map(numbers, (flows.src.interface, flows.dst.interface, flows.src.asn, flows.dst.asn)),
        next_hop,
    ]


def _texts(addresses: Addresses) -> list[str]:
    return [str(address_of(value)) for value in addresses.tolist()]
