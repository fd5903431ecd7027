"""Keeps the training process running for as long as it has work: always in a federation, and else while it tunes."""

import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from threading import Event, Thread

from prometheus_client import Counter

from tmsrd import health
from tmsrd.daemon import backoff, training_child
from tmsrd.daemon.training_job import Job, Pulse, Tick, Tuned

log = logging.getLogger(__name__)

RESTARTS = Counter("tmsrd_training_restarts", "Failures of the training process", registry=health.REGISTRY)
TUNINGS = Counter("tmsrd_tunings", "Attempts to tune the model", ["outcome"], registry=health.REGISTRY)

SPAWN = multiprocessing.get_context("spawn")
POLL_S = 0.2
SILENT_S = 600  # at the lowest priority on a busy host, its imports alone can take minutes
BUSY_S = 4 * 3600  # on one piece of work
STEADY_S = 600  # a process that lasts so long starts the back-off anew
TUNING_TRIES = 3  # then it waits until the next is due, so that a lack of memory doesn't keep the host busy


class TrainingProcess:
    def __init__(self, job: Job, target: Callable[[Job, Connection, bool], None] = training_child.run) -> None:
        self._job, self._target = job, target
        self._ticked, self._stopping = Event(), Event()
        self._tune_until: float | None = None  # set until the tuning is over
        self._tries = 0
        self.pid: int | None = None
        self._thread = Thread(target=self._supervise, name="training", daemon=True)
        self._thread.start()

    @property
    def is_tuning(self) -> bool:
        return self._tune_until is not None

    def tick(self, tune_until: float | None) -> None:
        if tune_until is not None:
            self._tries, self._tune_until = 0, tune_until
        self._ticked.set()

    def stop(self) -> None:
        self._stopping.set()
        self._ticked.set()
        self._thread.join()
        health.unflag("train", "process")

    def _supervise(self) -> None:
        # A child inherits this mask, which keeps Ctrl-C from it. Starting the tracker clears the mask.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGHUP])
        wait_s = 0.0
        while not self._stopping.is_set():
            if not (self._job.federation or self.is_tuning):
                self._ticked.wait()
                self._ticked.clear()
                continue
            began = time.monotonic()
            try:
                cause = self._run_child()
            except OSError as error:
                cause = f"cannot be started: {error}."
            if cause and not self._stopping.is_set():
                wait_s = backoff.longer(wait_s if time.monotonic() - began < STEADY_S else 0)
                self._note_failure(cause, wait_s)
                self._stopping.wait(wait_s)

    def _note_failure(self, cause: str, wait_s: float) -> None:
        self._tries += 1
        if self.is_tuning and self._tries >= TUNING_TRIES:
            self._finish_tuning(Tuned("failed", f"its process {cause} See the log, and check the host's memory."))
        if self._job.federation or self.is_tuning:
            RESTARTS.inc()
            log.error("The training process %s The model stays as it is. It starts again in %g s.", cause, wait_s)
            health.flag("train", "process", f"{cause} See the log, and check the host's memory.")

    def _run_child(self) -> str | None:
        """Gives why it ended, unless that was as planned."""
        ours, theirs = SPAWN.Pipe()
        child = SPAWN.Process(
            target=self._target, args=(self._job, theirs, log.isEnabledFor(logging.DEBUG)), daemon=True
        )
        with ours:
            with theirs:
                child.start()
            try:
                os.setpriority(os.PRIO_PROCESS, child.pid or 0, 19)  # from here, so that its imports yield too
                self.pid = child.pid
                return self._relay(ours)
            except (EOFError, OSError):
                child.join(5)
                code = child.exitcode or 0
                return f"was killed by signal {-code}." if code < 0 else f"ended with status {code}."
            finally:
                child.kill()
                child.join()
                self.pid = None
                health.adopt("training", [])

    def _relay(self, pipe: Connection) -> str | None:
        # Silence is counted in polls, so that a daemon that was suspended doesn't blame its child.
        silent_polls, ordered = 0, False
        heard = True  # since the last tick. Ticks that are not read would fill the pipe, and block this thread
        while not self._stopping.is_set() and (self._job.federation or self.is_tuning):
            if heard and (self._ticked.is_set() or (self.is_tuning and not ordered)):
                heard = False
                self._ticked.clear()
                tune_until = None if ordered else self._tune_until
                ordered |= tune_until is not None
                pipe.send(Tick(tune_until))
            if not pipe.poll(POLL_S):
                silent_polls += 1
                if silent_polls * POLL_S > SILENT_S:
                    return f"gave no sign of life for {SILENT_S:g} s."
                continue
            silent_polls, heard = 0, True
            match pipe.recv():
                case Pulse(busy_s=busy_s) if busy_s > BUSY_S:
                    return f"hung: one piece of work took over {BUSY_S:g} s."
                case Pulse(metrics=metrics):
                    health.adopt("training", metrics)
                    health.unflag("train", "process")
                case Tuned() as tuned:
                    ordered = False
                    self._finish_tuning(tuned)
        return None

    def _finish_tuning(self, tuned: Tuned) -> None:
        TUNINGS.labels(tuned.outcome).inc()
        health.unflag("train", "process")
        if tuned.outcome == "failed":
            log.error("Tuning failed: %s The model stays as it is.", tuned.cause)
            health.flag("train", "tuning", tuned.cause)
        else:
            health.unflag("train", "tuning")
        self._tune_until = None
