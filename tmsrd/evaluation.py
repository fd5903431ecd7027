"""Backtests estimators on a history: each scored sample is estimated from its sums, before anything learns it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.errors import TmsrdError
from tmsrd.estimate import Estimate
from tmsrd.estimation.attendance import Attendance
from tmsrd.estimation.evidence import gather
from tmsrd.estimation.loop import Progress
from tmsrd.estimation.model_file import Model
from tmsrd.estimation.query import WINDOW
from tmsrd.files.surges import is_surge
from tmsrd.metrics import Metrics, mean_of, measure
from tmsrd.pipeline import Pipeline
from tmsrd.readings import Readings
from tmsrd.withholding import INPUTS, inputs_of, only, sums_from

DENSE_SPACING = 25  # intervals between the samples that are learnt, where the history has one in every interval
SCORED_PART = 0.3
MAX_LEARNT = 256
MAX_SCORED = 200
MIN_SAMPLES = 3

Truth = NDArray[np.float64]  # [N, N] in bit/s, NaN where the sample has no reading
Results = dict[int, Metrics]  # by the start of the scored sample


@dataclass(frozen=True)
class Scenario:
    """What an operator measures."""

    inputs: tuple[str, ...]  # of INPUTS; those that the history lacks are worked out from its samples
    sample_every_s: int


@dataclass(frozen=True)
class Comparison:
    published: str  # the estimator that the config asks for
    results: dict[str, Results]  # each estimator's, as things are
    changes: dict[str, Results]  # those of `auto` after each change to what is measured

    @property
    def means(self) -> dict[str, Metrics]:
        return _means(self.results)

    @property
    def means_after_changes(self) -> dict[str, Metrics]:
        return _means(self.changes)


def _means(runs: dict[str, Results]) -> dict[str, Metrics]:
    return {name: mean_of(list(results.values())) for name, results in runs.items()}


class Backtest:
    """Every scenario and estimator is scored on the same samples, from the latest part of the history."""

    def __init__(
        self, intervals: Sequence[Readings], site: Site, inputs: Collection[str] | None, sample_every_s: int | None
    ) -> None:
        self._intervals, self.site = intervals, site
        network = site.network
        totals, whole, found = {}, set(), set()
        alike = defaultdict(list)  # the samples of the same rows
        self._position: dict[int, int] = {}  # of each interval, by its start
        for position, readings in enumerate(intervals):
            self._position[readings.start] = position
            found |= inputs_of(readings, network)
            if (pairs := readings.is_pair(network)).any():
                totals[readings.start] = readings.rows["bps"][pairs].mean()
                alike[np.bincount(readings.rows["src"][pairs]).astype(bool).tobytes()].append(readings.start)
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
        self.found = found  # the kinds of sum that were really read
        chosen = inputs or found or ("groups", "totals")
        self.scenario = Scenario(
            tuple(kind for kind in INPUTS if kind in chosen), max(self._spacing_s, sample_every_s or 0)
        )
        self._since = self._learnt(self.scenario)[-MAX_LEARNT:][0]
        busy = [[start for start in starts if totals.get(start, 0) > 0] for starts in alike.values()]
        usual = [np.compress(~is_surge([totals[start] for start in starts]), starts) for starts in busy]
        usable = self._samples[(self._samples >= self._since) & np.isin(self._samples, np.concatenate(usual))]
        self.scored = usable[int((1 - SCORED_PART) * len(usable)) :]
        if not len(self.scored):
            raise TmsrdError("the latest fine samples carry no traffic, so there is nothing to score.")

    def compare(
        self,
        settings: EstimatorSection,
        model: Model | None,
        progress: Progress,
        watch: Callable[[Estimate, Truth], None],
    ) -> Comparison:
        """`watch` is shown each scored estimate of the published estimator."""
        scored, changes = self.scored_for(model), self._alternatives()
        sums = self._sums([self.scenario, *changes.values()], scored, progress)
        trained = ["edtmsr"] if model and "edtmsr" in model.weights else []
        names = ("auto", "edtmsr-plus", *trained, "shares", "gravity")
        published = settings.use if settings.use in names else "auto"
        chosen: dict[str, set[str]] = defaultdict(set)  # for each task, whose estimates it gave

        def run(task: str, use: str, scenario: Scenario) -> Results:
            pipeline, results = Pipeline(self.site, settings.model_copy(update={"use": use}), model), {}
            for estimate, truth in self._replay(pipeline, scenario, scored, sums[scenario.inputs]):
                results[estimate.start] = measure(estimate, truth)
                chosen[task].add(estimate.summary.estimator)
                progress(f"Scoring: {task}", int(np.searchsorted(scored, estimate.start)) + 1, len(scored))
                if task == published:
                    watch(estimate, truth)
            if not results:
                raise TmsrdError("no scored sample has those sums, or enough pairs to give them. Try other --inputs.")
            return results

        results: dict[str, Results] = {}
        for name in names:
            # One that `auto` always chose gives the same alone, unless a model's hold-out errors seed it differently.
            known = chosen["auto"] == {name} and not model and name != published
            results[name] = results["auto"] if known else run(name, name, self.scenario)
        return Comparison(published, results, {task: run(task, "auto", each) for task, each in changes.items()})

    def _alternatives(self) -> dict[str, Scenario]:
        """The changes to what is measured that this history can speak to."""
        now, network = self.scenario, self.site.network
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

    def truth(self, start: int) -> Truth:
        network = self.site.network
        return np.reshape(gather(self._pairs(start), network).pairs[0], network.possible.shape)

    def _sums(
        self, scenarios: Sequence[Scenario], scored: np.ndarray, progress: Progress
    ) -> dict[tuple[str, ...], dict[int, Readings]]:
        """For each choice of inputs, the sums of the intervals that its scenarios need, from one pass over them."""
        network = self.site.network
        sums: dict[tuple[str, ...], dict[int, Readings]] = {scenario.inputs: {} for scenario in scenarios}
        attendance = {inputs: Attendance(network, self.site.interval_s) for inputs in sums}
        needed = sorted({start for scenario in scenarios for start in self._needed(scenario, scored)})
        for done, start in enumerate(needed, 1):
            readings = self._intervals[self._position[start]]
            evidence = gather(readings, network)
            for inputs, by_start in sums.items():
                read = only(readings, network, inputs)
                if len(read):  # a sample often comes in place of the usual sums, which are then added up from it
                    attendance[inputs].take(gather(read, network))
                added = sums_from(evidence, set(inputs) - self.found, attendance[inputs].expected(start))
                by_start[start] = Readings.join([added, read])
            progress("Adding up the sums", done, len(needed))
        return sums

    def _replay(
        self, pipeline: Pipeline, scenario: Scenario, scored: np.ndarray, sums: dict[int, Readings]
    ) -> Iterator[tuple[Estimate, Truth]]:
        learnt, needed = set(self._learnt(scenario).tolist()), self._needed(scenario, scored)

        def context(starts: Iterable[int]) -> Iterator[Readings]:
            for start in starts:
                yield Readings.join([sums[start], self._pairs(start)]) if start in learnt else sums[start]

        remembered = 0
        for position in np.searchsorted(needed, scored).tolist():
            pipeline.remember(context(needed[remembered:position]))
            remembered = position
            for estimate in pipeline.estimate([sums[needed[position]]]):
                yield estimate, self.truth(estimate.start)

    def _pairs(self, start: int) -> Readings:
        readings = self._intervals[self._position[start]]
        return Readings(start, readings.rows[readings.is_pair(self.site.network)])

    def _learnt(self, scenario: Scenario) -> np.ndarray:
        if scenario.sample_every_s <= self._spacing_s:
            return self._samples
        _, first = np.unique((self._samples - self._samples[0]) // scenario.sample_every_s, return_index=True)
        return self._samples[first]

    def _needed(self, scenario: Scenario, scored: np.ndarray) -> list[int]:
        """The starts of the samples that are learnt or scored, and of the earlier intervals that an estimate sees."""
        learnt = self._learnt(scenario)
        samples = np.union1d(scored, learnt[(learnt >= self._since) & (learnt < scored[-1])])
        starts = np.array([start for start in self._position if start <= scored[-1]])
        lead_s = samples[np.searchsorted(samples, starts)] - starts
        return list(starts[lead_s <= WINDOW * self.site.interval_s].tolist())
