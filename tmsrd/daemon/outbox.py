"""Feeds one plugin the stored estimates in order, on a thread of its own."""

import logging
from threading import Event, Thread
from typing import Self

from tmsrd.components import Plugin
from tmsrd.daemon import backoff
from tmsrd.store import Store

log = logging.getLogger(__name__)

DRAIN_S = 2  # at a stop, for what is on its way; the rest waits in the store for the next run
STOP_S = 5


class Outbox:
    def __init__(self, name: str, plugin: Plugin, store: Store) -> None:
        self._name, self._plugin, self._store = name, plugin, store
        self._news, self._draining, self._stopped = Event(), Event(), Event()
        self._thread = Thread(target=self._run, name=f"plugin {name}", daemon=True)

    def __enter__(self) -> Self:
        self._store.add_cursor(self._name)
        self._plugin.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._draining.set()
        self.wake()
        self._thread.join(DRAIN_S)
        self._stopped.set()
        self._plugin.stop()
        self._thread.join(STOP_S)

    def wake(self) -> None:
        """Say that the store has a new estimate."""
        self._news.set()

    def _run(self) -> None:
        wait_s = 0.0
        while not self._stopped.wait(wait_s):
            self._news.clear()
            draining = self._draining.is_set()
            try:
                delivered, wait_s = self._deliver_next(), 0
            except Exception:
                wait_s = backoff.longer(wait_s)
                if not self._stopped.is_set():
                    log.exception(
                        "plugin %s failed, and will be offered the estimate again in %g s", self._name, wait_s
                    )
                continue
            if not delivered:
                if draining:
                    return
                self._news.wait()

    def _deliver_next(self) -> bool:
        if not (waiting := self._store.next_estimate(self._name)):
            return False
        estimate_id, estimate = waiting
        self._plugin.publish(estimate)
        self._store.acknowledge(self._name, estimate_id)
        return True
