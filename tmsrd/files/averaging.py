"""Averages history that has a finer step than the interval."""

import logging
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from tmsrd.files.history import History, keys_of
from tmsrd.readings import Readings

log = logging.getLogger(__name__)


def averaged(history: History, step_s: int, interval_s: int) -> History:
    """A rate that is known for only part of an interval is no reading of it."""
    return history if step_s == interval_s else History.of(_means(history, interval_s // step_s, interval_s))


def _means(history: History, steps: int, interval_s: int) -> Iterator[Readings]:
    partial = 0
    for start, parts in groupby(history, lambda readings: readings.start - readings.start % interval_s):
        rows = Readings.join(list(parts)).rows
        _, first, key, count = np.unique(keys_of(rows), return_index=True, return_inverse=True, return_counts=True)
        means = rows[first]
        means["bps"] = np.bincount(key, rows["bps"]) / steps
        means["error"] = np.sqrt(np.bincount(key, rows["error"].astype(float) ** 2)) / steps
        partial += bool((count < steps).any())
        yield Readings(start, means[count == steps])
    if partial:
        log.warning(
            "In %d interval(s), rates that are known for fewer than all %d steps of %d s are left out.",
            *(partial, steps, interval_s // steps),
        )
