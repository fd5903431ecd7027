"""The past fine samples of each pair, and the proportions that they suggest."""

from typing import NamedTuple

import torch
from torch import Tensor

from tmsrd.estimation.layout import Layout

DEPTH = 64
MAX_ENTRIES = 2**24  # large networks keep fewer samples, down to MIN_DEPTH
MIN_DEPTH = 16
WEEK_S = 7 * 86400
EPSILON = 1e-3  # in mean pairs: rates far below this count as equal


def log(x: Tensor) -> Tensor:
    return (x + EPSILON).log()


def asinh(x: Tensor) -> Tensor:
    """Eight times quicker than torch's, which is not vectorised."""
    return (x.abs() + (x * x).add_(1).sqrt_()).log().copysign(x)


class Samples(NamedTuple):
    """Each pair's own last K samples, newest first, so that samples of a few rows push out no others. NaN is none."""

    share: Tensor  # [B, K, P], over the mean pair of the sample's interval
    age: Tensor  # [B, K, P], in intervals before the newest sample of any pair
    context: Tensor  # [B, K, 3, P], logs of the pair's row, column and block sums at the time


def no_samples(pairs: int, device: torch.device) -> Samples:
    blank = torch.full((1, 1, 3, pairs), torch.nan, device=device)
    return Samples(blank[:, :, 0], blank[:, :, 0], blank)


def add_sample(past: Samples, share: Tensor, coarse: Tensor, layout: Layout, elapsed: int, interval_s: int) -> Samples:
    """Take in `share` [P] and the `coarse` sums of its interval, which came `elapsed` intervals after the last."""
    pairs, measured = len(share), ~share.isnan()
    depth = past.share.shape[1]
    growing = depth < max(MIN_DEPTH, min(DEPTH, MAX_ENTRIES // pairs))
    if growing and (measured & ~past.share[0, -1].isnan()).any():
        past = Samples(*(torch.cat([part, torch.full_like(part[:, :1], torch.nan)], 1) for part in past))
        depth += 1
    # A measured pair drops the slot that tells least, and those before it move down to make room.
    age = past.age[0] + elapsed
    dropped = torch.full_like(measured, depth - 1, dtype=torch.int64)
    if not growing:
        # The newer half stays whole. The older half is thinned where it is densest, until it spans a week.
        half = depth // 2
        densest = half - 1 + (age[half:] - age[half - 2 : -2]).min(0).indices
        dropped = torch.where(age[-1].isnan() | (age[-2] * interval_s >= WEEK_S), dropped, densest)
    moving = measured & (torch.arange(depth, device=share.device)[:, None] <= dropped)

    def pushed(new: Tensor, old: Tensor, moving: Tensor) -> Tensor:
        result = torch.empty_like(old)
        torch.where(moving[0], new, old[0], out=result[0])
        torch.where(moving[1:], old[:-1], old[1:], out=result[1:])
        return result[None]

    context = layout.per_pair(log(coarse)[None, None])[0, 0]
    return Samples(
        pushed(share, past.share[0], moving),
        pushed(torch.zeros_like(share), age, moving),
        pushed(context, past.context[0], moving[:, None]),
    )


def trimmed(share: Tensor) -> Tensor:
    """The samples, with a pair's one largest cut down where it dwarfs the rest, as a corrupt frame's does."""
    if share.shape[1] < 2:
        return share
    known = share.nan_to_num(-1)
    second = known.scatter(1, known.max(1, keepdim=True).indices, -1).amax(1, keepdim=True)
    return torch.minimum(share, torch.where(second < 0, torch.inf, 4 * second + 2))


def recent_mean(share: Tensor, count: int) -> Tensor:
    """[B, 1, P]"""
    return share[:, :count].nanmean(1, keepdim=True)


def proportions(samples: Samples) -> Tensor:
    """[B, 1, P]: the prior of `shares`. Recent samples weigh most, and NaN marks pairs that have none."""
    share = trimmed(samples.share)
    return (recent_mean(share, 4) + recent_mean(share, 16)) / 2


def spread(samples: Samples) -> Tensor:
    """[B, 1, P]: the mean distance of a pair's samples from their centre, in logs."""
    logs = log(samples.share)
    return (logs - logs.nanmean(1, keepdim=True)).abs().nanmean(1, keepdim=True)
