"""All that leaves a site: tensors, a sample count and scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

Tensors = dict[str, Tensor]  # a network's parameters, with no buffers: float32, on the CPU, sorted by name
SCORES = ("loss_before", "loss_after")  # a peer's training, on the samples that it holds out


@dataclass(frozen=True, eq=False)
class Update:
    tensors: Tensors
    samples: int
    scores: Mapping[str, float]


def fault_in(tensors: Mapping[str, Tensor], like: Mapping[str, Tensor]) -> Literal["shape", "nan"] | None:
    """Why `tensors` can't stand in for `like`, or None."""
    forms = [{name: (tensor.shape, tensor.dtype) for name, tensor in each.items()} for each in (tensors, like)]
    if forms[0] != forms[1]:
        return "shape"
    return None if all(tensor.isfinite().all() for tensor in tensors.values()) else "nan"
