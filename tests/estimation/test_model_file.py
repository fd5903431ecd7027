import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save

from tmsrd.errors import TmsrdError
from tmsrd.estimation.model_file import Holdout, Model, Weights, load_model, save_model
from tmsrd.estimation.plus.estimator import PRETRAINED


def test_a_model_comes_back_whole(tmp_path):
    weights = Weights({"a.weight": torch.arange(3.0)}, {"groups": [["é/1"]]})
    model = Model({"edtmsr": weights}, 900, {"shares": Holdout(0.25, {"é/1": 0.5}, None, 25.0)})
    save_model(model, tmp_path / "m")
    loaded = load_model(tmp_path / "m")
    assert (loaded.trained_until, loaded.holdout) == (900, model.holdout)
    assert (loaded.weights["edtmsr"].id, loaded.weights["edtmsr"].settings) == (weights.id, weights.settings)


def with_facts(value=1.0, **facts):
    ids = {"edtmsr": Weights({"w": torch.tensor([value])}, {}).id}
    facts = {"format": 1, "settings": {"edtmsr": {}}, "ids": ids, "trained_until": None, "holdout": {}} | facts
    return save({"edtmsr/w": torch.tensor([value])}, {"tmsrd": json.dumps(facts)})


BAD_FILES = {
    "missing": (None, "cannot read"),
    "empty": (b"", "not a model"),
    "cut short": (with_facts()[:-2], "damaged"),
    "another program's": (save({"w": torch.ones(1)}), "not a model"),
    "newer": (with_facts(format=2), "format 2 is newer"),
    "NaN": (with_facts(float("nan")), "not numbers"),
}


@pytest.mark.parametrize(("content", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_gets_a_message_that_names_it(tmp_path, content, message):
    if content is not None:
        (tmp_path / "m").write_bytes(content)
    with pytest.raises(TmsrdError, match=message) as caught:
        load_model(tmp_path / "m")
    assert str(tmp_path / "m") in str(caught.value)


def test_estimation_needs_none_of_the_daemons_libraries():
    script = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys(["pydantic", "yaml", "click", "rich", "duckdb", "paho", "pysnmp", "apscheduler"]))
import tmsrd.estimation as package
print(len([importlib.import_module(m.name) for m in pkgutil.walk_packages(package.__path__, "tmsrd.estimation.")]))
"""
    assert int(subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout) > 20


def test_a_flipped_bit_in_the_weights_is_noticed(tmp_path):
    damaged = bytearray(PRETRAINED.read_bytes())
    damaged[-1000] ^= 1
    (tmp_path / "model").write_bytes(damaged)
    with pytest.raises(TmsrdError, match="damaged"):
        load_model(tmp_path / "model")
