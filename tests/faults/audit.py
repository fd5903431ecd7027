"""What must hold after any fault."""

import hashlib

import numpy as np

from faults.rig import COUNTER_BPS

# A poll may come a third of an interval late. A rate made across a fault would be out by far more than this.
FACTOR = 2


def contents(rig):
    """A digest of each row of readings and estimates. SQLite must find the file sound."""
    with rig.store() as store, store.database.transaction() as db:
        assert db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
        return {
            (table, row["id"]): hashlib.sha256(repr(tuple(row)).encode()).digest()
            for table in ("readings", "estimates")
            for row in db.execute(f"SELECT * FROM {table}")
        }


def stored_estimates(rig):
    with rig.store() as store:
        with store.database.transaction() as db:
            ids = [number for (number,) in db.execute("SELECT id FROM estimates ORDER BY id")]
        return [store.estimate(number) for number in ids]


def all_delivered(rig):
    """Every stored estimate has reached the subscriber with its numbers, and the first copies came in order."""
    stored = stored_estimates(rig)
    starts = [estimate.start for estimate in stored]
    rig.wait_until(lambda: set(starts) <= {part["start"] for part in rig.subscriber.parts["matrix/1"]})
    first = {}
    for part in list(rig.subscriber.parts["matrix/1"]):
        assert first.setdefault(part["start"], part) == part, "an interval was published with two estimates"
    wanted = set(starts)
    assert [start for start in first if start in wanted] == starts
    for estimate in stored:
        np.testing.assert_array_equal(np.float32([row["bps"] for row in first[estimate.start]["rows"]]), estimate.tm)
    return len(stored)


def spans(rig):
    """The start, the end and the reason of each estimate and gap, with the duplicates dropped."""
    found = [(one["start"], one.get("end", one["start"] + 1), one.get("reason")) for one in rig.subscriber.closings]
    return list(dict.fromkeys(found))


def nothing_left_out(rig, lost=0):
    """Each estimate or gap begins where the one before it ended."""
    found = spans(rig)
    assert [span[0] for span in found[1:]] == [span[1] for span in found[:-1]]
    assert sum(end - start for start, end, reason in found if reason == "lost") == lost


def marked_missing(rig, since, until):
    """No interval that lies within this time has a number, and the subscriber was told so."""
    seconds = set(range(int(since) + 1, int(until)))
    rig.wait_until(lambda: seconds <= {at for start, end, _ in spans(rig) for at in range(start, end)})
    assert not seconds & {start for start, *_ in rig.subscriber.cells()}
    return len(seconds)


def no_wrong_number(rig):
    """Gives how far the worst measured cell was from the counters' true rate."""
    ratios = np.array([bps for _, *cells in rig.subscriber.cells() for bps in cells if bps is not None]) / COUNTER_BPS
    assert 1 / FACTOR < ratios.min() <= ratios.max() < FACTOR
    assert not any(word in line for line in rig.log for word in ("Traceback", "unexpected", "sesame"))
    return float(abs(ratios - 1).max())
