"""Tunes EDTMSR+ on a network's own samples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tmsrd.estimation.device import Runtime, map_tensors
from tmsrd.estimation.evidence import Evidence
from tmsrd.estimation.history import History, Sample
from tmsrd.estimation.loop import Batch, Progress, Schedule, train
from tmsrd.estimation.model_file import Weights
from tmsrd.estimation.plus.estimator import PlusEstimator
from tmsrd.estimation.plus.features import Inputs, prepare
from tmsrd.estimation.plus.network import EdtmsrPlus, loss
from tmsrd.estimation.query import Memory

STEPS = 400
RATE = 4e-4
MAX_NODES = 256  # a training step holds about 20 kB for each pair
BUDGET_PAIRS = 2**20  # in all the examples together
BATCH_PAIRS = 8192
SNAPSHOTS = 32


class Examples:
    """Samples that have the same kinds of reading, with their features worked out and kept on the device."""

    def __init__(self, examples: Sequence[tuple[Inputs, Tensor]]) -> None:
        self._first = examples[0][0]
        parts = [(i.seen._replace(sums=None), i.base, i.features, truth) for i, truth in examples]  # type: ignore[arg-type]
        self._stacked = map_tensors(lambda *tensors: torch.cat(tensors), *parts)
        self.count = len(examples)

    def loss(self, network: EdtmsrPlus, bf16: bool, index: Tensor) -> Tensor:
        seen, base, features, truth = map_tensors(lambda tensor: tensor[index], self._stacked)
        inputs = Inputs(self._first.layout, seen._replace(sums=self._first.seen.sums), base, features)
        return loss(network(inputs, bf16), truth.nan_to_num(), ~truth.isnan())


class Tuning:
    """Collects examples while a history is replayed, and then trains on them."""

    def __init__(self, start: Weights, history: History, runtime: Runtime, samples: int) -> None:
        self._estimator, self._history, self._runtime = PlusEstimator(start, runtime), history, runtime
        self._pairs = len(history.network.nodes) ** 2
        self._rng = np.random.default_rng(0)
        self._stride = -(-samples // int(np.clip(BUDGET_PAIRS // (2 * self._pairs), 16, 1000)))
        self._snapshot_every = -(-samples // int(np.clip(BUDGET_PAIRS // (4 * self._pairs), 2, SNAPSHOTS)))
        self._snapshots: list[Memory] = []
        self._seen = 0
        self._examples: dict[tuple[bool, int], list[tuple[Inputs, Tensor]]] = defaultdict(list)

    @torch.no_grad()
    def add(self, sample: Sample, sums: Evidence, for_stopping: bool) -> None:
        """Take a sample that the history has yet to learn: once after the latest samples, once after stale ones."""
        history = self._history
        sums = sums if history.routing_holds else sums.without_links()
        if sums.has_sums and (self._seen % self._stride == 0 or (for_stopping and not self._sets(True))):
            memories = [history.memory]
            if self._snapshots:
                memories.append(self._snapshots[-int(len(self._snapshots) ** self._rng.random() + 0.5)])
            for memory in memories:
                inputs = prepare(*self._estimator.arguments(history.query([sums], memory)))
                truth = torch.tensor(sample.bps[None, None], dtype=torch.float32, device=history.device)
                self._examples[for_stopping, id(inputs.seen.sums)].append((inputs, truth / inputs.seen.level))
        self._seen += 1
        if self._seen % self._snapshot_every == 0:
            self._snapshots.append(history.memory)

    def _sets(self, for_stopping: bool) -> list[list[tuple[Inputs, Tensor]]]:
        return [examples for (stopping, _), examples in self._examples.items() if stopping == for_stopping]

    def train(self, progress: Progress, steps: int = STEPS) -> Weights | None:
        """The tuned weights, or None if too few samples came with sums."""
        learning, stopping = ([Examples(each) for each in self._sets(flag)] for flag in (False, True))
        self._examples.clear()
        if not learning or not stopping:
            return None
        network, runtime = self._estimator.network, self._runtime
        size, counts = int(np.clip(BATCH_PAIRS // self._pairs, 1, 32)), np.array([each.count for each in learning])

        def batches() -> Iterator[Batch]:
            while True:
                examples = learning[self._rng.choice(len(learning), p=counts / counts.sum())]
                yield examples, torch.tensor(self._rng.integers(examples.count, size=size), device=runtime.device)

        def validate() -> float:
            parts = [(e, i) for e in stopping for i in torch.arange(e.count, device=runtime.device).split(size)]
            return float(sum(examples.loss(network, False, index) * len(index) for examples, index in parts))

        def batch_loss(examples: Examples, index: Tensor) -> Tensor:
            return examples.loss(network, runtime.bf16, index)

        schedule = Schedule(steps, RATE, warm_up=steps // 20, clip=1.0, check_every=max(1, steps // 8), patience=5)
        train(network, batch_loss, batches(), schedule, runtime, validate, partial(progress, "Tuning edtmsr-plus"))
        return Weights.of(network, {"tuned": True})
