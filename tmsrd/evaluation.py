"""Backtests estimators on a history: each scored sample is estimated from its sums, before anything learns it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.errors import TmsrdError
from tmsrd.estimation.attendance import Attendance
from tmsrd.estimation.evidence import gather
from tmsrd.estimation.loop import Progress
from tmsrd.estimation.model_file import Model
from tmsrd.estimation.query import WINDOW
from tmsrd.estimation.screening import ABSURD
from tmsrd.metrics import Metrics, mean_of, measure
from tmsrd.pipeline import Pipeline
from tmsrd.readings import Readings
from tmsrd.withholding import INPUTS, inputs_of, only, sums_from

DENSE_SPACING = 25  # intervals between the samples that are learnt, where the history has one in every interval
SCORED_PART = 0.3
MAX_LEARNT = 256
MAX_SCORED = 200
MIN_SAMPLES = 4


@dataclass(frozen=True)
class Scenario:
    """What an operator measures."""

    inputs: tuple[str, ...]  # of INPUTS; those that the history lacks are worked out from its samples
    sample_every_s: int


class Backtest:
    """Every scenario and estimator is scored on the same samples, from the latest part of the history."""

    def __init__(
        self, intervals: Sequence[Readings], site: Site, inputs: Collection[str] | None, sample_every_s: int | None
    ) -> None:
        self._intervals, self._site = intervals, site
        network = site.network
        totals, whole, found = {}, set(), set()
        for readings in intervals:
            found |= inputs_of(readings, network)
            if (pairs := readings.is_pair(network)).any():
                totals[readings.start] = readings.rows["bps"][pairs].mean()
                if pairs.sum() >= network.possible.sum():
                    whole.add(readings.start)
        self.samples_are_whole = len(whole) >= MIN_SAMPLES
        if self.samples_are_whole:  # a few pairs that are measured all the time must not stand for the matrix
            totals = {start: total for start, total in totals.items() if start in whole}
        self._samples = np.array(list(totals))
        if len(totals) < MIN_SAMPLES:
            raise TmsrdError(
                f"a backtest needs at least {MIN_SAMPLES} fine samples (intervals with node-to-node readings), "
                f"and the input has {len(totals)}."
            )
        if inputs and "links" in inputs and not network.links:
            raise TmsrdError("link loads need the network's `links` in the config.")
        self._spacing_s = int(np.median(np.diff(self._samples)))
        if not sample_every_s and self._spacing_s == site.interval_s:
            sample_every_s = site.interval_s * int(np.clip(len(totals) // 8, 1, DENSE_SPACING))
        self._found = found
        chosen = inputs or found or ("groups", "totals")
        self.scenario = Scenario(
            tuple(kind for kind in INPUTS if kind in chosen), max(self._spacing_s, sample_every_s or 0)
        )
        self._since = self._learnt(self.scenario)[-MAX_LEARNT:][0]
        levels = np.array(list(totals.values()))
        usable = self._samples[(self._samples >= self._since) & (levels > 0) & (levels <= ABSURD * np.median(levels))]
        self.scored = usable[int((1 - SCORED_PART) * len(usable)) :]
        if not len(self.scored):
            raise TmsrdError("the latest fine samples carry no traffic, so there is nothing to score.")

    def compare(
        self, settings: EstimatorSection, model: Model | None, progress: Progress
    ) -> tuple[dict[str, Metrics], dict[str, Metrics]]:
        """Each estimator's results as things are, and those of `auto` after each change to what is measured."""

        def run(task: str, use: str, scenario: Scenario) -> Metrics:
            return self._run(settings.model_copy(update={"use": use}), model, scenario, f"Scoring: {task}", progress)

        trained = ["edtmsr"] if model and "edtmsr" in model.weights else []
        return (
            {name: run(name, name, self.scenario) for name in ("auto", "edtmsr-plus", *trained, "shares", "gravity")},
            {change: run(change, "auto", scenario) for change, scenario in self._alternatives().items()},
        )

    def _alternatives(self) -> dict[str, Scenario]:
        """The changes to what is measured that this history can speak to."""
        now, network = self.scenario, self._site.network
        possible = {"groups": len(network.groups) < len(network.nodes), "totals": True, "links": bool(network.links)}
        changes = {
            f"add {INPUTS[kind]}": replace(now, inputs=(*now.inputs, kind))
            for kind in INPUTS
            if self.samples_are_whole and possible[kind] and kind not in now.inputs
        }
        if now.sample_every_s >= 2 * self._spacing_s:
            changes["sample twice as often"] = replace(now, sample_every_s=now.sample_every_s // 2)
        return changes | {"sample half as often": replace(now, sample_every_s=2 * now.sample_every_s)}

    def scored_for(self, model: Model | None) -> np.ndarray:
        """The starts of the samples to score: none that the model was trained on."""
        scored = self.scored[self.scored > model.trained_until] if model and model.trained_until else self.scored
        if not len(scored):
            raise TmsrdError("the model was trained on all of these samples. Give later ones, or leave it out.")
        # At random, because an even stride could fall in step with the samples that are learnt.
        return np.sort(np.random.default_rng(0).permutation(scored)[:MAX_SCORED])

    def _run(
        self, settings: EstimatorSection, model: Model | None, scenario: Scenario, task: str, progress: Progress
    ) -> Metrics:
        """The mean over the scored samples."""
        network, pipeline = self._site.network, Pipeline(self._site, settings, model)
        learnt, scored = set(self._learnt(scenario).tolist()), self.scored_for(model)
        attendance, added = Attendance(network, self._site.interval_s), set(scenario.inputs) - self._found
        context: list[Readings] = []
        results: list[Metrics] = []
        for readings in self._needed(np.union1d(scored, [start for start in learnt if start >= self._since])):
            pairs = Readings(readings.start, readings.rows[readings.is_pair(network)])
            read = only(readings, network, scenario.inputs)
            attendance.take(gather(read, network))  # a sample often comes in place of the usual sums
            sums = Readings.join([sums_from(gather(readings, network), added, attendance.expected(read.start)), read])
            if readings.start in scored:
                pipeline.remember(context)
                context = []
                truth = gather(pairs, network).pairs[0].reshape(network.possible.shape)
                results += [measure(estimate, truth) for estimate in pipeline.estimate([sums])]
                progress(task, int(np.searchsorted(scored, readings.start)) + 1, len(scored))
            context.append(Readings.join([sums, pairs]) if readings.start in learnt else sums)
        if not results:
            raise TmsrdError("no scored sample has those sums, or enough pairs to give them. Try other --inputs.")
        return mean_of(results)

    def _learnt(self, scenario: Scenario) -> np.ndarray:
        if scenario.sample_every_s <= self._spacing_s:
            return self._samples
        _, first = np.unique((self._samples - self._samples[0]) // scenario.sample_every_s, return_index=True)
        return self._samples[first]

    def _needed(self, samples: np.ndarray) -> Iterator[Readings]:
        """Those samples' intervals, and the earlier ones that an estimate of them sees."""
        for readings in self._intervals:
            if readings.start > samples[-1]:
                return
            if samples[np.searchsorted(samples, readings.start)] - readings.start <= WINDOW * self._site.interval_s:
                yield readings
