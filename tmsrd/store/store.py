"""What is stored, read back and pruned."""

import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tmsrd.components import Site
from tmsrd.estimate import Estimate
from tmsrd.network import Network
from tmsrd.readings import Readings
from tmsrd.store import blobs
from tmsrd.store.database import Database
from tmsrd.store.layout import Renumbering, describe, described

RECENT_S = 7 * 86400
OLDER_SAMPLES = 256
SUMS_BEFORE_SAMPLE = 96
PRUNED_AT_ONCE = 64  # rows of each sort: no interval waits for a long delete, and a wrong clock cannot empty the store
END_OF_TIME = 2**62
# The starts of the fine samples that are most worth keeping: the latest, and the widest. A batch is worth its size
# over its rank by age among those of its coverage. So a few pairs that are measured all the time crowd out no full
# sample, and rows that are sampled in turn each keep their latest.
BEST_SAMPLES = f"""
    SELECT start FROM (
        SELECT DISTINCT start FROM readings WHERE fine = 1 AND {{among}} ORDER BY start DESC LIMIT {OLDER_SAMPLES}
    ) UNION SELECT start FROM (
        SELECT start FROM readings INDEXED BY samples_by_coverage WHERE fine = 1 AND {{among}}
        ORDER BY 1.0 * length(batch) / row_number() OVER (PARTITION BY interval_s, coverage ORDER BY start DESC) DESC,
            start DESC
        LIMIT {OLDER_SAMPLES}
    )"""


class Store:
    """The store in a state folder, as one site sees it. Threads may share it, and other processes may read it.

    Readings come back numbered for the site's network, whichever they were stored under.
    Those of another interval length are kept but never returned.
    """

    def __init__(self, folder: Path, site: Site, *, read_only: bool = False) -> None:
        self._site = site
        self._database = Database(folder, read_only=read_only)
        self._network = cache(self._load_network)
        self._renumbering = cache(lambda layout: Renumbering(self._network(layout), site.network))
        description = (describe(site.network),)
        with self._database.transaction() as db:
            if not read_only:
                db.execute("INSERT OR IGNORE INTO layouts (description) VALUES (?)", description)
            (self._layout,) = db.execute("SELECT max(id) FROM layouts WHERE description = ?", description).fetchone()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def add_readings(self, readings: Readings) -> None:
        is_pair = readings.is_pair(self._site.network)
        batches = [
            (int(readings.start), self._site.interval_s, fine, self._layout, blobs.pack_readings(rows), _coverage(rows))
            for fine, rows in enumerate([readings.rows[~is_pair], readings.rows[is_pair]])
            if len(rows)
        ]
        query = "INSERT INTO readings (start, interval_s, fine, layout, batch, coverage) VALUES (?,?,?,?,?,?)"
        with self._database.transaction() as db:
            db.executemany(query, batches)

    def starts(self, since: int = -END_OF_TIME, until: int = END_OF_TIME) -> list[int]:
        """In time order, the intervals with readings that start at or after `since` and before `until`."""
        query = """SELECT DISTINCT start FROM readings
                   WHERE fine IN (0, 1) AND start >= ? AND start < ? AND interval_s = ? ORDER BY start"""
        with self._database.transaction() as db:
            return [start for (start,) in db.execute(query, (since, until, self._site.interval_s))]

    def readings(self, start: int, *, sums_only: bool = False) -> Readings:
        """All that is known of one interval, which may be nothing."""
        query = "SELECT layout, batch FROM readings WHERE fine IN (0, ?) AND start = ? AND interval_s = ? ORDER BY id"
        with self._database.transaction() as db:
            batches = db.execute(query, (not sums_only, start, self._site.interval_s)).fetchall()
        parts = [self._current(layout, blobs.unpack_readings(batch)) for layout, batch in batches]
        return Readings(start, np.concatenate([blobs.unpack_readings(b""), *parts]))

    def history(self, until: int) -> Iterator[Readings]:
        """In time order, what an estimator needs to know of the intervals that start before `until`.

        That is the last 7 days, and the best older fine samples, each with the sums of the 96 intervals before it.
        """
        query = BEST_SAMPLES.format(among="start < :before AND interval_s = :interval_s")
        with self._database.transaction() as db:
            found = db.execute(query, {"before": until - RECENT_S, "interval_s": self._site.interval_s})
            older_samples = [start for (start,) in found]
        whole = {*older_samples, *self.starts(until - RECENT_S, until)}
        reach_s = SUMS_BEFORE_SAMPLE * self._site.interval_s
        context = {start for sample in older_samples for start in self.starts(sample - reach_s, sample)}
        for start in sorted(whole | context):
            if readings := self.readings(start, sums_only=start not in whole):
                yield readings

    def add_estimate(self, estimate: Estimate) -> None:
        """Store an estimate of the site's network, and so queue it for every plugin."""
        row = blobs.pack_estimate(estimate) | {"layout": self._layout}
        with self._database.transaction() as db:
            db.execute(f"INSERT INTO estimates ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)

    def estimated_until(self) -> int | None:
        """The end of the latest interval that has an estimate."""
        with self._database.transaction() as db:
            row = db.execute("SELECT start + interval_s FROM estimates ORDER BY start DESC LIMIT 1").fetchone()
        return int(row[0]) if row else None

    def add_cursor(self, plugin: str) -> None:
        """Begin a new plugin's queue at the next estimate. A known plugin keeps its place."""
        with self._database.transaction() as db:
            db.execute("INSERT OR IGNORE INTO cursors SELECT ?, coalesce(max(id), 0) FROM estimates", (plugin,))

    def next_estimate(self, plugin: str) -> tuple[int, Estimate] | None:
        """The oldest estimate that the plugin has not acknowledged, with its id."""
        query = """SELECT * FROM estimates WHERE id > (SELECT acknowledged FROM cursors WHERE plugin = ?)
                   ORDER BY id LIMIT 1"""
        with self._database.transaction() as db:
            row = db.execute(query, (plugin,)).fetchone()
        return (row["id"], blobs.unpack_estimate(row, self._network(row["layout"]))) if row else None

    def acknowledge(self, plugin: str, estimate_id: int) -> None:
        with self._database.transaction() as db:
            db.execute("UPDATE cursors SET acknowledged = ? WHERE plugin = ?", (estimate_id, plugin))

    def save_state(self, collector: str, state: bytes) -> None:
        """Keep what a collector needs after a restart, in a format of its own."""
        with self._database.transaction() as db:
            db.execute("INSERT OR REPLACE INTO collector_states VALUES (?, ?)", (collector, state))

    def saved_state(self, collector: str) -> bytes:
        with self._database.transaction() as db:
            row = db.execute("SELECT state FROM collector_states WHERE collector = ?", (collector,)).fetchone()
        return bytes(row[0]) if row else b""

    def prune(self, *, estimates_before: float, sums_before: float, samples_before: float) -> None:
        """Delete some of what starts before these times. Call it once an interval.

        The best fine samples stay at any age, since without them there is nothing to learn from,
        and an interval's sums stay as long as its fine sample.
        """
        expired = (
            ("estimates", "start < :estimates"),
            ("readings", f"fine = 1 AND start < :samples AND start NOT IN ({BEST_SAMPLES.format(among='true')})"),
            (
                "readings",
                """fine = 0 AND start < :sums
                   AND NOT EXISTS (SELECT 1 FROM readings AS pairs WHERE pairs.fine = 1 AND pairs.start = old.start)""",
            ),
        )
        times = {"estimates": estimates_before, "sums": sums_before, "samples": samples_before}
        with self._database.transaction() as db:
            for table, condition in expired:
                oldest = f"SELECT id FROM {table} AS old WHERE {condition} ORDER BY start LIMIT {PRUNED_AT_ONCE}"
                db.execute(f"DELETE FROM {table} WHERE id IN ({oldest})", times)

    def _current(self, layout: int, rows: NDArray[np.void]) -> NDArray[np.void]:
        return rows if layout == self._layout else self._renumbering(layout)(rows)

    def _load_network(self, layout: int) -> Network:
        with self._database.transaction() as db:
            (description,) = db.execute("SELECT description FROM layouts WHERE id = ?", (layout,)).fetchone()
        return described(description)


def _coverage(rows: NDArray[np.void]) -> int:
    """A mark of a batch's sources and rough size, so that a few missing pairs seldom change it."""
    return zlib.crc32(np.packbits(np.bincount(rows["src"]) > 0).tobytes(), len(rows).bit_length())
