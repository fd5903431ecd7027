"""The JSON payloads. orjson writes NaN as null."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson

from tmsrd.estimate import Estimate

from .parts import BOOLEAN_BYTES, NUMBER_BYTES, ROW_BYTES, name_bytes, runs, tiles

SCHEMA_VERSION = 1
PAIR_BYTES = 3 * NUMBER_BYTES + BOOLEAN_BYTES
PART_BYTES = 64  # `part`, `parts`, and the keys of the lists
Fields = dict[str, Any]


def summary(name: str, estimate: Estimate) -> bytes:
    return _encode(_header(name, estimate) | asdict(estimate.summary))


def coarse(name: str, estimate: Estimate, limit: int) -> Iterator[bytes]:
    header, groups = _header(name, estimate), estimate.groups
    parts = tiles(groups, NUMBER_BYTES, _room(header, limit))
    for part, (rows, columns) in enumerate(parts, 1):
        body = {"src": groups[rows], "dst": groups[columns], "bps": estimate.coarse[rows, columns].copy()}
        yield _encode(header | {"part": part, "parts": len(parts)} | body)


def matrix(name: str, estimate: Estimate, limit: int) -> Iterator[bytes]:
    header, nodes = _header(name, estimate) | _provenance(estimate), estimate.nodes
    parts = tiles(nodes, PAIR_BYTES, _room(header, limit, longest=_LONGEST_PROVENANCE))
    for part, (rows, columns) in enumerate(parts, 1):
        body = [
            {"src": nodes[row]} | trust(estimate, row) | pairs(estimate, row, columns)
            for row in range(rows.start, rows.stop)
        ]
        yield _encode(header | {"part": part, "parts": len(parts), "dst": nodes[columns], "rows": body})


def node(name: str, estimate: Estimate, row: int, limit: int) -> Iterator[bytes]:
    """One row with no nesting: each value of a pair is under a key such as `bps_<dst>`."""
    header = _header(name, estimate) | _provenance(estimate) | {"src": estimate.nodes[row]}
    sizes = (4 * size + len("bps_low_high_measured_") + PAIR_BYTES for size in name_bytes(estimate.nodes))
    parts = list(runs(sizes, _room(header, limit, longest=_LONGEST_PROVENANCE) - ROW_BYTES))
    header |= trust(estimate, row) | {"total_bps": estimate.tm[row].sum(dtype=np.float64)}
    for part, columns in enumerate(parts, 1):
        body = {
            f"{key}_{dst}": value
            for key, values in pairs(estimate, row, columns).items()
            for dst, value in zip(estimate.nodes[columns], values, strict=True)
        }
        yield _encode(header | {"part": part, "parts": len(parts)} | body)


def trust(estimate: Estimate, row: int) -> Fields:
    """How far a row can be trusted. One that no fine sample has covered has no error to state."""
    age_s = estimate.row_sample_age_s[row]
    if np.isnan(age_s):
        return {"validated": False, "recent_error": None, "sample_age_s": None}
    return {"validated": True, "recent_error": estimate.row_error[row], "sample_age_s": int(age_s)}


def pairs(estimate: Estimate, row: int, columns: slice) -> Fields:
    arrays = {"bps": estimate.tm, "low": estimate.low, "high": estimate.high, "measured": estimate.measured}
    return {key: array[row, columns] for key, array in arrays.items()}


def _header(name: str, estimate: Estimate) -> Fields:
    return {
        "schema": SCHEMA_VERSION,
        "name": name,
        "start": estimate.start,
        "start_utc": f"{datetime.fromtimestamp(estimate.start, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "interval_s": estimate.interval_s,
        "unit": "bit/s",
    }


def _provenance(estimate: Estimate) -> Fields:
    return {key: getattr(estimate.summary, key) for key in _LONGEST_PROVENANCE}


# Room is left for these, so that a change of estimator moves no pair to another part.
_LONGEST_PROVENANCE = {"estimator": "x" * 32, "model_id": "x" * 64, "bands_calibrated": False}


def _room(header: Fields, limit: int, longest: Fields | None = None) -> int:
    return limit - PART_BYTES - max(len(_encode(header)), len(_encode(header | (longest or {}))))


def _encode(fields: Fields) -> bytes:
    return orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
