"""Sites that hold real traffic, as daemons would have stored it."""

from collections.abc import Sequence
from functools import cached_property
from itertools import cycle

import numpy as np

from benchmarks.paper.exam import Exam
from benchmarks.paper.series import EVERY, Series
from tmsrd.config.estimator import EstimatorSection
from tmsrd.contest import MIN_CONTEST, Split
from tmsrd.estimation.device import choose_runtime
from tmsrd.estimation.loop import silent, train
from tmsrd.estimation.model_file import Model, Weights
from tmsrd.estimation.panel import available_weights
from tmsrd.estimation.plus.estimator import PlusEstimator
from tmsrd.estimation.plus.tuning import Tuning, schedule
from tmsrd.federation.learner import Learner, Task, parameters_of
from tmsrd.federation.update import Tensors
from tmsrd.readings import Readings
from tmsrd.training import collect

CPU, SETTINGS = choose_runtime("cpu"), EstimatorSection(use="edtmsr-plus", device="cpu")
INPUTS = ("groups", "totals")
ARRIVALS = 8
SAMPLES = 300  # the latest, which is all that GÉANT and Meta have


class Peer:
    """It reads the LR matrix and node totals, and has a fine sample in every 25 intervals."""

    def __init__(self, series: Series) -> None:
        self.series = series

    @cached_property
    def intervals(self) -> list[Readings]:
        end = self.series.split
        sampled = range(0, end, EVERY)[-SAMPLES:]
        return self.series.readings(range(sampled[0], end), INPUTS, sampled)

    def learner(self, steps: int, samples: slice = slice(None)) -> Learner:
        """One that has stored only these of its samples, with the intervals that follow each."""
        kept = range(0, len(self.intervals), EVERY)[samples]
        return Learner(self.intervals[kept[0] : kept[-1] + EVERY], self.series.site, SETTINGS, Task(steps=steps))

    @cached_property
    def _exam(self) -> Exam:
        return Exam(self.series, INPUTS, live=True)

    def error(self, model: Model | None) -> float:
        """Its NMAE on the scored part, where samples keep coming."""
        return _error(self._exam, model)

    def as_newcomer(self, tensors: Tensors) -> list[tuple[float, float, float]]:
        """It joins at several times in the scored part, each time with only its last 10 samples.

        Gives the NMAE until it has 10 more: with the bundled weights, the global ones, and those that it chose.
        """
        series, span, errors = self.series, MIN_CONTEST * EVERY, []
        for at in (
            np.linspace(series.split + span + EVERY, len(series.tm) - span, ARRIVALS).astype(int) // EVERY * EVERY
        ):
            stored = series.readings(range(at - span, at), INPUTS, range(at - span, at, EVERY))
            won = Learner(stored, series.site, SETTINGS, Task()).contest(tensors, None)
            exam = Exam(series, INPUTS, True, range(at, at + span), MIN_CONTEST, count=50)
            before, after = _error(exam, None), _error(exam, model_of(tensors))
            errors.append((before, after, after if won else before))
        return errors


def _error(exam: Exam, model: Model | None) -> float:
    return exam.score(PlusEstimator(available_weights(model)["edtmsr-plus"], CPU))["nmae"]


def model_of(tensors: Tensors) -> Model:
    return Model({"edtmsr-plus": Weights(tensors, {})})


def pooled(peers: Sequence[Peer], steps: int) -> Tensors:
    """Central training: one optimiser, with batches from every peer's samples in turn."""
    tunings = []
    for peer in peers:
        split = Split(peer.intervals, peer.series.site, CPU, silent, MIN_CONTEST)
        tunings.append(Tuning(available_weights(None)["edtmsr-plus"], split.history, CPU, len(split.starts)))
        collect(split, tunings[-1], None, split.test_from)
    batches = map(next, cycle([tuning.batches() for tuning in tunings]))
    train(tunings[0].network, tunings[0].loss, batches, schedule(steps), CPU)
    return parameters_of(tunings[0].network)
