"""Finds corrupt matrices in a history. GÉANT's has some with 12,000 times the usual total."""

import logging

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tmsrd.files.times import format_time

log = logging.getLogger(__name__)

ABSURD = 20  # times the usual total
NEIGHBOURS = 48  # on each side. A rise that lasts longer than this is the usual.
MIN_MATRICES = 3


def is_corrupt(times: NDArray[np.int64], totals: NDArray[np.floating], pairs: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Given each matrix's total and number of pairs, in time order. Only the fullest are alike enough to be judged."""
    corrupt = np.zeros(len(times), bool)
    judged = np.flatnonzero((totals > 0) & (pairs >= 0.9 * pairs.max(initial=0)) & (pairs > 1))
    if len(judged) < MIN_MATRICES:
        return corrupt
    medians = np.median(sliding_window_view(totals[judged], min(2 * NEIGHBOURS + 1, len(judged))), axis=1)
    usual = medians[np.clip(np.arange(len(judged)) - NEIGHBOURS, 0, len(medians) - 1)]
    corrupt[judged] = totals[judged] > ABSURD * usual
    if corrupt.any():
        log.warning(
            "Left out as corrupt, at over %d times the usual total: %d of the matrices, the first at %s.",
            *(ABSURD, corrupt.sum(), format_time(int(times[corrupt][0]))),
        )
    return corrupt
