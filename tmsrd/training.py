"""Trains a model on a history of readings, and measures it on the latest samples, which training never sees."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.errors import TmsrdError
from tmsrd.estimation.device import choose_runtime
from tmsrd.estimation.edtmsr import training as edtmsr
from tmsrd.estimation.evidence import Evidence, gather
from tmsrd.estimation.history import History, Sample
from tmsrd.estimation.loop import Progress
from tmsrd.estimation.model_file import Holdout, Model, Weights
from tmsrd.estimation.panel import answer, available_weights, build_estimators
from tmsrd.estimation.plus import tuning as plus
from tmsrd.estimation.query import Estimator
from tmsrd.estimation.scoreboard import Scoreboard
from tmsrd.estimation.simple import shares
from tmsrd.estimation.trials import Examiner
from tmsrd.readings import Readings
from tmsrd.withholding import demands_of

log = logging.getLogger(__name__)

MIN_SAMPLES_AUTO_EDTMSR = 1000  # it trains from scratch, so it needs a long history
HELD_OUT = 0.06  # of the samples for early stopping, and as many again for the hold-out errors
MIN_CONTEST = 10  # samples that decide between two models: on fewer, the worse one often wins
CHANCE = 0.06  # the gain that one sample may show by luck
MAX_HELD_OUT = 150
MAX_PAIRS = 2**26  # of the latest samples, for edtmsr


class NotTrainableError(TmsrdError):
    """The history or the network gives nothing to train."""


def train(
    intervals: Iterable[Readings],
    site: Site,
    settings: EstimatorSection,
    max_steps: int | None = None,
    progress: Progress | None = None,
) -> Model:
    """Train the configured estimator, or under `auto` those that the history can support."""
    trainer = Trainer(list(intervals), site, settings, progress or (lambda task, done, total: None))
    weights = trainer.train(available_weights(None), max_steps)
    # The hold-out errors decide only until a new sample comes, so they are measured as if none did.
    return Model(weights, trainer.last_sample, trainer.test(trainer.estimators(weights), learning=False))


def improve(
    intervals: Sequence[Readings],
    site: Site,
    settings: EstimatorSection,
    current: Model | None,
    max_steps: int | None = None,
) -> Model | None:
    """A model whose new weights each beat the `current` ones on samples that neither has seen, or None."""
    trainer = Trainer(intervals, site, settings, lambda task, done, total: None, MIN_CONTEST)
    if current and current.trained_until is not None and trainer.test_from <= current.trained_until:
        raise NotTrainableError(
            f"a fair test needs {trainer.held_out} fine samples that the current model has not seen."
        )
    kept = available_weights(current)
    trained = trainer.train(kept, max_steps)
    challengers = {f"new {name}": run for name, run in trainer.estimators(trained).items() if name in trained}
    records = trainer.test(trainer.estimators(kept) | challengers, learning=True)
    winners = {}
    for name, weights in trained.items():
        new, old = records.pop(f"new {name}", None), records.get(name) or records.get("shares")
        if new and old:
            log.info("Tuning %s gave an NMAE of %.4f on unseen samples, against %.4f.", name, new.error, old.error)
            if new.error < (1 - CHANCE / math.sqrt(trainer.held_out)) * old.error:
                winners[name], records[name] = weights, new
    return Model({**(current.weights if current else {}), **winners}, trainer.last_sample, records) if winners else None


@dataclass
class Trainer:
    """Splits the samples by time: most to learn from, later ones to stop by, and then the latest to test on."""

    intervals: Sequence[Readings]
    site: Site
    settings: EstimatorSection
    progress: Progress
    min_held_out: int = 3

    def __post_init__(self) -> None:
        if self.settings.use in ("shares", "gravity"):
            raise TmsrdError(
                f"{self.settings.use} has no weights to train. Set estimator.use to auto, edtmsr-plus or edtmsr."
            )
        self._runtime = choose_runtime(self.settings.device)
        self._history = History(self.site.network, self.site.interval_s, self._runtime.device)
        self._starts = [readings.start for readings in self.intervals if readings.is_pair(self.site.network).any()]
        if len(self._starts) < (needed := 4 * self.min_held_out):
            raise NotTrainableError(
                f"training needs at least {needed} fine samples (intervals with node-to-node readings), "
                f"and the input has {len(self._starts)}."
            )
        self.held_out = int(np.clip(HELD_OUT * len(self._starts), self.min_held_out, MAX_HELD_OUT))
        self._stop_from, self.test_from = self._starts[-2 * self.held_out], self._starts[-self.held_out]
        self.last_sample = self._starts[-1]
        # A history of nothing but samples is taken to have the paper's LR matrix, or with no groups, node totals.
        self._grouped = len(self.site.network.groups) < len(self.site.network.nodes)
        self._assumed = demands_of(self.site.network, ["groups" if self._grouped else "totals"])

    def estimators(self, weights: Mapping[str, Weights]) -> dict[str, Estimator]:
        return build_estimators("auto", available_weights(Model(weights)), self.site.network, self._runtime)

    def train(self, start: Mapping[str, Weights], max_steps: int | None = None) -> dict[str, Weights]:
        """New weights by estimator. EDTMSR+ goes on from `start`."""
        use, network = self.settings.use, self.site.network
        history, tuning = self._history, None
        if use != "edtmsr" and len(network.nodes) <= plus.MAX_NODES:
            tuning = plus.Tuning(start["edtmsr-plus"], history, self._runtime, len(self._starts))
        wants_edtmsr = use == "edtmsr" or (
            use == "auto" and len(self._starts) >= MIN_SAMPLES_AUTO_EDTMSR and self._grouped
        )
        if not tuning and not wants_edtmsr:
            raise NotTrainableError(
                f"edtmsr-plus is tuned on networks of up to {plus.MAX_NODES} nodes. Use its bundled weights."
            )
        images_from = self._starts[-min(len(self._starts), MAX_PAIRS // network.possible.size + 3 * self.held_out)]
        images = edtmsr.SampleSet()
        for sample in history.replay(self._evidence("Preparing samples", -math.inf, self.test_from)):
            for_stopping = sample.start >= self._stop_from
            if tuning:
                tuning.add(sample, history.as_unsampled(sample, self._assumed), for_stopping)
            if wants_edtmsr and sample.start >= images_from:
                images.add(_completed(sample, history), sample.bps, for_stopping)
        weights = {
            "edtmsr-plus": tuning.train(self.progress, min(plus.STEPS, max_steps or plus.STEPS)) if tuning else None,
            "edtmsr": images.train(network, self._runtime, self.progress, min(edtmsr.STEPS, max_steps or edtmsr.STEPS)),
        }
        if not any(weights.values()):
            raise NotTrainableError("too few of the fine samples are usable: they are empty, corrupt or have no sums.")
        return {name: trained for name, trained in weights.items() if trained}

    @torch.no_grad()
    def test(self, estimators: Mapping[str, Estimator], learning: bool) -> dict[str, Holdout]:
        """Each estimator's errors on the latest samples, while `learning` from each in turn or not."""
        history, memory = self._history, None
        board = Scoreboard(list(estimators), self.site.network.nodes, {}, span=math.inf)
        for turn, sample in enumerate(history.replay(self._evidence("Testing", self.test_from, self.last_sample + 1))):
            if (sums := history.as_unsampled(sample, self._assumed)).has_sums:
                memory = history.memory if learning or not memory else memory
                examiner = Examiner(estimators, history, sample, sums)
                board.record(examiner.trial(memory), memory.sampled)
                if blind := examiner.blind_trial(memory, turn):  # a gain on some rows must not cost the others
                    board.record(*blind)
        return {name: record for name in estimators if (record := board.holdout(name))}

    def _evidence(self, task: str, since: float, until: int) -> Iterator[Evidence]:
        wanted = [readings for readings in self.intervals if since <= readings.start < until]
        for done, readings in enumerate(wanted, 1):
            yield gather(readings, self.site.network)
            self.progress(task, done, len(wanted))


@torch.no_grad()
def _completed(sample: Sample, history: History) -> np.ndarray:
    """[P]: the sample, with an estimate for the pairs that it lacks."""
    pairs = np.where(history.network.possible.ravel(), sample.bps, 0)
    if not np.isnan(pairs).any():
        return pairs
    (run,) = answer(shares, history, [sample.evidence])
    return (run.prediction.x * run.query.seen.level)[0, 0].cpu().numpy()
