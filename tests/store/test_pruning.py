import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from made_up_estimates import estimate_of, site_of

from tmsrd.components import Gap
from tmsrd.config.retention import RetentionSection
from tmsrd.readings import Readings
from tmsrd.store import Store, closings, pruning
from tmsrd.store.pruning import Pruner, bytes_on_disk

DAY = 86400
SITE = site_of()
LARGE = site_of([f"n{node}" for node in range(64)], [f"g{node // 8}" for node in range(64)])


@pytest.fixture
def open_store(tmp_path):
    def open_for(site):
        store = Store(tmp_path, site)
        with store.database.transaction() as db:
            db.execute("PRAGMA synchronous = OFF")
        return store

    return open_for


def add_interval(store, start, *, sampled, imported=0):
    network = store.site.network
    store.add_readings(Readings.of(start, [0], network.end_index["*"], 1.0), imported=imported)
    if sampled:
        nodes = np.arange(len(network.nodes))
        store.add_readings(Readings.of(start, nodes[:, None], nodes, 1.0, error=0.5), imported=imported)
    if not imported:
        store.add_estimate(estimate_of(store.site, start))


def kept(store):
    """The minutes that have an estimate, sums, and a fine sample."""
    queries = ("estimates", "readings WHERE fine = 0", "readings WHERE fine = 1")
    with store.database.transaction() as db:
        return [[at // 60 for (at,) in db.execute(f"SELECT start FROM {query} ORDER BY start")] for query in queries]


def test_pruning_goes_by_age_but_keeps_the_latest_samples_with_their_sums_and_all_that_was_imported(open_store):
    with open_store(SITE) as store:
        add_interval(store, -60, sampled=True, imported=1)
        for minute in range(400):
            add_interval(store, 60 * minute, sampled=minute < 300)
        for age, first_sample in [("390m", 10), ("1m", 300 - 256)]:
            pruner = Pruner(store, RetentionSection(estimates="10m", sums="50m", samples=age))
            for _ in range(7):
                pruner.prune(400 * 60)
            samples = [-1, *range(first_sample, 300)]
            assert kept(store) == [list(range(390, 400)), [*samples, *range(350, 400)], samples]


def test_a_clock_that_leaps_ahead_ages_nothing_at_first_and_never_the_place_to_go_on_from(open_store, monkeypatch):
    monkeypatch.setattr(pruning, "DOUBTED_CLOSINGS", 3)
    later = 10**4 * DAY
    with open_store(SITE) as store:
        for minute in range(100):
            add_interval(store, 60 * minute, sampled=False)
        closings.add(store, Gap(6000, later, 60, "no_readings"))
        pruner, left = Pruner(store, RetentionSection()), []
        for start in range(later, later + 240, 60):
            add_interval(store, start, sampled=False)
            pruner.prune(start + 60)
            left.append(len(store.starts(until=later)))
        assert left == [100, 100, 100 - pruning.AT_ONCE, 0]
        pruner.prune(2 * later)
        assert closings.closed_until(store) == later + 240


def test_a_pair_that_is_always_measured_crowds_out_no_wider_sample(open_store):
    """Full samples come first, then one of row 1 and many of row 2. The latest 256 intervals have none of them."""
    wider = {day: [0, 1, 2] for day in range(3)} | {3: [1]} | {day: [2] for day in range(4, 300)}
    with open_store(site_of(interval_s=DAY)) as store:
        for day in range(600):
            store.add_readings(Readings.of(day * DAY, [0], [1], 1.0))
            if day in wider:
                tm = np.full((3, 3), np.nan)
                tm[wider[day]] = 1
                store.add_readings(Readings.of_matrix(day * DAY, tm))
        pruner = Pruner(store, RetentionSection(samples="10d"))
        for _ in ("before pruning", "after it"):
            sizes = {readings.start // DAY: len(readings) for readings in store.history(600 * DAY)}
            assert [sizes.get(day) for day in (0, 1, 2, 3, 4, 299, 599)] == [10, 10, 10, 4, None, 4, 1]
            for _ in range(10):
                pruner.prune(600 * DAY)
        assert len(store.starts()) <= 512


SAMPLED = {"in every interval": lambda minute: True, "now and then": lambda m: m % 20 == 0, "once": lambda m: m == 0}


@pytest.mark.parametrize("case", SAMPLED)
def test_the_size_stays_within_its_cap_and_samples_are_kept_longest(open_store, tmp_path, case):
    cap, sizes = 10**7, []
    with open_store(LARGE) as store:
        pruner = Pruner(store, RetentionSection(max_size=cap))
        for minute in range(250):
            add_interval(store, 60 * minute, sampled=SAMPLED[case](minute))
            sizes.append(bytes_on_disk(tmp_path))
            pruner.prune(60 * minute + 60)
        estimates, _, samples = kept(store)
    assert 0.6 * cap < sizes[-1] <= max(sizes) <= cap
    assert estimates == list(range(estimates[0], 250))
    assert samples[0] < estimates[0] < 240


def test_a_lower_cap_gives_the_room_back(open_store, tmp_path):
    with open_store(LARGE) as store:
        for minute in range(150):
            add_interval(store, 60 * minute, sampled=True)
        assert bytes_on_disk(tmp_path) > 1.5e7
        Pruner(store, RetentionSection(max_size="10MB")).prune(150 * 60)
        assert 5e6 < bytes_on_disk(tmp_path) <= 1e7


def test_on_a_disk_that_others_have_filled_the_store_neither_grows_nor_shrinks(open_store, tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "SMALL_BYTES", 0)
    with open_store(LARGE) as store:
        pruner = Pruner(store, RetentionSection())
        for minute in range(300):
            if minute == 150:
                monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**12, free=10**8))
                size = bytes_on_disk(tmp_path)
            add_interval(store, 60 * minute, sampled=False)
            pruner.prune(60 * minute + 60)
        assert pruner.is_cramped
        assert bytes_on_disk(tmp_path) < 1.2 * size
        assert 140 < len(kept(store)[0]) < 180
