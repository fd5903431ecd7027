"""A peer's learning: it trains the global weights on its own samples, and decides whether to use them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

import torch
from torch import nn

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.contest import MIN_CONTEST, Split, contest, held_out_of, sample_starts
from tmsrd.errors import TmsrdError
from tmsrd.estimation.device import Runtime
from tmsrd.estimation.edtmsr.network import Edtmsr
from tmsrd.estimation.edtmsr.training import SampleSet
from tmsrd.estimation.loop import silent
from tmsrd.estimation.model_file import Model, Weights
from tmsrd.estimation.panel import available_weights
from tmsrd.estimation.plus import tuning as plus
from tmsrd.federation.update import SCORES, Tensors, Update, fault_in
from tmsrd.readings import Readings
from tmsrd.training import NotTrainableError, collect, falling_back

Result = TypeVar("Result")


@dataclass(frozen=True)
class Task:
    """What a federation trains."""

    estimator: Literal["edtmsr-plus", "edtmsr"] = "edtmsr-plus"
    scale: int = 4  # edtmsr's last layer depends on it, so every peer pads its groups to this size
    steps: int = 50  # of Adam on each peer, in a round


class Course(Protocol):
    """A network, and one site's examples for it."""

    @property
    def network(self) -> nn.Module: ...

    @property
    def is_ready(self) -> bool:
        """Whether there are examples both to learn from and to validate on."""

    def practise(self, steps: int, seed: int) -> None:
        """Train the network, with no look at the validation examples."""

    def validate(self) -> float: ...

    def weights(self) -> Weights:
        """The network as this site would use it."""


def first_tensors(task: Task) -> Tensors:
    """Where a federation starts: the bundled weights, or for edtmsr the same random ones on every peer."""
    if task.estimator == "edtmsr-plus":
        return dict(sorted(available_weights(None)[task.estimator].tensors.items()))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return parameters_of(Edtmsr(task.scale))


def parameters_of(network: nn.Module) -> Tensors:
    """No buffers: BatchNorm's statistics describe a site's traffic, and a server rate or noise can make them NaN."""
    return {name: weight.detach().cpu().contiguous().clone() for name, weight in sorted(network.named_parameters())}


def local_update(course: Course, samples: int, steps: int, tensors: Tensors, round: int) -> Update:
    """A peer's part in a round."""
    if not course.is_ready:
        raise NotTrainableError("too few of the fine samples are usable: they are empty, corrupt or have no sums.")
    _load(course, tensors)
    before = course.validate()
    course.practise(steps, seed=round)
    update = Update(parameters_of(course.network), samples, dict(zip(SCORES, (before, course.validate()), strict=True)))
    if fault_in(update.tensors, tensors) or not all(map(math.isfinite, update.scores.values())):
        raise NotTrainableError("the global weights give no finite estimates here.")
    return update


def localised(course: Course, tensors: Tensors) -> Weights:
    """The global tensors, with the settings and statistics that belong to this site."""
    _load(course, tensors)
    return course.weights()


def _load(course: Course, tensors: Tensors) -> None:
    if fault := fault_in(tensors, parameters_of(course.network)):
        raise TmsrdError(f"the global weights are not those of this federation's network ({fault}).")
    course.network.load_state_dict(tensors, strict=False)


class Learner:
    """The latest samples are never trained on, in this round or an earlier one, so they can judge the global model."""

    def __init__(self, intervals: Sequence[Readings], site: Site, settings: EstimatorSection, task: Task) -> None:
        largest = max(map(site.network.group_names.count, site.network.groups))
        if task.estimator == "edtmsr" and largest > task.scale:
            raise TmsrdError(
                f"the federation trains edtmsr for groups of up to {task.scale} nodes, and one here has {largest}. "
                "Split it, or raise the scale on every peer."
            )
        self._intervals, self._site, self._device, self._task = intervals, site, settings.device, task
        self._count = len(sample_starts(intervals, site))
        self._prepared: tuple[Split, Course] | None = None
        self.samples = max(0, self._count - held_out_of(self._count, MIN_CONTEST))
        self.errors: tuple[float, float] | None = None  # in the last contest: the local NMAE, and the global one

    def fit(self, tensors: Tensors, round: int) -> Update:
        """The global tensors after this peer's steps."""
        if self._task.estimator == "edtmsr-plus" and len(self._site.network.nodes) > plus.MAX_NODES:
            raise NotTrainableError(f"edtmsr-plus is tuned on networks of up to {plus.MAX_NODES} nodes.")
        self._require(MIN_CONTEST + 1, "training")
        return self._with(lambda split, course: local_update(course, self.samples, self._task.steps, tensors, round))

    def contest(self, tensors: Tensors, current: Model | None) -> Model | None:
        """The model to use from now on, if the global tensors beat the `current` ones on this peer's own samples."""
        self._require(MIN_CONTEST, "judging the global model")
        name = self._task.estimator
        verdict = self._with(lambda split, course: contest(split, {name: localised(course, tensors)}, current))
        self.errors = verdict.errors.get(name)
        return verdict.model

    def _require(self, samples: int, purpose: str) -> None:
        if self._count < samples:
            raise NotTrainableError(f"{purpose} needs at least {samples} fine samples, and there are {self._count}.")

    def _with(self, work: Callable[[Split, Course], Result]) -> Result:
        def attempt(runtime: Runtime) -> Result:
            if not self._prepared or self._prepared[0].runtime != runtime:
                self._prepared = self._prepare(runtime)
            return work(*self._prepared)

        return falling_back(self._device, attempt)

    def _prepare(self, runtime: Runtime) -> tuple[Split, Course]:
        split = Split(self._intervals, self._site, runtime, silent, MIN_CONTEST)
        if self._task.estimator == "edtmsr-plus":
            tuning = plus.Tuning(available_weights(None)["edtmsr-plus"], split.history, runtime, self._count)
            trainable = self.samples and len(split.network.nodes) <= plus.MAX_NODES
            collect(split, tuning if trainable else None, None, split.test_from, held_out_too=True)
            return split, tuning
        images = SampleSet()
        collect(split, None, images, split.test_from, held_out_too=True)
        if not images.count:
            raise NotTrainableError("too few of the fine samples are usable.")
        return split, images.course(split.network, runtime, Edtmsr(self._task.scale))
