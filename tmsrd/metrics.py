"""How close an estimate is to the truth."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray

from tmsrd.estimate import Estimate

Matrix = NDArray[np.floating]
LARGEST = 0.1  # of the pairs
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2  # the usual constants, for values from 0 to 1
MAX_PSNR_DB = 100


@dataclass(frozen=True)
class Metrics:
    nmae: float
    mae_bps: float
    largest_nmae: float
    coverage: float  # of the pairs that carry traffic, by the 90% band
    mae: float  # this and the rest are the paper's (section V-D), with the largest true pair as 1
    ssim: float
    psnr_db: float


def measure(estimate: Estimate, truth_bps: Matrix) -> Metrics:
    """Over the pairs where the truth [N, N] is not NaN. It must hold some traffic."""
    return measure_matrix(estimate.tm, estimate.low, estimate.high, truth_bps)


def measure_matrix(tm: Matrix, low: Matrix, high: Matrix, truth_bps: Matrix) -> Metrics:
    known = ~np.isnan(truth_bps)
    truth, x = truth_bps[known].astype(float), tm[known].astype(float)
    error, largest = np.abs(x - truth), np.argsort(truth)[-int(np.ceil(LARGEST * len(truth))) :]
    slack = 1e-6 * truth  # the bands are fp32
    covered = (low[known] <= truth + slack) & (truth - slack <= high[known])
    a, b = x / truth.max(), truth / truth.max()
    covariance = np.mean((a - a.mean()) * (b - b.mean()))
    brightness = (2 * a.mean() * b.mean() + SSIM_C1) / (a.mean() ** 2 + b.mean() ** 2 + SSIM_C1)
    return Metrics(
        nmae=error.sum() / truth.sum(),
        mae_bps=error.mean(),
        largest_nmae=error[largest].sum() / truth[largest].sum(),
        coverage=covered[truth > 0].mean(),
        mae=np.abs(a - b).mean(),
        ssim=brightness * (2 * covariance + SSIM_C2) / (a.var() + b.var() + SSIM_C2),  # equation 9
        psnr_db=-10 * np.log10(max(np.mean((a - b) ** 2), 10 ** (-MAX_PSNR_DB / 10))),  # equation 10
    )


def mean_of(metrics: Sequence[Metrics]) -> Metrics:
    return Metrics(*np.mean([astuple(each) for each in metrics], axis=0).tolist())
