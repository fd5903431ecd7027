"""The federation's weights: their bytes on the wire, and their file in the state folder."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from safetensors import SafetensorError
from safetensors.torch import load, save

from tmsrd.daemon.model_files import load_or_set_aside, save_privately
from tmsrd.estimation.model_file import Model, Weights
from tmsrd.federation.refusals import RefusedError
from tmsrd.federation.update import Tensors, fault_in


@dataclass(frozen=True, eq=False)
class GlobalModel:
    round: int  # that made it, or 0 for the weights that a federation starts from
    tensors: Tensors

    @cached_property
    def packed(self) -> bytes:
        return pack(self.tensors)

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.packed).hexdigest()

    @property
    def label(self) -> str:
        """For people: the `model_id` of estimates that are made with these weights."""
        return Weights(self.tensors, {}).id

    def save(self, path: Path) -> None:
        save_privately(Model({"global": Weights(self.tensors, {"round": self.round})}), path)

    @classmethod
    def load(cls, path: Path, first: Tensors) -> Self:
        """The saved one, unless it belongs to another kind of network."""
        model = load_or_set_aside(path)
        weights = model.weights.get("global") if model else None
        if weights and not fault_in(weights.tensors, first):
            return cls(weights.settings["round"], dict(sorted(weights.tensors.items())))
        return cls(0, first)


def pack(tensors: Tensors) -> bytes:
    """With no metadata, so nothing travels but the layers' names and numbers."""
    return save({name: tensor.contiguous() for name, tensor in tensors.items()})


def unpack(weights: bytes, like: Tensors) -> Tensors:
    try:
        tensors = dict(sorted(load(weights).items()))
    except (SafetensorError, KeyError, ValueError, RuntimeError):  # the last three: types and shapes that torch lacks
        raise RefusedError("malformed") from None
    if fault := fault_in(tensors, like):
        raise RefusedError(fault)
    return tensors
