"""Takes readings into the store until their interval closes."""

import logging
from threading import Lock

import numpy as np

from tmsrd.components import Site
from tmsrd.daemon import metrics, store_faults
from tmsrd.daemon.overlaps import Overlaps
from tmsrd.readings import Kind, Readings
from tmsrd.store import Store, closings
from tmsrd.store.database import StoreError

log = logging.getLogger(__name__)

ADVICE = {
    "invalid": "This is a bug in the collector: please report it.",
    "late": "Check the host's load, and whether its clock was stepped.",
}


class Intake:
    def __init__(self, open_from: int) -> None:
        self.open_from = open_from
        self.overlaps = Overlaps({})
        self._lock = Lock()

    def receive(self, store: Store, collector: str, readings: Readings) -> None:
        """`store` is the collector's own view, which differs from the daemon's for a moment during a reload."""
        if not readings:
            return
        try:
            fault = self._add(store, collector, readings) if _is_valid(readings, store.site) else "invalid"
        except StoreError as error:
            store_faults.report(f"readings from {collector} are lost", error)
            fault = "store"
        counter = metrics.DROPPED.labels(collector, fault) if fault else metrics.READINGS.labels(collector)
        counter.inc(len(readings))
        if fault in ADVICE:
            log.warning("%s: dropped %d %s readings. %s", collector, len(readings), fault, ADVICE[fault])

    def close(self, until: int) -> None:
        """Take no more readings of the intervals that start before this time."""
        with self._lock:
            self.open_from = max(self.open_from, until)
            self.overlaps.forget(until)

    def reopen(self, store: Store, since: int, closed_until: int) -> None:
        """For a clock that was set back. What is stored for the open intervals was dated by the old one."""
        with self._lock:
            closings.drop_unsettled_readings(store, max(since, closed_until))
            self.open_from = since

    def _add(self, store: Store, collector: str, readings: Readings) -> str:
        start = int(readings.start)
        with self._lock:
            if start < self.open_from or closings.settled(store, start, start + store.site.interval_s):
                return "late"
            store.add_readings(self.overlaps.sift(store, collector, readings))
        return ""


def _is_valid(readings: Readings, site: Site) -> bool:
    rows, network = readings.rows, site.network
    count = np.where(rows["kind"] == Kind.LINK, len(network.routers), len(network.ends))
    known = (rows["src"] < count) & (rows["dst"] < count)
    possible = np.isfinite(rows["bps"]) & (rows["bps"] >= 0)
    return readings.start % site.interval_s == 0 and bool(np.all(known & possible))
