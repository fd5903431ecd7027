"""Has the estimators estimate a sample's interval from its sums alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from tmsrd.estimation.bands import misses
from tmsrd.estimation.edtmsr.estimator import EdtmsrEstimator
from tmsrd.estimation.evidence import Evidence
from tmsrd.estimation.history import History, Sample
from tmsrd.estimation.panel import answer
from tmsrd.estimation.query import Estimator, Memory
from tmsrd.estimation.scoreboard import Trial
from tmsrd.estimation.simple import gravity

TURNS = 3


@dataclass(frozen=True)
class Examiner:
    estimators: Mapping[str, Estimator]
    history: History
    sample: Sample
    sums: Evidence

    def trial(self, memory: Memory) -> Trial:
        truth, results = self.sample.bps / self.sample.level, {}
        for name, estimator in self.estimators.items():
            (run,) = answer(estimator, self.history, [self.sums], memory)
            rescale = float(run.query.seen.level) / self.sample.level
            miss = misses(
                run.prediction, torch.tensor(truth / rescale, dtype=torch.float32, device=self.history.device)
            )
            results[name] = torch.cat([run.prediction.x * rescale, miss], 1)[0].double().cpu().numpy()
        return Trial(truth, memory.age + float(run.query.elapsed), results)

    def blind_trial(self, memory: Memory, turn: int) -> tuple[Trial, NDArray[np.bool_]] | None:
        """While some pairs go unsampled, a trial with some sampled rows forgotten, and the pairs [P] of those rows.

        Errors on sampled rows say nothing of the other rows, so they take turns to stand in for them.
        """
        possible, measured = self.history.network.possible, ~np.isnan(self.sample.bps)
        rows = np.flatnonzero((memory.sampled & measured).reshape(possible.shape).any(1))
        if not len(rows) or not (possible.ravel() & ~memory.sampled & ~measured).any():
            return None
        withheld = np.zeros_like(possible)
        withheld[rows[turn % min(len(rows), TURNS) :: TURNS]] = True
        # edtmsr's weights remember the withheld rows, so nothing shows that it beats gravity on rows that it never saw.
        blind = {name: gravity if isinstance(run, EdtmsrEstimator) else run for name, run in self.estimators.items()}
        forgetful = memory.without(torch.tensor(withheld.ravel(), device=self.history.device))
        return replace(self, estimators=blind).trial(forgetful), withheld.ravel()
