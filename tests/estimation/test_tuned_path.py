"""The tuned paths against plain eager fp32. These import only the estimation code, so they run on a bare GPU host."""

from functools import partial
from itertools import cycle

import numpy as np
import pytest
import torch
from simulated import STEP, series_of

from tmsrd.errors import TmsrdError
from tmsrd.estimation.device import Runtime, choose_runtime
from tmsrd.estimation.edtmsr.grid import Grid
from tmsrd.estimation.edtmsr.network import Edtmsr
from tmsrd.estimation.edtmsr.training import Images, SampleSet
from tmsrd.estimation.evidence import gather
from tmsrd.estimation.history import History
from tmsrd.estimation.loop import Schedule, train
from tmsrd.estimation.panel import answer, available_weights, build_estimators
from tmsrd.estimation.plus.tuning import Tuning
from tmsrd.estimation.standings import Standings
from tmsrd.simulator.traffic import simulate

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def quiet(*progress):
    pass


def losses_after_training(runtime):
    """Batches of two shapes take turns, so that CUDA needs two graphs."""
    torch.manual_seed(0)
    _, tm = simulate(1, 8, 64)
    samples = torch.tensor(tm / tm.mean(), device=runtime.device).flatten(1)
    images = Images(Grid([[0, 1, 2], [3, 4, 5], [6, 7]], runtime.device), samples, samples >= 0)
    model = runtime.place(Edtmsr(3))
    everything = torch.arange(64, device=runtime.device)
    batches = cycle([(index,) for index in everything.split([16, 16, 16, 8, 8])])
    loss = partial(images.loss, model, runtime)
    before = loss(everything).item()
    train(model, loss, batches, Schedule(120), runtime)
    return before, images.loss(model, Runtime(runtime.device), everything).item()


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("device", DEVICES)
def test_tuned_training_reaches_the_reference_loss(device, bf16):
    before, reference = losses_after_training(Runtime())
    _, tuned = losses_after_training(Runtime(torch.device(device), tuned=True, bf16=bf16))
    assert reference < before / 3
    assert tuned == pytest.approx(reference, rel=0.15)


@pytest.mark.parametrize("nodes", [12, 40], ids=["dense", "sparse"])
@pytest.mark.parametrize("device", DEVICES)
def test_tuned_estimates_match_the_reference(device, nodes):
    network, tm = simulate(2, nodes, 12)
    evidence = [
        gather(readings, network) for readings in series_of(network, tm, ("groups", "totals", "links"), every=6)
    ]
    samples = SampleSet()
    for index, matrix in enumerate(tm):
        samples.add(matrix.ravel(), matrix.ravel(), index > 9)
    weights = available_weights(None) | {"edtmsr": samples.train(network, choose_runtime(device), quiet, steps=12)}

    @torch.no_grad()
    def estimates(runtime):
        history = History(network, STEP, runtime.device)
        standings = Standings(build_estimators("auto", weights, network, runtime), {}, history)
        results = []
        for each in evidence:
            results += [answer(run, history, [each])[0].prediction.x.cpu() for run in standings.estimators.values()]
            for sample in history.replay([each]):
                standings.score(sample)
        assert standings.trust().error > 0
        return torch.cat(results)

    reference, tuned = estimates(Runtime()), estimates(choose_runtime(device))
    assert len(reference) == 4 * len(evidence)
    assert ((tuned - reference).abs().sum(2) / reference.sum(2)).max() < 5e-3


@pytest.mark.parametrize("device", DEVICES)
def test_tuning_edtmsr_plus_changes_the_weights_and_keeps_them_finite(device):
    network, tm = simulate(3, 8, 120)
    runtime, start = choose_runtime(device), available_weights(None)["edtmsr-plus"]
    noisy = {name: tensor + 0.03 * torch.randn_like(tensor) for name, tensor in start.tensors.items()}
    start = type(start)(noisy, {})
    history = History(network, STEP, runtime.device)
    tuning = Tuning(start, history, runtime, 24)
    intervals = (gather(readings, network) for readings in series_of(network, tm, ("totals", "links"), every=5))
    for index, sample in enumerate(history.replay(intervals)):
        tuning.add(sample, history.as_unsampled(sample), index >= 20)
    tuned = tuning.train(quiet, steps=16)
    assert tuned.id != start.id
    assert all(np.isfinite(tensor.numpy()).all() for tensor in tuned.tensors.values())


@pytest.mark.gpu
def test_auto_takes_the_gpu_and_replays_one_graph_for_each_shape():
    runtime, calls = choose_runtime("auto"), []

    def double(x):
        calls.append(x.shape)
        return 2 * x

    graphed = runtime.graphed(double)
    for value in range(10):
        for size in (3, 5):
            assert graphed(torch.full((size,), float(value), device="cuda")).tolist() == [2.0 * value] * size
    assert len(calls) == 6  # for each shape, two warm-ups and the capture


def test_asking_for_a_missing_gpu_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_runtime("auto").device.type == "cpu"
    with pytest.raises(TmsrdError, match="no CUDA device"):
        choose_runtime("cuda")
