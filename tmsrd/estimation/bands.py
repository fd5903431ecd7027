"""The 90% band around each pair."""

import torch
from torch import Tensor

from tmsrd.estimation.fit import Observed
from tmsrd.estimation.memory import EPSILON, log
from tmsrd.estimation.query import Prediction

Z_90 = 1.645
MAX_REACH = 12.0  # in logs


def misses(prediction: Prediction, truth: Tensor) -> Tensor:
    """How far the truth lies from the estimate, as a multiple of the band's reach on that side."""
    off = log(truth) - log(prediction.x)
    return torch.maximum(off / prediction.above, -off / prediction.below)


def band(prediction: Prediction, scale: Tensor, seen: Observed) -> tuple[Tensor, Tensor]:
    """The low and high ends in levels, with the reach multiplied by `scale` [P]."""
    x, sums = prediction.x, seen.sums
    low = (x + EPSILON) * (-scale * prediction.below).exp() - EPSILON
    high = ((x + EPSILON) * (scale * prediction.above).clamp_max(MAX_REACH).exp() - EPSILON) * seen.open
    ceilings = torch.where(seen.present, seen.value + 2 * seen.variance.sqrt(), 1e30)
    for family, ceiling in zip(sums.families, sums.split(ceilings), strict=False):
        high = torch.minimum(high, family.spread(ceiling))  # no pair exceeds a sum that it is part of
    if seen.pairs is not None:
        error = seen.pairs[:, 1:]
        low = torch.where(error.isnan(), low, x - Z_90 * error)
        high = torch.where(error.isnan(), high, x + Z_90 * error)
    return torch.minimum(low.clamp_min(0), x), torch.maximum(high, x)
