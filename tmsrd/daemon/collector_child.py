"""The inside of a collector's process. It imports no torch."""

import logging
import os
import signal
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from threading import Event, Lock, Thread

from tmsrd.cli.logs import set_up_logging
from tmsrd.components import Channel, Collector
from tmsrd.errors import TmsrdError
from tmsrd.readings import Readings

log = logging.getLogger(__name__)

STOP_S = 5


@dataclass(frozen=True)
class Ready:
    pass


@dataclass(frozen=True)
class Failed:
    cause: str


Message = Ready | Failed | Readings | bytes  # bytes are the state to save


def run(collector: Collector, saved: bytes, to_daemon: Connection, lifeline: Connection, debug: bool) -> None:
    """Run until the daemon closes its end of `lifeline`, which the kernel does for it if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group, but the daemon decides
    set_up_logging(debug=debug)
    stop, sending = Event(), Lock()

    def send(message: Message) -> None:
        with sending:
            try:
                to_daemon.send(message)
            except BrokenPipeError:
                stop.set()

    def watch() -> None:
        lifeline.poll(None)
        stop.set()
        time.sleep(STOP_S)
        os._exit(1)

    Thread(target=watch, daemon=True).start()
    try:
        collector.run(Channel(ready=lambda: send(Ready()), emit=send, stop=stop, saved=saved, save=send))
    except TmsrdError as error:
        send(Failed(str(error)))
    except Exception as error:
        log.debug("the collector failed", exc_info=True)
        send(Failed(f"unexpected {type(error).__name__}: {error}. Run with --debug, and report the output."))
