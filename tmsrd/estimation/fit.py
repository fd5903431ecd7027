"""The fit: scales a prior matrix until it adds up to an interval's readings.

Everything here is batched over B intervals and K priors, differentiable and fp32, and in units of each interval's
`level`, its mean pair. P is N * N, and M counts the sums.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tmsrd.estimation.solve import normal_solver
from tmsrd.estimation.sums import Sums

FLOOR = 1e-4  # no scaling could lift a prior of zero
DISPERSION = 0.2  # a pair's variance over its rate, for estimators that don't predict it
NOISE_PER_LEFTOVER = 3.0  # redundant readings expose about a third of their own noise
TINY = 1e-12


class Observed(NamedTuple):
    """Intervals' readings, ready for the fit."""

    sums: Sums
    level: Tensor  # [B, 1, 1] in bit/s
    value: Tensor  # [B, 1, M], zero where absent
    present: Tensor  # [B, 1, M]
    variance: Tensor  # [B, 1, M]
    noise: Tensor  # [B, 1, 1], the relative error that the sums' disagreement implies
    open: Tensor  # [B, 1, P], false for pairs that are impossible, or in a sum that is exactly zero
    pairs: Tensor | None  # [B, 2, P], measured pairs and their errors, NaN where absent


class Effort(NamedTuple):
    sweeps: int  # of proportional fitting, one family at a time
    steps: int  # of least squares, on all the readings at once
    link_steps: int  # in place of `steps` where there are links, which overlap and need more
    iterations: int = 40  # at most, in each step, where the network is too large for a direct solve


FULL = Effort(sweeps=6, steps=3, link_steps=10)


def observe(sums: Sums, readings: Tensor, pairs: Tensor | None, possible: Tensor, level: Tensor) -> Observed:
    """Prepare `readings` [B, 2, M] and `pairs` [B, 2, P]: rates and standard errors in bit/s, NaN where absent."""
    present = ~readings[:, :1].isnan()
    value, error = (readings / level).nan_to_num().split(1, dim=1)
    silent = sums.whole.spread((present & (value == 0) & (error == 0)).float()) > 0
    value = torch.maximum(value, error / 2)  # below detection is not zero
    pairs = None if pairs is None else pairs / level
    seen = Observed(sums, level, value, present, error.square(), torch.zeros_like(level), possible & ~silent, pairs)
    if len(sums.families) + bool(sums.links) < 2:
        return seen
    noise = NOISE_PER_LEFTOVER * _leftover(seen)
    return seen._replace(noise=noise, variance=seen.variance + (noise * value).square())


def _leftover(seen: Observed) -> Tensor:
    """The share of the readings that no matrix could explain, beyond their stated errors."""
    whole = seen.sums.whole
    x = _swept(seen.open.float(), seen, seen.value, None).clamp_min(FLOOR)
    solve = normal_solver(whole, x, seen.variance, seen.present, FULL.iterations)
    left = seen.value - whole.add(x)
    for _ in range(2):
        z = solve(left)
        left = (left - whole.add(x * whole.spread(z)) - seen.variance * z) * seen.present
    return left.abs().sum(-1, keepdim=True) / seen.value.sum(-1, keepdim=True).clamp_min(TINY)


def fit(prior: Tensor, seen: Observed, dispersion: Tensor | None = None, effort: Effort = FULL) -> Tensor:
    """The matrices [B, K, P] nearest to `prior` that give the readings.

    With no `dispersion`, pairs move in proportion to their size. With one, they move in proportion to their variance,
    which is the dispersion times the size. Sums that disagree meet in between, by their variances.
    """
    x, whole = prior.clamp_min(FLOOR) * seen.open, seen.sums.whole
    weight = torch.full_like(x[..., :1], DISPERSION) if dispersion is None else dispersion
    mobility = None
    if seen.pairs is not None:
        x, mobility = _blend(x, weight * x, seen.pairs)
        weight = weight * mobility
    if not seen.value.shape[-1]:
        return x
    target = seen.value
    if dispersion is None:
        x = _swept(x, seen, target, mobility, effort.sweeps)
    steps = effort.link_steps if seen.sums.links else effort.steps
    for step in range(steps):
        solve = normal_solver(whole, weight * x, seen.variance if step == 0 else 0.0, seen.present, effort.iterations)
        z = solve(target - whole.add(x))
        x = x * _positive(weight * whole.spread(z))
        if step == 0:  # later steps aim at its compromise
            target = torch.maximum(target - seen.variance * z, target / 2)
    return _swept(x, seen, target, mobility) if steps else x


def _blend(x: Tensor, variance: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """Move the measured pairs towards their readings. Also gives how free each pair still is, from 0 to 1."""
    measured = ~pairs[:, :1].isnan()
    value, error = pairs.nan_to_num().split(1, dim=1)
    # A reading far from the prior, by its own error, shows that the prior was the uncertain one.
    variance = torch.maximum(variance, (value - x).square() - error.square())
    mobility = torch.where(measured, error.square() / (variance + error.square() + TINY), 1)
    return mobility * x + (1 - mobility) * value, mobility


def _swept(x: Tensor, seen: Observed, target: Tensor, mobility: Tensor | None, rounds: int = 1) -> Tensor:
    """Iterative proportional fitting."""
    sums, present = seen.sums, seen.present.float()
    tiny = x.new_full((1,), TINY)  # a Python number would be converted anew for each sum
    families = list(zip(sums.families, *map(sums.split, (target * present, present, 1 - present)), strict=False))
    for family, goal, read, unread in rounds * families:
        now = family.add(x)
        if mobility is None:
            x = x * family.spread(unread.addcdiv(goal, now + tiny))
        else:
            change = (goal - read * now) / (family.add(mobility * x) + tiny)
            x = x * (1 + mobility * family.spread(change)).clamp_min(FLOOR)
    return x


def _positive(change: Tensor) -> Tensor:
    """1 + change, bending smoothly below one half so that it never reaches zero."""
    return torch.where(change > -0.5, 1 + change, -0.25 / change.clamp_max(-0.5))


def residuals(x: Tensor, seen: Observed) -> tuple[Tensor, Tensor]:
    """What the fit left over, as a share of the readings: [B] for all the sums, and [B] for the links alone."""
    off = ((seen.sums.whole.add(x) - seen.value).abs() * seen.present)[:, 0]
    value, links = seen.value[:, 0], slice(off.shape[-1] - seen.sums.links, None)
    return off.sum(-1) / (value.sum(-1) + TINY), off[:, links].sum(-1) / (value[:, links].sum(-1) + TINY)
