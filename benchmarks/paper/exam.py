"""Scores estimators on the last part of a series, framing each interval once for all of them."""

from collections.abc import Callable, Collection
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from benchmarks.paper.series import EVERY, Series
from tmsrd.estimation.evidence import gather
from tmsrd.estimation.fit import fit
from tmsrd.estimation.history import History
from tmsrd.estimation.query import Estimator, Query
from tmsrd.metrics import mean_of, measure_matrix

Scores = dict[str, float]
Prior = Callable[[Query, list[int]], Tensor]  # [B, 1, P] in levels, for the intervals of these indexes
REMEMBERED = 64  # samples before the first scored interval
SCORED = 500  # intervals, drawn at random


class Exam:
    """One interval in 25 is a fine sample, and is not scored. Unless `live`, the samples stop with the history."""

    def __init__(
        self,
        series: Series,
        inputs: Collection[str],
        live: bool,
        span: range | None = None,
        remembered: int = REMEMBERED,
        count: int = SCORED,
    ) -> None:
        self._tm, self._possible = series.tm, series.network.possible
        span = span or range(series.split, len(series.tm))
        end, first = span.stop, (span.start // EVERY - remembered) * EVERY
        sampled = range(first, end if live else span.start, EVERY)
        candidates = [index for index in span if index % EVERY]
        scored = set(np.random.default_rng(0).choice(candidates, count, replace=False).tolist())
        history = History(series.network, series.site.interval_s, torch.device("cpu"))
        self._questions: list[tuple[Query, list[int]]] = []
        for since, until in pairwise([*range(first, end, EVERY), end]):
            run = [gather(each, series.network) for each in series.readings(range(since, until), inputs, sampled)]
            list(history.replay(run[:1]))
            history.note(run)
            if asked := [index for index in range(since, until) if index in scored]:
                self._questions.append((history.query([run[index - since] for index in asked]), asked))

    def score(self, estimator: Estimator) -> Scores:
        return self._score(lambda query, _: estimator(query).x)

    def score_prior(self, prior: Prior) -> Scores:
        """Its scores once it is fitted to the readings, as tmsrd publishes it, and its NMAE before that."""
        fitted = self._score(lambda query, asked: fit(prior(query, asked) + 1e-3, query.seen))
        return fitted | {"unfitted": self._score(prior)["nmae"]}

    @torch.no_grad()
    def _score(self, estimate: Prior) -> Scores:
        measured = []
        for query, asked in self._questions:
            matrices = (estimate(query, asked) * query.seen.level).view(-1, *self._possible.shape).numpy()
            truths = np.where(self._possible, self._tm[asked], np.nan)
            measured += [measure_matrix(x, x, x, truth) for x, truth in zip(matrices, truths, strict=True)]
        mean = mean_of(measured)
        return {"nmae": mean.nmae, "mae": mean.mae, "ssim": mean.ssim, "psnr_db": mean.psnr_db}
