"""Whether an export ran for the whole of an interval, judged by the times of its flows.

An interval is divided into ticks. A busy router has a flow running in every one, so a hole means that its export
was off. A quiet one has holes all the time, and then only one that is unlike its others does.
"""

import numpy as np

from .batch import Mask

TICKS = 100
PAST_INTERVALS = 3  # how far back the other holes are looked for
HARMLESS_HOLE = 2  # ticks
LONGEST_HOLE = 3 * TICKS // 2
SIMILAR = 3  # a hole may be this many times as long as the others


def ran_throughout(active: Mask) -> bool:
    """`active` has the ticks of the past intervals, the one in question, and then any later ones."""
    start, end = PAST_INTERVALS * TICKS, (PAST_INTERVALS + 1) * TICKS
    if active[start:end].all():
        return True
    if not active[start:end].any():
        return False
    known = active[: max(end, np.flatnonzero(active)[-1] + 1)]  # later flows may still be in the router's cache
    first, after = np.flatnonzero(np.diff(known, prepend=True, append=True)).reshape(-1, 2).T
    lengths = after - first
    inside = np.minimum(after, end) - np.maximum(first, start)
    if (inside <= HARMLESS_HOLE).all():
        return True
    longest = lengths[inside > HARMLESS_HOLE].max()
    others = np.count_nonzero((lengths * SIMILAR >= longest) & (lengths <= LONGEST_HOLE)) - 1
    was_busy = (np.append(first, len(known)) - np.append(0, after)).max() >= TICKS
    return bool(longest <= LONGEST_HOLE and others >= 1 + was_busy)
