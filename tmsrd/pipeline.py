"""Readings in, estimates out. The daemon and the offline commands both run this."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import TypeVar

import numpy as np
import torch

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.context import worth_remembering
from tmsrd.description import Source, describe
from tmsrd.estimate import Diagnosis, Estimate
from tmsrd.estimation.attendance import Turnout
from tmsrd.estimation.device import choose_runtime, is_device_fault
from tmsrd.estimation.evidence import Evidence, gather
from tmsrd.estimation.history import History
from tmsrd.estimation.model_file import Model
from tmsrd.estimation.panel import answer, available_weights, build_estimators
from tmsrd.estimation.query import Estimator
from tmsrd.estimation.standings import Standings
from tmsrd.heap import keep_freed_memory
from tmsrd.readings import Readings

log = logging.getLogger(__name__)

Result = TypeVar("Result")
BATCH_PAIRS = 16384  # intervals are estimated together up to this many pairs, which stays within the CPU's cache


class Pipeline:
    """Takes intervals in time order. An estimate uses nothing later than its own interval."""

    def __init__(self, site: Site, settings: EstimatorSection, model: Model | None = None) -> None:
        keep_freed_memory()
        self._site, self._settings = site, settings
        self._runtime, self._fell_back = choose_runtime(settings.device), False
        try:
            self._history = History(site.network, site.interval_s, self._runtime.device)
        except RuntimeError as error:
            self._fall_back(error)
            self._history = History(site.network, site.interval_s, self._runtime.device)
        self._latest: tuple[Evidence, Turnout] | None = None
        self.adopt(model)

    def adopt(self, model: Model | None) -> None:
        """Go on with another model. The scoreboard starts again from its hold-out errors."""
        self._weights = weights = available_weights(model)
        estimators = self._surviving(self._estimators)
        if self._settings.use == "auto" and "edtmsr" in weights and "edtmsr" not in estimators:
            log.warning("The model's edtmsr was trained for other nodes or groups, and is left out. Train it again.")
        self._ids = {name: weights[name].id for name in estimators if name in weights}
        self._trained_until = model.trained_until if model else None
        self._standings = Standings(estimators, model.holdout if model else {}, self._history)

    def diagnosis(self) -> Diagnosis:
        evidence, turnout = self._latest or (None, Turnout(0, 0))
        ratios = evidence.flow_ratio.by_node.tolist() if evidence and evidence.flow_ratio else []
        return Diagnosis(
            device=self._runtime.device.type,
            fell_back=self._fell_back,
            leader=self._standings.leader,
            errors=self._standings.errors(self._history.memory.sampled),
            readings_expected=turnout.expected,
            readings_present=turnout.present,
            flow_ratios={node: r for node, r in zip(self._site.network.nodes, ratios, strict=False) if not np.isnan(r)},
        )

    def _estimators(self) -> dict[str, Estimator]:
        return build_estimators(self._settings.use, self._weights, self._site.network, self._runtime)

    def _surviving(self, work: Callable[[], Result]) -> Result:
        """Do the work, and if the GPU fails, do it again on the CPU and stay there."""
        try:
            result = work()
            self._history.back_up()
        except RuntimeError as error:
            self._fall_back(error)
            self._history.restore_on_cpu()
            if hasattr(self, "_standings"):
                self._standings.estimators = self._estimators()
            return work()
        return result

    def _fall_back(self, error: RuntimeError) -> None:
        if self._fell_back or not is_device_fault(error):
            raise error
        log.error("The GPU failed, so estimates run on the CPU until a restart: %s", str(error).partition("\n")[0])
        self._runtime, self._fell_back = choose_runtime("cpu"), True

    @torch.inference_mode()
    def remember(self, intervals: Iterable[Readings]) -> None:
        """Take intervals in as context, with no estimates."""
        for readings, scoring in worth_remembering(intervals, self._site.network, self._is_unseen):
            self._surviving(partial(self._remember, readings, scoring))

    def _remember(self, readings: Readings, scoring: bool) -> None:
        for sample in self._history.replay([gather(readings, self._site.network)]):
            if scoring:
                self._standings.score(sample)

    def estimate(self, intervals: Iterable[Readings]) -> Iterator[Estimate]:
        """One estimate for each interval that has a usable reading."""
        for batch in self._batches(intervals):
            yield from self._surviving(partial(self._estimate, batch))

    def _is_unseen(self, start: int) -> bool:
        return self._trained_until is None or start > self._trained_until

    def _batches(self, intervals: Iterable[Readings]) -> Iterator[list[Evidence]]:
        """Runs of intervals that have the same kinds of reading. A sample stands alone, since the next ones see it."""
        network = self._site.network
        batch: list[Evidence] = []
        for readings in intervals:
            evidence = gather(readings, network)
            if not (evidence.has_sums or evidence.has_pairs):
                continue
            if batch and (evidence.has_pairs or evidence.kinds != batch[0].kinds):
                yield batch
                batch = []
            batch.append(evidence)
            if evidence.has_pairs or len(batch) * network.possible.size >= BATCH_PAIRS:
                yield batch
                batch = []
        if batch:
            yield batch

    @torch.inference_mode()
    def _estimate(self, batch: Sequence[Evidence]) -> list[Estimate]:
        history, standings, before = self._history, self._standings, self._history.memory
        turnouts = dict(zip((evidence.start for evidence in batch), history.note(batch), strict=True))
        self._latest = batch[-1], turnouts[batch[-1].start]
        for sample in history.learn_from(batch[0]):
            if self._is_unseen(sample.start):
                standings.score(sample)
        source = partial(Source, model_id=self._ids.get(standings.leader), trust=standings.trust())
        return [
            estimate
            for (name, estimator), part in groupby(batch, lambda evidence: standings.choice(evidence.start))
            for run in answer(estimator, history, list(part), before)
            for estimate in describe(run, source(name), history, self._settings.samples, turnouts)
        ]
