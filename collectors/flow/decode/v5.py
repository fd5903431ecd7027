"""NetFlow v5: a header and records of one fixed layout."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..batch import Batch
from ..flows import Flows
from . import elements as ie
from .exporter import V5, Stream
from .records import by_ip_version, read_columns
from .templates import Template
from .times import Clocks, spans

HEADER_OCTETS, MAX_RECORDS = 24, 30
RECORD = Template(
    (
        *((ie.SRC_V4, 4), (ie.DST_V4, 4), (ie.IGNORED, 4), (ie.INGRESS_INTERFACE, 2), (ie.EGRESS_INTERFACE, 2)),
        *((ie.PACKETS, 4), (ie.OCTETS, 4), (ie.START_UPTIME, 4), (ie.END_UPTIME, 4)),
        *((ie.IGNORED, 8), (ie.SRC_AS, 2), (ie.DST_AS, 2), (ie.IGNORED, 4)),
    )
)


def decode_v5(batch: Batch, streams: Sequence[Stream]) -> Iterator[Flows]:
    at = batch.start
    stop = at + HEADER_OCTETS + batch.u16(at + 2) * RECORD.size
    for source in batch.source[stop > batch.stop].tolist():
        streams[source].malformed()
    plausible = (stop <= batch.stop) | (batch.u16(at + 2) <= MAX_RECORDS)
    table, counts = RECORD.cut(
        batch, at + HEADER_OCTETS, np.where(plausible, np.minimum(stop, batch.stop), at + HEADER_OCTETS)
    )
    if not len(table):
        return iter(())
    export_ms = batch.u32(at + 8) * 1000 + batch.u32(at + 12) // 1_000_000 % 1000
    override = np.array([stream.exporter.sampling_rate or 0.0 for stream in streams])[batch.source]
    rate = np.where(override > 0, override, np.maximum(batch.u16(at + 22) & 0x3FFF, 1))  # the top bits are its mode
    exporter = np.array([stream.exporter.index for stream in streams])[batch.source]
    times = spans(table, Clocks(export_ms, batch.arrival_ms, batch.u32(at + 4)), counts)
    return by_ip_version(table, read_columns(table, V5, np.repeat(exporter, counts), np.repeat(rate, counts), *times))
