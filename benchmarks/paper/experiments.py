"""The paper's experiments on one series. Each is run when first asked for, and then comes from the cache."""

from collections.abc import Callable
from functools import cache

from benchmarks.paper import baselines, runs
from benchmarks.paper.cache import Cache, Result
from benchmarks.paper.exam import Exam
from benchmarks.paper.series import Series
from tmsrd.estimation.edtmsr.estimator import EdtmsrEstimator
from tmsrd.estimation.edtmsr.network import BLOCKS
from tmsrd.estimation.model_file import Weights
from tmsrd.estimation.panel import available_weights, build_estimators

FEDERATIONS = {"PERF": runs.perf, "PTV": runs.ptv, "PTV, own rows": runs.ptv_own_rows}


class Experiments:
    def __init__(self, name: str, series: Series, results: Cache) -> None:
        self.name, self._results = name, results
        self._at = cache(series.at_scale)
        self._exam = cache(lambda scale, live: Exam(self._at(scale), ["groups"], live))

    def central(self, scale: int, blocks: int = BLOCKS, from_x2: bool = False, seed: int = 0) -> Result:
        def run() -> Result:
            weights, losses = runs.central(self._at(scale), scale, blocks, from_x2, seed)
            return self._score(weights, scale) | {"losses": losses}

        return self._get(f"x{scale} central blocks={blocks} from_x2={from_x2} seed={seed}", run)

    def federated(self, setting: str, scale: int, peers: int, overlap: float = 0, dropped: int = 0) -> Result:
        def run() -> Result:
            series = self._at(scale)
            courses = FEDERATIONS[setting](series, scale, peers, *([] if setting == "PERF" else [overlap]))
            return self._score(runs.federated(series, scale, courses, dropped), scale)

        return self._get(f"x{scale} {setting} peers={peers} overlap={overlap:g} dropped={dropped}", run)

    def longer(self, scale: int, peers: int, times: int) -> Result:
        """Central training, or with `peers` PERF, for so many `times` as long."""

        def run() -> Result:
            series = self._at(scale)
            if not peers:
                return self._score(runs.central(series, scale, steps=times * runs.STEPS)[0], scale)
            courses = runs.perf(series, scale, peers)
            return self._score(runs.federated(series, scale, courses, rounds=times * runs.ROUNDS), scale)

        return self._get(f"x{scale} peers={peers} times={times}", run)

    def baseline(self, name: str, scale: int) -> Result:
        make, live = (baselines.fractal, True) if name == "Fractal" else (baselines.FROM_LR[name], False)
        return self._get(f"x{scale} {name}", lambda: self._exam(scale, live).score_prior(make(self._at(scale), scale)))

    def untrained(self, name: str, scale: int, live: bool) -> Result:
        """One of tmsrd's estimators, as it comes."""

        def run() -> Result:
            estimators = build_estimators(name, available_weights(None), self._at(scale).network, runs.CPU)
            return self._exam(scale, live).score(estimators[name])

        return self._get(f"x{scale} {name} live={live}", run)

    def _score(self, weights: Weights, scale: int) -> Result:
        estimator = EdtmsrEstimator(weights, self._at(scale).network, runs.CPU)
        return self._exam(scale, False).score_prior(lambda query, _: estimator.prior(query))

    def _get(self, name: str, run: Callable[[], Result]) -> Result:
        return self._results.get(f"{self.name} {name}", run)
