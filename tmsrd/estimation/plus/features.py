"""What EDTMSR+ sees of each pair. Nothing here is learnt, and nothing depends on the number or order of the nodes.

Shapes are [B, features, p], for the p pairs of a tile, or for all P = N * N. Rates are in levels, and most are given
relative to `base`, the mean of the last 16 samples fitted to the readings.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tmsrd.estimation.fit import Effort, Observed, fit
from tmsrd.estimation.layout import Layout, Tile
from tmsrd.estimation.memory import Samples, log
from tmsrd.estimation.plus.digest import Digest, Known
from tmsrd.estimation.plus.trends import moves, together, trends

FEATURES = 103
PRIORS = 14  # the first features: logs of candidate matrices relative to the base, which the head mixes
ROUGH = Effort(sweeps=5, steps=0, link_steps=2, iterations=12)


class Inputs(NamedTuple):
    layout: Layout
    seen: Observed
    base: Tensor  # [B, 1, P]
    features: tuple[Tensor, ...]  # [B, FEATURES, p] for each tile


def prepare(layout: Layout, seen: Observed, coarse: Tensor, known: Known, elapsed: Tensor, day: Tensor) -> Inputs:
    """`elapsed` since the newest sample and `day` are [B, 1, 1], in intervals."""
    tiles, now = list(zip(layout.tiles, known.tiles, strict=True)), coarse[:, :1]
    even = fit(seen.open.float(), seen._replace(pairs=None), effort=Effort(3, 0, 0))
    in_logs, turn = log(now), 2 * math.pi / day
    raws = [_raw(tile, own, known.samples, in_logs, elapsed, turn, tile.of(even)) for tile, own in tiles]
    priors = layout.join([raw[:, 1:6] for raw in raws])
    fitted = fit(torch.cat([priors, even], 1), seen, effort=ROUGH)
    base = fitted[:, 3:4]
    history = trends(layout, coarse, expected=layout.coarse(priors[:, 1:4:2] * layout.possible))
    surroundings = _surroundings(layout, seen, base)

    def features(tile: Tile, own: Digest, raw: Tensor) -> Tensor:
        logs = log(torch.cat([tile.of(fitted), raw], 1))
        size = tile.of(base) + 0.02
        parts = [
            (logs - logs[:, 3:4]).clamp_(-8, 8),
            logs[:, 3:4] / 3,
            own.habits,
            (tile.of(known.samples.age[:, :1]) + elapsed).log1p_().nan_to_num_().div_(3),
            *_place(tile, seen, tile.of(base), now, surroundings),
            *moves(tile, history, size),
            *together(tile, history, size),
        ]
        return torch.cat([part.expand(len(size), -1, size.shape[2]) for part in parts], 1)

    return Inputs(layout, seen, base, tuple(features(*pair, raw) for pair, raw in zip(tiles, raws, strict=True)))


def _raw(tile: Tile, own: Digest, samples: Samples, now: Tensor, elapsed: Tensor, turn: Tensor, even: Tensor) -> Tensor:
    """The priors before a fit: the mean of the samples from this time of day, of those with like sums, the centres."""
    unlike = (tile.of(samples.context) - tile.per_pair(now)).abs_().nan_to_num_().sum(2)
    hour = (tile.of(samples.age) + elapsed).mul_(turn).cos_().nan_to_num_()
    scores = hour.mul_(3).sub_(own.handicap), unlike.mul_(-5).sub_(own.handicap, alpha=2)
    recalled = [score.softmax(1).mul_(own.share).sum(1, keepdim=True) for score in scores]
    raw = torch.cat([*recalled, own.centres.expand(len(even), -1, -1)], 1)
    return torch.where(raw.isnan(), even, raw)


class Surroundings(NamedTuple):
    sums: Tensor  # [B, 1, 2 * N + G * G], of the base
    kind: Tensor  # [B, 2, P]: whether the pair is within one node, and within one group
    through: Tensor  # [B, 3, P]: the sums of 1 / reading over its links and over its other readings, and its links
    overall: Tensor  # [B, 2, 1]: whether there are link readings, and the noise


def _surroundings(layout: Layout, seen: Observed, base: Tensor) -> Surroundings:
    at_home = (layout.group[:, :, None] == layout.group[:, None]).flatten(1)
    diagonal = torch.eye(layout.nodes, device=base.device).view(1, -1).expand_as(at_home)
    is_link = torch.arange(seen.value.shape[2], device=base.device) >= seen.value.shape[2] - seen.sums.links
    inverse, links = seen.present / (seen.value + 1e-3), seen.present & is_link
    through = seen.sums.whole.spread(torch.cat([inverse * is_link, inverse * ~is_link, links], 1))
    overall = torch.cat([links.any(2, keepdim=True), (100 * seen.noise).asinh()], 1)
    return Surroundings(layout.coarse(base), torch.stack([diagonal, at_home], 1), through, overall)


def _place(tile: Tile, seen: Observed, base: Tensor, now: Tensor, around: Surroundings) -> list[Tensor]:
    """Where the pair lies, which readings it is in, and how large a part of them it is."""
    read, sums = tile.per_pair(torch.cat([~now.isnan(), around.sums + 1e-4], 1)).unbind(1)
    part, through = base / sums, tile.of(around.through)
    measured = torch.zeros_like(base) if seen.pairs is None else (~tile.of(seen.pairs[:, :1]).isnan()).float()
    logs = log(torch.cat([part, base * through[:, :2]], 1)).div_(3)
    return [tile.of(around.kind), measured, read, part, logs, through[:, 2:].log1p(), around.overall]
