import logging
import sqlite3
import time
from dataclasses import replace
from threading import Event
from types import SimpleNamespace

import pytest
from brokers import wait_until
from made_up_estimates import estimate_of

from tmsrd import health
from tmsrd.components import Gap
from tmsrd.config import load_config
from tmsrd.daemon.closer import Closer
from tmsrd.daemon.estimation import Estimation
from tmsrd.daemon.intake import Intake
from tmsrd.daemon.schedule import Schedule
from tmsrd.estimate import Estimate
from tmsrd.health.gauges import Gauges
from tmsrd.readings import Kind, Readings
from tmsrd.store import Store, closings
from tmsrd.store.database import StoreError

CONFIG = """
interval: 1m
state_dir: .
retention: {estimates: 1h, sums: 2h}
network: {nodes: {ams: {group: west}, par: {group: west}, vie: {group: east}}}
estimator: {use: shares}
"""
EVERYONE = 5
T0 = 1_800_000_000


def totals(start, bps=1e6):
    return Readings.of(start, range(3), EVERYONE, bps)


class Closing:
    """The daemon's parts between the collectors and the plugins."""

    def __init__(self, config, store):
        self.config, self.store, self.cursor = config, store, closings.cursor_of(store, "test")
        self.restart()

    def restart(self, *, estimating=True, now=T0):
        self.estimation = Estimation(self.config, lambda: None, Event()) if estimating else None
        self.intake = Intake(closings.closed_until(self.store) or now)
        self.closer = Closer(self.intake, self.store, self.estimation, self.config.retention, lambda: None, Event())

    def receive(self, *intervals):
        for readings in intervals:
            self.intake.receive(self.store, "test", readings)

    def outcomes(self):
        while found := closings.after(self.store, self.cursor):
            outcome, self.cursor = found
            yield outcome

    def close(self, start):
        """What a plugin then gets, in minutes from T0: an estimate's start and total, or a gap."""
        self.closer.close(start)
        return [
            ((one.start - T0) // 60, pytest.approx(one.summary.total_bps, rel=1e-4))
            if isinstance(one, Estimate)
            else ((one.start - T0) // 60, (one.end - T0) // 60, one.reason)
            for one in self.outcomes()
        ]


@pytest.fixture
def daemon(tmp_path, monkeypatch):
    monkeypatch.setattr(health, "_flags", {})
    (tmp_path / "tmsrd.yaml").write_text(CONFIG)
    config = load_config(tmp_path / "tmsrd.yaml")
    with Store(tmp_path, config.site) as store:
        yield Closing(config, store)


def dropped(reason):
    return Gauges(health.own()).by("reason", "tmsrd_readings_dropped_total").get(reason, 0)


def test_each_interval_gives_one_estimate_and_old_ones_go(daemon):
    for minute in range(150):
        daemon.receive(totals(start := T0 + 60 * minute, minute + 1))
        assert daemon.close(start) == [(minute, 3 * (minute + 1))]
    assert daemon.store.starts() == list(range(start + 60 - 7200, start + 60, 60))
    daemon.cursor = closings.Cursor(10, T0 + 600)
    assert daemon.close(start) == [(10, 90, "lost"), *((minute, 3 * (minute + 1)) for minute in range(90, 150))]
    assert Gauges(health.own()).value("tmsrd_total_bps") == pytest.approx(450, rel=1e-4)


def test_late_readings_are_counted_and_dropped(daemon, caplog):
    before = dropped("late")
    daemon.receive(totals(T0), totals(T0 + 60))
    assert daemon.close(T0) == [(0, 3e6)]
    daemon.receive(totals(T0, 5e6))
    assert (daemon.close(T0), dropped("late") - before, len(daemon.store.readings(T0))) == ([], 3, 3)
    assert "test: dropped 3 late readings" in caplog.text


def test_time_with_no_readings_is_marked_missing_also_across_a_restart(daemon, caplog):
    daemon.receive(totals(T0 + 180), totals(T0))
    daemon.restart(now=T0 + 6000)
    assert daemon.close(T0 + 240) == [(0, 3e6), (1, 3, "no_readings"), (3, 3e6), (4, 5, "no_readings")]
    assert "2027-01-15T08:01:00Z to 2027-01-15T08:03:00Z: no readings, so no estimate" in caplog.messages
    daemon.restart(now=T0 + 6000)
    assert daemon.close(T0 + 5940) == [(5, 100, "no_readings")]


def test_an_interval_that_fails_costs_only_itself(daemon, monkeypatch):
    estimate = daemon.estimation.estimate
    monkeypatch.setattr(daemon.estimation, "estimate", lambda one: estimate(one if one.start != T0 else None))
    daemon.receive(totals(T0), totals(T0 + 60))
    assert daemon.close(T0 + 60) == [(0, 1, "no_estimate"), (1, 3e6)]


def test_an_estimate_that_cannot_be_stored_waits_and_is_not_made_again(daemon, monkeypatch):
    made, estimate = [], daemon.estimation.estimate
    monkeypatch.setattr(daemon.estimation, "estimate", lambda one: made.append(one.start) or estimate(one))
    daemon.receive(totals(T0), totals(T0 + 60))
    with daemon.store.database.transaction() as db:
        db.execute("PRAGMA query_only = ON")
    with pytest.raises(StoreError, match="cannot use the store"):
        daemon.close(T0)
    db.execute("PRAGMA query_only = OFF")
    assert (daemon.close(T0 + 60), made) == ([(0, 3e6), (1, 3e6)], [T0, T0 + 60])


def test_with_no_estimator_the_readings_are_forwarded(daemon):
    daemon.restart(estimating=False)
    daemon.receive(totals(T0 + 60), totals(T0 + 60, 2e6))
    daemon.closer.close(T0 + 60)
    gap, readings = daemon.outcomes()
    assert (gap, readings.rows["bps"].tolist()) == (Gap(T0, T0 + 60, 60, "no_readings"), [1e6] * 3 + [2e6] * 3)


def test_after_a_clock_is_set_back_no_interval_gets_two_estimates_and_no_other_is_passed_over(daemon):
    daemon.receive(totals(T0), totals(T0 + 180), totals(T0 + 240, 9e6))
    assert daemon.close(T0 + 180) == [(0, 3e6), (1, 3, "no_readings"), (3, 3e6)]
    daemon.closer.follow_clock(T0 + 130)
    daemon.receive(totals(T0 + 120, 2e6), totals(T0 + 180, 2e6), totals(T0 + 300, 2e6))
    assert daemon.close(T0 + 300) == [(2, 6e6), (4, 5, "no_readings"), (5, 6e6)]
    assert daemon.store.readings(T0 + 180).rows["bps"].tolist() == [1e6] * 3


def test_a_boot_with_the_clock_years_behind_loses_no_sample_and_repeats_no_estimate(daemon, caplog):
    """As with a flat battery, until NTP answers. The samples have outlasted their estimates."""
    for start in range(T0, T0 + 100 * 60, 60):
        daemon.receive(Readings.of_matrix(start, [[1e6] * 3] * 3))
        daemon.close(start)
    stored = daemon.store.starts()
    daemon.restart()
    daemon.closer.follow_clock(T0 - 60 * 10**6)
    assert daemon.store.starts() == stored
    daemon.receive(totals(T0 + 101 * 60))
    assert daemon.close(T0 + 101 * 60) == [(-(10**6), 0, "no_readings"), (100, 101, "no_readings"), (101, 3e6)]
    assert caplog.text.count("has estimates already") == 1


def test_a_stop_marks_no_time_missing_that_once_had_estimates(daemon):
    for minute in (0, 200, 400):
        daemon.receive(totals(T0 + 60 * minute))
        daemon.close(T0 + 60 * minute)
    daemon.closer.follow_clock(T0)
    daemon.closer._stopping.set()
    assert (daemon.store.starts(until=T0 + 60), daemon.close(T0)) == ([], [])
    assert daemon.closer.done_until == T0


def test_the_readings_of_an_interval_that_gave_no_estimate_outlast_a_clock_set_back(daemon, monkeypatch):
    monkeypatch.setattr(daemon.estimation, "estimate", lambda _: None)
    daemon.receive(totals(T0))
    assert daemon.close(T0) == [(0, 1, "no_estimate")]
    daemon.closer.follow_clock(T0)
    daemon.receive(totals(T0, 2e6))
    assert daemon.store.readings(T0).rows["bps"].tolist() == [1e6] * 3


def test_imports_that_leave_no_room_under_a_lowered_cap_are_reported(daemon):
    daemon.store.add_readings(Readings.of(0, [0] * 500_000, EVERYONE, 1.0), imported=1)
    retention = daemon.config.retention.model_copy(update={"max_size": 10**7})
    Closer(daemon.intake, daemon.store, None, retention, lambda: None, Event()).close(T0)
    assert "Raise `retention.max_size`" in health._flags["store", "size"][0]


def test_a_stop_while_the_history_loads_gives_no_estimate_from_a_part_of_it(daemon, monkeypatch):
    daemon.store.add_readings(Readings.of_matrix(T0, [[1e6] * 3] * 3), imported=1)
    daemon.receive(totals(T0 + 60))
    stopping, history = daemon.closer._stopping, Store.history
    monkeypatch.setattr(Store, "history", lambda store, until: (until > T0 and stopping.set()) or history(store, until))
    assert daemon.close(T0 + 60) == []
    daemon.restart()
    assert daemon.close(T0 + 60) == [(0, 1, "no_readings"), (1, 3e6)]


def test_imported_history_is_used_once_it_is_whole_and_is_never_published(daemon):
    def sample_age_s(start):
        daemon.receive(totals(start))
        daemon.closer.close(start)
        (estimate,) = daemon.outcomes()
        return estimate.summary.sample_age_s

    with sqlite3.connect(daemon.store.database.path) as importer:
        importer.execute("INSERT INTO imports VALUES (1, 'digest', 0)")
    daemon.store.add_readings(Readings.of_matrix(T0 - 10**8 // 60 * 60, [[1e6] * 3] * 3), imported=1)
    assert sample_age_s(T0) is None
    with importer:
        importer.execute("UPDATE imports SET finished = 1")
    importer.close()
    assert sample_age_s(T0 + 60) == 10**8 // 60 * 60 + 60
    daemon.store.add_readings(totals(T0 + 120), imported=1)
    assert daemon.close(T0 + 120) == [(2, 3, "no_readings")]
    # As when what was imported is of the time for which the daemon was down.
    daemon.store.add_readings(Readings.of_matrix(T0 + 180, [[1e6] * 3] * 3), imported=1)
    daemon.close(T0 + 180)
    assert sample_age_s(T0 + 240) == 60


ADVICE = {
    "links_ignored": ([False, True, True, False], "the link readings contradict", ["01"]),
    "sample_wanted": (["never", "never", None, "error_jump", "stale", "stale", None], "new fine", ["00", "03", "04"]),
}


@pytest.mark.parametrize("field", ADVICE)
def test_advice_is_logged_once_and_flagged_while_it_holds(daemon, caplog, field):
    values, words, minutes = ADVICE[field]
    caplog.set_level(logging.INFO, "tmsrd")
    made_up = estimate_of(daemon.store.site)
    calm = replace(made_up.summary, sample_wanted=None)
    for minute, value in enumerate(values):
        estimate = replace(made_up, start=T0 + 60 * minute, summary=replace(calm, **{field: value}))
        diagnosis = daemon.estimation._pipeline.diagnosis
        daemon.estimation._pipeline = SimpleNamespace(estimate=lambda _, one=estimate: [one], diagnosis=diagnosis)
        daemon.estimation.estimate(totals(estimate.start))
        assert any(words in message for message, _ in health._flags.values()) == bool(value)
    assert [line[14:16] for line in caplog.messages if words in line] == minutes


INVALID = {
    "off the grid": totals(T0 + 1),
    "negative": totals(T0, -1),
    "infinite": totals(T0, float("inf")),
    "unknown end": Readings.of(T0, [EVERYONE + 1], 0, 1),
    "unknown router": Readings.of(T0, [0], 3, 1, kind=Kind.LINK),
}


@pytest.mark.parametrize("case", INVALID)
def test_invalid_readings_are_never_stored(daemon, case):
    before = dropped("invalid")
    daemon.receive(INVALID[case])
    assert (daemon.store.starts(), dropped("invalid") - before) == ([], len(INVALID[case]))


@pytest.mark.parametrize(("after_s", "due"), [(300, -300), (374.9, -300), (375.3, 0), (675, 0), (675.3, 300)])
def test_an_interval_is_due_at_its_end_plus_the_delay(after_s, due):
    assert Schedule(300, 75).last_due(T0 + after_s) == T0 + due


def test_the_scheduler_never_closes_early_and_goes_on_after_a_slow_or_failed_close():
    calls = []

    def close(interval):
        calls.append((interval, time.time()))
        if len(calls) == 1:
            time.sleep(2.2)
            raise OSError("no luck")

    with Schedule(1, 0.4).calling(close):
        wait_until(lambda: len(calls) >= 3)
    assert all(now >= interval + 1.4 for interval, now in calls)
    assert calls[0][0] + 2 <= calls[1][0] < calls[2][0]


def test_what_is_due_at_the_start_does_not_wait_for_the_next_interval():
    calls = []
    with Schedule(86400, 1).calling(calls.append):
        wait_until(lambda: calls)
    assert calls[0] + 86400 < time.time()
