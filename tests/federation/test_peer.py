"""A real peer, with its store and its learning, when the global model is bad or its own work fails."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import torch
from brokers import Mosquitto, wait_until
from federated_peers import section
from simulated import STEP, series_of

pytest.importorskip("flwr")

from tmsrd import health
from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.daemon.model_files import TunedModel
from tmsrd.daemon.training_job import Job
from tmsrd.federation.global_model import GlobalModel
from tmsrd.federation.learner import Learner, Task, first_tensors
from tmsrd.federation.member import Member
from tmsrd.federation.peer import CONTESTS, Peer
from tmsrd.federation.rounds import Rounds
from tmsrd.federation.update import SCORES, Update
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


@pytest.fixture
def federation(program, tmp_path):
    """Peer a has no samples, and b and c have no daemon."""
    site, first = Site("a", STEP, simulate(3, 4, 1)[0]), first_tensors(Task())
    with Store(tmp_path, site), Mosquitto(program, tmp_path) as broker, ExitStack() as stack:

        def start(**settings):
            a, *others = (section(name, broker.section(), every=1, **settings) for name in "abc")
            job = Job(site, EstimatorSection(), a, tmp_path, TunedModel(tmp_path / "tuned.safetensors", None))
            parts = [Peer(a, job, lambda: None), *(Member(each, first, tmp_path, lambda: None) for each in others)]
            return [stack.enter_context(closing(part)) for part in parts]

        yield start


def test_a_coordinator_whose_own_training_fails_still_makes_rounds(federation, monkeypatch, caplog):
    def fail(*_):
        raise MemoryError

    def fit(tensors, round):
        return Update({name: tensor + 1 for name, tensor in tensors.items()}, 10, dict.fromkeys(SCORES, 1.0))

    def answer(member):
        wait_until(lambda: member.held.round or ((call := member.waiting_call()) and Rounds(member, fit).answer(call)))

    monkeypatch.setattr(Learner, "fit", fail)
    monkeypatch.setattr(Learner, "contest", fail)
    (a, *others), before, last_round = federation(), contests(), "tmsrd_federation_last_round_time_seconds"
    with ThreadPoolExecutor() as pool:
        answers = pool.map(answer, others)
        wait_until(lambda: a.work(ticked=True) or health.REGISTRY.get_sample_value(last_round))
        list(answers)
    wait_until(lambda: a.work(ticked=False) or contests() > before)
    assert "is not used: training failed with MemoryError" in caplog.text
    health.unflag("federate", "training")


def test_a_coordinator_whose_work_hangs_is_succeeded(federation, monkeypatch):
    monkeypatch.setattr("tmsrd.federation.peer.MIN_STUCK_S", 0)
    a, b, _ = federation(deadline=1)
    wait_until(lambda: a.work(ticked=False) or b.roster().coordinator == "a")
    wait_until(lambda: b.roster().coordinator == "b")
    wait_until(lambda: a.work(ticked=False) or b.roster().coordinator == "a")
