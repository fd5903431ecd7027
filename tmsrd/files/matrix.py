"""A matrix as files hold it: estimated, measured, or a statistic of many."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmsrd.estimate import Estimate


@dataclass(frozen=True, eq=False)
class Matrix:
    """In bit/s. Rows are sources, and NaN is unknown."""

    start: int
    end: int
    nodes: tuple[str, ...]
    tm: NDArray[np.float32]  # [N, N]
    low: NDArray[np.float32]  # [N, N]; low to high is the 90% band
    high: NDArray[np.float32]
    measured: NDArray[np.bool_]  # [N, N]
    validated: NDArray[np.bool_]  # [N]
    row_error: NDArray[np.float32]  # [N]
    coverage: NDArray[np.float32] | None = None  # [N, N], of a statistic: the share of its intervals that had the pair

    @classmethod
    def of(cls, estimate: Estimate) -> "Matrix":
        start, validated = estimate.start, ~np.isnan(estimate.row_sample_age_s)
        rates = (estimate.tm, estimate.low, estimate.high)
        return cls(
            start, start + estimate.interval_s, estimate.nodes, *rates, estimate.measured, validated, estimate.row_error
        )

    @cached_property
    def total_bps(self) -> float:
        """Of the known pairs."""
        rows = self.tm.sum(axis=1)  # far quicker than nansum, which is seldom needed
        return float((np.nansum(self.tm, axis=1) if np.isnan(rows).any() else rows).sum(dtype=float))

    @property
    def is_measured(self) -> bool:
        """Whether each known pair of two nodes had a reading of its own."""
        if self.measured.all():
            return True
        return bool((self.measured | np.isnan(self.tm) | np.eye(len(self.tm), dtype=bool)).all())


def is_exact(tm: NDArray[Any], low: NDArray[Any], high: NDArray[Any]) -> bool:
    """Whether the rates are measurements, and so may be read back as history. A statistic's band is NaN."""
    return bool(((low == high) | np.isnan(tm)).all())
