"""Feeds one plugin what the store has for it, in order, on a thread of its own."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from threading import Event, Thread

from tmsrd import health
from tmsrd.components import Gap, Plugin
from tmsrd.daemon import backoff, metrics, store_faults
from tmsrd.daemon.schedule import utc
from tmsrd.daemon.timed_calls import HangError, TimedCalls
from tmsrd.errors import TmsrdError
from tmsrd.estimate import Estimate
from tmsrd.readings import Readings
from tmsrd.store import Store, closings
from tmsrd.store.database import StoreError

log = logging.getLogger(__name__)

DRAIN_S = 2  # at a stop, for what is on its way; the rest waits in the store for the next run
STOP_S = 5
METHODS = {Estimate: "publish", Readings: "publish_readings", Gap: "publish_gap"}


class Outbox:
    """After a failure the plugin is offered the same again, ever more slowly. After a hang it is first restarted."""

    def __init__(self, name: str, plugin: Plugin, store: Store) -> None:
        self._name, self._subject, self._plugin, self._store = name, f"plugin {name}", plugin, store
        self._cursor = closings.cursor_of(store, name)
        self._calls, self._patience_s = TimedCalls(self._subject), backoff.patience_s(store.site.interval_s)
        self._is_started = False
        self._first_start: Future[None] = Future()
        self._news, self._draining, self._stopped = Event(), Event(), Event()
        self._thread = Thread(target=self._run, name=self._subject, daemon=True)

    def start(self) -> Future[None]:
        """The result is that of the plugin's first start. It is tried again after a failure."""
        metrics.OUTBOX_EXPIRED.labels(self._name)
        for reason in ("error", "timeout"):
            metrics.PLUGIN_FAILURES.labels(self._name, reason)
        self._thread.start()
        self.wake()  # last, as it reads the store, and `stop` must work even if that fails
        return self._first_start

    def stop(self) -> None:
        self._draining.set()
        self._news.set()
        self._thread.join(DRAIN_S if self._is_started else 0)
        self._stopped.set()
        self._stop_plugin()
        self._thread.join(STOP_S)
        self._stop_plugin()  # if it was still starting
        metrics.OUTBOX_WAITING.remove(self._name)
        health.unflag("publish", self._subject)

    def wake(self) -> None:
        """Say that the store has something new."""
        self._news.set()
        self._show_waiting()

    def _run(self) -> None:
        wait_s = 0.0
        while not self._stopped.wait(wait_s):
            self._news.clear()
            draining = self._draining.is_set()
            try:
                self._start_plugin()
                delivered, wait_s = self._deliver_next(), 0
            except Exception as error:
                wait_s = backoff.longer(wait_s)
                if not self._stopped.is_set():
                    self._note_failure(error, wait_s)
                continue
            health.unflag("publish", self._subject)
            if not delivered:
                if draining:
                    return
                self._news.wait()

    def _start_plugin(self) -> None:
        if self._is_started:
            return
        if attach := getattr(self._plugin, "attach", None):
            attach(partial(Store, self._store.database.path.parent, self._store.site, read_only=True))
        self._calls.call(self._plugin.start, self._patience_s)
        self._is_started = True
        if not self._first_start.done():
            self._first_start.set_result(None)

    def _stop_plugin(self) -> None:
        was_started, self._is_started = self._is_started, False
        try:
            if was_started:
                self._calls.call(self._plugin.stop, STOP_S)
        except Exception as error:
            log.error("%s did not stop cleanly: %s", self._subject, error)

    def _deliver_next(self) -> bool:
        if not (found := closings.after(self._store, self._cursor)):
            return False
        outcome, cursor = found
        if publish := getattr(self._plugin, METHODS[type(outcome)], None):
            with metrics.STAGE.labels("publish").time():
                self._calls.call(partial(publish, outcome), self._patience_s, self._is_waiting)
        if isinstance(outcome, Gap) and outcome.reason == "lost":
            message = "%s: %s to %s was pruned or damaged before it could be delivered, and is marked lost"
            log.warning(message, self._subject, utc(outcome.start), utc(outcome.end))
            metrics.OUTBOX_EXPIRED.labels(self._name).inc(outcome.intervals)
        self._cursor = cursor
        try:
            closings.acknowledge(self._store, self._name, cursor)
        except StoreError as error:  # a full disk must not hold up what is stored already
            store_faults.report(f"the place of the {self._subject} is not saved", error)
        self._show_waiting()
        return True

    def _is_waiting(self) -> bool:
        is_waiting: Callable[[], bool] = getattr(self._plugin, "is_waiting", bool)
        return not self._stopped.is_set() and is_waiting()

    def _show_waiting(self) -> None:
        if not self._draining.is_set():
            metrics.OUTBOX_WAITING.labels(self._name).set(closings.waiting(self._store, self._cursor))

    def _note_failure(self, error: Exception, wait_s: float) -> None:
        is_explained = isinstance(error, TmsrdError | HangError)
        cause = str(error) if is_explained else f"unexpected {type(error).__name__}: {error}."
        if not self._first_start.done():
            self._first_start.set_exception(TmsrdError(f"{self._subject}: {cause}"))
            return
        metrics.PLUGIN_FAILURES.labels(self._name, "timeout" if isinstance(error, HangError) else "error").inc()
        health.flag("publish", self._subject, f"{cause} What it has yet to deliver waits in the store.")
        log.error("%s: %s It is tried again in %g s.", self._subject, cause, wait_s)
        log.debug("%s failed", self._subject, exc_info=error)
        if isinstance(error, HangError):
            self._stop_plugin()
