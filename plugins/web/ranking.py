"""The largest pairs, and those that changed most."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmsrd.estimate import Estimate


def top_pairs(estimate: Estimate, count: int) -> list[dict[str, Any]]:
    return [_pair(estimate, at) for at in _largest(estimate.tm, count)]


def biggest_changes(estimate: Estimate, before: Estimate, count: int) -> list[dict[str, Any]]:
    """A change is `clear` if the two bands don't overlap. Any other may be no more than the estimates' error."""
    return [
        _pair(estimate, at)
        | {
            "previous_bps": before.tm[at],
            "clear": bool(estimate.low[at] > before.high[at] or estimate.high[at] < before.low[at]),
        }
        for at in _largest(np.abs(estimate.tm - before.tm), count)
    ]


def _largest(matrix: NDArray[np.float32], count: int) -> list[tuple[int, int]]:
    """The cells with the largest values above zero, in falling order."""
    cells = np.flatnonzero(matrix > 0)
    if len(cells) > count:
        cells = cells[np.argpartition(matrix.ravel()[cells], -count)[-count:]]
    return [divmod(cell, len(matrix)) for cell in cells[np.argsort(-matrix.ravel()[cells])].tolist()]


def _pair(estimate: Estimate, at: tuple[int, int]) -> dict[str, Any]:
    return {
        "src": estimate.nodes[at[0]],
        "dst": estimate.nodes[at[1]],
        "bps": estimate.tm[at],
        "low": estimate.low[at],
        "high": estimate.high[at],
        "measured": estimate.measured[at],
        "validated": not np.isnan(estimate.row_sample_age_s[at[0]]),
    }
