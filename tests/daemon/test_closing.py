import logging
import time
from dataclasses import replace
from threading import Event
from types import SimpleNamespace

import pytest
from brokers import wait_until
from made_up_estimates import estimate_of, site_of

from tmsrd.config.estimator import EstimatorSection
from tmsrd.config.retention import RetentionSection
from tmsrd.daemon.closer import Closer
from tmsrd.daemon.intake import Intake
from tmsrd.daemon.schedule import Schedule
from tmsrd.pipeline import Pipeline
from tmsrd.readings import Kind, Readings
from tmsrd.store import Store

SITE = site_of()
EVERYONE = SITE.network.end_index["*"]
T0 = 1_800_000_000


def totals(start, bps=1e6):
    return Readings.of(start, range(3), EVERYONE, bps)


@pytest.fixture
def closer(tmp_path):
    with Store(tmp_path, SITE) as store:
        store.add_cursor("test")
        pipeline, tuner = Pipeline(SITE, EstimatorSection(use="gravity"), None), SimpleNamespace(newer=lambda: None)
        retention = RetentionSection(estimates="1h", sums="2h")
        yield Closer(Intake(SITE, store, T0), store, pipeline, tuner, retention, lambda: None, Event())


def published(store):
    """The total of each new estimate, by its start."""
    found = []
    while waiting := store.next_estimate("test"):
        store.acknowledge("test", waiting[0])
        found.append((waiting[1].start, pytest.approx(waiting[1].summary.total_bps, rel=1e-4)))
    return found


def test_hundreds_of_intervals_each_give_one_estimate_and_the_store_stays_bounded(closer):
    for start in range(T0, T0 + 250 * 60, 60):
        closer.intake.receive("snmp", totals(start, start - T0 + 1))
        closer.close(start)
        assert published(closer.store) == [(start, 3 * (start - T0 + 1))]
    assert closer.store.starts() == list(range(start - 7200, start + 60, 60))
    closer.store.acknowledge("test", 0)
    assert len(published(closer.store)) == 61


def test_late_readings_are_counted_and_dropped(closer, caplog):
    closer.intake.receive("snmp", totals(T0))
    closer.intake.receive("snmp", totals(T0 + 60))
    closer.close(T0)
    closer.intake.receive("flow", totals(T0, 5e6))
    closer.close(T0)
    assert published(closer.store) == [(T0, 3e6)]
    assert (closer.intake.dropped, len(closer.store.readings(T0))) == ({("flow", "late"): 3}, 3)
    assert "flow: dropped 3 late readings" in caplog.text


def test_a_close_takes_in_earlier_intervals_and_one_with_no_readings_gives_nothing(closer, caplog):
    for start in (T0 + 120, T0):
        closer.intake.receive("snmp", totals(start))
    closer.close(T0 + 180)
    assert published(closer.store) == [(T0, 3e6), (T0 + 120, 3e6)]
    assert [line for line in caplog.messages if "no estimate" in line] == [
        "2027-01-15T08:03:00Z: no readings, so no estimate"
    ]


def test_an_interval_that_fails_costs_only_itself(closer, monkeypatch):
    estimate = closer.pipeline.estimate
    monkeypatch.setattr(closer.pipeline, "estimate", lambda batch: estimate(batch if batch[0].start != T0 else None))
    for start in (T0, T0 + 60):
        closer.intake.receive("snmp", totals(start))
    closer.close(T0 + 60)
    assert published(closer.store) == [(T0 + 60, 3e6)]


def test_leaving_out_the_link_readings_is_logged_when_it_begins_and_ends(closer, caplog):
    def estimate(batch):
        made_up = estimate_of(SITE, batch[0].start)
        return [replace(made_up, summary=replace(made_up.summary, links_ignored=T0 < made_up.start <= T0 + 120))]

    caplog.set_level(logging.INFO, "tmsrd")
    closer.pipeline = SimpleNamespace(estimate=estimate)
    for start in range(T0, T0 + 300, 60):
        closer.intake.receive("snmp", totals(start))
    closer.close(start)
    began, ended = (line for line in caplog.messages if "link readings" in line)
    assert began.startswith("2027-01-15T08:01:00Z: the link readings contradict")
    assert ended == "2027-01-15T08:03:00Z: link readings are no longer left out"


def test_each_new_reason_to_take_a_sample_is_logged_once(closer, caplog):
    reasons = iter(["never", "never", None, "error_jump", "stale", "stale"])

    def estimate(batch):
        made_up = estimate_of(SITE, batch[0].start)
        return [replace(made_up, summary=replace(made_up.summary, sample_wanted=next(reasons)))]

    closer.pipeline = SimpleNamespace(estimate=estimate)
    for start in range(T0, T0 + 360, 60):
        closer.intake.receive("snmp", totals(start))
    closer.close(start)
    assert [line[14:16] for line in caplog.messages if "time for a new fine sample" in line] == ["00", "03", "04"]


INVALID = {
    "off the grid": totals(T0 + 1),
    "negative": totals(T0, -1),
    "infinite": totals(T0, float("inf")),
    "unknown end": Readings.of(T0, [EVERYONE + 1], 0, 1),
    "unknown router": Readings.of(T0, [0], 3, 1, kind=Kind.LINK),
}


@pytest.mark.parametrize("case", INVALID)
def test_invalid_readings_are_never_stored(closer, case):
    closer.intake.receive("theirs", INVALID[case])
    assert (closer.store.starts(), list(closer.intake.dropped)) == ([], [("theirs", "invalid")])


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
