"""Finds the matrices that dwarf those around them.

GÉANT's history has corrupt ones with 12,000 times the usual total, and a flood of traffic looks the same. Nothing in
a file tells the two apart, so no reader leaves one out.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

SURGE = 20  # times the usual total
NEIGHBOURS = 48  # on each side. A rise that lasts longer than this is the usual.


def is_surge(totals: ArrayLike) -> NDArray[np.bool_]:
    """Given the totals of like matrices, in time order."""
    totals = np.asarray(totals, float)
    surge, busy = np.zeros(len(totals), bool), np.flatnonzero(totals > 0)
    if len(busy):
        medians = np.median(sliding_window_view(totals[busy], min(2 * NEIGHBOURS + 1, len(busy))), axis=1)
        surge[busy] = totals[busy] > SURGE * medians[np.clip(np.arange(len(busy)) - NEIGHBOURS, 0, len(medians) - 1)]
    return surge
