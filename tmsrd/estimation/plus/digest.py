"""What EDTMSR+ takes from the samples alone. It changes only when one arrives."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tmsrd.estimation.layout import Layout
from tmsrd.estimation.memory import Samples, asinh, log, recent_mean, spread, trimmed


class Digest(NamedTuple):
    """All are [B, any, p]."""

    share: Tensor  # the samples, trimmed, and zero for none
    handicap: Tensor  # how far down a sample ranks by its age alone, and infinite for none
    centres: Tensor  # the last, the means of 4 and 16, the medians of 16, 64 and 5, the mean of 64, and four extremes
    habits: Tensor  # how many samples there are, how far apart, and how much they vary


class Known(NamedTuple):
    samples: Samples
    tiles: tuple[Digest, ...]


def digest(samples: Samples, layout: Layout) -> Known:
    tiles = (Samples(tile.of(samples.share), tile.of(samples.age), samples.context[..., :0]) for tile in layout.tiles)
    return Known(samples, tuple(map(_of_tile, tiles)))


def _of_tile(samples: Samples) -> Digest:
    share = trimmed(samples.share)
    count = (~share.isnan()).sum(1, keepdim=True)

    def quantiles(depth: int, *levels: float) -> Tensor:
        ordered, last = share[:, :depth].nan_to_num(math.inf).sort(1).values, (count.clamp(1, depth) - 1)
        at = torch.cat([last * level for level in levels], 1)
        middle = (ordered.gather(1, at.floor().long()) + ordered.gather(1, at.ceil().long())) / 2
        return torch.where(count > 0, middle, torch.nan)

    of_5, of_16, of_64 = quantiles(5, 0.5, 0, 1), quantiles(16, 0.5), quantiles(64, 0.5, 0.1, 0.9)
    means = [recent_mean(share, depth) for depth in (4, 16, 64)]
    centres = [samples.share[:, :1], *means[:2], of_16, of_64[:, :1], of_5[:, :1], means[2], of_64[:, 1:], of_5[:, 1:]]
    logs = log(share)
    steps, jumps = logs.diff(dim=1).abs(), share.diff(dim=1).abs()
    variation = [
        spread(samples),
        recent_mean(steps, 64),
        recent_mean(steps, 4),
        recent_mean(jumps, 64) / (means[2] + 1e-3),
        recent_mean((share - of_64[:, :1]).abs(), 64) / (means[2] + 1e-3),
        recent_mean((share - of_16).abs(), 16) / (means[1] + 1e-3),
    ]
    habits = [
        (torch.cat(variation, 1) + 0.03).log(),
        asinh(logs[:, :1] - logs[:, 1:2].nanmean(1, keepdim=True)),
        (share == 0).sum(1, keepdim=True) / count,
        recent_mean(samples.age.diff(dim=1), 4).log1p() / 3,
        count.log1p() / 2,
        count > 0,
        count > 1,
    ]
    recency = torch.arange(share.shape[1], device=share.device)[:, None] / 32
    handicap = torch.where(share.isnan(), math.inf, recency)
    return Digest(share.nan_to_num(), handicap, torch.cat(centres, 1), torch.cat(habits, 1).nan_to_num())
