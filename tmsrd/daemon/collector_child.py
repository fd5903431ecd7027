"""The inside of a collector's process. It imports no torch."""

import logging
import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import Any

from prometheus_client import Metric

from tmsrd import health
from tmsrd.cli.logs import set_up_logging
from tmsrd.components import Channel, Collector
from tmsrd.errors import TmsrdError
from tmsrd.readings import Readings

log = logging.getLogger(__name__)

STOP_S = 5


@dataclass(frozen=True)
class Replaced:
    """A collector has stopped as it was told, and what follows is from the next."""


@dataclass(frozen=True)
class Ready:
    pass


@dataclass(frozen=True)
class Beat:
    metrics: list[Metric]
    has_looked: bool  # at its stop event, since the last beat


@dataclass(frozen=True)
class Failed:
    cause: str


Message = Replaced | Ready | Beat | Failed | Readings | bytes  # bytes are the state to save


class WatchedStop(Event):
    """A collector's loop looks at this all the time, so one that doesn't is stuck. It needs no heartbeat of its own."""

    def __init__(self) -> None:
        super().__init__()
        self._looked = False
        self._waiting: list[None] = []

    def is_set(self) -> bool:
        self._looked = True
        return super().is_set()

    def wait(self, timeout: float | None = None) -> bool:
        self._waiting.append(None)
        try:
            return super().wait(timeout)
        finally:
            self._looked = True
            self._waiting.pop()

    def was_looked_at(self) -> bool:
        looked, self._looked = self._looked, False
        return looked or bool(self._waiting)


def run(line: Connection, saved: bytes, beat_s: float, debug: bool) -> None:
    """Run each collector that the daemon sends, until it sends another, or None, or is killed."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # a terminal sends these to the whole group, but the daemon decides
    set_up_logging(debug=debug)
    orders: SimpleQueue[tuple[Collector, WatchedStop] | None] = SimpleQueue()
    stop, sending = WatchedStop(), Lock()

    def send(message: Message) -> None:
        with sending, suppress(ConnectionError):  # `listen` learns that the daemon is gone
            line.send(message)

    def save(state: bytes) -> None:
        nonlocal saved
        send(saved := state)

    def listen() -> None:
        latest = stop
        try:
            with suppress(EOFError, ConnectionError):
                while collector := line.recv():
                    latest.set()
                    orders.put((collector, latest := WatchedStop()))
        except Exception as error:
            send(Failed(f"cannot be started: {error}."))
        latest.set()
        orders.put(None)
        time.sleep(STOP_S)
        os._exit(1)

    def beat() -> None:
        while True:
            time.sleep(beat_s)
            send(Beat(health.own(), stop.was_looked_at()))

    for job in (listen, beat):
        Thread(target=job, daemon=True).start()
    kept: dict[str, Any] = {}
    try:
        while order := orders.get():
            collector, stop = order
            collector.run(Channel(lambda: send(Ready()), send, stop, saved, save, kept))
            if not stop.is_set():
                return
            send(Replaced())
    except TmsrdError as error:
        send(Failed(str(error)))
    except Exception as error:
        log.debug("the collector failed", exc_info=True)
        send(Failed(f"unexpected {type(error).__name__}: {error}. Run with --debug, and report the output."))
