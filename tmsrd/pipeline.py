"""Readings in, estimates out. The daemon and the offline commands both run this."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.estimate import Diagnosis, Estimate, Summary
from tmsrd.estimation.attendance import Turnout
from tmsrd.estimation.bands import band
from tmsrd.estimation.device import choose_runtime, is_device_fault
from tmsrd.estimation.evidence import Evidence, gather
from tmsrd.estimation.history import History
from tmsrd.estimation.model_file import Model
from tmsrd.estimation.panel import Answer, answer, available_weights, build_estimators
from tmsrd.estimation.query import Estimator
from tmsrd.estimation.standings import Standings, Trust
from tmsrd.readings import Readings

log = logging.getLogger(__name__)

Result = TypeVar("Result")
BATCH_PAIRS = 16384  # intervals are estimated together up to this many pairs, which stays within the CPU's cache
CONTEXT_PAIRS = 2**22  # how much of the context is scored: the scoreboard would have forgotten more anyway
MIN_READINGS_SHARE = 0.5


class Pipeline:
    """Takes intervals in time order. An estimate uses nothing later than its own interval."""

    def __init__(self, site: Site, settings: EstimatorSection, model: Model | None = None) -> None:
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

    @torch.no_grad()
    def remember(self, intervals: Iterable[Readings]) -> None:
        """Take intervals in as context, with no estimates."""
        network = self._site.network
        worth_scoring = np.clip(CONTEXT_PAIRS // network.possible.size, 4, 96)
        # Only the last samples are scored, so intervals wait here until enough later samples have come.
        waiting: deque[tuple[Readings, bool]] = deque()
        scorable = 0
        for readings in intervals:
            waiting.append((readings, self._is_unseen(readings.start) and bool(readings.is_pair(network).any())))
            scorable += waiting[-1][1]
            while waiting and (scorable > worth_scoring or not waiting[0][1]):
                oldest, was_scorable = waiting.popleft()
                scorable -= was_scorable
                self._surviving(partial(self._remember, oldest, scoring=False))
        for readings, is_scorable in waiting:
            self._surviving(partial(self._remember, readings, scoring=is_scorable))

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

    @torch.no_grad()
    def _estimate(self, batch: Sequence[Evidence]) -> list[Estimate]:
        history, standings, before = self._history, self._standings, self._history.memory
        turnouts = history.note(batch)
        self._latest = batch[-1], turnouts[-1]
        shares = {evidence.start: turnout.share for evidence, turnout in zip(batch, turnouts, strict=True)}
        for sample in history.replay(evidence for evidence in batch if evidence.has_pairs):
            if self._is_unseen(sample.start):
                standings.score(sample)
        return [
            estimate
            for (name, estimator), part in groupby(batch, lambda evidence: standings.choice(evidence.start))
            for run in answer(estimator, history, list(part), before)
            for estimate in self._describe(run, name, shares)
        ]

    def _describe(self, run: Answer, name: str, shares: Mapping[int, float | None]) -> Iterator[Estimate]:
        network, interval_s, memory = self._site.network, self._site.interval_s, self._history.memory
        trust, square, seen = self._standings.trust(), network.possible.shape, run.query.seen
        ends = torch.cat([run.prediction.x, *band(run.prediction, trust.band_scale, seen)], 1) * seen.level
        # A row is validated only when every one of its pairs has been sampled.
        row_lag_s = np.where(network.possible, memory.age.reshape(square), 0).max(1) * interval_s
        validated = ~np.isnan(row_lag_s)
        row_error = np.where(validated, trust.row_error, np.nan).astype(np.float32)
        for evidence, matrices, residual in zip(run.batch, ends.cpu().numpy(), run.residual.tolist(), strict=True):
            if not np.isfinite(matrices).all():
                log.error("The readings of interval %d give no finite estimate, so it has none.", evidence.start)
                continue
            value, error = evidence.pairs
            tm, low, high = np.where(error == 0, value.astype(np.float32), matrices).reshape(3, *square)
            age_s = None if memory.newest is None else evidence.start - memory.newest
            row_age_s, rows = row_lag_s + (age_s or 0), tm.sum(1, dtype=np.float64)
            # The record was earned with the usual readings, and with samples of the usual age.
            share = shares[evidence.start]
            record_holds = (age_s or 0) <= trust.holds_for_s and (share is None or share >= MIN_READINGS_SHARE)
            summary = Summary(
                total_bps=float(rows.sum()),
                estimator=name,
                model_id=self._ids.get(self._standings.leader),
                recent_error=trust.error if record_holds else None,
                sample_age_s=age_s,
                sample_wanted=self._sample_wanted(age_s, row_age_s, trust),
                validated_share=float(rows[validated].sum() / rows.sum() if rows.any() else validated.mean()),
                bands_calibrated=trust.calibrated and record_holds,
                readings_share=share,
                residual=residual,
                flow_ratio=evidence.flow_ratio.overall if evidence.flow_ratio else None,
                links_ignored=run.links_ignored,
            )
            yield Estimate(
                start=evidence.start,
                interval_s=interval_s,
                nodes=network.nodes,
                groups=network.groups,
                summary=summary,
                coarse=evidence.low_resolution,
                tm=tm,
                low=low,
                high=high,
                measured=~np.isnan(value).reshape(square),
                row_error=row_error,
                row_sample_age_s=row_age_s,
            )

    def _sample_wanted(self, age_s: int | None, row_age_s: NDArray[np.float64], trust: Trust) -> str | None:
        samples = self._settings.samples
        if not samples.expected:
            return None
        if age_s is None or (np.isnan(row_age_s).all() and self._history.memory.sampled.mean() < 0.5):
            return "never"
        if age_s > samples.stale_after or (row_age_s > samples.stale_after).any():
            return "stale"
        return "error_jump" if trust.error_jumped else None
