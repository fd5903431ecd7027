"""What EDTMSR+ sees of each pair. Nothing here is learnt, and nothing depends on the number or order of the nodes.

Shapes are [B, features, P], with P = N * N. Rates are in levels, and most are given relative to `base`, the mean of
the last 16 samples fitted to the readings.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tmsrd.estimation.fit import TINY, Effort, Observed, fit
from tmsrd.estimation.layout import Layout
from tmsrd.estimation.memory import Samples, log, recent_mean, spread, trimmed

FEATURES = 103
PRIORS = 14  # the first features: logs of candidate matrices relative to the base, which the head mixes
ROUGH = Effort(sweeps=5, steps=0, link_steps=2)


class Digest(NamedTuple):
    """What follows from the samples alone, and so changes only when one arrives."""

    samples: Samples
    centres: Tensor  # the last, the means of 4 and 16, the medians of 16, 64 and 5, the mean of 64, and four extremes
    habits: Tensor  # how many samples there are, how far apart, and how much they vary


class Inputs(NamedTuple):
    layout: Layout
    seen: Observed
    base: Tensor  # [B, 1, P]
    features: Tensor  # [B, FEATURES, P]


def digest(samples: Samples) -> Digest:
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
        (logs[:, :1] - logs[:, 1:2].nanmean(1, keepdim=True)).asinh(),
        (share == 0).sum(1, keepdim=True) / count,
        recent_mean(samples.age.diff(dim=1), 4).log1p() / 3,
        count.log1p() / 2,
        count > 0,
        count > 1,
    ]
    return Digest(samples._replace(share=share), torch.cat(centres, 1), torch.cat(habits, 1).nan_to_num())


def prepare(layout: Layout, seen: Observed, coarse: Tensor, known: Digest, elapsed: Tensor, day: Tensor) -> Inputs:
    """`elapsed` since the newest sample and `day` are [B, 1, 1], in intervals."""
    batch, age = len(coarse), known.samples.age + elapsed
    even = fit(seen.open.float(), seen._replace(pairs=None), effort=Effort(3, 0, 0))
    raw = torch.cat([_recalled(layout, coarse, known.samples, age, day), known.centres.expand(batch, -1, -1)], 1)
    raw = torch.where(raw.isnan(), even, raw)  # by time of day, by likeness, then the centres
    fitted = fit(torch.cat([raw[:, 1:6], even], 1), seen, effort=ROUGH)
    base = fitted[:, 3:4]
    now = coarse[:, :1]
    past = _rescaled(coarse[:, 1:], now)
    expected = layout.coarse(raw[:, 2:5:2] * layout.possible)
    parts = [
        (log(torch.cat([fitted, raw], 1)) - log(base)).clamp(-8, 8),
        log(base) / 3,
        known.habits,
        age[:, :1].log1p().nan_to_num() / 3,
        *_place(layout, seen, base, now),
        _moves(layout, now, past, expected, base),
        _together(layout, past, now, base),
    ]
    features = torch.cat([part.expand(batch, -1, base.shape[2]) for part in parts], 1)
    return Inputs(layout, seen, base, features)


def _recalled(layout: Layout, coarse: Tensor, samples: Samples, age: Tensor, day: Tensor) -> Tensor:
    """Two means of the samples: those from this time of day, and those whose sums were like today's."""
    unlike = (samples.context - layout.per_pair(log(coarse[:, :1]))).abs_().nansum(2)
    hour = 3 * torch.cos(age * (2 * math.pi / day))
    recency = torch.arange(age.shape[1], device=age.device)[:, None]
    absent, share = torch.where(samples.share.isnan(), -math.inf, 0.0), samples.share.nan_to_num()
    scores = (hour.nan_to_num() - recency / 32, -5 * unlike - recency / 16)
    return torch.cat([((score + absent).softmax(1) * share).sum(1, keepdim=True) for score in scores], 1)


def _place(layout: Layout, seen: Observed, base: Tensor, now: Tensor) -> list[Tensor]:
    """Where the pair lies, which readings it is in, and how large a part of them it is."""
    nodes, whole = layout.nodes, seen.sums.whole
    diagonal = torch.eye(nodes, device=base.device).view(1, 1, -1)
    at_home = (layout.group[:, :, None] == layout.group[:, None]).flatten(1)[:, None]
    part = base / (layout.per_pair(layout.coarse(base))[:, 0] + 1e-4)
    is_link = torch.arange(seen.value.shape[2], device=base.device) >= seen.value.shape[2] - seen.sums.links
    inverse = seen.present / (seen.value + 1e-3)
    through = whole.spread(torch.cat([inverse * is_link, inverse * ~is_link, (seen.present & is_link).float()], 1))
    measured = torch.zeros_like(base) if seen.pairs is None else ~seen.pairs[:, :1].isnan()
    return [
        diagonal,
        at_home,
        measured,
        ~layout.per_pair(now)[:, 0].isnan(),
        part,
        log(part) / 3,
        log(base * through[:, :2]) / 3,
        through[:, 2:].log1p(),
        (seen.present & is_link).any(2, keepdim=True),
        (100 * seen.noise).asinh(),
    ]


def _rescaled(past: Tensor, now: Tensor) -> Tensor:
    """Earlier sums at today's level. Square roots keep one burst from setting the scale."""
    then, today = past.sqrt(), now.sqrt()
    scale = (today + 0 * then).nansum(2, keepdim=True) / ((then + 0 * today).nansum(2, keepdim=True) + TINY)
    return past * scale.square()


def _moves(layout: Layout, now: Tensor, past: Tensor, expected: Tensor, base: Tensor) -> Tensor:
    """How far the pair's row, column and block moved. A move that all three share is likely the pair's own."""
    medians = [past[:, :depth].nanmedian(1, keepdim=True).values for depth in (7, 24, past.shape[1])]
    before = torch.cat([past[:, :1], past[:, 3:4], *medians, expected], 1)
    moves = layout.per_pair(now - before)
    unknown = moves.isnan()
    rise, fall = moves.masked_fill(unknown, math.inf).amin(2), moves.masked_fill(unknown, -math.inf).amax(2)
    shared = (rise.clamp_min(0) + fall.clamp_max(0)).nan_to_num()
    absolute = (torch.cat([moves.flatten(1, 2), shared], 1) / (base + 0.02)).asinh() / 2
    relative = layout.per_pair((3 * (log(now) - log(before[:, 4:]))).asinh()).flatten(1, 2)
    depth = (~past.isnan()).any(2, keepdim=True).float().mean(1, keepdim=True)
    return torch.cat([absolute, relative, depth.expand_as(base)], 1).nan_to_num(0, 0, 0)


def _together(layout: Layout, past: Tensor, now: Tensor, base: Tensor) -> Tensor:
    """How the pair's row, column and block have varied together. Their covariance is about the pair's variance."""
    series = torch.cat([now, past], 1)
    series = torch.stack([series[:, :-1] - series.nanmean(1, keepdim=True), series.diff(dim=1)], 1)  # [B, 2, T, C]
    series = series.nan_to_num() / (~series.isnan()).sum(2, keepdim=True).clamp_min(8).sqrt()
    rows, columns, blocks = layout.split(series)
    batch, groups = len(series), layout.groups
    blocks = blocks.unflatten(3, (groups, groups))
    group = layout.group.expand(batch, -1)

    def with_block(totals: Tensor, cells: Tensor) -> Tensor:
        own = cells.gather(3, group[:, None, None, :, None].expand(-1, *cells.shape[1:3], -1, groups))
        by_group = (own * totals[..., None]).sum(2)  # [B, 2, N, G]
        return by_group.gather(3, group[:, None, None].expand(-1, 2, layout.nodes, -1))

    pairs = [rows.mT @ columns, with_block(rows, blocks), with_block(columns, blocks.mT).mT]
    covariance = torch.stack(pairs, 2).flatten(3)  # [B, 2, 3, P]
    deviation = layout.per_pair(series.square().sum(2).sqrt())
    product = torch.stack([deviation[:, :, a] * deviation[:, :, b] for a, b in ((0, 1), (0, 2), (1, 2))], 2)
    sizes = torch.cat([covariance.clamp_min(0).sqrt().flatten(1, 2), deviation[:, 1]], 1)
    return torch.cat([2 * (covariance / (product + 1e-8)).flatten(1, 2), (4 * sizes / (base + 0.02)).asinh() / 2], 1)
