"""Inside the training process: tuning and federation take turns on its main thread."""

import logging
import os
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import NoReturn

import torch

from tmsrd import health
from tmsrd.cli.logs import set_up_logging
from tmsrd.daemon.training_job import Job, Pulse, Tick, Tuned
from tmsrd.errors import TmsrdError
from tmsrd.training import NotTrainableError, improve

log = logging.getLogger(__name__)

PULSE_S = 1


def run(job: Job, pipe: Connection, debug: bool) -> None:
    set_up_logging(debug=debug)
    torch.set_num_threads(max(1, torch.get_num_threads() // 2))

    def fail(error: BaseException | None) -> NoReturn:
        cause = error if isinstance(error, TmsrdError) else f"unexpected {error!r}"
        log.error("%s", cause, exc_info=error if debug else None)
        os._exit(1)

    threading.excepthook = lambda failed: fail(failed.exc_value)  # or it would live on, unseen by its peers
    try:
        _work(job, _Line(pipe))
    except Exception as error:
        fail(error)


def _work(job: Job, line: "_Line") -> None:
    peer = None
    if job.federation:
        from tmsrd.federation.peer import Peer  # Flower is an extra

        peer = Peer(job.federation, job, line.stir)
    while True:
        ticks = line.wait()
        if peer:
            peer.work(ticked=bool(ticks))
        for tick in ticks:
            if tick.tune_until is not None:
                line.send(_tune(job, tick.tune_until))


def _tune(job: Job, until: float) -> Tuned:
    try:
        if model := improve(job.intervals(until), job.site, job.settings, job.model.load()):
            job.model.save(model)
    except NotTrainableError as error:
        log.info("No tuning this time: %s", error)
        return Tuned("skipped")
    except TmsrdError as error:
        return Tuned("failed", str(error))
    return Tuned("won" if model else "lost")


class _Line:
    """The pipe to the daemon. The process ends when that closes, so it ends even if the daemon is killed."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._sending = pipe, threading.Lock()
        self._news: SimpleQueue[Tick | None] = SimpleQueue()
        self._busy_since = time.monotonic()
        threading.Thread(target=self._serve, name="daemon", daemon=True).start()

    def stir(self) -> None:
        self._news.put(None)

    def wait(self) -> list[Tick]:
        """For a moment, or until there is news. Gives the ticks that came since the last call."""
        news = []
        with suppress(Empty):
            news.append(self._news.get(timeout=PULSE_S))
            while True:
                news.append(self._news.get_nowait())
        self._busy_since = time.monotonic()
        return [tick for tick in news if tick]

    def send(self, message: Pulse | Tuned) -> None:
        with self._sending:
            self._pipe.send(message)

    def _serve(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                if self._pipe.poll(PULSE_S):
                    self._news.put(self._pipe.recv())
                self.send(Pulse(health.own(), time.monotonic() - self._busy_since))
        os._exit(0)
