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
    context = layout.per_pair(log(coarse)[None, None])
    stack = Samples(
        torch.cat([share[None, None], past.share], 1),
        torch.cat([torch.where(measured, 0.0, torch.nan)[None, None], past.age + elapsed], 1),
        torch.cat([context, past.context], 1),
    )
    # Each pair drops one slot: the new one where it was not measured, or else the one that tells least.
    depth = past.share.shape[1]
    growing = depth < max(MIN_DEPTH, min(DEPTH, MAX_ENTRIES // pairs))
    if growing and (measured & ~past.share[0, -1].isnan()).any():
        stack = Samples(*(torch.cat([part, torch.full_like(part[:, :1], torch.nan)], 1) for part in stack))
        depth += 1
    age = stack.age[0]
    dropped = torch.full_like(measured, depth, dtype=torch.int64)
    if not growing:
        # The newer half stays whole. The older half is thinned where it is densest, until it spans a week.
        half = depth // 2
        densest = half + (age[half + 1 :] - age[half - 1 : -2]).argmin(0)
        dropped = torch.where(age[-1].isnan() | (age[-2] * interval_s >= WEEK_S), dropped, densest)
    slots = torch.arange(depth, device=share.device)[None, :, None]
    kept = slots + (slots >= dropped * measured)
    return Samples(
        stack.share.gather(1, kept),
        stack.age.gather(1, kept),
        stack.context.gather(1, kept[:, :, None].expand(-1, -1, 3, -1)),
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
