"""What the pipeline gives for one interval, and what plugins publish."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Summary:
    """The scalar facts of an estimate. None is unknown."""

    total_bps: float
    estimator: str
    model_id: str | None  # None for an estimator that has no weights
    recent_error: float | None  # NMAE on the recent fine samples, each scored before it was learnt
    sample_age_s: int | None
    sample_wanted: str | None  # why it is time for a new fine sample: "never", "stale" or "error_jump"
    validated_share: float  # of the traffic, in rows that a fine sample has covered
    bands_calibrated: bool
    readings_share: float | None  # of the sums that recent intervals had, those that this one has
    residual: float  # sum of |fitted - reading| over the sum of the readings
    flow_ratio: float | None  # flow bytes over counter bytes, where both measure the same traffic
    links_ignored: bool  # the link readings contradict the configured routing, and were left out


@dataclass(frozen=True)
class Diagnosis:
    """How the latest estimate came about, for monitoring."""

    device: str  # "cpu" or "cuda"
    fell_back: bool  # to the CPU, after the GPU failed
    leader: str
    errors: Mapping[str, float]  # the scoreboard: the recent NMAE of each estimator that has a record
    readings_expected: int  # sums that recent intervals had
    readings_present: int
    flow_ratios: Mapping[str, float]  # flow bytes over counter bytes, by the node that sends them


@dataclass(frozen=True, eq=False)
class Estimate:
    """One interval's matrix in bit/s. Rows are sources. NaN is unknown."""

    start: int  # Unix seconds
    interval_s: int
    nodes: tuple[str, ...]
    groups: tuple[str, ...]
    summary: Summary
    coarse: NDArray[np.float32]  # [G, G], the low-resolution matrix, as measured
    tm: NDArray[np.float32]  # [N, N]
    low: NDArray[np.float32]  # [N, N]; low to high is the 90% band
    high: NDArray[np.float32]
    measured: NDArray[np.bool_]  # [N, N], the pairs that had a reading of their own
    row_error: NDArray[np.float32]  # [N], recent NMAE
    row_sample_age_s: NDArray[np.float64]  # [N]; NaN marks a row that was never sampled, and so is not validated
