from threading import Event

from brokers import wait_until
from made_up_estimates import estimate_of, site_of

from tmsrd.daemon.outbox import Outbox
from tmsrd.store import Store

SITE = site_of()


class Plugin:
    """Fails once on each start in `fails`, and hangs on the one in `hangs` until it is stopped."""

    def __init__(self, fails=(), hangs=None):
        self.offered, self._fails, self._hangs, self._stopped = [], set(fails), hangs, Event()

    def start(self):
        pass

    def publish(self, estimate):
        self.offered.append(estimate.start)
        if estimate.start == self._hangs:
            self._stopped.wait()
        if estimate.start in self._fails or self._stopped.is_set():
            self._fails.discard(estimate.start)
            raise OSError("no luck")

    def stop(self):
        self._stopped.set()


def test_a_plugin_that_fails_or_hangs_loses_nothing_and_delays_no_other(tmp_path, caplog):
    failing, hanging, later = Plugin(fails=[120]), Plugin(hangs=120), Plugin()
    with Store(tmp_path, SITE) as store, Outbox("a", failing, store) as a, Outbox("b", hanging, store) as b:
        for start in (60, 120, 180):
            store.add_estimate(estimate_of(SITE, start))
            a.wake()
            b.wake()
        wait_until(lambda: failing.offered == [60, 120, 120, 180] and hanging.offered == [60, 120])
    with Store(tmp_path, SITE) as store, Outbox("b", later, store):
        wait_until(lambda: later.offered == [120, 180])
    assert caplog.messages == ["plugin a failed, and will be offered the estimate again in 1 s"]
