"""Runs the daemon with an example config from etc/, against simulated devices and Mosquitto, all on loopback."""

import json
import socket
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from brokers import PATIENCE_S, mosquitto

from tmsrd.config import load_config
from tmsrd.demo.daemon import running_daemon
from tmsrd.demo.ports import free_port
from tmsrd.demo.subscriber import subscription
from tmsrd.simulator.flow import FlowExporter
from tmsrd.simulator.snmp_agent import Agent, serving
from tmsrd.simulator.snmp_routers import interface

ETC = Path(__file__).parents[1] / "etc"
INTERVAL_S, SLICE_S, SAMPLING_RATE = 2, 0.25, 4096


@dataclass
class Port:
    name: str
    received_bps: float
    sent_bps: float
    description: str = ""


@dataclass
class Export:
    """What an exporter, by its place in the config, samples on one ingress port."""

    exporter: int
    protocol: str
    interface: int
    tm: np.ndarray


@dataclass
class Published:
    summary: dict
    tm: np.ndarray
    measured: np.ndarray
    validated: np.ndarray
    has_error: np.ndarray


def example(name):
    """The example's network, and steady traffic on it of about 100 sampled packets a pair in each interval."""
    network = load_config(ETC / f"{name}.yaml", components=False).site.network
    return network, np.random.default_rng(1).uniform(0.4e9, 3e9, network.possible.shape) * network.possible


class Run:
    def __init__(self, senders, messages, daemon):
        self.published, self.silent = [], set()
        self._senders, self._messages, self._daemon = senders, messages, daemon
        self._sent_until, self._rows = time.time(), None

    def until(self, condition):
        """Export flows, from all but the `silent` exporters, until an estimate meets the condition."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            if time.monotonic() > deadline or self._daemon.process.poll() is not None:
                raise self._daemon.failure("The awaited estimate never came.")
            time.sleep(SLICE_S)
            start, self._sent_until = self._sent_until, time.time()
            for export, sender in self._senders:
                if export.exporter not in self.silent:
                    sender.send(export.tm, start, self._sent_until)
            while not self._messages.empty():
                if self._take(self._messages.get()) and condition(self.published[-1]):
                    return self.published[-1]

    def _take(self, message):
        if "/matrix/" in message.topic:
            self._rows = json.loads(message.payload)["rows"]
        if not message.topic.endswith("/summary"):
            return False
        columns = [[row[key] for row in self._rows] for key in ("bps", "measured", "validated")]
        has_error = [row["recent_error"] is not None for row in self._rows]
        self.published.append(Published(json.loads(message.payload), *map(np.array, [*columns, has_error])))
        return True


def _agent(ports):
    began, objects = time.time(), {}
    for index, port in enumerate(ports, 1):
        counters = [lambda now, bps=bps: (now - began) * bps / 8 for bps in (port.received_bps, port.sent_bps)]
        objects |= interface(index, port.name, *counters, port.description)
    return Agent(objects)


@contextmanager
def running_example(name, ports, exports, program, folder):
    """`ports` are by host, without its domain. Only the config's addresses and times are changed."""
    config = yaml.safe_load((ETC / f"{name}.yaml").read_text("utf-8"))
    network, agents = example(name)[0], {host: _agent(own) for host, own in ports.items()}
    broker_port, flow_port = free_port(), free_port(socket.SOCK_DGRAM)
    with ExitStack() as stack:
        stack.enter_context(serving(list(agents.values())))
        for device in config["collectors"]["snmp"]["devices"]:
            device |= {"host": "127.0.0.1", "port": agents[device["host"].split(".")[0]].port, "refresh": "0s"}
        if flow := config["collectors"].get("flow"):
            flow |= {"listen": [f"127.0.0.1:{flow_port}"], "active_timeout": "1s"}
            for number, exporter in enumerate(flow["exporters"]):
                exporter["address"] = f"127.0.0.{2 + number}"
        config["plugins"]["mqtt"]["url"] = f"mqtt://127.0.0.1:{broker_port}"
        text = yaml.safe_dump(config | {"interval": f"{INTERVAL_S}s", "state_dir": "state"}, sort_keys=False)
        assert "example" not in text
        (folder / "tmsrd.yaml").write_text(text)
        (folder / "secrets").mkdir(exist_ok=True)
        (folder / "secrets/snmp-community").write_text("public\n")

        senders = []
        for seed, export in enumerate(exports):
            settings = {"source": f"127.0.0.{2 + export.exporter}", "protocol": export.protocol, "seed": seed}
            settings |= {"interface": export.interface, "sampling_rate": SAMPLING_RATE}
            senders.append((export, stack.enter_context(FlowExporter(network, ("127.0.0.1", flow_port), **settings))))
        stack.enter_context(mosquitto(program, folder, broker_port))
        messages = stack.enter_context(subscription(broker_port))
        daemon = stack.enter_context(running_daemon(folder / "tmsrd.yaml"))
        yield Run(senders, messages, daemon)
    assert "Traceback" not in daemon.log.read_text()
