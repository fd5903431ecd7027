"""Finds the demands that come both from a sender and from one of the daemon's own collectors.

Each may have only a part of such a sum, so neither counts, nor does either later when it is alone.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tmsrd import health
from tmsrd.components import Collector
from tmsrd.reading_keys import describe, keys_of
from tmsrd.readings import Kind, Readings
from tmsrd.store import Store

log = logging.getLogger(__name__)

SUBJECT = "overlap"


class Overlaps:
    def __init__(self, collectors: Mapping[str, Collector]) -> None:
        self._outside = {name for name, one in collectors.items() if getattr(one, "may_overlap", False)}
        self._is_possible = 0 < len(self._outside) < len(collectors)
        self._given: dict[tuple[int, bool], list[NDArray[np.int64]]] = defaultdict(list)  # by start, and if outside
        self._disputed = np.empty(0, np.int64)
        health.unflag("collect", SUBJECT)

    def sift(self, store: Store, collector: str, readings: Readings) -> Readings:
        """Those that count. The other side of a new overlap is taken out of the store."""
        if not self._is_possible:
            return readings
        start, is_outside = int(readings.start), collector in self._outside
        demands = readings.rows[readings.rows["kind"] == Kind.DEMAND]  # the ends of a link are alternatives
        keys = keys_of(demands)
        self._given[start, is_outside].append(keys)
        others = np.concatenate([keys[:0], *self._given[start, not is_outside]])
        if (new := np.isin(keys, others) & ~np.isin(keys, self._disputed)).any():
            self._disputed = np.union1d(self._disputed, keys[new])
            store.replace_collected(self._undisputed(store.readings(start)))
            message = (
                f"{len(self._disputed)} sum(s), such as {describe(demands[new][0], store.site.network)}, come both "
                "from a sender and from a collector of this daemon, so they are left out. Let one of the two measure "
                "all of each, and restart this daemon. If each has all, set `redundant: true`."
            )
            log.warning("%s", message)
            health.flag("collect", SUBJECT, message)
        return self._undisputed(readings)

    def forget(self, until: int) -> None:
        for key in [key for key in self._given if key[0] < until]:
            del self._given[key]

    def _undisputed(self, readings: Readings) -> Readings:
        return Readings(readings.start, readings.rows[~np.isin(keys_of(readings.rows), self._disputed)])
