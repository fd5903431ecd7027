"""EDTMSR+ as an estimator."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tmsrd.estimation.device import Runtime
from tmsrd.estimation.fit import Observed
from tmsrd.estimation.layout import Layout
from tmsrd.estimation.model_file import Weights
from tmsrd.estimation.plus.digest import Known, digest
from tmsrd.estimation.plus.features import prepare
from tmsrd.estimation.plus.network import EdtmsrPlus
from tmsrd.estimation.query import Memory, Prediction, Query
from tmsrd.estimation.simple import gravity

PRETRAINED = Path(__file__).with_name("pretrained.safetensors")
NOISE = 0.12  # with no samples, about this share of the traffic is moved away from gravity by chance


class PlusEstimator:
    def __init__(self, weights: Weights, runtime: Runtime) -> None:
        self.network = EdtmsrPlus()
        weights.load_into(self.network)
        runtime.place(self.network).eval()
        self._predict = runtime.graphed(self._forward)
        self._digested: tuple[Memory, Known] | None = None

    @torch.no_grad()
    def __call__(self, query: Query) -> Prediction:
        x, below, above = (part.clone() for part in self._predict(*self.arguments(query)))
        return Prediction(x if query.memory.sampled.any() else _hedged(x, gravity(query).x), below, above)

    def arguments(self, query: Query) -> tuple[Layout, Observed, Tensor, Known, Tensor, Tensor]:
        """The arguments of `prepare`."""
        if not self._digested or self._digested[0] is not query.memory:
            self._digested = None  # so that a large network never holds two
            self._digested = query.memory, digest(query.memory.samples, query.layout)
        day = torch.full_like(query.elapsed, 86400 / query.interval_s)
        return query.layout, query.seen, query.coarse, self._digested[1], query.elapsed, day

    def _forward(self, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
        inputs = prepare(*arguments)
        output = self.network(inputs)
        return output.x, output.below, output.above


def _hedged(x: Tensor, even: Tensor) -> Tensor:
    """James-Stein shrinkage: a small departure from gravity is mostly noise, and a large one mostly real."""
    departure = (x - even).abs().sum(2, keepdim=True) / even.sum(2, keepdim=True).clamp_min(1e-6)
    return x.lerp(even, (NOISE / departure).square().clamp_max(1))
