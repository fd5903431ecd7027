"""What the web page reads of the stored estimates."""

import sqlite3
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from tmsrd.estimate import Estimate
from tmsrd.store import blobs
from tmsrd.store.store import Store


class Point(NamedTuple):
    """One pair in one estimate."""

    start: int
    interval_s: int
    bps: float
    low: float
    high: float
    measured: bool
    validated: bool


def newest_end(store: Store) -> int:
    """When the interval of the estimate that was stored last ends, or 0 with none."""
    with store.database.transaction() as db:
        row = db.execute("SELECT start + interval_s FROM estimates ORDER BY id DESC LIMIT 1").fetchone()
    return int(row[0]) if row else 0


def newest_estimates(store: Store, count: int) -> list[Estimate]:
    """The last stored first, and only those of the site's network as it is now."""
    query = "SELECT * FROM estimates WHERE layout = ? ORDER BY id DESC LIMIT ?"
    with store.database.transaction() as db:
        return [blobs.unpack_estimate(row, store.site.network) for row in db.execute(query, (store.layout, count))]


def pair_history(store: Store, src: str, dst: str, since: int, until: int) -> Iterator[Point]:
    """In time order, from each estimate that has both nodes.

    It reads a few bytes of each and no whole matrix, so it cannot check their checksums.
    """

    @cache
    def place(layout: int) -> tuple[int, int] | None:
        nodes = store.network_of(layout).nodes
        if src not in nodes or dst not in nodes:
            return None
        return nodes.index(src), nodes.index(src) * len(nodes) + nodes.index(dst)

    query = "SELECT id, start, interval_s, layout FROM estimates WHERE start >= ? AND start < ? ORDER BY start"
    with store.database.transaction() as db:
        rows = db.execute(query, (since, until)).fetchall()
    for key, start, interval_s, layout in rows:
        if not (found := place(layout)):
            continue
        row, pair = found
        with store.database.transaction() as db:
            db.execute("BEGIN")  # so that it can't be pruned between the check and the reads
            if not db.execute("SELECT 1 FROM estimates WHERE id = ?", (key,)).fetchone():
                continue
            bps, low, high, measured = (_item(db, key, column, pair) for column in ("tm", "low", "high", "measured"))
            age_s = _item(db, key, "row_sample_age_s", row)
        yield Point(start, interval_s, bps, low, high, bool(measured), not np.isnan(age_s))


def _item(db: sqlite3.Connection, key: int, column: str, index: int) -> float:
    dtype = np.dtype(blobs.STORED_ARRAYS[column])
    with db.blobopen("estimates", column, key, readonly=True) as blob:
        blob.seek(index * dtype.itemsize)
        return float(np.frombuffer(blob.read(dtype.itemsize), dtype)[0])
