"""A real peer, with its store and its learning, under a coordinator that sends it bad models."""

import time
from contextlib import closing

import pytest
import torch
from brokers import Mosquitto, wait_until
from federated_peers import section
from simulated import STEP, series_of

pytest.importorskip("flwr")

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.daemon.model_files import TunedModel
from tmsrd.daemon.training_job import Job
from tmsrd.federation.global_model import GlobalModel
from tmsrd.federation.learner import Task, first_tensors
from tmsrd.federation.member import Member
from tmsrd.federation.peer import CONTESTS, Peer
from tmsrd.simulator.traffic import simulate
from tmsrd.store import Store


def contests():
    return sum(sample.value for family in CONTESTS.collect() for sample in family.samples)


@pytest.mark.parametrize("estimator", ["edtmsr-plus", "edtmsr"])
def test_no_bad_global_model_replaces_the_local_one(program, tmp_path, estimator):
    network, tm = simulate(3, 6, 24)
    site, first = Site("b", STEP, network), first_tensors(Task(estimator, scale=6))
    with Store(tmp_path, site) as store:
        for readings in series_of(network, tm, every=2):
            store.add_readings(readings)
    torch.manual_seed(0)
    bad_models = [
        {name: torch.randn_like(tensor) for name, tensor in first.items()},
        {name: torch.full_like(tensor, 3e38) for name, tensor in first.items()},
    ]
    with Mosquitto(program, tmp_path) as broker:
        a, b = (section(name, broker.section(), every=1, estimator=estimator, scale=6) for name in "ab")
        job = Job(site, EstimatorSection(), b, tmp_path, TunedModel(tmp_path / "tuned.safetensors", None))
        coordinator, peer = Member(a, first, tmp_path, lambda: None), Peer(b, job, lambda: None)
        with closing(coordinator), closing(peer):
            wait_until(lambda: coordinator.roster().online() == ["a", "b"])
            for number, tensors in enumerate(bad_models, int(time.time())):
                expected = contests() + 1
                coordinator.publish(GlobalModel(number, tensors))
                wait_until(lambda expected=expected: peer.work(ticked=False) or contests() == expected)
    assert job.model.load() is None
