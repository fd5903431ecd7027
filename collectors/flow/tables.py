"""Flow records from the CSV of nfdump and pmacct."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmsrd.errors import TmsrdError
from tmsrd.files.times import parse_times

from .batch import Floats, Ints
from .config import Address
from .decode.records import DROPPED
from .flows import Flows, Scheme, Side
from .table_columns import AddressColumn, Columns
from .table_repeats import without_repeats

UNNAMED = ip_address("0.0.0.0")  # the exporter of records that name none
MIN_TIME_MS = 10**11  # 1973. An unset time prints as 1970, and a spreadsheet's day number reads as that too.
TIME_IN_NAME = re.compile(r"(?<!\d)(?:(\d{4})-?(\d\d)-?(\d\d)[-_T.]?(\d\d)[-_:h]?(\d\d)(?:[-_:]?00)?|(\d{10}))(?!\d)")


@dataclass(frozen=True)
class Records:
    """Their `exporter` indexes `exporters`, and their `sampling_rate` is what the file states, or else 1."""

    parts: list[Flows]
    exporters: list[Address]
    binned: bool  # pmacct has added them up into bins of time
    rate_unsaid: bool  # nothing shows whether their counts are scaled up


def read_tables(paths: Sequence[Path], interval_s: int) -> Records:
    files: list[list[Flows]] = []
    exporters: dict[Address, int] = {}
    bins: dict[Path, tuple[int, list[Flows]]] = {}
    rate_unsaid = False
    for path in paths:
        columns = Columns.read(path)
        rate_unsaid |= "sampling_rate" not in columns.names and columns.table.layout.names[0] not in ("ts", "firstseen")
        if "start" in columns.names:
            files.append(list(_flows(columns, exporters, *_spans(columns))))
        else:
            start_ms = np.full(len(columns), bin_ms := _bin_start_ms(path))
            bins[path] = bin_ms, list(_flows(columns, exporters, start_ms, start_ms))
    if bins and any(files):
        raise TmsrdError(
            f"{next(iter(bins))} has bins, and other files have flows with times. Give one kind at a time."
        )
    if bins:
        length_ms = _bin_length_ms({path: start for path, (start, _) in bins.items()}, interval_s)
        files = [[replace(flows, end_ms=flows.start_ms + length_ms) for flows in own] for _, own in bins.values()]
    return Records(without_repeats(files), list(exporters), bool(bins), rate_unsaid)


def _spans(columns: Columns) -> tuple[Ints, Ints]:
    start_ms = end_ms = columns.times_ms("start")
    columns.table.refuse_cell(
        start_ms < MIN_TIME_MS, columns.names["start"], "is not a flow's time. Have the exporter send those."
    )
    if (duration_s := columns.numbers("duration", 2**31)) is not None:
        end_ms = start_ms + np.rint(duration_s * 1000).astype(np.int64)
    elif "end" in columns.names:
        end_ms = columns.times_ms("end")
    return start_ms, np.maximum(end_ms, start_ms + 1)


def _bin_start_ms(path: Path) -> int:
    """pmacct's CSV has no column for the bin, so its name or its folders must say."""
    for text in (path.name, "".join(path.absolute().parts[-4:])):
        for match in TIME_IN_NAME.finditer(text):
            (seconds,), _ = parse_times([match[6] or "{}-{}-{}T{}:{}".format(*match.groups())])
            if not np.isnan(seconds):
                return int(seconds) * 1000
    raise TmsrdError(
        f"{path}: neither its columns nor its name give a time. In pmacct, add timestamp_start and timestamp_end to "
        "`aggregate`, or set `print_history` and put %Y%m%d-%H%M in `print_output_file`."
    )


def _bin_length_ms(starts: dict[Path, int], interval_s: int) -> int:
    steps, first = np.diff(np.unique(list(starts.values()))), next(iter(starts))
    if len(steps) < 2:
        raise TmsrdError(
            f"{first}: a bin's length shows only beside its neighbours, and the first and last may be cut short. "
            "Give the files of three or more bins in a row, or their folder."
        )
    if interval_s * 1000 % steps.min():
        raise TmsrdError(
            f"{first} and the other bins are {steps.min() // 1000} s apart, which does not go evenly into the config's "
            f"`interval` of {interval_s} s. Give bins in a row, and set `interval` to a multiple of `print_history`."
        )
    return int(steps.min())


def _flows(columns: Columns, exporters: dict[Address, int], start_ms: Ints, end_ms: Ints) -> Iterator[Flows]:
    """One for each combination of IP version and addresses present."""
    if not len(columns):
        return
    if not columns.names.keys() & {"dst", "dst_prefix", "dst_as", "next_hop", "src", "src_prefix", "src_as"}:
        message = "there is no column of addresses, prefixes or AS numbers. Give the flows, and not statistics of them."
        raise columns.table.layout.fault(columns.table.layout.header_line, message)
    (src, src_length), (dst, dst_length) = _ends(columns, "src"), _ends(columns, "dst")
    hop, status, rate = columns.addresses("next_hop"), columns.numbers("status"), columns.numbers("sampling_rate")
    octets, packets = columns.numbers("octets"), columns.numbers("packets")
    assert octets is not None
    every = Flows(
        Scheme.AS,
        4,
        exporter=_exporters(columns.addresses("exporter"), exporters),
        src=Side(None, src_length, _if_set(columns, "src_as"), _if_set(columns, "interface")),
        dst=Side(None, dst_length, _if_set(columns, "dst_as"), _if_set(columns, "out_interface"), *_next_hops(hop)),
        octets=octets,
        sampling_rate=np.ones(len(columns)) if rate is None else np.maximum(rate, 1),
        start_ms=start_ms,
        end_ms=end_ms,
        packets=packets,
        reverse_octets=_reverse_octets(columns, octets),
        reverse_packets=columns.numbers("reverse_packets"),
        egress=columns.is_among("direction", ("1", "e", "egress")),
        discarded=None if status is None else status.astype(np.int64) >> 6 & 3 == DROPPED,
    )
    keyed = [Scheme.SRC * bool(src.version.any()), Scheme.DST * bool(dst.version.any())]
    scheme = Scheme.FLOWS if all(keyed) and src_length is None and dst_length is None else Scheme(sum(keyed))
    versions = np.maximum(src.version, dst.version)
    for version in np.unique(versions).tolist():
        which = versions == version
        flows = every.take(which)
        if not version:
            yield replace(flows, scheme=Scheme.NEXT_HOP if hop.version[which].any() else Scheme.AS)
            continue
        sides = [
            replace(side, address=_native(column.packed[which], version)) if has else side
            for side, column, has in zip((flows.src, flows.dst), (src, dst), keyed, strict=True)
        ]
        yield replace(flows, scheme=scheme, ip_version=version, src=sides[0], dst=sides[1])


def _ends(columns: Columns, side: str) -> tuple[AddressColumn, Ints | None]:
    """Hosts, or prefixes and their lengths."""
    if side in columns.names or f"{side}_prefix" not in columns.names:
        return columns.addresses(side), None
    prefixes, layout = columns.addresses(f"{side}_prefix"), columns.table.layout
    if (length := columns.numbers(f"{side}_length", 128)) is None:
        raise layout.fault(
            layout.header_line, f"the prefixes have no lengths. Add {side}_mask to pmacct's `aggregate`."
        )
    columns.table.refuse_cell((prefixes.version == 4) & (length > 32), f"{side}_mask", "is too long for IPv4.")
    return prefixes, length.astype(np.int64)


def _exporters(column: AddressColumn, known: dict[Address, int]) -> Ints:
    _, first, code = np.unique(column.packed, return_index=True, return_inverse=True)
    indexes = []
    for version, packed in zip(column.version[first].tolist(), column.packed[first].tolist(), strict=True):
        address = ip_address(packed.ljust(16 if version == 6 else 4, b"\0"))
        indexes.append(known.setdefault(getattr(address, "ipv4_mapped", None) or address, len(known)))
    return np.array(indexes, np.int64)[code]


def _if_set(columns: Columns, name: str) -> Ints | None:
    """Both programs write zeros for a field that the records lack."""
    column = columns.numbers(name, 2**32 - 1)
    return column.astype(np.int64) if column is not None and column.any() else None


def _next_hops(hop: AddressColumn) -> Iterator[NDArray[Any] | None]:
    for version in (4, 6):
        own = hop.version == version
        yield _native(np.where(own, hop.packed, b""), version) if own.any() else None


def _reverse_octets(columns: Columns, octets: Floats) -> Floats | None:
    """nfdump's `obyt` also takes IE 23, which is the forward count again as it left the router."""
    reverse = columns.numbers("reverse_octets")
    if reverse is None or np.count_nonzero((reverse == octets) & (reverse > 0)) >= np.count_nonzero(reverse) / 2:
        return None
    return reverse


def _native(packed: NDArray[np.bytes_], version: int) -> NDArray[Any]:
    packed = np.ascontiguousarray(packed, "S16")
    return packed if version == 6 else packed.view(">u4")[::4].astype(np.uint32)
