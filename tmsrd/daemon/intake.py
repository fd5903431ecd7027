"""Takes readings into the store until their interval closes."""

import logging
from collections import Counter
from threading import Lock

import numpy as np

from tmsrd.components import Site
from tmsrd.readings import Kind, Readings
from tmsrd.store import Store

log = logging.getLogger(__name__)


class Intake:
    def __init__(self, site: Site, store: Store, open_from: int) -> None:
        self._site, self._store, self._open_from = site, store, open_from
        self._lock = Lock()
        self.dropped: Counter[tuple[str, str]] = Counter()  # readings, by collector and reason

    def receive(self, collector: str, readings: Readings) -> None:
        if not self._is_valid(readings):
            self._drop(collector, readings, "invalid", "This is a bug in the collector: please report it.")
            return
        with self._lock:
            if readings.start >= self._open_from:
                self._store.add_readings(readings)
            elif readings:
                self._drop(collector, readings, "late", "Check the host's load, and whether its clock was stepped.")

    def close(self, interval: int) -> list[int]:
        """Close the interval with this start and all before it. Gives those that were open and have readings."""
        with self._lock:
            since, self._open_from = self._open_from, max(self._open_from, interval + self._site.interval_s)
            return self._store.starts(since, self._open_from)

    def _is_valid(self, readings: Readings) -> bool:
        rows, network = readings.rows, self._site.network
        count = np.where(rows["kind"] == Kind.LINK, len(network.routers), len(network.ends))
        known = (rows["src"] < count) & (rows["dst"] < count)
        possible = np.isfinite(rows["bps"]) & (rows["bps"] >= 0)
        return readings.start % self._site.interval_s == 0 and bool(np.all(known & possible))

    def _drop(self, collector: str, readings: Readings, reason: str, advice: str) -> None:
        self.dropped[collector, reason] += len(readings)
        so_far = self.dropped[collector, reason]
        log.warning("%s: dropped %d %s readings (%d so far). %s", collector, len(readings), reason, so_far, advice)
