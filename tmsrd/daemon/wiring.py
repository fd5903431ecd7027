"""Puts the daemon together. Its parts start in the order written and stop in reverse, also after a partial start."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from threading import Event
from typing import TYPE_CHECKING

from tmsrd import health
from tmsrd.config import Config
from tmsrd.daemon import metrics, store_faults
from tmsrd.daemon.changes import Plan, Settings, differing
from tmsrd.daemon.closer import Closer
from tmsrd.daemon.collector_process import CollectorProcess
from tmsrd.daemon.intake import Intake
from tmsrd.daemon.notify import Watchdog
from tmsrd.daemon.outbox import Outbox
from tmsrd.daemon.overlaps import Overlaps
from tmsrd.daemon.schedule import Schedule, utc
from tmsrd.store import Store, closings
from tmsrd.store.database import StoreError

if TYPE_CHECKING:
    from tmsrd.daemon.estimation import Estimation

log = logging.getLogger(__name__)


@contextmanager
def running(plan: Plan, stopping: Event, watchdog: Watchdog) -> Iterator["Daemon"]:
    """Once `stopping` is set no interval is estimated, and the loading of history is cut short."""
    with Store(plan.config.state_dir, plan.config.site) as store:
        daemon = Daemon(plan, store, stopping, watchdog)
        try:
            daemon.start()
            yield daemon
        finally:
            daemon.stop()


class Daemon:
    def __init__(self, plan: Plan, store: Store, stopping: Event, watchdog: Watchdog) -> None:
        self.plan, self._store, self._stopping, self._watchdog = plan, store, stopping, watchdog
        first_open = self.schedule.last_due(time.time()) + store.site.interval_s
        self._intake = Intake(closings.closed_until(store) or first_open)
        self._collectors: dict[str, CollectorProcess] = {}
        self._outboxes: dict[str, Outbox] = {}
        self._collector_settings: Settings = {}
        self._plugin_settings: Settings = {}
        self._estimation: Estimation | None = None
        self._closing = ExitStack()

    @property
    def config(self) -> Config:
        return self.plan.config

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.config.site.interval_s, max(one.delay_s for one in self.config.collectors.values()))

    def start(self) -> None:
        metrics.show_no_estimate()
        collectors = self._match_collectors(self.plan, self._store)
        if all(start.exception() for start in collectors):  # nothing else is of use without readings
            _wait_for(collectors)
        _report_failed(collectors)
        # torch takes seconds to import. By now the collectors are collecting, or have said why they cannot.
        self._estimation = self._new_estimation(self.config, tolerant=True)
        _report_failed(self._match_plugins(self.plan, self._store))
        self._start_closing()

    def reload(self, plan: Plan) -> None:
        """Change only the parts that differ. If one of them fails, put the old ones back, and raise."""
        store, estimation = self._store.seen_by(plan.config.site), self._estimation
        if plan.estimation != self.plan.estimation:
            estimation = self._new_estimation(plan.config, tolerant=False)
        self._closing.close()  # readings go on into the store, and their intervals close afterwards
        try:
            _wait_for(self._match_collectors(plan, store))
            _wait_for(self._match_plugins(plan, store))
        except Exception:
            self._put_back()
            raise
        if estimation is not self._estimation:
            self._stop_estimation()
        self.plan, self._store, self._estimation = plan, store, estimation
        self._start_closing()

    def reschedule(self) -> None:
        self._closing.close()
        self._closing.enter_context(self.schedule.calling(self._close))

    def stop(self) -> None:
        self._closing.close()
        for name in reversed(list(self._outboxes)):
            self._outboxes.pop(name).stop()
        self._stop_estimation()
        for name in reversed(list(self._collectors)):
            self._collectors.pop(name).stop()

    def _match_collectors(self, plan: Plan, store: Store) -> list[Future[None]]:
        if plan.collectors != self._collector_settings:
            self._intake.overlaps = Overlaps(plan.config.collectors)
        for name in self._collectors.keys() - plan.collectors.keys():
            self._collectors.pop(name).stop()
        names, self._collector_settings = differing(plan.collectors, self._collector_settings), plan.collectors
        for name in names:
            self._collectors.setdefault(name, CollectorProcess(name, self._intake.receive))
        return [self._collectors[name].run(plan.config.collectors[name], store) for name in names]

    def _match_plugins(self, plan: Plan, store: Store) -> list[Future[None]]:
        for name in differing(self._plugin_settings, plan.plugins):
            self._outboxes.pop(name).stop()
            del self._plugin_settings[name]
        starts = []
        for name in differing(plan.plugins, self._plugin_settings):
            self._outboxes[name] = Outbox(name, plan.config.plugins[name], store)
            self._plugin_settings[name] = plan.plugins[name]
            starts.append(self._outboxes[name].start())
        return starts

    def _put_back(self) -> None:
        try:
            _report_failed(self._match_collectors(self.plan, self._store) + self._match_plugins(self.plan, self._store))
        finally:
            self.reschedule()

    def _new_estimation(self, config: Config, *, tolerant: bool) -> "Estimation | None":
        if config.estimator.use == "none":
            return None
        from tmsrd.daemon.estimation import Estimation, without_damaged_model

        return Estimation(without_damaged_model(config) if tolerant else config, self._watchdog.feed, self._stopping)

    def _stop_estimation(self) -> None:
        if self._estimation:
            self._estimation.stop()
        health.unflag("estimate", "model")
        metrics.show_no_estimate()

    def _start_closing(self) -> None:
        store, retention = self._store, self.config.retention
        metrics.INTERVAL.set(store.site.interval_s)
        metrics.CLOSE_DELAY.set(self.schedule.delay_s)
        self._closer = Closer(self._intake, store, self._estimation, retention, self._wake, self._stopping)
        self.reschedule()

    def _close(self, interval: int) -> None:
        try:
            self._closer.follow_clock(time.time())
            self._closer.close(interval)
        except StoreError as error:
            store_faults.report(f"the intervals from {utc(self._closer.done_until)} on wait", error)
        finally:
            metrics.LAST_CLOSE.set_to_current_time()
            self._watchdog.feed()  # a restart is the cure for a hang, but not for an error such as a full disk
        if self._estimation and not self._stopping.is_set():
            self._estimation.tuner.tick(time.time())

    def _wake(self) -> None:
        self._watchdog.feed()
        for outbox in self._outboxes.values():
            outbox.wake()


def _wait_for(starts: list[Future[None]]) -> None:
    for start in starts:
        start.result()


def _report_failed(starts: list[Future[None]]) -> None:
    for start in starts:
        if error := start.exception():
            log.error("%s It is being tried again.", error)
