"""The payloads of an estimate. orjson writes NaN as null."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tmsrd.components import Gap
from tmsrd.estimate import Estimate

from .parts import BOOLEAN_BYTES, NUMBER_BYTES, ROW_BYTES, name_bytes, runs, tiles

SCHEMA_VERSION = 1
PAIR_BYTES = 3 * NUMBER_BYTES + BOOLEAN_BYTES
PART_BYTES = 64  # `part`, `parts`, and the keys of the lists
CELL = np.dtype([("bps", "<f4"), ("low", "<f4"), ("high", "<f4"), ("measured", "?")])
Fields = dict[str, Any]


def summary(name: str, estimate: Estimate) -> bytes:
    return _encode(_header(name, estimate) | asdict(estimate.summary))


def missing(name: str, gap: Gap) -> bytes:
    return _encode(_header(name, gap) | {"end": gap.end, "end_utc": _utc(gap.end), "reason": gap.reason})


def coarse(name: str, estimate: Estimate, limit: int) -> Iterator[bytes]:
    header, groups = _header(name, estimate), estimate.groups
    parts = tiles(groups, NUMBER_BYTES, _room(header, limit))
    for part, (rows, columns) in enumerate(parts, 1):
        body = {"src": groups[rows], "dst": groups[columns], "bps": estimate.coarse[rows, columns].copy()}
        yield _encode(header | {"part": part, "parts": len(parts)} | body)


def matrix(name: str, estimate: Estimate, limit: int) -> Iterator[bytes]:
    for part, rows, columns in _matrix_parts(name, estimate, PAIR_BYTES, limit):
        for row, fields in enumerate(part["rows"], rows.start):
            fields |= pairs(estimate, row, columns)
        yield _encode(part)


def binary_matrix(name: str, estimate: Estimate, limit: int) -> Iterator[bytes]:
    """A line of JSON that is a part without its arrays, and then a `CELL` for each pair, row by row."""
    for part, rows, columns in _matrix_parts(name, estimate, CELL.itemsize, limit):
        cells = np.empty(estimate.tm[rows, columns].shape, CELL)
        for key, values in pairs(estimate, rows, columns).items():
            cells[key] = values
        yield _encode(part) + b"\n" + cells.tobytes()


def _matrix_parts(name: str, estimate: Estimate, pair_bytes: int, limit: int) -> Iterator[tuple[Fields, slice, slice]]:
    header, names = _header(name, estimate) | _provenance(estimate), estimate.nodes
    parts = tiles(names, pair_bytes, _room(header, limit, longest=_LONGEST_PROVENANCE))
    for part, (rows, columns) in enumerate(parts, 1):
        body = [{"src": names[row]} | trust(estimate, row) for row in range(rows.start, rows.stop)]
        yield header | {"part": part, "parts": len(parts), "dst": names[columns], "rows": body}, rows, columns


def nodes(name: str, estimate: Estimate, limit: int) -> Iterator[tuple[str, bytes]]:
    """Each node and its row, with no nesting: each value of a pair is under a key such as `bps_<dst>`."""
    header, sizes = _header(name, estimate) | _provenance(estimate), name_bytes(estimate.nodes)
    room = _room(header, limit, longest=_LONGEST_PROVENANCE) - ROW_BYTES - max(sizes)
    parts = list(runs((4 * size + len("bps_low_high_measured_") + PAIR_BYTES for size in sizes), room))
    templates = [_flat_template(estimate.nodes[columns]) for columns in parts]
    for row, src in enumerate(estimate.nodes):
        of_row = header | {"src": src} | trust(estimate, row) | {"total_bps": estimate.tm[row].sum(dtype=np.float64)}
        for part, (columns, template) in enumerate(zip(parts, templates, strict=True), 1):
            values = chain.from_iterable(map(written, pairs(estimate, row, columns).values()))
            yield src, _encode(of_row | {"part": part, "parts": len(parts)})[:-1] + template % tuple(values)


def _flat_template(names: Sequence[str]) -> bytes:
    """The end of a JSON object, to be filled by `%`. A dict for each row takes several times as long."""
    keys = (orjson.dumps(f"{key}_{dst}").replace(b"%", b"%%") for key in CELL.names or () for dst in names)
    return b"".join(b"," + key + b":%b" for key in keys) + b"}"


def written(values: NDArray[Any]) -> list[bytes]:
    """Each value as JSON writes it."""
    return _encode(values)[1:-1].split(b",")


def trust(estimate: Estimate, row: int) -> Fields:
    """How far a row can be trusted. One that no fine sample has covered has no error to state."""
    age_s = estimate.row_sample_age_s[row]
    if np.isnan(age_s):
        return {"validated": False, "recent_error": None, "sample_age_s": None}
    return {"validated": True, "recent_error": estimate.row_error[row], "sample_age_s": int(age_s)}


def pairs(estimate: Estimate, row: int | slice, columns: slice) -> Fields:
    arrays = {"bps": estimate.tm, "low": estimate.low, "high": estimate.high, "measured": estimate.measured}
    return {key: array[row, columns] for key, array in arrays.items()}


def _header(name: str, of: Estimate | Gap) -> Fields:
    return {
        "schema": SCHEMA_VERSION,
        "name": name,
        "start": of.start,
        "start_utc": _utc(of.start),
        "interval_s": of.interval_s,
        "unit": "bit/s",
    }


def _utc(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _provenance(estimate: Estimate) -> Fields:
    return {key: getattr(estimate.summary, key) for key in _LONGEST_PROVENANCE}


# Room is left for these, so that a change of estimator moves no pair to another part.
_LONGEST_PROVENANCE = {"estimator": "x" * 32, "model_id": "x" * 64, "bands_calibrated": False}


def _room(header: Fields, limit: int, longest: Fields | None = None) -> int:
    return limit - PART_BYTES - max(len(_encode(header)), len(_encode(header | (longest or {}))))


def _encode(fields: Fields | NDArray[Any]) -> bytes:
    return orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
