"""Tuning in its real process, on a real store."""

import json
import os
import stat
import time

import numpy as np
import pytest
import torch
from brokers import wait_until
from processes import is_running
from simulated import START, STEP, series_of, sums_of

from tmsrd.config import load_config
from tmsrd.daemon.model_files import TunedModel
from tmsrd.daemon.tuning import Tuner
from tmsrd.estimation.model_file import Model, Weights, save_model
from tmsrd.estimation.panel import available_weights
from tmsrd.pipeline import Pipeline
from tmsrd.simulator.traffic import simulate
from tmsrd.store import Store

NETWORK, TM = simulate(8, 4, 121)
NOW, DAY = START + 120 * STEP, 86400


def configured(folder, groups=None, **estimator):
    nodes = {
        node: {"group": group} for node, group in (groups or dict(zip(NETWORK.nodes, "xxyy", strict=True))).items()
    }
    config = {"interval": STEP, "state_dir": ".", "network": {"nodes": nodes}, "estimator": estimator}
    (folder / "c.yaml").write_text(json.dumps(config))
    return load_config(folder / "c.yaml")


@pytest.fixture
def folder(tmp_path):
    config = configured(tmp_path)
    with Store(tmp_path, config.site) as store:
        for readings in series_of(config.site.network, TM[:120], every=3):
            store.add_readings(readings)
    return tmp_path


def weights_like_the_bundled(seed):
    torch.manual_seed(seed)
    tensors = available_weights(None)["edtmsr-plus"].tensors
    return Weights({name: t + 0.2 * torch.randn_like(t) for name, t in tensors.items()}, {})


def id_of(model):
    return model.weights["edtmsr-plus"].id


def test_a_due_round_runs_at_low_priority_and_its_winner_outlasts_a_restart(folder):
    poor = Model({"edtmsr-plus": weights_like_the_bundled(0)})
    save_model(poor, folder / "poor.safetensors")
    config = configured(folder, model="poor.safetensors")
    tuner = Tuner(config)
    try:
        tuner.tick(NOW - DAY)
        tuner.tick(NOW - 1)
        assert not tuner.process.is_tuning
        tuner.tick(NOW)
        pid = wait_until(lambda: tuner.process.pid)
        assert os.getpriority(os.PRIO_PROCESS, pid) == 19
        assert tuner.newer() is None
        deadline = time.monotonic() + 400
        while is_running(pid) and time.monotonic() < deadline:
            time.sleep(0.2)
    finally:
        tuner.stop()
    tuned = tuner.newer()
    assert id_of(tuned) != id_of(poor)
    assert tuner.newer() is None
    assert id_of(Tuner(config).model()) == id_of(tuned)
    assert Tuner(configured(folder)).model() is None  # another starting model starts afresh


def test_a_damaged_model_is_set_aside_and_the_previous_one_is_used(tmp_path, caplog):
    config = configured(tmp_path)
    origin = available_weights(None)["edtmsr-plus"].id
    files, running = TunedModel(tmp_path / f"tuned-{origin}.safetensors", None), Tuner(config)
    older, newer = (Model({"edtmsr-plus": weights_like_the_bundled(seed)}) for seed in (1, 2))
    for model in older, newer:
        files.save(model)
        assert id_of(running.newer()) == id_of(model)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (files.path, files.previous)} == {0o600}
    files.path.write_bytes(b"damaged")
    assert id_of(running.newer()) == id_of(Tuner(config).model()) == id_of(older)
    files.previous.write_bytes(b"also damaged")
    assert Tuner(config).model() is None
    assert {path.read_bytes() for path in tmp_path.glob("*.damaged-*")} == {b"damaged", b"also damaged"}
    assert caplog.text.count("is set aside as") == 2


def test_tuning_can_be_made_due_at_once(tmp_path):
    tuner = Tuner(configured(tmp_path))
    try:
        tuner.hasten()
        tuner.tick(NOW)
        assert tuner.process.is_tuning
    finally:
        tuner.stop()


def test_tuning_that_is_off_starts_nothing(folder):
    tuner = Tuner(configured(folder, tuning={"enabled": False}))
    for now in (NOW - DAY, NOW):
        tuner.tick(now)
    assert tuner.process is None


def test_the_pairs_that_remain_keep_their_history_when_the_nodes_change(folder):
    config = configured(folder, {"n4": "p", "new": "p", "n1": "q", "n2": "p"}, use="shares")
    kept, tm = [0, 2, 3], np.full((4, 4), TM[120].mean() / 10)
    tm[np.ix_(kept, kept)] = TM[120][np.ix_([3, 0, 1], [3, 0, 1])]
    errors = []
    for remembering in (True, False):
        pipeline = Pipeline(config.site, config.estimator)
        with Store(folder, config.site) as store:
            pipeline.remember(store.history(NOW) if remembering else [])
        (estimate,) = pipeline.estimate([sums_of(config.site.network, 120, tm)])
        errors.append(np.abs(estimate.tm - tm)[np.ix_(kept, kept)].sum())
        assert estimate.summary.sample_age_s == (3 * STEP if remembering else None)
    assert errors[0] < errors[1] / 2
