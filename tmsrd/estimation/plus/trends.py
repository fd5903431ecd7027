"""What the recent coarse sums tell EDTMSR+ of each pair. C is 2 * N + G * G, the number of those sums."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tmsrd.estimation.fit import TINY
from tmsrd.estimation.layout import Layout, Tile
from tmsrd.estimation.memory import asinh, log


class Trends(NamedTuple):
    moves: Tensor  # [B, 7, C]: from 1 and 4 intervals ago, from three medians, and from what two priors expect
    relative: Tensor  # [B, 3, C]: the last three, in logs
    depth: Tensor  # [B, 1, 1]: the share of the window that has any sums
    deviation: Tensor  # [B, 2, C]: of the sums, and of their steps
    covariance: Tensor  # [B, 6, P]: for each of those two, of row and column, row and block, and column and block


def trends(layout: Layout, coarse: Tensor, expected: Tensor) -> Trends:
    """`coarse` is [B, 1 + WINDOW, C], newest first, and `expected` is [B, 2, C]."""
    now, past = coarse[:, :1], _rescaled(coarse[:, 1:], coarse[:, :1])
    medians = [past[:, :depth].nanmedian(1, keepdim=True).values for depth in (7, 24, past.shape[1])]
    before = torch.cat([past[:, :1], past[:, 3:4], *medians, expected], 1)
    relative = asinh(3 * (log(now) - log(before[:, 4:]))).nan_to_num_(0, 0, 0)
    series = torch.cat([now, past], 1)
    known = series == series
    centre = series.nansum(1, keepdim=True) / known.sum(1, keepdim=True, dtype=torch.float32)
    series = torch.stack([series[:, :-1] - centre, series.diff(dim=1)], 1)  # [B, 2, T, C]
    count = (series == series).sum(2, keepdim=True, dtype=torch.float32)
    series = series.nan_to_num_().mul_(count.clamp_min_(8).rsqrt_())
    depth = known[:, 1:].any(2, keepdim=True).mean(1, keepdim=True, dtype=torch.float32)
    return Trends(now - before, relative, depth, series.square().sum(2).sqrt_(), _covariance(layout, series))


def _rescaled(past: Tensor, now: Tensor) -> Tensor:
    """Earlier sums at today's level. Square roots keep one burst from setting the scale."""
    then, today = past.sqrt(), now.sqrt()
    scale = today.add(then, alpha=0).nansum(2, keepdim=True) / (then.add(today, alpha=0).nansum(2, keepdim=True) + TINY)
    return past * scale.square()


def _covariance(layout: Layout, series: Tensor) -> Tensor:
    batch, _, length, _ = series.shape
    rows, columns, blocks = layout.split(series)
    blocks = blocks.unflatten(3, (layout.groups, layout.groups))
    group = layout.group.expand(batch, -1)[:, None]
    steps = torch.arange(0, batch * 2 * length * layout.groups, layout.groups, device=series.device)
    own = (steps.view(batch, 2, 1, length) + group[..., None]).view(-1, length)  # each node's row of each LR matrix
    wide = group[:, None].expand(-1, 2, layout.nodes, -1)

    def with_block(totals: Tensor, cells: Tensor) -> Tensor:
        weights = totals.mT.reshape(-1, length)
        by_group = embedding_bag(own, cells.reshape(-1, layout.groups), mode="sum", per_sample_weights=weights)
        return by_group.view(batch, 2, layout.nodes, -1).gather(3, wide)

    pairs = [rows.mT @ columns, with_block(rows, blocks), with_block(columns, blocks.mT).mT]
    return torch.stack(pairs, 2).view(batch, 6, -1)


def moves(tile: Tile, known: Trends, size: Tensor) -> list[Tensor]:
    """How far the pair's row, column and block moved. A move that all three share is likely the pair's own."""
    each = tile.per_pair(known.moves)
    rise, fall = each.nan_to_num(math.inf).amin(2), each.nan_to_num(-math.inf).amax(2)
    shared = rise.clamp_min_(0).add_(fall.clamp_max_(0))
    absolute = asinh(torch.cat([each.flatten(1, 2), shared], 1).div_(size).nan_to_num_(0, 0, 0)).div_(2)
    return [absolute, tile.per_pair(known.relative).flatten(1, 2), known.depth]


def together(tile: Tile, known: Trends, size: Tensor) -> list[Tensor]:
    """How the pair's row, column and block have varied together. Their covariance is about the pair's variance."""
    covariance, deviation = tile.of(known.covariance), tile.per_pair(known.deviation)
    row, column, block = deviation.unbind(2)
    product = torch.stack([row * column, row * block, column * block], 2).flatten(1, 2)
    sizes = torch.cat([covariance.clamp_min(0).sqrt_(), deviation[:, 1]], 1)
    return [2 * covariance / product.add_(1e-8), asinh(sizes.mul_(4 / size)).div_(2)]
