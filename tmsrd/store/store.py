"""Readings, estimates and collectors' states: how they are stored and read back."""

import copy
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tmsrd.components import Site
from tmsrd.estimate import Estimate
from tmsrd.network import Network
from tmsrd.readings import READING, Readings
from tmsrd.store import blobs
from tmsrd.store.database import Database
from tmsrd.store.layout import Renumbering, describe, described, layout_id

RECENT_S = 7 * 86400
OLDER_SAMPLES = 256
SUMS_BEFORE_SAMPLE = 96
END_OF_TIME = 2**62
IN_FORCE = "imported NOT IN (SELECT id FROM imports WHERE NOT finished)"
INSERT_READINGS = """INSERT INTO readings (start, interval_s, fine, layout, imported, coverage, count, checksum, batch)
                     VALUES (:start, :interval_s, :fine, :layout, :imported, :coverage, :count, :checksum, :batch)"""
INSERT_CLOSING = "INSERT INTO closings (start, until, interval_s, outcome) VALUES (?, ?, ?, ?)"
# The starts of the fine samples that are most worth keeping: the latest, and the widest. A batch is worth its size
# over its rank by age among those of its coverage. So a few pairs that are measured all the time crowd out no full
# sample, and rows that are sampled in turn each keep their latest.
BEST_SAMPLES = f"""
    SELECT start FROM (
        SELECT DISTINCT start FROM readings WHERE fine = 1 AND {{among}} ORDER BY start DESC LIMIT {OLDER_SAMPLES}
    ) UNION SELECT start FROM (
        SELECT start FROM readings INDEXED BY samples_by_coverage WHERE fine = 1 AND {{among}}
        ORDER BY 1.0 * count / row_number() OVER (PARTITION BY interval_s, coverage ORDER BY start DESC) DESC,
            start DESC
        LIMIT {OLDER_SAMPLES}
    )"""


class Store:
    """The store in a state folder, as one site sees it. Threads may share it, and other processes may read it.

    Readings come back numbered for the site's network, whichever they were stored under.
    Those of another interval length are kept but never returned.
    """

    def __init__(self, folder: Path, site: Site, *, read_only: bool = False) -> None:
        self.database, self._read_only = Database(folder, read_only=read_only), read_only
        try:
            self._look_from(site)
        except BaseException:
            self.database.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def seen_by(self, site: Site) -> Self:
        """Another site's view, on the same connection."""
        view = copy.copy(self)
        view._look_from(site)
        return view

    def batches(self, readings: Readings, *, imported: int = 0) -> list[dict[str, Any]]:
        """The rows for INSERT_READINGS."""
        is_pair = readings.is_pair(self.site.network)
        key = {"start": int(readings.start), "interval_s": self.site.interval_s, "layout": self.layout}
        batches = [
            key | {"fine": fine, "coverage": _coverage(rows), "count": len(rows), "batch": blobs.pack_readings(rows)}
            for fine, chosen in enumerate([~is_pair, is_pair])
            if len(rows := readings.rows if chosen.all() else readings.rows[chosen])
        ]
        return [batch | {"imported": imported, "checksum": blobs.readings_checksum(batch)} for batch in batches]

    def add_readings(self, readings: Readings, *, imported: int = 0) -> None:
        batches = self.batches(readings, imported=imported)
        with self.database.transaction() as db:
            db.executemany(INSERT_READINGS, batches)

    def replace_collected(self, readings: Readings) -> None:
        """In place of all that was collected of their interval."""
        query = "DELETE FROM readings WHERE fine IN (0, 1) AND start = ? AND interval_s = ? AND imported = 0"
        batches = self.batches(readings)
        with self.database.transaction() as db:
            db.execute(query, (int(readings.start), self.site.interval_s))
            db.executemany(INSERT_READINGS, batches)

    def starts(self, since: int = -END_OF_TIME, until: int = END_OF_TIME, *, collected: bool = False) -> list[int]:
        """In time order, the intervals with readings that start at or after `since` and before `until`."""
        query = f"""SELECT DISTINCT start FROM readings WHERE fine IN (0, 1) AND start >= ? AND start < ?
                    AND interval_s = ? AND {"imported = 0" if collected else IN_FORCE} ORDER BY start"""
        with self.database.transaction() as db:
            return [start for (start,) in db.execute(query, (since, until, self.site.interval_s))]

    def readings(self, start: int, *, sums_only: bool = False) -> Readings:
        """All that is known of one interval, which may be nothing."""
        query = f"""SELECT id, start, interval_s, layout, checksum, batch FROM readings
                    WHERE fine IN (0, ?) AND start = ? AND interval_s = ? AND {IN_FORCE}"""
        with self.database.transaction() as db:
            found = db.execute(query, (not sums_only, start, self.site.interval_s)).fetchall()
            found.sort(key=lambda row: row["id"])  # SQLite would copy the blobs to sort them
            batches = [(row["layout"], blobs.checked_readings(row)) for row in found]
        parts = [self.renumbered(layout, rows) for layout, rows in batches] or [np.empty(0, READING)]
        return Readings(start, np.concatenate(parts) if parts[1:] else parts[0])

    def history(self, until: int) -> Iterator[Readings]:
        """In time order, what an estimator needs to know of the intervals that start before `until`.

        That is the last 7 days, and the best older fine samples, each with the sums of the 96 intervals before it.
        """
        query = BEST_SAMPLES.format(among=f"start < :before AND interval_s = :interval_s AND {IN_FORCE}")
        with self.database.transaction() as db:
            found = db.execute(query, {"before": until - RECENT_S, "interval_s": self.site.interval_s})
            older_samples = [start for (start,) in found]
        whole = {*older_samples, *self.starts(until - RECENT_S, until)}
        reach_s = SUMS_BEFORE_SAMPLE * self.site.interval_s
        context = {start for sample in older_samples for start in self.starts(sample - reach_s, sample)}
        for start in sorted(whole | context):
            if readings := self.readings(start, sums_only=start not in whole):
                yield readings

    def finished_imports(self) -> list[tuple[int, str]]:
        with self.database.transaction() as db:
            return [tuple(row) for row in db.execute("SELECT id, digest FROM imports WHERE finished ORDER BY id")]

    def add_estimate(self, estimate: Estimate) -> None:
        """Store an estimate of the site's network, and so queue it for every plugin."""
        row, start = blobs.pack_estimate(estimate, self.layout), int(estimate.start)
        with self.database.transaction() as db:
            closing = start, start + estimate.interval_s, estimate.interval_s, "estimated"
            row["id"] = db.execute(INSERT_CLOSING, closing).lastrowid
            db.execute(f"INSERT INTO estimates ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)

    def estimate(self, estimate_id: int) -> Estimate | None:
        with self.database.transaction() as db:
            row = db.execute("SELECT * FROM estimates WHERE id = ?", (estimate_id,)).fetchone()
            return blobs.unpack_estimate(row, self.network_of(row["layout"])) if row else None

    def save_state(self, collector: str, state: bytes) -> None:
        """Keep what a collector needs after a restart, in a format of its own."""
        with self.database.transaction() as db:
            db.execute("REPLACE INTO collector_states VALUES (?, ?, ?)", (collector, zlib.crc32(state), state))

    def saved_state(self, collector: str) -> bytes:
        """A collector can do without it, so one that is damaged is only passed over."""
        query = "SELECT checksum, CAST(state AS BLOB) FROM collector_states WHERE collector = ?"
        with self.database.transaction() as db:
            checksum, state = db.execute(query, (collector,)).fetchone() or (0, b"")
        return bytes(state) if state and zlib.crc32(state) == checksum else b""

    def network_of(self, layout: int) -> Network:
        if layout not in self._networks:
            with self.database.transaction() as db:
                row = db.execute("SELECT description FROM layouts WHERE id = ?", (layout,)).fetchone()
                if not row or layout_id(str(row[0])) != layout:
                    raise sqlite3.DatabaseError("the description of a network is not intact")
            self._networks[layout] = described(row[0])
        return self._networks[layout]

    def renumbered(self, layout: int, rows: NDArray[np.void]) -> NDArray[np.void]:
        if layout == self.layout:
            return rows
        if layout not in self._renumberings:
            self._renumberings[layout] = Renumbering(self.network_of(layout), self.site.network)
        return self._renumberings[layout](rows)

    def _look_from(self, site: Site) -> None:
        description = describe(site.network)
        self.site, self.layout = site, layout_id(description)
        self._networks = {self.layout: site.network}
        self._renumberings: dict[int, Renumbering] = {}
        if not self._read_only:
            with self.database.transaction() as db:
                db.execute("INSERT OR IGNORE INTO layouts VALUES (?, ?)", (self.layout, description))


def _coverage(rows: NDArray[np.void]) -> int:
    """A mark of a batch's sources and rough size, so that a few missing pairs seldom change it."""
    return zlib.crc32(np.packbits(np.bincount(rows["src"]) > 0).tobytes(), len(rows).bit_length())
