"""Keeps the store within its retention, by age and by size."""

import json
import shutil
import sqlite3
from itertools import accumulate
from pathlib import Path

from tmsrd.components import Site
from tmsrd.config.retention import RetentionSection
from tmsrd.store.database import FILE_NAME, PAGE_BYTES, WAL_BYTES
from tmsrd.store.store import BEST_SAMPLES, END_OF_TIME, Store

AT_ONCE = 64  # intervals of each sort, so that none waits for a long delete
ROUNDS_AT_ONCE = 64
LEAP_S, DOUBTED_CLOSINGS = 86400, 2016  # a week of 5-minute intervals
VACUUM_BYTES = 256 * 10**6  # at once
SHORTER = 0.95  # by which the ages are cut in each round that finds nothing to delete
SPARE_SHARE = 0.05
BYTES_PER_PAIR = 13 + 18  # of an estimate and a fine sample
RESERVE_BYTES, RESERVE_SHARE = 10**9, 0.05  # the store leaves the lesser of these free on its disk
SMALL_BYTES = 64 * 10**6  # it may always grow to this


def headroom(site: Site) -> int:
    """What may come between two prunings: an interval, in the file and in its log, and the next one's readings."""
    return 2 * WAL_BYTES + 3 * BYTES_PER_PAIR * len(site.network.nodes) ** 2


def least_limit(site: Site) -> int:
    return 4 * headroom(site)


def bytes_on_disk(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob(f"{FILE_NAME}*"))


def room_on_disk(folder: Path) -> int:
    disk = shutil.disk_usage(folder)
    return disk.free - min(RESERVE_BYTES, int(RESERVE_SHARE * disk.total))


class Pruner:
    """Imported readings always stay. So do the best fine samples, as without them there is nothing to learn from."""

    def __init__(self, store: Store, retention: RetentionSection) -> None:
        self._store, self._retention = store, retention
        self._sums_pruned_until: float = -END_OF_TIME
        self._best, self._best_known_until = "[]", -END_OF_TIME
        self._ceiling, self._least_bytes = 0, max(SMALL_BYTES, least_limit(store.site))
        self.is_overfull = False  # what always stays is over the limit by itself
        self._set_limit()

    def prune(self, now: int) -> None:
        """Call it once an interval, with the end of what is closed.

        Over the limit, every age is cut by one factor, so that fine samples are still kept longest.
        """
        self._set_limit()
        spare = headroom(self._store.site) + int(SPARE_SHARE * self.limit_bytes)
        target, keep = self.limit_bytes - spare, self._retention
        self._expire(now - self._doubtful_s(), 1)
        factor, rounds = 1.0, 0
        while self._sizes()[0] > target and rounds < ROUNDS_AT_ONCE and factor * max(keep.ages) >= 1:
            if self._expire(now, factor):
                rounds += 1
            else:
                factor *= SHORTER
        self.is_overfull = factor * max(keep.ages) < 1
        self._give_back(target + spare // 2, step=min(spare // 4, VACUUM_BYTES))

    def _doubtful_s(self) -> int:
        """A long gap may be a clock that has leapt ahead, so nothing ages by it until someone has had time to look."""
        query = f"""SELECT total(until - start) FROM (SELECT * FROM closings ORDER BY id DESC LIMIT {DOUBTED_CLOSINGS})
                    WHERE until - start > {LEAP_S}"""
        with self._store.database.transaction() as db:
            return int(db.execute(query).fetchone()[0])

    def _give_back(self, most_bytes: int, step: int) -> None:
        """Free pages are used again, so the file is shortened only if it is too long, or mostly empty."""
        for _ in range(VACUUM_BYTES // step):  # in steps, as each passes through the log
            used, free = self._sizes()
            if not free or (used + free <= most_bytes and free <= used):
                return
            with self._store.database.transaction() as db:
                db.executescript(f"PRAGMA incremental_vacuum({step // PAGE_BYTES}); PRAGMA wal_checkpoint(PASSIVE)")

    def _set_limit(self) -> None:
        """On a disk that is nearly full the store stops growing. It doesn't shrink for what others have written."""
        folder = self._store.database.path.parent
        size, room = bytes_on_disk(folder), room_on_disk(folder)
        if room > 0 or not self._ceiling:
            # The limit under which all that is stored now would stay.
            self._ceiling = max(int((size + headroom(self._store.site)) / (1 - SPARE_SHARE)), self._least_bytes)
        self.limit_bytes = min(int(self._retention.max_size), self._ceiling + max(room, 0))
        self.is_cramped = room <= 0

    def _sizes(self) -> tuple[int, int]:
        """The bytes in the file that are in use, and those that are free."""
        with self._store.database.transaction() as db:
            pages, free = db.execute("SELECT * FROM pragma_page_count, pragma_freelist_count").fetchone()
        return (pages - free) * PAGE_BYTES, free * PAGE_BYTES

    def _expire(self, now: int, factor: float) -> bool:
        keep = self._retention
        with self._store.database.transaction() as db:
            changes = db.total_changes
            _expire_estimates(db, now - factor * keep.estimates)
            self._expire_samples(db, now - factor * keep.samples, now)
            sums_pruned_until = self._expire_sums(db, now - factor * keep.sums)
            expired = db.total_changes > changes
        self._sums_pruned_until = sums_pruned_until
        return expired

    def _expire_samples(self, db: sqlite3.Connection, before: float, now: int) -> None:
        query = f"""SELECT DISTINCT start FROM readings INDEXED BY collected_by_start
                    WHERE fine = 1 AND imported = 0 AND start < ? AND start NOT IN (SELECT value FROM json_each(?))
                    ORDER BY start LIMIT {AT_ONCE}"""
        starts = [start for (start,) in db.execute(query, (before, self._best))]
        # Ranking reads every sample's entry. One that was not among the best never will be, so it is seldom needed.
        if starts and starts[-1] >= self._best_known_until:
            self._best, self._best_known_until = json.dumps(self._best_samples(db)), now
            starts = [start for (start,) in db.execute(query, (before, self._best))]
        db.executemany(
            "DELETE FROM readings WHERE fine IN (1, ?) AND start = ? AND imported = 0",
            [(start >= self._sums_pruned_until, start) for start in starts],
        )

    def _best_samples(self, db: sqlite3.Connection) -> list[int]:
        """The latest of them that fit in a third of the limit."""
        query = f"""SELECT start, sum(length(batch)) FROM readings
                    WHERE fine = 1 AND start IN ({BEST_SAMPLES.format(among="imported = 0")})
                    GROUP BY start ORDER BY start DESC"""
        sizes = dict(map(tuple, db.execute(query)))
        totals = accumulate(sizes.values())
        return [start for start, total in zip(sizes, totals, strict=True) if total <= self.limit_bytes // 3]

    def _expire_sums(self, db: sqlite3.Connection, before: float) -> float:
        """Those of a fine sample's interval stay, and go with it. Gives how far it got, to go on from there."""
        query = f"""SELECT DISTINCT start FROM readings AS old INDEXED BY collected_by_start
                    WHERE fine = 0 AND imported = 0 AND start >= ? AND start < ?
                    AND NOT EXISTS (SELECT 1 FROM readings WHERE fine = 1 AND imported = 0 AND start = old.start)
                    ORDER BY start LIMIT {AT_ONCE}"""
        starts = db.execute(query, (self._sums_pruned_until, before)).fetchall()
        db.executemany("DELETE FROM readings WHERE fine = 0 AND imported = 0 AND start = ?", starts)
        return starts[-1][0] if len(starts) == AT_ONCE else max(before, self._sums_pruned_until)


def _expire_estimates(db: sqlite3.Connection, before: float) -> None:
    """The last closing stays, as it says where to carry on. Of the others, `pruned` remembers the time."""
    query = f"""SELECT id, start, until, outcome FROM closings INDEXED BY closings_by_end
                WHERE until <= ? AND id < (SELECT max(id) FROM closings) ORDER BY until LIMIT {AT_ONCE}"""
    for number, start, until, outcome in db.execute(query, (before,)).fetchall():
        for table in ("estimates", "closings"):
            db.execute(f"DELETE FROM {table} WHERE id = ?", (number,))
        if outcome != "no_readings":
            longer = db.execute("UPDATE OR REPLACE pruned SET until = ? WHERE until = ?", (until, start))
            if not longer.rowcount:
                db.execute("INSERT OR IGNORE INTO pruned VALUES (?, ?)", (start, until))
