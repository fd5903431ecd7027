"""Keeps one collector running in a child process."""

import logging
import multiprocessing
import signal
import time
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from threading import Event, Thread
from typing import Self

from tmsrd.components import Collector
from tmsrd.daemon import backoff, collector_child
from tmsrd.errors import TmsrdError
from tmsrd.readings import Readings
from tmsrd.store import Store

log = logging.getLogger(__name__)

SPAWN = multiprocessing.get_context("spawn")  # a fork would copy torch, and locks that other threads hold
READY_S = 120
POLL_S = 0.2


class CollectorProcess:
    """Entering waits until the collector is ready, and raises if it fails first. Any later end restarts it."""

    def __init__(self, name: str, collector: Collector, store: Store, emit: Callable[[str, Readings], None]) -> None:
        self._name, self._collector, self._store, self._emit = name, collector, store, emit
        self._first_ready: Future[None] = Future()
        self._stopping = Event()
        self._thread = Thread(target=self._supervise, name=f"collector {name}", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            self._first_ready.result(READY_S)
        except TimeoutError:
            self.__exit__()
            raise TmsrdError(f"collector {self._name}: not ready after {READY_S} s. Run with --debug.") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    def _supervise(self) -> None:
        # A child inherits this mask, which keeps Ctrl-C from it while it imports. Starting the tracker clears the mask.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        wait_s = 0.0
        while not self._stopping.wait(wait_s):
            began = time.monotonic()
            try:
                cause = self._run_child()
            except Exception as error:
                cause = f"cannot be started: {error}"
            if not self._first_ready.done():
                self._first_ready.set_exception(TmsrdError(f"collector {self._name}: {cause}"))
                return
            wait_s = backoff.longer(wait_s if time.monotonic() - began < backoff.LONGEST_S else 0)
            if not self._stopping.is_set():
                log.error("collector %s: %s It starts again in %g s.", self._name, cause, wait_s)

    def _run_child(self) -> str:
        """Gives why it ended."""
        (from_child, to_daemon), (lifeline, held) = SPAWN.Pipe(duplex=False), SPAWN.Pipe(duplex=False)
        saved, debug = self._store.saved_state(self._name), log.isEnabledFor(logging.DEBUG)
        child = SPAWN.Process(target=collector_child.run, args=(self._collector, saved, to_daemon, lifeline, debug))
        with from_child, held:
            with to_daemon, lifeline:
                child.start()
            try:
                cause = self._relay(from_child, held)
                child.join(1)
            finally:
                child.kill()
                child.join()
        code = child.exitcode or 0
        return cause or (f"was killed by signal {-code}." if code < 0 else f"ended with status {code}.")

    def _relay(self, from_child: Connection, lifeline: Connection) -> str | None:
        """Take the child's messages until it ends, fails, or outstays a stop."""
        deadline = float("inf")
        while time.monotonic() < deadline:
            if self._stopping.is_set() and not lifeline.closed:
                lifeline.close()
                deadline = time.monotonic() + collector_child.STOP_S
            try:
                message = from_child.recv() if from_child.poll(POLL_S) else None
            except (EOFError, OSError):
                break
            if isinstance(message, collector_child.Failed):
                return message.cause
            try:
                self._take(message)
            except TmsrdError as error:
                log.error("what the collector %s sent is lost: %s", self._name, error)
        return None

    def _take(self, message: collector_child.Message | None) -> None:
        match message:
            case Readings():
                self._emit(self._name, message)
            case bytes():
                self._store.save_state(self._name, message)
            case collector_child.Ready() if not self._first_ready.done():
                self._first_ready.set_result(None)
