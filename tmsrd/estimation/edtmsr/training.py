"""Trains EDTMSR on a network's own samples, as in the paper's section V-C."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.swa_utils import update_bn

from tmsrd.estimation.device import Runtime
from tmsrd.estimation.edtmsr.estimator import named_groups
from tmsrd.estimation.edtmsr.grid import Grid
from tmsrd.estimation.edtmsr.network import Edtmsr
from tmsrd.estimation.loop import Batch, Progress, Schedule, silent, train
from tmsrd.estimation.model_file import Weights
from tmsrd.network import Network

BATCH = 16
STEPS = 3000
CALIBRATION = 512  # LR matrices that give BatchNorm's statistics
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


class Course:
    """A network, and a site's images for it. The last `held_out` are for validation."""

    def __init__(
        self, network: Edtmsr, images: Images, held_out: int, settings: Mapping[str, Any], runtime: Runtime
    ) -> None:
        self.network, self.images, self._settings, self._runtime = runtime.place(network), images, settings, runtime
        self._split = len(images.low) - held_out
        self._later = torch.arange(self._split, len(images.low), device=runtime.device)
        self._loss = partial(images.loss, self.network, runtime)
        self.is_ready = 0 < held_out < len(images.low)

    def train(self, steps: int, report: Callable[[int, int], None] = silent) -> list[float]:
        """Train, and keep the weights that validate best. Gives the validation loss at each check."""
        losses: list[float] = []

        def validate() -> float:
            parts = [self._loss(index) * len(index) for index in self._later.split(4 * BATCH)]
            losses.append(float(torch.stack(parts).sum()) / len(self._later))
            return losses[-1]

        schedule = Schedule(steps, check_every=max(1, steps // 30), patience=10)
        train(self.network, self._loss, self._batches(), schedule, self._runtime, validate, report)
        return losses

    def practise(self, steps: int, seed: int) -> None:
        torch.manual_seed(seed)
        train(self.network, self._loss, self._batches(), Schedule(steps, warm_up=steps // 10), self._runtime)

    @torch.no_grad()
    def validate(self) -> float:
        """With the batch's own statistics, since weights from peers come with none."""
        self.network.train()
        return float(self._loss(self._later[-2 * BATCH :].repeat(2 if len(self._later) == 1 else 1)))

    @torch.no_grad()
    def weights(self) -> Weights:
        """With BatchNorm's statistics worked out afresh. That takes only LR matrices, so all of them may serve."""
        torch.manual_seed(0)
        drawn = self._draw(len(self.images.low), CALIBRATION)
        update_bn(self.images.low[drawn].split(4 * BATCH), self.network)
        return self.as_trained()

    def as_trained(self) -> Weights:
        shape = {"scale": self.network.scale, "blocks": len(self.network.blocks)}
        return Weights.of(self.network, {**self._settings, **shape})

    def _draw(self, among: int, count: int) -> Tensor:
        odds = torch.linspace(-RECENCY, 0, among, device=self._runtime.device).exp()
        return torch.multinomial(odds, count, replacement=True)

    def _batches(self) -> Iterator[Batch]:
        while True:
            for index in self._draw(self._split, 1000 * BATCH).view(-1, BATCH):
                yield (index,)


class SampleSet:
    """Collects samples in time order, and then trains on them."""

    def __init__(self) -> None:
        self._filled: list[NDArray[np.float32]] = []
        self._measured: list[NDArray[np.bool_]] = []
        self._held_out = 0

    @property
    def count(self) -> int:
        return len(self._filled)

    def add(self, filled_bps: NDArray[np.floating], read_bps: NDArray[np.floating], for_stopping: bool) -> None:
        """Where a pair was not read, `filled_bps` holds an estimate, which serves only to complete the LR matrix."""
        self._filled.append(filled_bps.astype(np.float32))
        self._measured.append(~np.isnan(read_bps))
        self._held_out += for_stopping

    def course(self, network: Network, runtime: Runtime, model: Edtmsr, *, contest: bool = True) -> Course:
        """The samples at the model's scale. Groups that are larger than that are cut up.

        Held-out samples that may decide a `contest`, and not only when to stop, have no part in the unit.
        """
        filled, measured = (
            torch.tensor(np.stack(part), device=runtime.device) for part in (self._filled, self._measured)
        )
        learnt = filled[: self.count - contest * self._held_out or None]  # a newcomer has only held-out samples
        unit, scale = UNIT * float(learnt.mean(1).median()), model.scale
        names = [group[at : at + scale] for group in named_groups(network) for at in range(0, len(group), scale)]
        grid = Grid([[network.end_index[name] for name in group] for group in names], runtime.device, scale)
        images = Images(grid, filled / unit, measured)
        return Course(model, images, self._held_out, {"groups": names, "unit_bps": unit}, runtime)

    def train(self, network: Network, runtime: Runtime, progress: Progress, steps: int = STEPS) -> Weights | None:
        """The weights, or None if there are too few samples."""
        if not 0 < self._held_out < self.count:
            return None
        torch.manual_seed(0)

        def trained(scale: int, start: Course | None, steps: int) -> Course:
            course = self.course(network, runtime, Edtmsr(scale), contest=False)
            if start:
                course.network.start_from(start.network)
            course.train(steps, partial(progress, f"Training edtmsr x{scale}"))
            return course

        scale = max(map(len, named_groups(network)))
        start = trained(2, None, max(1, steps // 12)) if scale > 2 else None  # section IV-A: higher scales start at x2
        return trained(scale, start, steps).as_trained()
