"""The busy hour and the 95th percentile, each in one pass over matrices in time order."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tmsrd.errors import TmsrdError
from tmsrd.files.matrix import Matrix

HOUR_S = 3600
MIN_GATHERED = 64  # matrices between two selections of the highest rates
PAIRS_AT_ONCE = 64


class _Marks:
    """What holds of a statistic's pairs and rows. They are measured or validated only if they were throughout."""

    def __init__(self, nodes: tuple[str, ...]) -> None:
        self._nodes, self._matrices, size = nodes, 0, len(nodes)
        self._unknown = np.zeros((size, size), np.int32)
        self._measured, self._validated = np.ones((size, size), bool), np.ones(size, bool)
        self._errors = np.zeros((2, size))  # their sum and their number

    def add(self, matrix: Matrix) -> None:
        self._matrices += 1
        unknown = np.isnan(matrix.tm)
        self._measured &= matrix.measured | unknown
        if unknown.any():
            self._unknown += unknown
            self._validated &= matrix.validated | unknown.all(axis=1)
        else:
            self._validated &= matrix.validated
        self._errors += np.fmax(matrix.row_error, 0), ~np.isnan(matrix.row_error)

    @property
    def count(self) -> NDArray[np.int32]:
        """[N, N]: how many rates each pair has."""
        return self._matrices - self._unknown

    def statistic(self, tm: NDArray[np.floating], start: int, end: int, interval_s: int) -> Matrix:
        known, no_band = self.count > 0, np.full(tm.shape, np.nan, np.float32)
        validated = self._validated & known.any(axis=1)
        row_error = self._errors[0] / np.where(validated & (self._errors[1] > 0), self._errors[1], np.nan)
        coverage = self.count / ((end - start) // interval_s)
        rates, errors, shares = (
            array.astype(np.float32) for array in (np.where(known, tm, np.nan), row_error, coverage)
        )
        return Matrix(
            start, end, self._nodes, rates, no_band, no_band, self._measured & known, validated, errors, shares
        )


def busy_hour(matrices: Iterable[Matrix], interval_s: int) -> Matrix:
    """The mean over the hour with the highest mean total. It starts at any interval.

    A gap inside an hour must not hand the title to a quiet one. An hour that lacks an end is only a shorter time,
    whose mean would be higher, so it comes last.
    """
    intervals = -(-HOUR_S // interval_s)
    hour: deque[Matrix] = deque()
    totals: deque[float] = deque()
    best, rank = [], (0, 0.0)
    for matrix in matrices:
        hour.append(matrix)
        totals.append(matrix.total_bps)
        while hour[0].start < matrix.end - intervals * interval_s:
            hour.popleft()
            totals.popleft()
        counts_as_whole = matrix.end - hour[0].start == intervals * interval_s and len(hour) > intervals / 2
        if (own := (intervals if counts_as_whole else len(hour), sum(totals) / len(hour))) > rank:
            best, rank = list(hour), own
    if len(best) <= intervals / 2:
        raise TmsrdError(
            f"there is no busy hour: no hour has more than {len(best)} of its {intervals} intervals. "
            "Export a longer time, or the matrices themselves."
        )
    marks, total = _Marks(best[0].nodes), np.zeros(best[0].tm.shape)
    for matrix in best:
        marks.add(matrix)
        total += np.nan_to_num(matrix.tm)
    start = best[0].start
    return marks.statistic(total / np.maximum(marks.count, 1), start, start + intervals * interval_s, interval_s)


def percentile_95(matrices: Iterable[Matrix], at_most: int, span: Callable[[], tuple[int, int]]) -> Matrix:
    """As links are billed: each pair's highest rate once the top 5% are left out.

    There are `at_most` matrices, and after the last `span` gives the time that they stand for. Only the top 5% are
    held, and twice as many again between selections.
    """
    matrices = iter(matrices)
    first = next(matrices)
    marks, kept = _Marks(first.nodes), at_most // 20 + 1
    top = np.full((kept + max(2 * kept, MIN_GATHERED), first.tm.size), -1, np.float32)  # -1 is below any rate
    filled = kept
    for matrix in chain([first], matrices):
        marks.add(matrix)
        np.fmax(matrix.tm.reshape(-1), -1, out=top[filled])
        if (filled := filled + 1) == len(top):
            _select(top, kept)
            filled = kept
    _select(top[:filled], kept)
    top[:kept].sort(axis=0)
    rates = top[kept - 1 - marks.count.reshape(-1) // 20, np.arange(first.tm.size)]
    return marks.statistic(rates.reshape(first.tm.shape), *span(), first.end - first.start)


def _select(rates: NDArray[np.float32], kept: int) -> None:
    """Move each column's highest to its first rows. A few columns at a time stay in the CPU's cache."""
    for first in range(0, rates.shape[1], PAIRS_AT_ONCE):
        columns = rates[:, first : first + PAIRS_AT_ONCE]
        own = columns.copy().T.copy()  # twice as fast as turning them where they lie
        own.partition(-kept, axis=1)
        columns[:kept] = own[:, -kept:].T
