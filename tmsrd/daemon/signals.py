"""Turns signals into events."""

import logging
import os
import signal
from threading import Event, Thread

log = logging.getLogger(__name__)


class Signals:
    """A handler can't set them: the main thread may be waiting on a lock, and miss a signal that goes to another."""

    def __init__(self) -> None:
        self.stopping, self.reloading, self.either = Event(), Event(), Event()
        caught, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        Thread(target=self._watch, args=(caught,), name="signals", daemon=True).start()

    def _watch(self, caught: int) -> None:
        while (number := signal.Signals(os.read(caught, 1)[0])) == signal.SIGHUP:
            self.reloading.set()
            self.either.set()
        log.info("stopping on %s", number.name)
        self.stopping.set()
        self.either.set()
