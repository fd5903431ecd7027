"""Three daemons federate through Mosquitto over TLS, under the shipped ACL, while things are killed."""

import json
import os
import re
import signal
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from brokers import Mosquitto, wait_until
from processes import descendants, is_running
from prometheus_client.parser import text_string_to_metric_families
from safetensors.torch import load

from tmsrd.broker.config import BrokerSection
from tmsrd.broker.connection import Connection
from tmsrd.demo.daemon import running_daemon
from tmsrd.demo.peers import set_up
from tmsrd.demo.ports import free_port
from tmsrd.demo.scenario import Scenario
from tmsrd.estimation.model_file import Model, Weights, load_model, save_model
from tmsrd.federation.learner import Task, first_tensors
from tmsrd.federation.letters import SIGNATURE_BYTES
from tmsrd.network import Network
from tmsrd.simulator.traffic import simulate
from tmsrd.store import Store

ACL = (Path(__file__).parents[2] / "etc/mosquitto.acl").read_text() + "user recorder\ntopic read #\n"
PAST = 8 * 14  # intervals, of which one in 8 is a fine sample


def scenario(seed):
    _, tm = simulate(seed, 4, PAST + 600)
    nodes = tuple(f"secret-town-{seed}{index}" for index in range(4))
    network = Network(nodes, ("hidden-east", "hidden-east", "hidden-west", "hidden-west"))
    return Scenario("", network, tm[PAST:], tm[:PAST])


def poor_model(folder):
    """One that the global model is sure to beat."""
    torch.manual_seed(0)
    tensors = {name: tensor + 0.2 * torch.randn_like(tensor) for name, tensor in first_tensors(Task()).items()}
    save_model(Model({"edtmsr-plus": Weights(tensors, {})}), folder / "poor.safetensors")
    return folder / "poor.safetensors"


def head_of(message):
    return json.loads(message.payload[SIGNATURE_BYTES:].partition(b"\n")[0])


def whole_weights(traffic):
    letters = {}
    for message in traffic:
        head, piece = head_of(message), message.payload[SIGNATURE_BYTES:].partition(b"\n")[2]
        letters.setdefault((message.topic, head["sent_ms"], head["size"]), {})[head["offset"]] = piece
    return [body for (*_, size), pieces in letters.items() if 0 < len(body := b"".join(pieces.values())) == size]


def held(peer):
    """The round and id of the global model in its state folder."""
    path = peer.state_dir / "federation/test/global.safetensors"
    weights = path.exists() and load_model(path).weights["global"]
    return (weights.settings["round"], weights.id) if weights else (0, None)


def agreed(peers, after):
    """Wait until they hold the same model, from a round that began later than `after`."""
    return wait_until(lambda: len(models := set(map(held, peers))) == 1 and min(models)[0] > after and min(models))


def training_process(daemon):
    return next(pid for pid in descendants(daemon.process.pid) if os.getpriority(os.PRIO_PROCESS, pid) == 19)


def metrics_at(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_a_federation_outlives_its_peers_and_its_broker_and_gives_nothing_away(program, tmp_path):
    """One run serves all the checks, since each daemon takes seconds to start."""
    pytest.importorskip("flwr")
    run = SimpleNamespace(traffic=[], estimates=[], calls=tmp_path / "calls", metrics_port=free_port())
    with ExitStack() as stack:
        run.broker = stack.enter_context(Mosquitto(program, tmp_path, client_certificates=True, acl=ACL))
        run.local = stack.enter_context(Mosquitto(program, tmp_path))
        listen(stack, run.broker.section("recorder"), run.traffic.append)
        listen(stack, run.local.section(), run.estimates.append)
        settings = {"name": "test", "every": "3s", "steps": 2}
        run.peers = set_up(
            [scenario(seed) for seed in (1, 2, 3)],
            tmp_path,
            run.local.port,
            lambda name: settings | {"broker": run.broker.section(name)},
        )
        config = yaml.safe_load(run.peers[1].config.read_text())
        config["estimator"] |= {"use": "edtmsr-plus", "model": str(poor_model(tmp_path))}
        config["plugins"]["prometheus"] = {"listen": run.metrics_port}
        run.peers[1].config.write_text(yaml.safe_dump(config, sort_keys=False))
        for peer in run.peers:
            stack.enter_context(peer.exporting(samples=False))
        go_through_faults(run, stack, program)
    check_that_no_estimate_was_passed_over(run)
    check_that_the_winning_model_was_used(run)
    check_that_only_weights_travelled(run)
    check_that_only_the_brokers_were_contacted(run)


def listen(stack, section, take):
    connection = Connection(BrokerSection(**section), "collector", "recorder", subscriptions=["#"], on_message=take)
    wait_until(lambda: connection.connected)
    stack.enter_context(connection)


def go_through_faults(run, stack, program):
    alpha, bravo, charlie = run.peers
    # In a session of its own, a training process yields only to its daemon, and not to every other test.
    alone = [program("setsid")]
    traced = [
        program("strace"),
        "-DDD",
        "-f",
        "--seccomp-bpf",
        "-o",
        run.calls,
        "-e",
        "connect,sendto,sendmsg,sendmmsg",
    ]
    daemons = {
        peer: stack.enter_context(running_daemon(peer.config, alone + traced * (peer is bravo))) for peer in run.peers
    }

    def sent(kind, sender, after):
        heads = [head_of(message) for message in run.traffic if message.topic.split("/")[2] == sender]
        return [head["letter"] for head in heads if head["letter"]["kind"] == kind and head["letter"]["round"] > after]

    def kill(peer):
        family = descendants(daemons[peer].process.pid)
        daemons[peer].process.kill()
        for pid in filter(is_running, family):
            with suppress(ProcessLookupError):  # they end by themselves when their daemon does
                os.kill(pid, signal.SIGKILL)

    _, first_id = agreed(run.peers, after=0)

    # Frozen, it still counts as online, so it is called and then dies with the round waiting for it.
    os.kill(training_process(daemons[charlie]), signal.SIGSTOP)
    frozen_at = time.time()
    call, *_ = wait_until(lambda: sent("call", "alpha", frozen_at))
    kill(charlie)
    agreed([alpha, bravo], after=call["round"] - 1)

    restarted_at = time.time()
    daemons[charlie] = stack.enter_context(running_daemon(charlie.config, alone))
    wait_until(lambda: sent("update", "charlie", restarted_at))
    agreed(run.peers, after=restarted_at)

    called_at = time.time()
    wait_until(lambda: sent("call", "alpha", called_at))
    kill(alpha)
    number, _ = agreed([bravo, charlie], after=time.time())
    wait_until(lambda: sent("model", "bravo", number - 1))

    run.broker.restart()
    _, last_id = agreed([bravo, charlie], after=time.time())
    assert last_id != first_id

    wait_until(lambda: metrics_at(run.metrics_port)["tmsrd_federation_rounds_total", "completed"] >= 2)
    metrics = metrics_at(run.metrics_port)
    assert (metrics["tmsrd_federation_peers",], metrics["tmsrd_federation_peer_up", "alpha"]) == (3, 0)
    assert metrics["tmsrd_federation_rounds_total", "answered"] >= 1
    assert metrics["tmsrd_federation_error", "global"] > 0
    assert metrics["tmsrd_training_restarts_total",] == metrics["tmsrd_federation_refused_total", "signature"] == 0

    # With its training process frozen for good, a daemon goes on estimating: no estimate can be waiting for it.
    os.kill(training_process(daemons[bravo]), signal.SIGSTOP)
    run.until = time.time() + 1
    wait_until(lambda: bravos_summaries(run)[-1]["start"] >= run.until)


def bravos_summaries(run):
    return [json.loads(message.payload) for message in run.estimates if message.topic == "tmsrd/bravo/summary"]


def check_that_no_estimate_was_passed_over(run):
    bravo, starts = run.peers[1], [summary["start"] for summary in bravos_summaries(run)]
    with Store(bravo.state_dir, bravo.site, read_only=True) as store:
        assert starts == store.starts(starts[0], starts[-1] + 1, collected=True)


def check_that_the_winning_model_was_used(run):
    summaries = bravos_summaries(run)
    announced = {Weights(load(body), {}).id for body in whole_weights(run.traffic)}
    assert summaries[0]["model_id"] not in announced
    assert any(summary["model_id"] in announced for summary in summaries)


def check_that_only_weights_travelled(run):
    heads, whole = [head_of(message) for message in run.traffic], whole_weights(run.traffic)
    assert {head["letter"]["kind"] for head in heads} == {"presence", "call", "update", "model"}
    assert {key for head in heads for key in head["letter"]} <= {
        "kind",
        "round",
        "base",
        "wants",
        "owes",
        "samples",
        "scores",
    }
    assert {key for head in heads for key in head["letter"].get("scores", ())} == {"loss_before", "loss_after"}
    assert max(len(message.payload) for message in run.traffic) <= 120_000

    shapes = {name: tensor.shape for name, tensor in first_tensors(Task()).items()}
    assert len(whole) >= 10
    for body in whole:
        assert {name: tensor.shape for name, tensor in load(body).items()} == shapes
        assert b"__metadata__" not in body

    recorded = b"\0".join([*(message.topic.encode() + message.payload for message in run.traffic), *whole])
    assert not re.search(rb"secret-town|hidden-(east|west)|\b10\.\d+\.\d+\.\d+/\d", recorded)
    readings = []
    for peer in run.peers:
        with Store(peer.state_dir, peer.site, read_only=True) as store:
            readings += [each.rows["bps"] for each in store.history(int(run.until))]
    bps = np.concatenate(readings)
    bps = bps[bps > 1e6]
    assert len(bps) > 1000
    weights = np.concatenate([tensor.numpy().ravel() for body in whole for tensor in load(body).values()])
    assert np.abs(weights).max() < bps.min()
    numbers = np.array(re.findall(r"\d+\.?\d*", re.sub(r'"[0-9a-f]{64}"', "", json.dumps(heads))), float)
    assert not np.isin(np.floor(numbers), np.floor(bps)).any()


def check_that_only_the_brokers_were_contacted(run):
    calls = run.calls.read_text()
    addresses = re.findall(r'sin6?_port=htons\((\d+)\).*?"(.*?)"', calls)
    assert set(addresses) == {(str(run.broker.port), "127.0.0.1"), (str(run.local.port), "127.0.0.1")}
