"""Keeps one collector running in a child process."""

import logging
import math
import multiprocessing
import signal
import socket
import struct
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from threading import Event, Thread

from tmsrd import health
from tmsrd.components import Collector
from tmsrd.daemon import backoff, collector_child, metrics, store_faults
from tmsrd.daemon.collector_child import Beat, Failed, Message, Ready, Replaced
from tmsrd.errors import TmsrdError
from tmsrd.readings import Readings
from tmsrd.store import Store
from tmsrd.store.database import StoreError

log = logging.getLogger(__name__)

SPAWN = multiprocessing.get_context("spawn")  # a fork would copy torch, and locks that other threads hold
READY_S = 120
POLL_S = 0.5


@dataclass(frozen=True, eq=False)
class _Order:
    collector: Collector
    store: Store
    ready: Future[None] = field(default_factory=Future)


class CollectorProcess:
    """A collector that ends or hangs is started again, ever more slowly, until `stop`."""

    def __init__(self, name: str, emit: Callable[[Store, str, Readings], None]) -> None:
        self._name, self._subject, self._emit = name, f"collector {name}", emit
        self._wanted: _Order | None = None
        self._changed = Event()
        self._thread = Thread(target=self._supervise, name=self._subject, daemon=True)

    def run(self, collector: Collector, store: Store) -> Future[None]:
        """Run this one, in place of any other and in the same process. The result is that of its first start."""
        is_first, order = self._wanted is None, _Order(collector, store)
        self._wanted = order
        self._changed.set()
        if is_first:
            metrics.COLLECTOR_UP.labels(self._name).set(0)
            metrics.COLLECTOR_RESTARTS.labels(self._name)
            self._thread.start()
        return order.ready

    def stop(self) -> None:
        self._wanted = None
        self._changed.set()
        self._thread.join()
        metrics.COLLECTOR_UP.remove(self._name)
        health.unflag("collect", self._subject)

    def _supervise(self) -> None:
        # A child inherits this mask, which keeps Ctrl-C from it while it imports. Starting the tracker clears the mask.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGHUP])
        wait_s = 0.0
        self._changed.clear()
        while order := self._wanted:
            self._running, began = order, time.monotonic()
            try:
                cause = self._run_child()
            except Exception as error:
                cause = f"cannot be started: {error}"
            health.adopt(self._subject, [])
            metrics.COLLECTOR_UP.labels(self._name).set(0)
            self._changed.clear()
            if self._wanted is not self._running:
                continue
            wait_s = backoff.longer(wait_s if time.monotonic() - began < backoff.LONGEST_S else 0)
            health.flag("collect", self._subject, f"{cause} Its readings are missing until it has started again.")
            if self._running.ready.done():
                metrics.COLLECTOR_RESTARTS.labels(self._name).inc()
                log.error("%s: %s It starts again in %g s.", self._subject, cause, wait_s)
            else:
                self._running.ready.set_exception(TmsrdError(f"{self._subject}: {cause}"))
            if self._changed.wait(wait_s):
                wait_s = 0

    def _run_child(self) -> str:
        """Gives why it ended."""
        store = self._running.store
        saved, debug = store.saved_state(self._name), log.isEnabledFor(logging.DEBUG)
        ours, theirs = _line(timeout_s=READY_S)
        beat_s = backoff.beat_s(store.site.interval_s)
        child = SPAWN.Process(target=collector_child.run, args=(theirs, saved, beat_s, debug))
        with ours:
            with theirs:
                child.start()
            try:
                cause = self._relay(ours)
                child.join(1)
            finally:
                child.kill()
                child.join()
        code = child.exitcode or 0
        return cause or (f"was killed by signal {-code}." if code < 0 else f"ended with status {code}.")

    def _relay(self, line: Connection) -> str | None:
        """Take the child's messages until it ends, fails, hangs, or outstays an order to stop."""
        sent: _Order | None = self._running
        patience_s, idle_s, stopping_s = float(READY_S), 0.0, -math.inf
        try:
            line.send(self._running.collector)
            while stopping_s < collector_child.STOP_S:
                if idle_s > patience_s:
                    return f"has hung: it made no progress for {patience_s:g} s, and was killed."
                if (wanted := self._wanted) is not sent and stopping_s < 0:
                    line.send(wanted and wanted.collector)
                    sent, stopping_s = wanted, 0
                began = time.monotonic()
                message = line.recv() if line.poll(POLL_S) else None
                waited_s = min(time.monotonic() - began, POLL_S)  # time for which we were suspended is not its fault
                idle_s, stopping_s = 0 if _shows_progress(message) else idle_s + waited_s, stopping_s + waited_s
                match message:
                    case Failed():
                        return message.cause
                    case Replaced() if sent:
                        self._running, patience_s, stopping_s = sent, READY_S, -math.inf
                    case Ready():
                        patience_s = backoff.patience_s(self._running.store.site.interval_s)
                self._take(message)
        except BlockingIOError:
            return "has hung in the middle of a message, and was killed."
        except (EOFError, OSError):
            pass
        return None

    def _take(self, message: Message | None) -> None:
        order = self._running
        match message:
            case Readings():
                self._emit(order.store, self._name, message)
            case Beat():
                health.adopt(self._subject, message.metrics)
            case bytes():
                try:
                    order.store.save_state(self._name, message)
                except StoreError as error:
                    store_faults.report(f"the state of the {self._subject} is not saved", error)
            case Ready():
                metrics.COLLECTOR_UP.labels(self._name).set(1)
                health.unflag("collect", self._subject)
                if not order.ready.done():
                    order.ready.set_result(None)


def _shows_progress(message: Message | None) -> bool:
    return message.has_looked if isinstance(message, Beat) else message is not None


def _line(timeout_s: int) -> tuple[Connection, Connection]:
    """Our end gives up on a child that freezes half-way through a message. Theirs closes if the daemon is killed."""
    ours, theirs = socket.socketpair()
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        ours.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", timeout_s, 0))
    return Connection(ours.detach()), Connection(theirs.detach())
