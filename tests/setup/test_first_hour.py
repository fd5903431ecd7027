"""From a list of simulated routers to a published matrix, with no hand edit but to add a third party's plugin."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from brokers import Mosquitto, wait_until
from setup_rig import tmsrd

from tmsrd.config import load_config
from tmsrd.demo.daemon import running_daemon
from tmsrd.demo.ports import free_port
from tmsrd.demo.subscriber import Assembler, subscription
from tmsrd.network import Link, Network
from tmsrd.routing import link_loads
from tmsrd.simulator.snmp_routers import SimulatedRouters

EXAMPLE = Path(__file__).parents[2] / "examples/tmsrd-totals"
NODES = ("ams", "par", "NO", "vie", "waw")
HOPS = [*zip(NODES, NODES[1:], (10, 20, 10, 5), strict=False), ("ams", "core", 3), ("core", "waw", 4)]
NETWORK = Network(
    NODES, NODES, transit=("core",), links=tuple(Link(*ends, m) for *one, m in HOPS for ends in (one, one[::-1]))
)
TRUTH = np.random.default_rng(0).lognormal(19, 1, (5, 5))


def sums(tm):
    return np.concatenate([tm.sum(0), tm.sum(1), link_loads(NETWORK, tm.ravel())])


def install_example(folder):
    """From a copy, as building leaves files in the source."""
    source = shutil.copytree(EXAMPLE, folder / "source")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "-t", folder / "site", source], check=True)
    return folder / "site"


def test_from_hosts_through_init_and_run_to_the_broker_and_an_outside_plugin(program, tmp_path, monkeypatch):
    site = install_example(tmp_path)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    monkeypatch.setenv("SNMP_COMMUNITY", "public")
    config, totals = tmp_path / "tmsrd.yaml", tmp_path / "totals.jsonl"
    with SimulatedRouters(NETWORK, 1, lambda start: TRUTH) as routers, Mosquitto(program, tmp_path) as broker:
        Path("hosts").write_text("".join(f"127.0.0.1:{agent.port}\n" for agent in routers.devices.values()))
        tmsrd("init", "--hosts", "hosts", "--interval", "3s", "--broker", broker.url, "--page", free_port())
        network = load_config(config).site.network
        assert (network.nodes, network.transit, set(network.links)) == (NODES, ("core",), set(NETWORK.links))

        config.write_text(config.read_text() + "  totals: {path: totals.jsonl}\n")
        report = " ".join(tmsrd("check", "--probe", "-c", config).split())
        assert "totals sent 5 of 5 totals received 5 of 5 LR cells 0 of 4 link loads 12 of 12" in report
        assert "totals.jsonl: can be written" in report

        with subscription(broker.port) as messages, running_daemon(config) as daemon:
            assembler = Assembler(network.nodes, network.groups)

            def published():
                """On a busy machine a poll may be late, which spoils an interval this short."""
                assert daemon.process.poll() is None, daemon.log.read_text()
                received = None if messages.empty() else assembler.add(messages.get())
                return received if received and np.allclose(sums(received.tm), sums(TRUTH), rtol=0.05) else None

            received = wait_until(published)
            start = f'{{"start": {received.summary["start"]},'
            lines = wait_until(lambda: totals.exists() and re.findall(f"{start}.*\n", totals.read_text()))
    assert received.summary["estimator"] == "edtmsr-plus"
    assert json.loads(lines[0])["nodes"]["NO"]["sent_bps"] == pytest.approx(received.tm[2].sum(), rel=1e-3)
