"""Which estimator leads, and how far its estimates can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tmsrd.estimation.evidence import Evidence
from tmsrd.estimation.history import Estimator, History
from tmsrd.estimation.model_file import Holdout
from tmsrd.estimation.panel import score
from tmsrd.estimation.scoreboard import SPAN, Scoreboard

MARGIN = 0.03  # by which a challenger must win, so that the leader doesn't flap
EARLY_MARGIN = 0.3  # added for one sample, and shrinking with more


@dataclass(frozen=True, eq=False)
class Trust:
    """The leader's record."""

    error: float | None
    error_jumped: bool
    row_error: NDArray[np.float64]  # [N]
    band_scale: Tensor  # [P]
    calibrated: bool


class Standings:
    """Pairs that have been sampled are far easier than those that have not, so each kind has its own scoreboard."""

    def __init__(self, estimators: Mapping[str, Estimator], seeds: Mapping[str, Holdout], history: History) -> None:
        self.estimators, self._history = estimators, history
        self._sampled = Scoreboard(list(estimators), history.network.nodes, seeds)
        self._blind = Scoreboard(list(estimators), history.network.nodes, {})
        self._turn = count()
        self.leader = min(estimators, key=lambda name: self._sampled.error(name) or 0)

    def score(self, sample: Evidence, level: float) -> None:
        """Score every estimator on a sample that the history has yet to learn."""
        history, memory = self._history, self._history.memory
        known, measured = memory.sampled, ~np.isnan(sample.pairs[0])
        score(self.estimators, history, sample, level, memory, [(self._sampled, known), (self._blind, ~known)])
        if (history.network.possible.ravel() & ~known & ~measured).any():
            # Errors on sampled rows say nothing of the other rows, so take turns to treat some as never sampled.
            rows = np.flatnonzero((known & measured).reshape(len(history.network.nodes), -1).any(1))
            withheld = np.zeros_like(history.network.possible)
            withheld[rows[next(self._turn) % max(1, min(len(rows), 3)) :: 3]] = True
            blind = memory.without(torch.tensor(withheld.ravel(), device=history.device))
            score(self.estimators, history, sample, level, blind, [(self._blind, withheld.ravel())])
        self._elect(known | measured)

    def _elect(self, sampled: NDArray[np.bool_]) -> None:
        errors = {name: error for name in self.estimators if (error := self._error(name, sampled)) is not None}
        if errors and self._sampled.samples:
            best = min(errors, key=errors.__getitem__)
            if (
                errors[best] * (1 + MARGIN + EARLY_MARGIN / min(self._sampled.samples, SPAN) ** 1.5)
                < errors[self.leader]
            ):
                self.leader = best

    def _error(self, name: str, sampled: NDArray[np.bool_]) -> float | None:
        """The NMAE to expect over the whole matrix."""
        blind_share = float(1 - sampled[self._history.network.possible.ravel()].mean())
        known, blind = self._sampled.error(name), self._blind.error(name)
        if known is None or (blind_share and blind is None):
            return blind
        return (1 - blind_share) * known + blind_share * (blind or 0)

    def trust(self) -> Trust:
        name, history = self.leader, self._history
        sampled = history.memory.sampled
        known, blind = self._sampled.band_scale(name), self._blind.band_scale(name)
        scale = np.where(sampled, known or np.nan, blind or np.nan)
        rows = self._sampled.row_error(name)
        return Trust(
            error=self._error(name, sampled),
            error_jumped=self._sampled.jumped[name],
            row_error=np.where(np.isnan(rows), self._blind.row_error(name), rows),
            band_scale=torch.tensor(np.nan_to_num(scale, nan=1), dtype=torch.float32, device=history.device),
            calibrated=not np.isnan(scale[history.network.possible.ravel()]).any(),
        )
