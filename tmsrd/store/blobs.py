"""The bytes in the store. They are spelt out here so that a change to the classes in memory cannot change them."""

import sqlite3
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tmsrd.estimate import Estimate, Summary
from tmsrd.network import Network
from tmsrd.readings import READING
from tmsrd.store import dense

STORED_READING = np.dtype(
    [("src", "<u2"), ("dst", "<u2"), ("kind", "u1"), ("origin", "u1"), ("bps", "<f8"), ("error", "<f4")]
)
# An estimate's arrays, in row-major order.
STORED_ARRAYS = {
    "row_error": "<f4",
    "row_sample_age_s": "<f8",
    "coarse": "<f4",
    "measured": "?",
    "tm": "<f4",
    "low": "<f4",
    "high": "<f4",
}
BESIDE_TM = ("summary", *(name for name in STORED_ARRAYS if name != "tm"))
Row = sqlite3.Row | Mapping[str, Any]


def pack_readings(rows: NDArray[np.void]) -> bytes:
    return dense.pack(rows) or rows.astype(STORED_READING, casting="equiv", copy=False).tobytes()


def unpack_readings(batch: bytes) -> NDArray[np.void]:
    if (rows := dense.unpack(batch)) is not None:
        return rows
    return np.frombuffer(batch, STORED_READING).astype(READING, casting="equiv", copy=False)


def readings_checksum(row: Row) -> int:
    return _checksum(row, "batch")


def checked_readings(row: Row) -> NDArray[np.void]:
    _expect(row["checksum"], readings_checksum(row))
    return unpack_readings(row["batch"])


def pack_estimate(estimate: Estimate, layout: int) -> dict[str, Any]:
    """The columns of its row. A field added to Summary needs a default, for the rows stored before it."""
    row = {
        "start": int(estimate.start),
        "interval_s": estimate.interval_s,
        "layout": layout,
        "summary": orjson.dumps(estimate.summary, option=orjson.OPT_SERIALIZE_NUMPY).decode(),
        **{name: np.asarray(getattr(estimate, name), dtype).tobytes() for name, dtype in STORED_ARRAYS.items()},
    }
    return row | {"tm_checksum": _checksum(row, "tm"), "checksum": _checksum(row, *BESIDE_TM)}


def checked_tm(row: Row) -> NDArray[np.float32]:
    """The matrix alone, flat. It has a checksum of its own, so that a reader need not fetch the rest."""
    _expect(row["tm_checksum"], _checksum(row, "tm"))
    return np.frombuffer(row["tm"], STORED_ARRAYS["tm"])


def check_estimate(row: Row) -> None:
    checked_tm(row)
    _expect(row["checksum"], _checksum(row, *BESIDE_TM))


def unpack_estimate(row: Row, network: Network) -> Estimate:
    check_estimate(row)
    arrays = {name: np.frombuffer(row[name], dtype) for name, dtype in STORED_ARRAYS.items()}
    for name in ("measured", "tm", "low", "high"):
        arrays[name] = arrays[name].reshape(len(network.nodes), len(network.nodes))
    arrays["coarse"] = arrays["coarse"].reshape(len(network.groups), len(network.groups))
    summary = Summary(**orjson.loads(row["summary"]))
    return Estimate(row["start"], row["interval_s"], network.nodes, network.groups, summary, **arrays)


def _checksum(row: Row, *columns: str) -> int:
    """SQLite checks its own structure, but would hand back a rate with a flipped bit."""
    checksum = zlib.crc32(f"{row['start']} {row['interval_s']} {row['layout']}".encode())
    for value in (row[column] for column in columns):
        checksum = zlib.crc32(value if isinstance(value, bytes) else str(value).encode(), checksum)
    return checksum


def _expect(stored: int, computed: int) -> None:
    if stored != computed:
        raise sqlite3.DatabaseError("a row does not match its checksum")
