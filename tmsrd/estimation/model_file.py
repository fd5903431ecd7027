"""A model: the estimators' weights and what is known of their errors, in one safetensors file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from tmsrd.errors import TmsrdError

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Weights:
    tensors: Mapping[str, Tensor]
    settings: Mapping[str, Any]  # JSON

    @classmethod
    def of(cls, network: nn.Module, settings: Mapping[str, Any]) -> Self:
        return cls({name: tensor.cpu().contiguous().clone() for name, tensor in network.state_dict().items()}, settings)

    @cached_property
    def id(self) -> str:
        """Changes whenever the weights do."""
        digest = hashlib.sha256()
        for name in sorted(self.tensors):
            digest.update(name.encode() + self.tensors[name].numpy(force=True).tobytes())
        return digest.hexdigest()[:12]

    def load_into(self, network: nn.Module) -> None:
        try:
            network.load_state_dict(self.tensors)
        except RuntimeError as error:
            raise TmsrdError(
                "the model's weights don't fit its settings. Train it again with `tmsrd train`."
            ) from error


@dataclass(frozen=True)
class Holdout:
    """An estimator's record on samples that it was not trained on."""

    error: float  # NMAE
    row_error: Mapping[str, float]  # by source node
    band_scale: float | None  # what its bands' reach must be multiplied by to cover 90%
    sample_age: float  # how many intervals old the last sample was, on average


@dataclass(frozen=True, eq=False)
class Model:
    weights: Mapping[str, Weights]  # by estimator
    trained_until: int | None = None  # the start of the last sample that training saw
    holdout: Mapping[str, Holdout] = field(default_factory=dict)  # by estimator


def save_model(model: Model, path: Path) -> None:
    tensors = {f"{name}/{key}": tensor for name, part in model.weights.items() for key, tensor in part.tensors.items()}
    facts = {
        "format": FORMAT,
        "settings": {name: part.settings for name, part in model.weights.items()},
        "ids": {name: part.id for name, part in model.weights.items()},
        "trained_until": model.trained_until,
        "holdout": {name: asdict(record) for name, record in model.holdout.items()},
    }
    path.write_bytes(save(tensors, {"tmsrd": json.dumps(facts, allow_nan=False)}))


def load_model(path: Path) -> Model:
    try:
        with safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {})["tmsrd"])
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118 - not a dict
        if facts["format"] > FORMAT:
            raise TmsrdError(f"{path}: model format {facts['format']} is newer than {FORMAT}. Upgrade tmsrd.")
        weights = {
            name: Weights({key.split("/")[1]: t for key, t in tensors.items() if key.startswith(f"{name}/")}, settings)
            for name, settings in facts["settings"].items()
        }
        if facts["ids"] != {name: part.id for name, part in weights.items()}:
            raise ValueError("the weights are not those that were saved")
        holdout = {name: Holdout(**record) for name, record in facts["holdout"].items()}
        model = Model(weights, facts["trained_until"], holdout)
    except OSError as error:
        raise TmsrdError(f"{path}: cannot read the model: {error.strerror or error}.") from error
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise TmsrdError(f"{path}: damaged, or not a model. Make one with `tmsrd train`.") from error
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise TmsrdError(f"{path}: some weights are not numbers. Make a new model with `tmsrd train`.")
    return model
