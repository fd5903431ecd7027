"""The estimators that need no weights: `shares` and `gravity`."""

import torch
from torch import Tensor

from tmsrd.estimation.fit import Effort, fit
from tmsrd.estimation.query import Prediction, Query

BLIND_REACH = 3.0  # in logs: how far the band of a pair that was never sampled reaches each way


def gravity(query: Query) -> Prediction:
    """Even proportions. Fitted to totals this is the gravity model, and fitted to link loads, tomogravity."""
    x = fit(query.seen.open.float(), query.seen)
    return Prediction(x, torch.full_like(x, BLIND_REACH), torch.full_like(x, BLIND_REACH))


def shares(query: Query) -> Prediction:
    """The recent samples' proportions, and gravity's for the pairs that have none."""
    return with_sample_bands(fit(shares_prior(query), query.seen), query)


def shares_prior(query: Query) -> Tensor:
    known = query.memory.proportions
    if not (known.isnan() & query.layout.possible).any():
        return known.nan_to_num().expand(len(query.elapsed), -1, -1)
    even = fit(query.seen.open.float(), query.seen, effort=Effort(4, 0, 2))
    return torch.where(known.isnan(), even, known)


def with_sample_bands(x: Tensor, query: Query) -> Prediction:
    """Bands that are wider for the pairs whose samples vary more, or are few."""
    count = (~query.memory.samples.share.isnan()).sum(1, keepdim=True)
    reach = (0.1 + 2 * query.memory.spread + 1 / count).nan_to_num(BLIND_REACH).expand_as(x)
    return Prediction(x, reach, reach)
