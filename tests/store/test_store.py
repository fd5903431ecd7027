import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict

import numpy as np
import pytest
from made_up_estimates import estimate_of, site_of

from tmsrd.errors import TmsrdError
from tmsrd.network import Link
from tmsrd.readings import Kind, Origin, Readings
from tmsrd.store import Store, closings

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
        closings.cursor_of(store, "early")
        store.add_estimate(estimate_of(SITE, 60))
        closings.cursor_of(store, "late")
        store.add_estimate(estimate_of(SITE, 120))
    with Store(tmp_path, site_of(["x", "y"], ["x", "y"], interval_s=300)) as store:
        for _ in range(2):
            estimate, first = closings.after(store, closings.cursor_of(store, "early"))
            np.testing.assert_equal(asdict(estimate), asdict(estimate_of(SITE, 60)))
        closings.acknowledge(store, "early", first)
        estimate, second = closings.after(store, closings.cursor_of(store, "early"))
        assert (estimate.start, closings.after(store, second), closings.waiting(store, first)) == (120, None, 1)
        assert closings.cursor_of(store, "late") == first
        assert closings.closed_until(store) == 180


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
    store.save_state("x", b"")
"""
    with Store(tmp_path, SITE) as store:
        store.add_readings(sample(60))
        result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "[4]\n"
    assert "readonly" in result.stderr


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def newer(path):
    with Store(path.parent, SITE):
        run_sql(path, "PRAGMA user_version = 99")


REFUSED = {
    "newer": (newer, "format 99, from a newer tmsrd.*Upgrade"),
    "foreign": (lambda path: run_sql(path, "CREATE TABLE theirs (x)"), "another program's"),
    "not a database": (lambda path: path.write_bytes(b"garbage" * 999), "is damaged"),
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
