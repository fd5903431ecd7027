from contextlib import contextmanager
from threading import Event

import pytest
from brokers import wait_until
from made_up_estimates import estimate_of, site_of

from tmsrd.components import Gap
from tmsrd.daemon import backoff, timed_calls
from tmsrd.daemon.outbox import Outbox
from tmsrd.errors import TmsrdError
from tmsrd.readings import Readings
from tmsrd.store import Store, closings
from tmsrd.store.database import StoreError

SITE = site_of()


class Plugin:
    """Fails once on the start in `fails`. On the one in `blocks` it blocks once, until it is released."""

    def __init__(self, fails=None, blocks=None):
        self.calls, self._fails, self._blocks, self.released = [], fails, blocks, Event()

    def start(self):
        self.calls.append("start")

    def publish(self, estimate):
        self.calls.append(estimate.start)
        if estimate.start == self._blocks:
            self._blocks = None
            self.released.wait()
            raise OSError("too late")
        if estimate.start == self._fails:
            self._fails = None
            raise TmsrdError("no luck.")

    def stop(self):
        self.calls.append("stop")


class Waiting(Plugin):
    """Its destination is away."""

    asked = 0

    def is_waiting(self):
        self.asked += 1
        return True

    def stop(self):
        self.released.set()


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_S", 0.01)
    with Store(tmp_path, SITE) as store:
        for name in "abc":
            closings.cursor_of(store, name)
        for start in (60, 120, 180):
            store.add_estimate(estimate_of(SITE, start))
        yield store


@contextmanager
def feeding(name, plugin, store):
    outbox = Outbox(name, plugin, store)
    try:
        outbox.start().result()
        yield outbox
    finally:
        outbox.stop()


def test_a_plugin_that_fails_hangs_or_waits_loses_nothing_and_delays_no_other(store, caplog, monkeypatch):
    monkeypatch.setattr(backoff, "patience_s", lambda _: 2)
    failing, hanging, waiting, later = Plugin(fails=120), Plugin(blocks=120), Waiting(blocks=120), Plugin()
    with feeding("a", failing, store), feeding("b", hanging, store), feeding("c", waiting, store):
        wait_until(lambda: 180 in failing.calls and 180 in hanging.calls and waiting.asked > 4)
    hanging.released.set()
    with feeding("c", later, store):
        wait_until(lambda: 180 in later.calls)
    assert failing.calls == ["start", 60, 120, 120, 180, "stop"]
    assert hanging.calls == ["start", 60, 120, "stop", "start", 120, 180, "stop"]
    assert (waiting.calls, later.calls) == (["start", 60, 120], ["start", 120, 180, "stop"])
    assert sorted(caplog.messages) == [
        "plugin a: no luck. It is tried again in 0.01 s.",
        "plugin b: it gave no answer in 2 s. It is tried again in 0.01 s.",
    ]


def test_an_outbox_whose_start_meets_a_fault_in_the_store_can_be_stopped(store):
    outbox = Outbox("a", Plugin(), store)
    with store.database.transaction() as db:
        db.execute("DROP TABLE closings")
    with pytest.raises(StoreError):
        outbox.start()
    outbox.stop()


def test_calls_that_never_return_cannot_pile_up():
    calls, released, begun = timed_calls.TimedCalls("test"), Event(), []
    for _ in range(timed_calls.MAX_LEFT_BEHIND + 3):
        with pytest.raises(timed_calls.HangError):
            calls.call(lambda: begun.append(1) or released.wait(), 0.01)
    released.set()
    assert wait_until(lambda: len(begun) >= timed_calls.MAX_LEFT_BEHIND and len(begun)) == timed_calls.MAX_LEFT_BEHIND


def test_a_plugin_may_read_the_store_and_take_gaps_and_readings(store):
    class Full(Plugin):
        def attach(self, open_store):
            with open_store() as own:
                self.calls.append(own.starts())

        def publish_gap(self, gap):
            self.calls.append(gap.reason)

        def publish_readings(self, readings):
            self.calls.append(len(readings))

    store.add_readings(readings := Readings.of(300, [0, 1], 2, 1.0))
    for outcome in (Gap(240, 300, 60, "no_readings"), readings, estimate_of(SITE, 360)):
        closings.add(store, outcome)
    full, plain = Full(), Plugin()
    with feeding("a", full, store), feeding("b", plain, store):
        wait_until(lambda: 360 in full.calls and 360 in plain.calls)
    assert full.calls == [[300], "start", 60, 120, 180, "no_readings", 2, 360, "stop"]
    assert plain.calls == ["start", 60, 120, 180, 360, "stop"]
