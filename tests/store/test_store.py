import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from made_up_estimates import estimate_of, site_of

from tmsrd.errors import TmsrdError
from tmsrd.network import Link
from tmsrd.readings import Kind, Origin, Readings
from tmsrd.store import Store

DAY = 86400
SITE = site_of()


def total(start, bps=1.0):
    return Readings.of(start, [0], [SITE.network.end_index["*"]], bps)


def sample(start):
    return Readings.join([total(start), Readings.of_matrix(start, np.ones((3, 3)))])


def test_batches_come_back_whole_and_in_their_order_of_arrival(tmp_path):
    batches = [total(60, 1.0), Readings.of(60, [0, 1], 2, 1e12 + 1, origin=Origin.FLOW, error=5), total(60, 2.0)]
    with Store(tmp_path, SITE) as store:
        for batch in batches:
            store.add_readings(batch)
    with Store(tmp_path, SITE) as store:
        assert store.readings(60).rows.tolist() == Readings.join(batches).rows.tolist()
        assert store.readings(60, sums_only=True).rows["bps"].tolist() == [1, 2]
        assert len(store.readings(120)) == 0


def test_state_is_private(tmp_path):
    with Store(tmp_path / "state", SITE):
        paths = [tmp_path / "state", *(tmp_path / "state").iterdir()]
        assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600, 0o600]


def test_each_plugin_gets_every_estimate_since_it_was_added_until_it_acknowledges(tmp_path):
    with Store(tmp_path, SITE) as store:
        store.add_cursor("early")
        store.add_estimate(estimate_of(SITE, 60))
        store.add_cursor("late")
        store.add_estimate(estimate_of(SITE, 120))
    with Store(tmp_path, site_of(["x", "y"], ["x", "y"], interval_s=300)) as store:
        store.add_cursor("early")
        for _ in range(2):
            first, estimate = store.next_estimate("early")
            np.testing.assert_equal(asdict(estimate), asdict(estimate_of(SITE, 60)))
        store.acknowledge("early", first)
        second, estimate = store.next_estimate("early")
        store.acknowledge("early", second)
        assert (estimate.start, store.next_estimate("early")) == (120, None)
        assert store.next_estimate("late")[0] == second
        assert store.estimated_until() == 180


LINKS = (Link("a", "c"), Link("c", "a"))
BEFORE = {"nodes": "abcd", "groups": "WWEE", "links": LINKS}
STORED = ["a>b", "c>a", "a>a", "d>b", "W>E", "W>W", "a>W", "a>E", "a>*", "*>c", "a=c"]  # `=` is a link
CHANGES = {
    "reordered": ({"nodes": "dbca", "groups": "EWEW", "links": LINKS[::-1]}, STORED),
    "node added": ({"nodes": "eabcd", "groups": "EWWEE"}, ["a>b", "c>a", "a>a", "d>b", "W>W", "a>W"]),
    "node removed": ({"nodes": "abc", "groups": "WWE"}, ["a>b", "c>a", "a>a", "W>W", "a>W"]),
    "regrouped": ({"groups": "WEWE"}, ["a>b", "c>a", "a>a", "d>b", "a>*", "*>c", "a=c"]),
    "group names swapped": ({"groups": "EEWW"}, [key.translate(str.maketrans("WE", "EW")) for key in STORED]),
    "metric changed": ({"links": (Link("a", "c", 5), Link("c", "a"))}, STORED[:-1]),
    "node moved to another router": ({"at": {"b": "a"}}, STORED[:-1]),
    "no more self traffic": ({"self_traffic": False}, ["a>b", "c>a", "d>b", "W>E", "a>E", "a=c"]),
}


def named(keys, network):
    """Readings whose rate tells which of STORED they are, whatever their groups are now called."""
    rows = []
    for key in keys:
        index, kind = (network.router_index, Kind.LINK) if key[1] == "=" else (network.end_index, Kind.DEMAND)
        bps = STORED.index(keys[key])
        rows.append(Readings.of(60, [index[key[0]]], index[key[2]], bps, kind=kind))
    return Readings.join(rows)


@pytest.mark.parametrize("case", CHANGES)
def test_a_changed_network_keeps_the_readings_that_mean_the_same(tmp_path, case):
    change, kept = CHANGES[case]
    before, after = site_of(**BEFORE), site_of(**BEFORE | change)
    stored = named({key: key for key in STORED}, before.network)
    with Store(tmp_path, before) as store:
        store.add_readings(stored)
    was = STORED if len(kept) == len(STORED) else kept
    with Store(tmp_path, after) as store:
        expected = named(dict(zip(kept, was, strict=True)), after.network)
        assert sorted(store.readings(60).rows.tolist()) == sorted(expected.rows.tolist())
    with Store(tmp_path, before) as store:
        assert sorted(store.readings(60).rows.tolist()) == sorted(stored.rows.tolist())


def test_readings_of_another_interval_length_are_not_returned(tmp_path):
    with Store(tmp_path, SITE) as store:
        store.add_readings(sample(300))
    with Store(tmp_path, site_of(interval_s=300)) as store:
        assert (list(store.history(600)), len(store.readings(300))) == ([], 0)
    with Store(tmp_path, SITE) as store:
        assert len(list(store.history(600))) == 1


def test_history_is_the_last_week_and_older_samples_with_their_sums(tmp_path):
    with Store(tmp_path, site_of(interval_s=DAY)) as store:
        for day in range(600):
            store.add_readings(sample(day * DAY) if 100 <= day < 400 or day == 595 else total(day * DAY))
        sizes = [(readings.start // DAY, len(readings)) for readings in store.history(599 * DAY)]
    context, samples = range(144 - 96, 144), range(400 - 256, 400)
    recent = [(day, 10 if day == 595 else 1) for day in range(592, 599)]
    assert sizes == [(day, 1) for day in context] + [(day, 10) for day in samples] + recent


def test_another_process_reads_while_the_store_is_open_and_cannot_write(tmp_path):
    script = f"""
import pathlib
from tmsrd.components import Site
from tmsrd.network import Network
from tmsrd.store import Store
with Store(pathlib.Path({str(tmp_path)!r}), Site("x", 60, Network(("vie", "ams"), "ab")), read_only=True) as store:
    print([len(readings) for readings in store.history(120)])
    store.add_cursor("x")
"""
    with Store(tmp_path, SITE) as store:
        store.add_readings(sample(60))
        result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "[4]\n"
    assert "readonly" in result.stderr


def test_pruning_goes_by_age_but_keeps_the_latest_samples_with_their_sums(tmp_path):
    with Store(tmp_path, SITE) as store:
        store.add_cursor("plugin")
        for start in range(0, 400 * 60, 60):
            store.add_readings(sample(start) if start < 300 * 60 else total(start))
            store.add_estimate(estimate_of(SITE, start))
        for samples_before, first_sample in [(10 * 60, 10), (10**9, 300 - 256)]:
            for _ in range(7):
                store.prune(estimates_before=390 * 60, sums_before=350 * 60, samples_before=samples_before)
            assert [start // 60 for start in store.starts()] == [*range(first_sample, 300), *range(350, 400)]
            assert len(store.readings(first_sample * 60)) == 10
        assert store.next_estimate("plugin")[1].start == 390 * 60


def test_a_pair_that_is_always_measured_crowds_out_no_wider_sample(tmp_path):
    """Full samples come first, then one of row 1 and many of row 2. The latest 256 intervals have none of them."""
    wider = {day: [0, 1, 2] for day in range(3)} | {3: [1]} | {day: [2] for day in range(4, 300)}
    with Store(tmp_path, site_of(interval_s=DAY)) as store:
        for day in range(600):
            store.add_readings(Readings.of(day * DAY, [0], [1], 1.0))
            if day in wider:
                tm = np.full((3, 3), np.nan)
                tm[wider[day]] = 1
                store.add_readings(Readings.of_matrix(day * DAY, tm))
        for _ in ("before pruning", "after it"):
            sizes = {readings.start // DAY: len(readings) for readings in store.history(600 * DAY)}
            assert [sizes.get(day) for day in (0, 1, 2, 3, 4, 299, 599)] == [10, 10, 10, 4, None, 4, 1]
            for _ in range(10):
                store.prune(estimates_before=0, sums_before=0, samples_before=590 * DAY)
        assert len(store.starts()) <= 512


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_a_store_of_the_first_format_opens(tmp_path):
    run_sql(tmp_path / "store.sqlite", Path(__file__).with_name("format_1.sql").read_text())
    site = site_of(links=(Link("ams", "hub", 10), Link("hub", "ams", 10)), transit=("hub",), at={"par": "ams"})
    with Store(tmp_path, site) as store:
        (readings,), (_, estimate) = store.history(120), store.next_estimate("mqtt")
        assert store.saved_state("flow") == b"templates"
    assert readings.rows.tolist() == [(3, 4, 0, 0, 7, 0), (0, 2, 1, 0, 9, 0), (0, 1, 0, 1, 1, 0.5)]
    assert (estimate.start, estimate.nodes, estimate.summary.total_bps) == (60, ("ams", "par", "vie"), 36)
    tm = np.arange(9).reshape(3, 3)
    np.testing.assert_equal(
        (estimate.tm, estimate.low, estimate.high, estimate.measured), (tm, tm / 2, tm * 2, tm == 1)
    )
    np.testing.assert_equal((estimate.coarse, estimate.row_error), ([[np.nan, 7], [13, 8]], [0.5, 0.25, np.nan]))


def newer(path):
    with Store(path.parent, SITE):
        run_sql(path, "PRAGMA user_version = 99")


REFUSED = {
    "newer": (newer, "format 99, from a newer tmsrd.*Upgrade"),
    "foreign": (lambda path: run_sql(path, "CREATE TABLE theirs (x)"), "another program's"),
    "not a database": (lambda path: path.write_bytes(b"garbage" * 999), "damaged.*move it away"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_that_cannot_be_used_is_refused_and_left_alone(tmp_path, case):
    make, message = REFUSED[case]
    path = tmp_path / "store.sqlite"
    make(path)
    content = path.read_bytes()
    with pytest.raises(TmsrdError, match=message):
        Store(tmp_path, SITE)
    assert path.read_bytes() == content


def test_a_state_folder_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TmsrdError, match=r"Not a directory.*state_dir"):
        Store(tmp_path / "file" / "state", SITE)
