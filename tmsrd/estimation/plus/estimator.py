"""EDTMSR+ as an estimator."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tmsrd.estimation.device import Runtime
from tmsrd.estimation.fit import Observed
from tmsrd.estimation.layout import Layout
from tmsrd.estimation.model_file import Weights
from tmsrd.estimation.plus.features import Digest, digest, prepare
from tmsrd.estimation.plus.network import EdtmsrPlus
from tmsrd.estimation.query import Memory, Prediction, Query

PRETRAINED = Path(__file__).with_name("pretrained.safetensors")


class PlusEstimator:
    def __init__(self, weights: Weights, runtime: Runtime) -> None:
        self.network = EdtmsrPlus()
        weights.load_into(self.network)
        runtime.place(self.network).eval()
        self._predict = runtime.graphed(self._forward)
        self._digested: tuple[Memory, Digest] | None = None

    @torch.no_grad()
    def __call__(self, query: Query) -> Prediction:
        return Prediction(*(part.clone() for part in self._predict(*self.arguments(query))))

    def arguments(self, query: Query) -> tuple[Layout, Observed, Tensor, Digest, Tensor, Tensor]:
        """The arguments of `prepare`."""
        if not self._digested or self._digested[0] is not query.memory:
            self._digested = query.memory, digest(query.memory.samples)
        day = torch.full_like(query.elapsed, 86400 / query.interval_s)
        return query.layout, query.seen, query.coarse, self._digested[1], query.elapsed, day

    def _forward(self, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
        inputs = prepare(*arguments)
        output = self.network(inputs)
        return output.x, output.below, output.above
