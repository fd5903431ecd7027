"""A matrix as files hold it: estimated, measured, or a statistic of many."""

from dataclasses import dataclass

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
    def of(cls, estimate: "Estimate | Matrix") -> "Matrix":
        if isinstance(estimate, Matrix):
            return estimate
        start, end, validated = (
            estimate.start,
            estimate.start + estimate.interval_s,
            ~np.isnan(estimate.row_sample_age_s),
        )
        rates = (estimate.tm, estimate.low, estimate.high)
        return cls(start, end, estimate.nodes, *rates, estimate.measured, validated, estimate.row_error)

    @property
    def is_exact(self) -> bool:
        """Whether it is a measurement, and so may be read back as history."""
        return self.coverage is None and bool((self.low == self.high).all())

    @property
    def is_measured(self) -> bool:
        """Whether each pair of two nodes had a reading of its own."""
        own = np.count_nonzero(self.measured.diagonal())
        return bool(np.count_nonzero(self.measured) - own == self.tm.size - len(self.tm))
