"""The published estimator's record pair by pair, kept in memory that doesn't grow with samples times pairs."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tmsrd.estimate import Estimate
from tmsrd.evaluation import Truth
from tmsrd.network import Network

FOLLOWED = 4  # of the largest pairs, over time
POINTS_PER_SAMPLE = 12  # for the plot of estimates against measurements


class Tally:
    """Arrays are [N, N], and over the scored samples that measured the pair."""

    def __init__(self, network: Network, truths: Iterable[Truth]) -> None:
        """The `truths` to come decide which pairs are followed, so that no estimate has a say in that."""
        self._possible, self._random = network.possible, np.random.default_rng(0)
        self.count, self.traffic, self.error, self.peak, self.estimated_peak = np.zeros((5, *network.possible.shape))
        sizes = sum((np.nan_to_num(truth) for truth in truths), self.traffic)
        largest = np.argsort(-sizes, axis=None)[: min(FOLLOWED, np.count_nonzero(sizes))].tolist()
        self.followed: dict[tuple[int, int], list[tuple[float, ...]]] = {divmod(at, len(sizes)): [] for at in largest}
        self.points: list[tuple[float, float]] = []  # measured, and estimated

    def add(self, estimate: Estimate, truth: Truth) -> None:
        known = ~np.isnan(truth) & self._possible
        measured, estimated = np.where(known, truth, 0), np.where(known, estimate.tm, 0)
        self.count += known
        self.traffic += measured
        self.error += np.abs(estimated - measured)
        self.peak, self.estimated_peak = np.maximum(self.peak, measured), np.maximum(self.estimated_peak, estimated)
        for at, series in self.followed.items():
            if known[at]:
                series.append((estimate.start, truth[at], estimate.tm[at], estimate.low[at], estimate.high[at]))
        busy = np.flatnonzero(measured)
        drawn = self._random.choice(busy, min(POINTS_PER_SAMPLE, len(busy)), replace=False)
        self.points += zip(measured.flat[drawn], estimated.flat[drawn], strict=True)

    def mean(self, total: NDArray[np.float64]) -> NDArray[np.float64]:
        """NaN for the pairs that were never checked."""
        means = np.divide(total, self.count, out=np.full_like(total, np.nan), where=self.count > 0)
        return np.where(self._possible, means, 0)
