"""What became of each closed interval, in order. It is the outbox: each plugin has a cursor in it."""

from dataclasses import dataclass
from itertools import chain
from typing import get_args

from tmsrd.components import Gap, GapReason
from tmsrd.estimate import Estimate
from tmsrd.readings import Readings
from tmsrd.store.store import END_OF_TIME, INSERT_CLOSING, Store

Outcome = Estimate | Readings | Gap  # readings are forwarded as they are under `estimator.use: none`
SETTLED = "(SELECT start, until FROM closings WHERE outcome != 'no_readings' UNION ALL SELECT start, until FROM pruned)"


@dataclass(frozen=True)
class Cursor:
    """What a plugin has acknowledged."""

    closing: int
    until: int | None


def add(store: Store, outcome: Outcome) -> None:
    if isinstance(outcome, Estimate):
        store.add_estimate(outcome)
        return
    start, interval_s = int(outcome.start), store.site.interval_s
    until, word = (outcome.end, outcome.reason) if isinstance(outcome, Gap) else (start + interval_s, "forwarded")
    with store.database.transaction() as db:
        db.execute(INSERT_CLOSING, (start, until, interval_s, word))


def closed_until(store: Store) -> int | None:
    """The end of what was closed last."""
    with store.database.transaction() as db:
        row = db.execute("SELECT until FROM closings ORDER BY id DESC LIMIT 1").fetchone()
    return int(row[0]) if row else None


def settled(store: Store, since: int, until: int) -> list[tuple[int, int]]:
    """The runs of this time that were closed with readings already, as after a clock was set back."""
    with store.database.transaction() as db:
        spans = sorted(map(tuple, db.execute(f"SELECT * FROM {SETTLED} WHERE until > ? AND start < ?", (since, until))))
    runs: list[tuple[int, int]] = []
    for start, end in spans:
        if runs and start <= runs[-1][1]:
            start, earlier_end = runs.pop()
            end = max(end, earlier_end)
        runs.append((start, min(end, until)))
    return runs


def drop_unsettled_readings(store: Store, since: int) -> None:
    """Forget what was collected from this time on and never used."""
    query = "DELETE FROM readings WHERE fine IN (0, 1) AND start >= ? AND start < ? AND imported = 0"
    edges = [since, *chain.from_iterable(settled(store, since, END_OF_TIME)), END_OF_TIME]
    with store.database.transaction() as db:
        db.executemany(query, zip(edges[::2], edges[1::2], strict=True))


def cursor_of(store: Store, plugin: str) -> Cursor:
    """A known plugin keeps its place, and a new one begins with what closes next."""
    with store.database.transaction() as db:
        if row := db.execute("SELECT closing, until FROM cursors WHERE plugin = ?", (plugin,)).fetchone():
            return Cursor(*row)
        cursor = Cursor(*db.execute("SELECT id, until FROM closings ORDER BY id DESC LIMIT 1").fetchone() or (0, None))
    acknowledge(store, plugin, cursor)
    return cursor


def acknowledge(store: Store, plugin: str, cursor: Cursor) -> None:
    with store.database.transaction() as db:
        db.execute("REPLACE INTO cursors VALUES (?, ?, ?)", (plugin, cursor.closing, cursor.until))


def waiting(store: Store, cursor: Cursor) -> int:
    with store.database.transaction() as db:
        return int(db.execute("SELECT count(*) FROM closings WHERE id > ?", (cursor.closing,)).fetchone()[0])


def after(store: Store, cursor: Cursor) -> tuple[Outcome, Cursor] | None:
    """What comes next, and the cursor that acknowledges it."""
    with store.database.transaction() as db:
        row = db.execute("SELECT * FROM closings WHERE id > ? ORDER BY id LIMIT 1", (cursor.closing,)).fetchone()
    if not row:
        return None
    number, start, until, interval_s, outcome = row
    if number > cursor.closing + 1 and cursor.until is not None and cursor.until < start:
        return Gap(cursor.until, start, interval_s, "lost"), Cursor(number - 1, start)
    found: Outcome | None = None
    if outcome == "estimated":
        found = store.estimate(number)
    elif outcome == "forwarded" and interval_s == store.site.interval_s:
        found = store.readings(start)
    elif outcome in get_args(GapReason):
        found = Gap(start, until, interval_s, outcome)
    return found or Gap(start, until, interval_s, "lost"), Cursor(number, until)
