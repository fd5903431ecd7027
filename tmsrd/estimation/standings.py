"""Which estimator leads, and how far its estimates can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tmsrd.estimation.history import History, Sample
from tmsrd.estimation.model_file import Holdout
from tmsrd.estimation.query import Estimator, Memory, Prediction, Query
from tmsrd.estimation.scoreboard import FRESH, SPAN, Scoreboard
from tmsrd.estimation.trials import Examiner

MARGIN = 0.03  # by which a challenger must win, so that the leader doesn't flap
EARLY_MARGIN = 0.3  # added for one sample, and shrinking with more
UNCALIBRATED = 1.35  # widens the bands until samples calibrate them: real traffic surprises more than simulated
STRETCH = 4  # a pair's record holds until its last sample is this many times older than when it was scored
MAX_LAPSED = 0.25  # of the traffic, in pairs whose record no longer holds, before the whole record is void


@dataclass(frozen=True, eq=False)
class Trust:
    """The leader's record."""

    error: float | None
    error_jumped: bool
    row_error: NDArray[np.float64]  # [N]
    band_scale: Tensor  # [P]
    calibrated: bool
    holds_for_s: float  # after the newest sample; then `error` and `calibrated` no longer apply


class Standings:
    """Pairs that have been sampled are far easier than those that have not, so each kind has its own scoreboard."""

    def __init__(self, estimators: Mapping[str, Estimator], seeds: Mapping[str, Holdout], history: History) -> None:
        self.estimators, self._history = estimators, history
        self._sampled = Scoreboard(list(estimators), history.network.nodes, seeds)
        self._blind = Scoreboard(list(estimators), history.network.nodes, {})
        self._traffic = history.network.possible.ravel().astype(float)  # as last estimated, to weight the pairs by
        self._turn = count()
        self._trust: tuple[Memory, Trust] | None = None
        self.leader = min(estimators, key=lambda name: self._sampled.error(name) or 0)

    def score(self, sample: Sample) -> None:
        """Score every estimator on a sample that the history has yet to learn."""
        history, memory = self._history, self._history.memory
        if not (sums := history.as_unsampled(sample)).has_sums:
            return
        examiner = Examiner(self.estimators, history, sample, sums)
        trial = examiner.trial(memory)
        self._sampled.record(trial, memory.sampled)
        self._blind.record(trial, ~memory.sampled)
        if blind := examiner.blind_trial(memory, next(self._turn)):
            self._blind.record(*blind)
        self._traffic = np.where(np.isnan(trial.truth), trial.results[self.leader][0], trial.truth)
        self._elect(memory.sampled | ~np.isnan(sample.bps))

    def errors(self, sampled: NDArray[np.bool_]) -> dict[str, float]:
        """The NMAE to expect of each estimator that has a record, when these pairs [P] have a sample."""
        return {name: error for name in self.estimators if (error := self._error(name, sampled)) is not None}

    def _elect(self, sampled: NDArray[np.bool_]) -> None:
        errors = self.errors(sampled)
        if errors and self._sampled.samples:
            best = min(errors, key=errors.__getitem__)
            margin = MARGIN + EARLY_MARGIN / min(self._sampled.samples, SPAN) ** 1.5
            if errors[best] * (1 + margin) < errors[self.leader]:
                self.leader = best

    def _error(self, name: str, sampled: NDArray[np.bool_]) -> float | None:
        """The NMAE to expect over the whole matrix. Pairs with no record of their own count as never sampled."""
        board = self._sampled
        seeded = sampled & ~board.scored & bool(board.seeds)
        parts = [
            (board.scored, board.error(name)),
            (seeded, board.seeds[name].error if board.seeds else None),
            (~board.scored & ~seeded, self._blind.error(name)),
        ]
        weighted = [(share, error) for pairs, error in parts if (share := self._traffic[pairs].sum())]
        if not weighted or any(error is None for _, error in weighted):
            return None
        return float(sum(share * (error or 0) for share, error in weighted) / self._traffic.sum())

    def choice(self, start: int) -> tuple[str, Estimator]:
        """What to publish for an interval, and its name."""
        age_s = start - (self._history.memory.newest or start)
        if self.leader == "edtmsr-plus" and "edtmsr" in self.estimators and age_s > self.trust().holds_for_s:
            # Its lead rested on fresh samples, which edtmsr does not need, so nothing now says which is better.
            return "edtmsr-plus+edtmsr", self._both_networks
        return self.leader, self.estimators[self.leader]

    def _both_networks(self, query: Query) -> Prediction:
        plus, paper = self.estimators["edtmsr-plus"](query), self.estimators["edtmsr"](query)
        return replace(plus, x=(plus.x + paper.x) / 2)

    def trust(self) -> Trust:
        if not self._trust or self._trust[0] is not self._history.memory:
            self._trust = self._history.memory, self._assess()
        return self._trust[1]

    def _assess(self) -> Trust:
        name, history, memory = self.leader, self._history, self._history.memory
        known, blind = self._sampled.band_scale(name), self._blind.band_scale(name)
        scale = np.where(memory.sampled, known or np.nan, blind or np.nan)
        rows = self._sampled.row_error(name)
        remaining = np.nan_to_num(STRETCH * np.maximum(self._sampled.scored_at_age(), FRESH) - memory.age, nan=np.inf)
        order = np.argsort(remaining)
        lapsed = self._traffic[order].cumsum()
        return Trust(
            error=self._error(name, memory.sampled),
            error_jumped=self._sampled.jumped[name],
            row_error=np.where(np.isnan(rows), self._blind.row_error(name), rows),
            band_scale=torch.tensor(np.nan_to_num(scale, nan=UNCALIBRATED), dtype=torch.float32, device=history.device),
            calibrated=not np.isnan(scale[history.network.possible.ravel()]).any(),
            holds_for_s=float(remaining[order[np.searchsorted(lapsed, MAX_LAPSED * lapsed[-1])]]) * history.interval_s,
        )
