"""The bytes in the store. They are spelt out here so that a change to the classes in memory cannot change them."""

import sqlite3

import numpy as np
import orjson
from numpy.typing import NDArray

from tmsrd.estimate import Estimate, Summary
from tmsrd.network import Network
from tmsrd.readings import READING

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


def pack_readings(rows: NDArray[np.void]) -> bytes:
    return rows.astype(STORED_READING, casting="equiv", copy=False).tobytes()


def unpack_readings(batch: bytes) -> NDArray[np.void]:
    return np.frombuffer(batch, STORED_READING).astype(READING, casting="equiv", copy=False)


def pack_estimate(estimate: Estimate) -> dict[str, int | str | bytes]:
    """The columns of its row. A field added to Summary needs a default, for the rows stored before it."""
    return {
        "start": int(estimate.start),
        "interval_s": estimate.interval_s,
        "summary": orjson.dumps(estimate.summary, option=orjson.OPT_SERIALIZE_NUMPY).decode(),
        **{name: np.asarray(getattr(estimate, name), dtype).tobytes() for name, dtype in STORED_ARRAYS.items()},
    }


def unpack_estimate(row: sqlite3.Row, network: Network) -> Estimate:
    arrays = {name: np.frombuffer(row[name], dtype) for name, dtype in STORED_ARRAYS.items()}
    for name in ("measured", "tm", "low", "high"):
        arrays[name] = arrays[name].reshape(len(network.nodes), len(network.nodes))
    arrays["coarse"] = arrays["coarse"].reshape(len(network.groups), len(network.groups))
    summary = Summary(**orjson.loads(row["summary"]))
    return Estimate(row["start"], row["interval_s"], network.nodes, network.groups, summary, **arrays)
