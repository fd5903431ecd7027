"""Trains the paper's network centrally, or in a federation, with the product's code."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks.federated.grid import Fit, federate
from benchmarks.paper.series import Series, parts
from tmsrd.contest import MIN_CONTEST, held_out_of
from tmsrd.estimation.device import choose_runtime
from tmsrd.estimation.edtmsr.network import BLOCKS, Edtmsr
from tmsrd.estimation.edtmsr.training import Course, SampleSet
from tmsrd.estimation.model_file import Weights
from tmsrd.federation.learner import Task, first_tensors, local_update, localised

CPU = choose_runtime("cpu")
ROUNDS, LOCAL_STEPS = 20, 25
STEPS = ROUNDS * LOCAL_STEPS  # peers work side by side, so central training gets as many steps as each of them


def course_of(
    series: Series, model: nn.Module, indexes: Sequence[int] | None = None, visible: Sequence[int] | None = None
) -> Course:
    """The history, or those `indexes` of it. Only the rows of the `visible` nodes are learnt from."""
    indexes = range(series.split) if indexes is None else indexes
    seen = np.isin(range(len(series.network.nodes)), range(len(series.network.nodes)) if visible is None else visible)
    unread = np.where(seen, 0, np.nan).repeat(len(seen))
    samples, split = SampleSet(), len(indexes) - held_out_of(len(indexes), MIN_CONTEST)
    for position, index in enumerate(indexes):
        samples.add(series.tm[index].ravel(), series.tm[index].ravel() + unread, position >= split)
    return samples.course(series.network, CPU, model)


def central(
    series: Series, scale: int, blocks: int = BLOCKS, from_x2: bool = False, seed: int = 0, steps: int = STEPS
) -> tuple[Weights, list[float]]:
    """The weights, and the validation loss along the way."""
    torch.manual_seed(seed)
    model = Edtmsr(scale, blocks)
    if from_x2:
        start = course_of(series, Edtmsr(2, blocks))
        start.train(steps // 2)
        model.start_from(start.network)
    course = course_of(series, model)
    losses = course.train(steps)
    return course.as_trained(), losses


def perf(series: Series, scale: int, peers: int) -> list[Course]:
    """Each peer has a random share of the intervals."""
    shuffled = np.random.default_rng(0).permutation(series.split)
    return [course_of(series, Edtmsr(scale), sorted(share)) for share in np.array_split(shuffled, peers)]


def ptv(series: Series, scale: int, peers: int, overlap: float) -> list[Course]:
    """Each peer's network is its own nodes, which it groups by itself."""
    views = [series.part(members).at_scale(scale) for members in parts(series.network, peers, overlap)]
    return [course_of(view, Edtmsr(scale)) for view in views]


def ptv_own_rows(series: Series, scale: int, peers: int, overlap: float) -> list[Course]:
    """Each peer reads the whole LR matrix, but samples only what its own nodes send, as their flow export would."""
    return [course_of(series, Edtmsr(scale), visible=members) for members in parts(series.network, peers, overlap)]


def federated(series: Series, scale: int, courses: Sequence[Course], dropped: int = 0, rounds: int = ROUNDS) -> Weights:
    """The last global model, as a site would use it that reads the whole LR matrix."""
    peers: list[Fit] = [partial(local_update, each, len(each.images.low), LOCAL_STEPS) for each in courses]
    *_, tensors = federate(peers, first_tensors(Task("edtmsr", scale)), rounds, dropped=dropped)
    return localised(course_of(series, Edtmsr(scale)), tensors)
