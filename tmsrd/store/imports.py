"""Adds history to a store that a daemon may be using.

An import is written in short transactions, and no reader sees any of it until it is marked finished.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmsrd.errors import TmsrdError
from tmsrd.files.history import keys_of, latest
from tmsrd.readings import Readings
from tmsrd.store import blobs
from tmsrd.store.database import StoreError
from tmsrd.store.salvage import is_damaged
from tmsrd.store.store import IN_FORCE, INSERT_READINGS, Store

BYTES_AT_ONCE, ROWS_AT_ONCE = 4 << 20, 4096


@dataclass
class Added:
    intervals: int = 0  # that gained a reading, or had one replaced
    readings: int = 0
    replaced: int = 0  # of those readings


def add_import(store: Store, history: Iterable[Readings], max_bytes: int) -> Added:
    """Store what earlier imports lack, or have otherwise: all of it or none. All imports may take `max_bytes`."""
    added, digest = Added(), hashlib.sha256()
    with _turn(store):
        with store.database.transaction() as db:
            room = max_bytes - db.execute("SELECT total(length(batch)) FROM readings WHERE imported != 0").fetchone()[0]
            (number,) = db.execute("SELECT coalesce(max(id), 0) + 1 FROM imports").fetchone()
        batches = (store.batches(news, imported=number) for news in _news(store, history, added))
        for rows, size in _gathered(batches):
            if (room := room - size) < 0:
                raise TmsrdError(
                    f"imported history may take {max_bytes / 1e6:,.0f} MB, half of `retention.max_size`, and this "
                    "would pass that. Nothing was imported. Raise that key, or import less."
                )
            digest.update(repr([number, *(row["checksum"] for row in rows)]).encode())
            with store.database.transaction() as db:
                db.execute("INSERT OR IGNORE INTO imports (id) VALUES (?)", (number,))
                db.executemany(INSERT_READINGS, rows)
        if is_damaged(store.database.path.parent):  # the daemon may have copied it already
            raise StoreError("the store is damaged, so nothing was imported. Try again once it is set aside.")
        with store.database.transaction() as db:
            db.execute("UPDATE imports SET finished = 1, digest = ? WHERE id = ?", (digest.hexdigest(), number))
    return added


def undo_import(store: Store) -> list[int]:
    """Remove the latest import, which brings back what it replaced. Gives the intervals that it had."""
    latest_id = "(SELECT max(id) FROM imports)"
    with _turn(store), store.database.transaction() as db:
        starts = db.execute(
            f"SELECT DISTINCT start FROM readings WHERE imported = {latest_id} AND imported != 0"
        ).fetchall()
        db.execute(f"UPDATE imports SET finished = 0 WHERE id = {latest_id}")
    return sorted(start for (start,) in starts)


@contextmanager
def _turn(store: Store) -> Iterator[None]:
    """Waits for other imports. Whatever is unfinished before or after is then the remains of one that stopped."""
    folder = os.open(store.database.path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        _remove_unfinished(store)
        yield
    finally:
        with suppress(StoreError):  # it stays invisible, and the next import removes it
            _remove_unfinished(store)
        os.close(folder)


def _remove_unfinished(store: Store) -> None:
    unfinished = "imported != 0 AND imported IN (SELECT id FROM imports WHERE NOT finished)"
    at_once = max(1, min(ROWS_AT_ONCE, BYTES_AT_ONCE // store.site.network.possible.size // 4))
    removed = True
    while removed:
        with store.database.transaction() as db:
            some = f"SELECT id FROM readings WHERE {unfinished} LIMIT {at_once}"
            if not (removed := db.execute(f"DELETE FROM readings WHERE id IN ({some})").rowcount > 0):
                db.execute("DELETE FROM imports WHERE NOT finished")


def _news(store: Store, history: Iterable[Readings], added: Added) -> Iterator[Readings]:
    query = f"SELECT * FROM readings WHERE fine IN (0, 1) AND start = ? AND interval_s = ? AND imported AND {IN_FORCE}"
    for readings in history:
        with store.database.transaction() as db:
            found = sorted(db.execute(query, (readings.start, store.site.interval_s)), key=lambda row: row["id"])
            parts = [
                Readings(readings.start, store.renumbered(row["layout"], blobs.checked_readings(row))) for row in found
            ]
        rows = readings.rows
        if parts:
            old = latest(Readings.join(parts)).rows
            _, own, theirs = np.intersect1d(keys_of(rows), keys_of(old), assume_unique=True, return_indices=True)
            same = (rows["bps"][own] == old["bps"][theirs]) & (rows["error"][own] == old["error"][theirs])
            rows = np.delete(rows, own[same])
            added.replaced += int(np.count_nonzero(~same))
        if len(rows):
            added.intervals += 1
            added.readings += len(rows)
            yield Readings(readings.start, rows)


def _gathered(batches: Iterable[list[dict[str, Any]]]) -> Iterator[tuple[list[dict[str, Any]], int]]:
    """Enough for one transaction, and its bytes."""
    rows, size = [], 0
    for own in batches:
        rows += own
        size += sum(len(row["batch"]) for row in own)
        if size >= BYTES_AT_ONCE or len(rows) >= ROWS_AT_ONCE:
            yield rows, size
            rows, size = [], 0
    if rows:
        yield rows, size
