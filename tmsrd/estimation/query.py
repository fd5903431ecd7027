"""What an estimator is asked, and what it answers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tmsrd.estimation.fit import TINY, Observed
from tmsrd.estimation.layout import Layout
from tmsrd.estimation.memory import Samples, proportions, spread
from tmsrd.estimation.sums import Sums

WINDOW = 96  # past intervals whose coarse sums an estimator sees


@dataclass(frozen=True, eq=False)
class Memory:
    """The samples up to some moment. It never changes, so what follows from it is worked out once."""

    samples: Samples
    newest: int | None = None  # the start of the last sample
    level: float = 0.0  # its mean pair in bit/s

    @cached_property
    def proportions(self) -> Tensor:
        return proportions(self.samples)

    @cached_property
    def spread(self) -> Tensor:
        return spread(self.samples)

    @cached_property
    def sampled(self) -> NDArray[np.bool_]:
        """[P]: the pairs that have a sample."""
        return ~np.isnan(self.age)

    @cached_property
    def age(self) -> NDArray[np.float64]:
        """[P]: how many intervals each pair's last sample came before the newest."""
        return self.samples.age[0, 0].double().cpu().numpy()

    def without(self, pairs: Tensor) -> "Memory":
        """As if those `pairs` [P] had never been sampled."""
        return replace(self, samples=Samples(*(part.masked_fill(pairs, torch.nan) for part in self.samples)))


@dataclass(frozen=True, eq=False)
class Query:
    """B intervals to estimate."""

    layout: Layout
    seen: Observed
    coarse: (
        Tensor  # [B, 1 + WINDOW, 2 * N + G * G] in levels: this interval's sums, then the earlier ones; NaN is unknown
    )
    memory: Memory
    elapsed: Tensor  # [B, 1, 1], intervals since the newest sample
    interval_s: int


@dataclass(frozen=True)
class Prediction:
    """Fitted matrices in levels, and how far their 90% bands reach before calibration, in logs. All are [B, 1, P]."""

    x: Tensor
    below: Tensor
    above: Tensor


class Estimator(Protocol):
    def __call__(self, query: Query) -> Prediction: ...


def estimate_level(
    sums: Sums, readings: Tensor, pairs: Tensor | None, shares: Tensor, possible: Tensor, before: Tensor
) -> Tensor:
    """[B, 1, 1]: the mean pair that the readings imply, given the known `shares` and the level `before`, if above 0."""

    def total(x: Tensor) -> Tensor:
        return x.nansum(-1, keepdim=True)

    shares = (shares.nan_to_num(1.0) + 1e-3) * possible
    shares = shares * total(possible) / (total(shares) + TINY)
    present = ~readings[:, :1].isnan()
    read, expected = total(readings[:, :1]), total(sums.whole.add(shares) * present)
    covered = sums.whole.spread(present.float()) > 0
    if pairs is not None:
        measured = ~pairs[:, :1].isnan()
        read, expected, covered = read + total(pairs[:, :1]), expected + total(shares * measured), covered | measured
    # Readings of a small part of the traffic say little about the rest.
    part = total(shares * covered) / (total(shares) + TINY)
    trust = torch.where(before > 0, part / (part + 0.1 * (1 - part)), 1)
    return (trust * read / (expected + TINY) + (1 - trust) * before).clamp_min(1e-6)
