"""Holds out a history's latest samples, and lets new weights replace the current ones only by winning on them."""

import copy
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tmsrd.components import Site
from tmsrd.estimation.device import Runtime
from tmsrd.estimation.evidence import Evidence, gather
from tmsrd.estimation.history import History, Sample
from tmsrd.estimation.loop import Progress
from tmsrd.estimation.model_file import Holdout, Model, Weights
from tmsrd.estimation.panel import available_weights, build_estimators
from tmsrd.estimation.query import Estimator
from tmsrd.estimation.scoreboard import Scoreboard
from tmsrd.estimation.trials import Examiner
from tmsrd.readings import Readings
from tmsrd.withholding import demands_of

log = logging.getLogger(__name__)

HELD_OUT = 0.06  # of the samples
MAX_HELD_OUT = 150
MIN_CONTEST = 10  # samples that decide between two models: on fewer, the worse one often wins
CHANCE = 0.06  # the gain that one sample may show by luck


def sample_starts(intervals: Sequence[Readings], site: Site) -> list[int]:
    return [readings.start for readings in intervals if readings.is_pair(site.network).any()]


def held_out_of(samples: int, at_least: int) -> int:
    """It grows by at most one with each new sample, so one that has been trained on is never held out later."""
    return int(np.clip(HELD_OUT * samples, at_least, MAX_HELD_OUT))


class Split:
    """A history, split in time. Run through `samples` once, and then `test` as often as needed."""

    def __init__(
        self, intervals: Sequence[Readings], site: Site, runtime: Runtime, progress: Progress, min_held_out: int
    ) -> None:
        self.network, self.runtime, self._intervals, self._progress = site.network, runtime, intervals, progress
        self.history = self._before_test = History(site.network, site.interval_s, runtime.device)
        self.starts = sample_starts(intervals, site)
        self.held_out = held_out_of(len(self.starts), min_held_out)
        self.test_from, self.last_sample = self.starts[-self.held_out], self.starts[-1]
        # A history of nothing but samples is taken to have the paper's LR matrix, or with no groups, node totals.
        self.grouped = len(site.network.groups) < len(site.network.nodes)
        self._assumed = demands_of(site.network, ["groups" if self.grouped else "totals"])

    def samples(self, held_out_too: bool = False) -> Iterator[Sample]:
        """The usable samples in order, each before `history` has learnt it."""
        yield from self.history.replay(self._evidence("Preparing samples", -math.inf, self.test_from))
        if held_out_too:
            self._before_test = self._copy(self.history)
            yield from self.history.replay(self._evidence("Preparing tests", self.test_from, self.last_sample + 1))

    def sums_of(self, sample: Sample) -> Evidence:
        return self.history.as_unsampled(sample, self._assumed)

    def estimators(self, weights: Mapping[str, Weights]) -> dict[str, Estimator]:
        return build_estimators("auto", available_weights(Model(weights)), self.network, self.runtime)

    @torch.no_grad()
    def test(self, estimators: Mapping[str, Estimator], learning: bool) -> dict[str, Holdout]:
        """Each estimator's errors on the held-out samples, while `learning` from each in turn or not."""
        history, memory = self._copy(self._before_test), None
        board = Scoreboard(list(estimators), self.network.nodes, {}, span=math.inf)
        for turn, sample in enumerate(history.replay(self._evidence("Testing", self.test_from, self.last_sample + 1))):
            if (sums := history.as_unsampled(sample, self._assumed)).has_sums:
                memory = history.memory if learning or not memory else memory
                examiner = Examiner(estimators, history, sample, sums)
                board.record(examiner.trial(memory), memory.sampled)
                if blind := examiner.blind_trial(memory, turn):  # a gain on some rows must not cost the others
                    board.record(*blind)
        return {name: record for name in estimators if (record := board.holdout(name))}

    def _copy(self, history: History) -> History:
        return copy.deepcopy(history, {id(self.network): self.network})  # operators are cached by network

    def _evidence(self, task: str, since: float, until: int) -> Iterator[Evidence]:
        wanted = [readings for readings in self._intervals if since <= readings.start < until]
        for done, readings in enumerate(wanted, 1):
            yield gather(readings, self.network)
            self._progress(task, done, len(wanted))


@dataclass(frozen=True)
class Verdict:
    model: Model | None  # with the winners' weights, if any won
    errors: Mapping[str, tuple[float, float]]  # by estimator: the NMAE of the current weights, and of the new ones


def contest(split: Split, challengers: Mapping[str, Weights], current: Model | None) -> Verdict:
    """Each challenger must beat its current weights, or with none `shares`, by more than luck would give."""
    new = {f"new {name}": run for name, run in split.estimators(challengers).items() if name in challengers}
    records = split.test(split.estimators(current.weights if current else {}) | new, learning=True)
    winners, errors = {}, {}
    for name, weights in challengers.items():
        after, before = records.pop(f"new {name}", None), records.get(name) or records.get("shares")
        if after and before:
            errors[name] = before.error, after.error
            log.info("New %s weights have an NMAE of %.4f on unseen samples, against %.4f.", name, *errors[name][::-1])
            if after.error < (1 - CHANCE / math.sqrt(split.held_out)) * before.error:
                winners[name], records[name] = weights, after
    if not winners:
        return Verdict(None, errors)
    return Verdict(Model({**(current.weights if current else {}), **winners}, split.last_sample, records), errors)
