"""Tunes EDTMSR+ on a network's own samples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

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
        self.network, self._pairs = self._estimator.network, len(history.network.nodes) ** 2
        self._batch = int(np.clip(BATCH_PAIRS // self._pairs, 1, 32))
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

    @cached_property
    def _stacked(self) -> tuple[list[Examples], list[Examples]]:
        """Those to learn from, and those to validate on."""
        learning, stopping = ([Examples(each) for each in self._sets(flag)] for flag in (False, True))
        self._examples.clear()
        return learning, stopping

    @property
    def is_ready(self) -> bool:
        return all(self._stacked)

    def train(self, progress: Progress, steps: int = STEPS) -> Weights | None:
        """The weights that validate best, or None if too few samples came with sums."""
        if not self.is_ready:
            return None
        report = partial(progress, "Tuning edtmsr-plus")
        train(self.network, self.loss, self.batches(), schedule(steps), self._runtime, self.validate, report)
        return self.weights()

    def practise(self, steps: int, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        train(self.network, self.loss, self.batches(), schedule(steps), self._runtime)

    @torch.no_grad()
    def validate(self) -> float:
        stopping, device = self._stacked[1], self._runtime.device
        parts = [(each, index) for each in stopping for index in torch.arange(each.count).to(device).split(self._batch)]
        total = sum(examples.loss(self.network, False, index) * len(index) for examples, index in parts)
        return float(total) / sum(each.count for each in stopping)

    def weights(self) -> Weights:
        return Weights.of(self.network, {"tuned": True})

    def batches(self) -> Iterator[Batch]:
        learning = self._stacked[0]
        counts = np.array([each.count for each in learning])
        while True:
            examples = learning[self._rng.choice(len(learning), p=counts / counts.sum())]
            index = self._rng.integers(examples.count, size=self._batch)
            yield examples, torch.tensor(index, device=self._runtime.device)

    def loss(self, examples: Examples, index: Tensor) -> Tensor:
        return examples.loss(self.network, self._runtime.bf16, index)


def schedule(steps: int) -> Schedule:
    return Schedule(steps, RATE, warm_up=steps // 20, clip=1.0, check_every=max(1, steps // 8), patience=5)
