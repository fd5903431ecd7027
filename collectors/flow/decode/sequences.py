"""Looks for repeats and for loss among the datagrams of each stream."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..batch import Batch, Ints
from ..faults import Fault
from .exporter import Stream


def _by_stream(batch: Batch, streams: Sequence[Stream]) -> tuple[Ints, Iterator[tuple[Stream, int, int]]]:
    """An order that puts each stream's datagrams together, and where in it each stream's start and stop."""
    order = np.argsort(batch.source.astype(np.min_scalar_type(len(streams))), kind="stable")
    stops = np.cumsum(np.bincount(batch.source, minlength=len(streams))).tolist()
    return order, (span for span in zip(streams, [0, *stops], stops, strict=False) if span[1] < span[2])


def without_repeats(batch: Batch, streams: Sequence[Stream], sequences: Ints) -> Batch:
    """Leave out a datagram that is the one before it again, as a mirror port or a capture on `any` can give."""
    order, spans = _by_stream(batch, streams)
    starts, stops, sequences = batch.start[order], batch.stop[order], sequences[order]
    numbered = sequences != 0  # some exporters number none

    def fingerprint(index: int) -> int:
        return hash(batch.octets(starts[index], stops[index]))

    repeat = np.append(False, sequences[1:] == sequences[:-1]) & numbered
    for index in np.flatnonzero(repeat).tolist():
        repeat[index] = fingerprint(index) == fingerprint(index - 1)
    for stream, start, stop in spans:
        repeat[start] = numbered[start] and fingerprint(start) == stream.fingerprint
        stream.fingerprint = fingerprint(stop - 1)
    fresh = np.ones(len(batch), bool)
    fresh[order[repeat]] = False
    for source in batch.source[~fresh].tolist():
        streams[source].exporter.fault(Fault.DUPLICATE)
    return batch.take(fresh)


def follow(batch: Batch, streams: Sequence[Stream], sequences: Ints, counts: Ints, records: Ints) -> None:
    """v5 numbers its flows, v9 and sFlow their datagrams, and IPFIX its records: `counts` has each one's step."""
    order, spans = _by_stream(batch, streams)
    datagrams = np.stack([sequences[order], counts[order], records[order]], axis=1)
    surprises = np.cumsum(np.append(0, datagrams[1:, 0] != datagrams[:-1, 0] + datagrams[:-1, 1])).tolist()
    for stream, start, stop in spans:
        stream.exporter.received += stop - start
        first = datagrams[start].tolist()
        stream.advance(*first)
        if surprises[start] == surprises[stop - 1] and stream.sequence == first[0]:
            stream.sequence, stream.count, stream.records = datagrams[stop - 1].tolist()
        else:
            for datagram in datagrams[start + 1 : stop].tolist():
                stream.advance(*datagram)
