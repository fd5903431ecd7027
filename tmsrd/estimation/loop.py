"""The one training loop, for every model on every device."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tmsrd.estimation.device import Runtime

Batch = tuple[Any, ...]
Progress = Callable[[str, int, int], None]  # the task, and its steps done and in all


def silent(*progress: object) -> None:
    """Reports nothing."""


@dataclass(frozen=True)
class Schedule:
    """Adam's rate falls from `rate` to zero over `steps`, unless validation stops improving first."""

    steps: int
    rate: float = 1e-3  # the paper's, in section V-C
    warm_up: int = 0
    clip: float | None = None
    check_every: int = 100
    patience: int = 8  # checks

    def rate_at(self, step: int) -> float:
        return self.rate * min(1, (step + 1) / (self.warm_up + 1)) * (1 - step / self.steps)


class Stepper:
    """Takes optimiser steps on `loss(*batch)`. On CUDA each shape of batch gets a graph of the whole step."""

    def __init__(self, model: nn.Module, loss: Callable[..., Tensor], runtime: Runtime, clip: float | None) -> None:
        self._loss, self._clip = loss, clip
        self._weights = list(model.parameters())
        self._adam = torch.optim.Adam(
            self._weights,
            lr=torch.tensor(1e-3, device=runtime.device) if runtime.graphs else 1e-3,
            betas=(0.9, 0.999),
            eps=1e-7,  # the paper's
            fused=runtime.tuned or None,
            capturable=runtime.graphs,
        )
        self.step = runtime.graphed(self._step)

    def set_rate(self, rate: float) -> None:
        group = self._adam.param_groups[0]
        group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate

    def _step(self, *batch: Any) -> Tensor:
        self._adam.zero_grad()
        loss = self._loss(*batch)
        loss.backward()
        if self._clip:
            for weight in self._weights:  # one bad example must not poison the weights
                if weight.grad is not None:
                    weight.grad.nan_to_num_(0, 0, 0)
            nn.utils.clip_grad_norm_(self._weights, self._clip)
        self._adam.step()
        return loss.detach()


def train(
    model: nn.Module,
    loss: Callable[..., Tensor],
    batches: Iterator[Batch],
    schedule: Schedule,
    runtime: Runtime,
    validate: Callable[[], float] | None = None,
    report: Callable[[int, int], None] = silent,
) -> None:
    """Train in place. With `validate`, the model ends with the weights that scored lowest, its first ones included."""
    stepper = Stepper(model, loss, runtime, schedule.clip)
    best, best_step, best_weights = math.inf, 0, None
    for step in range(schedule.steps + 1):
        if validate and (step % schedule.check_every == 0 or step == schedule.steps):
            model.eval()
            with torch.no_grad():
                score = validate()
            if score < best:
                best, best_step = score, step
                best_weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
            if step - best_step >= schedule.patience * schedule.check_every:
                break
        if step < schedule.steps:
            if not model.training:
                model.train()
            stepper.set_rate(schedule.rate_at(step))
            stepper.step(*next(batches))
            report(step + 1, schedule.steps)
    report(schedule.steps, schedule.steps)
    model.eval()
    if best_weights:
        model.load_state_dict(best_weights)
