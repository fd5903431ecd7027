from dataclasses import replace

import numpy as np
import pytest
import torch
from simulated import START, STEP, nmae, series_of

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.estimation.model_file import Model, Weights
from tmsrd.estimation.panel import available_weights
from tmsrd.estimation.plus import tuning
from tmsrd.pipeline import Pipeline
from tmsrd.readings import Readings
from tmsrd.simulator.traffic import simulate
from tmsrd.training import NotTrainableError, improve, train

NETWORK, TM = simulate(8, 6, 240)
SITE, AUTO = Site("t", STEP, NETWORK), EstimatorSection(device="cpu")
HISTORY = series_of(NETWORK, TM, every=4)


def damaged():
    """A model that tuning can surely better."""
    torch.manual_seed(0)
    tensors = available_weights(None)["edtmsr-plus"].tensors
    return Model({"edtmsr-plus": Weights({k: t + 0.2 * torch.randn_like(t) for k, t in tensors.items()}, {})})


def test_auto_trains_what_the_history_supports_and_scores_every_estimator():
    model = train(HISTORY, SITE, AUTO, max_steps=4)
    assert list(model.weights) == ["edtmsr-plus"]
    assert model.trained_until == START + 236 * STEP
    assert list(model.holdout) == ["edtmsr-plus", "shares", "gravity"]
    assert model.holdout["shares"].error < model.holdout["gravity"].error
    assert set(model.holdout["shares"].row_error) == set(NETWORK.nodes)


def test_the_samples_that_test_a_model_do_not_shape_it():
    other = np.concatenate([TM[:228], TM[228:, ::-1]])
    one, two = (train(series_of(NETWORK, tm, every=4), SITE, AUTO, max_steps=4) for tm in (TM, other))
    assert one.weights["edtmsr-plus"].id == two.weights["edtmsr-plus"].id
    assert one.holdout["shares"].error < two.holdout["shares"].error


def test_corrupt_and_empty_frames_spoil_no_model():
    corrupt = TM.copy()
    corrupt[[50, 170], 1, 2] = 12_000 * TM[50].sum()
    corrupt[[20, 180]] = 0
    edtmsr, later = EstimatorSection(use="edtmsr", device="cpu"), series_of(NETWORK, TM, ["groups"], every=0)[200:]
    errors = []
    for tm in (TM, corrupt):
        model = train([Readings.of_matrix(START + t * STEP, tm[t]) for t in range(200)], SITE, edtmsr, max_steps=200)
        errors.append(nmae(Pipeline(SITE, edtmsr, model).estimate(later), TM))
    assert errors[1] < 1.15 * errors[0]


def test_a_model_that_wins_on_unseen_samples_is_adopted():
    current = damaged()
    better = improve(HISTORY, SITE, AUTO, current, max_steps=24)
    later = series_of(NETWORK, TM, every=4)[200:]
    errors = [
        nmae(Pipeline(SITE, AUTO.model_copy(update={"use": "edtmsr-plus"}), m).estimate(later), TM)
        for m in (current, better)
    ]
    assert errors[1] < errors[0]


def test_a_model_that_loses_on_unseen_samples_is_not(monkeypatch):
    monkeypatch.setattr(tuning.Tuning, "train", lambda *_: damaged().weights["edtmsr-plus"])
    assert improve(HISTORY, SITE, AUTO, None) is None


def test_tuning_waits_for_samples_that_the_current_model_has_not_seen():
    with pytest.raises(NotTrainableError, match="has not seen"):
        improve(HISTORY, SITE, AUTO, replace(damaged(), trained_until=START + 232 * STEP))


def test_too_few_samples_get_a_clear_message():
    with pytest.raises(NotTrainableError, match=r"at least 12 fine samples .* has 5"):
        train(HISTORY[:20], SITE, AUTO)


def test_with_no_groups_the_hold_out_is_not_handed_its_answer():
    alone = replace(NETWORK, group_names=NETWORK.nodes)
    samples = [Readings.of_matrix(START + t * STEP, TM[t]) for t in range(0, 240, 4)]
    model = train(samples, Site("t", STEP, alone), AUTO, max_steps=2)
    assert min(record.error for record in model.holdout.values()) > 0.02
