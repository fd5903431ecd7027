"""Readings of a simulated network, for tests of the estimators."""

import numpy as np

from tmsrd.estimation.evidence import gather
from tmsrd.readings import Readings
from tmsrd.withholding import sums_from

STEP = 900
START = 1_700_000_100  # a multiple of STEP


def sums_of(network, index, tm, inputs=("groups", "totals"), rows=None):
    """Interval number `index`: the `inputs` that `tm` gives, and the pairs of its `rows` (True for all)."""
    start = START + index * STEP
    whole = Readings.of_matrix(start, tm.astype(float))
    sums = sums_from(gather(whole, network), inputs)
    if rows is None:
        return sums
    measured = np.zeros(len(tm), bool)
    measured[rows] = True
    return Readings.join([sums, Readings(start, whole.rows[measured[whole.rows["src"]]])])


def series_of(network, tm, inputs=("groups", "totals"), every=10, rows=True):
    """Every interval's sums, with a fine sample in one of `every`."""
    return [sums_of(network, t, tm[t], inputs, rows if every and t % every == 0 else None) for t in range(len(tm))]


def nmae(estimates, tm):
    """Over the intervals that were not sampled."""
    scored = [(e.tm, tm[(e.start - START) // STEP]) for e in estimates if not e.measured.any()]
    return float(np.mean([np.abs(x - truth).sum() / truth.sum() for x, truth in scored]))
