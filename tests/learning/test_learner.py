from dataclasses import replace

import numpy as np
import pytest
import torch
from direct_grid import Calls
from simulated import STEP, nmae, series_of

from tmsrd import training
from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.errors import TmsrdError
from tmsrd.estimation.device import Runtime
from tmsrd.estimation.edtmsr.network import Edtmsr
from tmsrd.estimation.model_file import Model, Weights, load_model, save_model
from tmsrd.federation.learner import Learner, Task, first_tensors
from tmsrd.federation.strategy import Rule, run_round
from tmsrd.network import Network
from tmsrd.pipeline import Pipeline
from tmsrd.simulator.traffic import simulate
from tmsrd.training import NotTrainableError

NETWORK, TM = Network(tuple("abcdef"), tuple("xxyyzz")), simulate(8, 6, 100)[1]
CPU = EstimatorSection(device="cpu")
PLUS, EDTMSR = Task("edtmsr-plus", steps=5), Task("edtmsr", scale=3, steps=15)


def learner(task, period=slice(40), nodes=slice(None), tm=TM, rows=True):
    network = Network(NETWORK.nodes[nodes], NETWORK.group_names[nodes])
    intervals = series_of(network, tm[:, nodes, nodes], every=2, rows=rows)[period]
    return Learner(intervals, Site("t", STEP, network), CPU, task)


def poor(task):
    """Tensors that training can surely better."""
    torch.manual_seed(0)
    noise = 0.2 if task is PLUS else 0
    return {name: tensor + noise * torch.randn_like(tensor) for name, tensor in first_tensors(task).items()}


def published(model, use):
    pipeline = Pipeline(Site("t", STEP, NETWORK), EstimatorSection(use=use, device="cpu"), model)
    return nmae(pipeline.estimate(series_of(NETWORK, TM, every=4)[80:]), TM)


SETTINGS = {
    "PERF": [{"period": slice(40)}, {"period": slice(40, 80)}],
    "PTV, own nodes": [{"nodes": slice(4)}, {"nodes": slice(2, 6)}],
    "PTV, own rows": [{"rows": [0, 1, 2, 3]}, {"rows": [3, 4, 5]}],
}


@pytest.fixture(scope="module", params=[PLUS, EDTMSR], ids=lambda task: task.estimator)
def start(request):
    """The task, a site that sees the whole network, and its poor model."""
    task = request.param
    whole = learner(task)
    if task is PLUS:
        return task, whole, Model({task.estimator: Weights(poor(task), {})})
    groups = [["a", "b"], ["c", "d"], ["e", "f"]]
    untrained = Weights.of(Edtmsr(3), {"groups": groups, "unit_bps": 0.1 * float(TM.mean()), "scale": 3, "blocks": 4})
    return task, whole, Model({task.estimator: untrained})


@pytest.mark.parametrize("views", SETTINGS.values(), ids=SETTINGS)
def test_the_global_model_estimates_the_whole_matrix(start, views, tmp_path):
    task, whole, current = start
    grid, tensors = Calls(*(learner(task, **view).fit for view in views)), poor(task)
    for number in (1, 2):  # a server rate and noise would spoil BatchNorm's statistics, if those travelled
        update = run_round(grid, tensors, number, Rule(server_rate=1.2, clip_norm=50, noise_multiplier=1e-5))
        tensors = update.tensors
    assert update.samples == 20
    assert update.scores["loss_after"] < update.scores["loss_before"]
    save_model(whole.contest(tensors, current), tmp_path / "model")
    assert published(load_model(tmp_path / "model"), task.estimator) < published(current, task.estimator)


@pytest.mark.parametrize("size", [1, 1e4, 1e30])
def test_garbage_loses_the_contest(start, size):
    task, whole, _ = start
    torch.manual_seed(0)
    assert whole.contest({name: size * torch.randn_like(t) for name, t in poor(task).items()}, None) is None


def test_weights_that_overflow_give_no_update(start):
    task, whole, _ = start
    with pytest.raises(NotTrainableError, match="no finite"):
        whole.fit({name: torch.full_like(tensor, 1e38) for name, tensor in poor(task).items()}, 1)


def test_the_samples_that_judge_the_global_model_do_not_shape_it(start):
    task, whole, _ = start
    other = learner(task, tm=np.concatenate([TM[:20], 3 * TM[20:, ::-1]]))
    one, two = (each.fit(poor(task), 1) for each in (whole, other))
    assert all(torch.equal(one.tensors[name], two.tensors[name]) for name in one.tensors)
    assert one.scores != two.scores


def test_another_networks_weights_are_refused(start):
    with pytest.raises(TmsrdError, match="not those of this federation"):
        start[1].fit(first_tensors(Task("edtmsr", scale=2)), 1)


def test_a_newcomer_with_ten_samples_takes_a_better_model_but_trains_none():
    newcomer, current = learner(PLUS, slice(20)), Model({"edtmsr-plus": Weights(poor(PLUS), {})})
    assert newcomer.contest(first_tensors(PLUS), current).weights["edtmsr-plus"].id != current.weights["edtmsr-plus"].id
    assert newcomer.errors[1] < newcomer.errors[0]
    with pytest.raises(NotTrainableError, match="at least 11"):
        newcomer.fit(first_tensors(PLUS), 1)
    with pytest.raises(NotTrainableError, match="at least 10 fine samples, and there are 9"):
        learner(PLUS, slice(18)).contest(first_tensors(PLUS), current)


def test_a_group_beyond_the_federations_scale_is_refused():
    with pytest.raises(TmsrdError, match="up to 1 nodes, and one here has 2"):
        learner(replace(EDTMSR, scale=1))


def test_training_starts_again_on_the_cpu_when_the_gpu_fails(monkeypatch):
    monkeypatch.setattr(training, "choose_runtime", lambda device: Runtime(torch.device(device)))

    def attempt(runtime, message="CUDA error: an illegal memory access"):
        if runtime.device.type == "cuda":
            raise RuntimeError(message)
        return "done"

    assert training.falling_back("cuda", attempt) == "done"
    with pytest.raises(RuntimeError, match="a bug"):
        training.falling_back("cuda", lambda runtime: attempt(runtime, "a bug"))
