"""Trains a model on a history of readings, and measures it on the latest samples, which training never sees."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import torch

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.contest import MIN_CONTEST, Split, contest, sample_starts
from tmsrd.errors import TmsrdError
from tmsrd.estimation.device import Runtime, choose_runtime, is_device_fault
from tmsrd.estimation.edtmsr import training as edtmsr
from tmsrd.estimation.history import History, Sample
from tmsrd.estimation.loop import Progress, silent
from tmsrd.estimation.model_file import Model, Weights
from tmsrd.estimation.panel import answer, available_weights
from tmsrd.estimation.plus import tuning as plus
from tmsrd.estimation.simple import shares
from tmsrd.readings import Readings

log = logging.getLogger(__name__)

Result = TypeVar("Result")
MIN_SAMPLES_AUTO_EDTMSR = 1000  # it trains from scratch, so it needs a long history
MIN_HELD_OUT = 3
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
    history, report = list(intervals), progress or silent

    def attempt(runtime: Runtime) -> Model:
        split = _split(history, site, settings.use, runtime, report, MIN_HELD_OUT)
        weights = _train(split, settings.use, available_weights(None), max_steps, report)
        # The hold-out errors decide only until a new sample comes, so they are measured as if none did.
        return Model(weights, split.last_sample, split.test(split.estimators(weights), learning=False))

    return falling_back(settings.device, attempt)


def improve(
    intervals: Sequence[Readings],
    site: Site,
    settings: EstimatorSection,
    current: Model | None,
    max_steps: int | None = None,
) -> Model | None:
    """A model whose new weights each beat the `current` ones on samples that neither has seen, or None."""

    def attempt(runtime: Runtime) -> Model | None:
        split = _split(intervals, site, settings.use, runtime, silent, MIN_CONTEST)
        if current and current.trained_until is not None and split.test_from <= current.trained_until:
            raise NotTrainableError(
                f"a fair test needs {split.held_out} fine samples that the current model has not seen."
            )
        trained = _train(split, settings.use, available_weights(current), max_steps, silent)
        return contest(split, trained, current).model

    return falling_back(settings.device, attempt)


def falling_back(device: str, attempt: Callable[[Runtime], Result]) -> Result:
    """The attempt on `device`, or on the CPU if a GPU fails or runs out of memory."""
    runtime = choose_runtime(device)
    try:
        return attempt(runtime)
    except RuntimeError as error:
        if runtime.device.type == "cpu" or not is_device_fault(error):
            raise
        log.warning("Training starts again on the CPU, as the GPU failed: %s", error)
    return attempt(choose_runtime("cpu"))


def collect(
    split: Split,
    tuning: plus.Tuning | None,
    images: edtmsr.SampleSet | None,
    validate_from: int,
    held_out_too: bool = False,
) -> None:
    """Replay the history, and give each network its examples. Those from `validate_from` on are not trained on."""
    images_from = split.starts[-min(len(split.starts), MAX_PAIRS // split.network.possible.size + 3 * split.held_out)]
    for sample in split.samples(held_out_too):
        if tuning:
            tuning.add(sample, split.sums_of(sample), sample.start >= validate_from)
        if images and sample.start >= images_from:
            images.add(_completed(sample, split.history), sample.bps, sample.start >= validate_from)


def _split(
    intervals: Sequence[Readings], site: Site, use: str, runtime: Runtime, progress: Progress, min_held_out: int
) -> Split:
    if use not in ("auto", "edtmsr-plus", "edtmsr"):
        raise TmsrdError(f"{use} has no weights to train. Set estimator.use to auto, edtmsr-plus or edtmsr.")
    if (samples := len(sample_starts(intervals, site))) < (needed := 4 * min_held_out):
        raise NotTrainableError(
            f"training needs at least {needed} fine samples (intervals with node-to-node readings), "
            f"and the input has {samples}."
        )
    return Split(intervals, site, runtime, progress, min_held_out)


def _train(
    split: Split, use: str, start: Mapping[str, Weights], max_steps: int | None, progress: Progress
) -> dict[str, Weights]:
    """New weights by estimator, stopped early on the samples before the held-out ones. EDTMSR+ goes on from `start`."""
    tuning = images = None
    if use != "edtmsr" and len(split.network.nodes) <= plus.MAX_NODES:
        tuning = plus.Tuning(start["edtmsr-plus"], split.history, split.runtime, len(split.starts))
    if use == "edtmsr" or (use == "auto" and len(split.starts) >= MIN_SAMPLES_AUTO_EDTMSR and split.grouped):
        images = edtmsr.SampleSet()
    if not tuning and not images:
        raise NotTrainableError(
            f"edtmsr-plus is tuned on networks of up to {plus.MAX_NODES} nodes. Use its bundled weights."
        )
    collect(split, tuning, images, split.starts[-2 * split.held_out])
    weights = {}
    if tuning:
        weights["edtmsr-plus"] = tuning.train(progress, min(plus.STEPS, max_steps or plus.STEPS))
    if images:
        steps = min(edtmsr.STEPS, max_steps or edtmsr.STEPS)
        weights["edtmsr"] = images.train(split.network, split.runtime, progress, steps)
    if not any(weights.values()):
        raise NotTrainableError("too few of the fine samples are usable: they are empty, corrupt or have no sums.")
    return {name: trained for name, trained in weights.items() if trained}


@torch.no_grad()
def _completed(sample: Sample, history: History) -> np.ndarray:
    """[P]: the sample, with an estimate for the pairs that it lacks."""
    pairs = np.where(history.network.possible.ravel(), sample.bps, 0)
    if not np.isnan(pairs).any():
        return pairs
    (run,) = answer(shares, history, [sample.evidence])
    return (run.prediction.x * run.query.seen.level)[0, 0].cpu().numpy()
