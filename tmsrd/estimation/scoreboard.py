"""Keeps each estimator's recent errors, each made before it had learnt from the sample that shows it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tmsrd.estimation.model_file import Holdout

Array = NDArray[np.float64]
COVERAGE = 0.9
SPAN = 16  # samples; older ones fade
SEED_SAMPLES = 2  # a hold-out record counts as this many samples at first, and then fades
FRESH = 8  # intervals; a pair sampled more often than this says little about the bands of the others
MIN_MISSES = 60  # scored pairs before the bands count as calibrated
SCALES = np.geomspace(0.02, 50, 400)  # bins for a miss, as a multiple of the band's reach


@dataclass(frozen=True, eq=False)
class Trial:
    """The estimators' attempts at one sample, in its levels."""

    truth: Array  # [P]
    age: Array  # [P], of each pair's last sample before, in intervals
    results: Mapping[str, Array]  # [2, P]: the estimate, and its miss as a multiple of the band's reach


class Scoreboard:
    """Errors are kept for each pair, so that pairs that are measured all the time drown out no others."""

    def __init__(
        self, names: Sequence[str], nodes: Sequence[str], seeds: Mapping[str, Holdout], span: float = SPAN
    ) -> None:
        self._nodes, self._span = nodes, span
        self.seeds = seeds if all(name in seeds for name in names) else {}
        pairs = len(nodes) ** 2
        self._count, self._truth, self._age = np.zeros((3, pairs))
        self._error = {name: np.zeros(pairs) for name in names}
        self._misses = {name: np.zeros(len(SCALES)) for name in names}
        self.jumped = dict.fromkeys(names, False)  # whether the last sample's error was far above the usual

    def record(self, trial: Trial, among: NDArray[np.bool_]) -> None:
        """Score those of the trial's measured pairs that are `among` [P]."""
        pairs = np.flatnonzero(among & ~np.isnan(trial.truth))
        if not len(pairs):
            return
        truth, age = trial.truth[pairs], trial.age[pairs]
        self._count[pairs] += 1
        weight = 1 / np.minimum(self._count[pairs], self._span)
        usual_truth, total = self._truth[pairs].sum(), truth.sum()
        telling = self._count[pairs].mean() > 4 and usual_truth > 0.02 * self._truth.sum() and total > 0
        novelty = np.fmin(1, age / FRESH) * (truth > 0)
        fade = 1 - novelty.sum() / (2 * self._span * np.count_nonzero(self._count))
        for name, (x, miss) in trial.results.items():
            error, usual = np.abs(x[pairs] - truth), self._error[name][pairs]
            if telling:
                self.jumped[name] = bool(error.sum() / total > 2 * usual.sum() / usual_truth + 0.02)
            self._error[name][pairs] += weight * (error - usual)
            bins = np.searchsorted(SCALES[:-1], miss[pairs])
            self._misses[name] = fade * self._misses[name] + np.bincount(bins, novelty, len(SCALES))
        self._truth[pairs] += weight * (truth - self._truth[pairs])
        self._age[pairs] += weight * (np.nan_to_num(age) - self._age[pairs])

    @property
    def samples(self) -> float:
        """How many samples the typical scored pair has."""
        return float(np.median(self._count[self._count > 0])) if self._count.any() else 0.0

    @property
    def scored(self) -> NDArray[np.bool_]:
        """[P]: the pairs that it has a record of."""
        return self._count > 0

    def scored_at_age(self) -> Array:
        """[P]: how old each pair's last sample usually was when the pair was scored, or NaN."""
        seed = next(iter(self.seeds.values())).sample_age if self.seeds else np.nan
        return np.where(self.scored, self._age, seed)

    def error(self, name: str) -> float | None:
        """The recent NMAE of the scored pairs, or with none that of the seed."""
        seed = self.seeds[name].error if self.seeds else np.nan
        error = float(self._blend(self._error[name].sum(), self._truth.sum(), self.samples, seed))
        return None if np.isnan(error) else error

    def row_error(self, name: str) -> Array:
        """[N]: the recent NMAE of each row, or NaN."""
        known = self.seeds[name].row_error if self.seeds else {}
        error, truth, count = (
            part.reshape(len(self._nodes), -1) for part in (self._error[name], self._truth, self._count)
        )
        return self._blend(error.sum(1), truth.sum(1), count.max(1), [known.get(node, np.nan) for node in self._nodes])

    def band_scale(self, name: str) -> float | None:
        """What the bands' reach must be multiplied by to cover 90% of the pairs that carry traffic."""
        below = self._misses[name].cumsum()
        if below[-1] < min(MIN_MISSES, 4 * len(self._nodes) ** 2):
            return self.seeds[name].band_scale if self.seeds else None
        return float(np.interp(COVERAGE * below[-1], below, SCALES))

    def holdout(self, name: str) -> Holdout | None:
        rows = {node: float(e) for node, e in zip(self._nodes, self.row_error(name), strict=True) if not np.isnan(e)}
        error = self.error(name)
        if error is None:
            return None
        return Holdout(error, rows, self.band_scale(name), float(np.average(self._age, weights=self._truth)))

    @staticmethod
    def _blend(error: Array, truth: Array, samples: float | Array, seed: float | list[float]) -> Array:
        with np.errstate(invalid="ignore", divide="ignore"):
            own, weight = np.where(truth > 0, error / truth, np.nan), SEED_SAMPLES * 0.7**samples
            both = (samples * own + weight * np.array(seed)) / (samples + weight)
        return np.where(np.isnan(own), seed, np.where(np.isnan(seed), own, both))
