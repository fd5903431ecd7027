"""Connects the demo's parts on loopback: routers, the daemon, a broker and a subscriber."""

import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray
from paho.mqtt.client import MQTTMessage

from tmsrd.config import load_config
from tmsrd.demo.daemon import Daemon, running_daemon
from tmsrd.demo.playback import Playback
from tmsrd.demo.ports import free_port
from tmsrd.demo.scenario import Scenario
from tmsrd.demo.subscriber import Assembler, Received, subscription
from tmsrd.network import Network
from tmsrd.simulator.flow import FlowExporter, address_plan
from tmsrd.simulator.snmp_routers import SimulatedRouters

NAME = "demo"
INTERVAL_S = 1
PATIENCE_S = 120


@dataclass(frozen=True, eq=False)
class Outcome:
    position: int  # in the scenario's traffic
    truth: NDArray[np.floating]
    received: Received


@contextmanager
def playing(
    scenario: Scenario, estimator: dict[str, Any], broker_port: int, page_port: int, folder: Path
) -> Iterator[Iterator[Outcome]]:
    """Gives what the subscriber receives, for as long as it is asked. The daemon's files go in `folder`."""
    network, playback = scenario.network, Playback(scenario.traffic, INTERVAL_S)
    path, flow_port = folder / "tmsrd.yaml", free_port(socket.SOCK_DGRAM)
    with ExitStack() as stack:
        messages = stack.enter_context(subscription(broker_port))
        routers = stack.enter_context(SimulatedRouters(network, INTERVAL_S, playback.matrix_at))
        config = {
            "name": NAME,
            "interval": INTERVAL_S,
            "state_dir": "state",
            "network": network_section(network),
            "collectors": {"snmp": routers.config(cells=False), "flow": flow_section(flow_port)},
            "estimator": estimator | {"tuning": {"enabled": False}},
            "plugins": {"mqtt": broker_section(broker_port), "web": {"listen": f"127.0.0.1:{page_port}"}},
        }
        path.write_text(yaml.safe_dump(config, sort_keys=False))
        addressed = load_config(path, components=False).site.network
        exporter = stack.enter_context(FlowExporter(addressed, ("127.0.0.1", flow_port)))
        daemon = stack.enter_context(running_daemon(path))
        while next_message(messages, daemon).payload != b"online":
            pass
        stack.enter_context(playback.exporting(exporter))

        def outcomes() -> Iterator[Outcome]:
            assembler = Assembler(network.nodes, network.groups)
            while True:
                if received := assembler.add(next_message(messages, daemon)):
                    start = received.summary["start"]
                    if playback.position(start) >= 0:
                        yield Outcome(playback.position(start), playback.matrix_at(start), received)

        yield outcomes()


def network_section(network: Network) -> dict[str, Any]:
    """The nodes and groups, each with addresses. The links are left out, since the demo does not poll them."""
    plan = address_plan(network.nodes, network.group_names)
    nodes = zip(network.nodes, network.group_names, strict=True)
    return {
        "self_traffic": network.self_traffic,
        "nodes": {node: {"group": group, "prefixes": [plan[node]]} for node, group in nodes},
        "groups": {group: {"prefixes": [plan[group]]} for group in network.groups},
    }


def broker_section(port: int) -> dict[str, Any]:
    return {"url": f"mqtt://127.0.0.1:{port}", "version": "3.1.1"}  # all that amqtt speaks


def flow_section(port: int) -> dict[str, Any]:
    exporter = {"address": "127.0.0.1", "covers": "*"}
    return {"listen": [f"127.0.0.1:{port}"], "active_timeout": "1s", "exporters": [exporter]}


def next_message(messages: SimpleQueue[MQTTMessage], *daemons: Daemon) -> MQTTMessage:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        for daemon in daemons:
            if daemon.process.poll() is not None:
                raise daemon.failure("the daemon stopped.")
        with suppress(Empty):
            return messages.get(timeout=0.5)
    raise daemons[0].failure(f"the daemon published nothing for {PATIENCE_S} s.")
