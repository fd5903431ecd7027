"""Trains EDTMSR on a network's own samples, as in the paper's section V-C."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tmsrd.estimation.device import Runtime
from tmsrd.estimation.edtmsr.estimator import named_groups
from tmsrd.estimation.edtmsr.grid import Grid
from tmsrd.estimation.edtmsr.network import Edtmsr
from tmsrd.estimation.loop import Batch, Progress, Schedule, train
from tmsrd.estimation.model_file import Weights
from tmsrd.network import Network

BATCH = 16
STEPS = 3000
UNIT = 0.1  # of the mean pair: log1p is linear below this, so that small pairs don't take over the loss
RECENCY = 3.0  # traffic drifts, so the newest sample is drawn e^3 = 20 times as often as the oldest


class Images:
    """Samples as pairs of log1p images, kept on the device. Padding and unmeasured pairs are masked."""

    def __init__(self, grid: Grid, filled: Tensor, measured: Tensor) -> None:
        self.low = grid.low_resolution(filled).log1p()
        fine = grid.image(filled.masked_fill(~measured, torch.nan))
        self.mask, self.fine = ~fine.isnan(), fine.nan_to_num().log1p()

    def loss(self, network: Edtmsr, runtime: Runtime, index: Tensor) -> Tensor:
        """The L1 loss on the samples at `index`."""
        with runtime.autocast():
            output: Tensor = network(self.low[index])
        mask = self.mask[index]
        return ((output.float() - self.fine[index]).abs() * mask).sum() / mask.sum()


class SampleSet:
    """Collects samples in time order, and then trains on them."""

    def __init__(self) -> None:
        self._filled: list[NDArray[np.float32]] = []
        self._measured: list[NDArray[np.bool_]] = []
        self._held_out = 0

    def add(self, filled_bps: NDArray[np.floating], read_bps: NDArray[np.floating], for_stopping: bool) -> None:
        """Where a pair was not read, `filled_bps` holds an estimate, which serves only to complete the LR matrix."""
        self._filled.append(filled_bps.astype(np.float32))
        self._measured.append(~np.isnan(read_bps))
        self._held_out += for_stopping

    def train(self, network: Network, runtime: Runtime, progress: Progress, steps: int = STEPS) -> Weights | None:
        """The weights, or None if there are too few samples."""
        if not 0 < self._held_out < len(self._filled):
            return None
        torch.manual_seed(0)
        filled, measured = (
            torch.tensor(np.stack(part), device=runtime.device) for part in (self._filled, self._measured)
        )
        unit = UNIT * float(filled.mean(1).median())
        names = named_groups(network)
        members = [[network.end_index[name] for name in group] for group in names]

        def trained(groups: Sequence[Sequence[int]], start: Edtmsr | None, steps: int) -> Edtmsr:
            grid = Grid(groups, runtime.device)
            model = runtime.place(Edtmsr(grid.scale))
            if start:
                model.start_from(start)
            report = partial(progress, f"Training edtmsr x{grid.scale}")
            _train(model, Images(grid, filled / unit, measured), self._held_out, steps, runtime, report)
            return model

        start = None
        if max(map(len, members)) > 2:  # section IV-A: higher scales start from a x2 model
            couples = [nodes[at : at + 2] for nodes in members for at in range(0, len(nodes), 2)]
            start = trained(couples, None, max(1, steps // 12))
        return Weights.of(trained(members, start, steps), {"groups": names, "unit_bps": unit})


def _train(
    model: Edtmsr, images: Images, held_out: int, steps: int, runtime: Runtime, report: Callable[[int, int], None]
) -> None:
    split = len(images.low) - held_out
    later = torch.arange(split, len(images.low), device=runtime.device)
    loss = partial(images.loss, model, runtime)
    odds = torch.linspace(-RECENCY, 0, split, device=runtime.device).exp()

    def batches() -> Iterator[Batch]:
        while True:
            for index in torch.multinomial(odds, 1000 * BATCH, replacement=True).view(-1, BATCH):
                yield (index,)

    def validate() -> float:
        return float(torch.stack([loss(index) * len(index) for index in later.split(4 * BATCH)]).sum())

    train(
        model, loss, batches(), Schedule(steps, check_every=max(1, steps // 30), patience=10), runtime, validate, report
    )
