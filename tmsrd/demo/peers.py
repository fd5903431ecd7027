"""Sets up a federation's daemons on loopback. Each has a key, a stored past, and a router that exports flows."""

import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tmsrd.components import Site
from tmsrd.config import load_config
from tmsrd.demo.playback import SAMPLE_EVERY, Playback
from tmsrd.demo.ports import free_port
from tmsrd.demo.rig import INTERVAL_S, broker_section, flow_section, network_section
from tmsrd.demo.scenario import Scenario
from tmsrd.estimation.evidence import gather
from tmsrd.federation.keys import new_key, public_word
from tmsrd.readings import Readings
from tmsrd.simulator.flow import FlowExporter
from tmsrd.store import Store
from tmsrd.store.imports import add_import
from tmsrd.withholding import sums_from

NAMES = ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel")


@dataclass(frozen=True, eq=False)
class Peer:
    site: Site
    scenario: Scenario
    config: Path
    flow_port: int

    @property
    def state_dir(self) -> Path:
        return self.config.with_name("state")

    @contextmanager
    def exporting(self, *, samples: bool = True) -> Iterator[Playback]:
        playback = Playback(self.scenario.traffic, INTERVAL_S, samples=samples)
        with FlowExporter(self.site.network, ("127.0.0.1", self.flow_port)) as router, playback.exporting(router):
            yield playback


def set_up(
    scenarios: Sequence[Scenario], folder: Path, broker_port: int, federation: Callable[[str], dict[str, Any]]
) -> list[Peer]:
    """`federation` gives a peer's section, but for the keys. Estimates go to the broker on `broker_port`."""
    keys = {name: new_key() for name in NAMES[: len(scenarios)]}
    trust = {"key": {"file": "federation.key"}, "peers": {name: public_word(key) for name, key in keys.items()}}
    peers = []
    for (name, key), scenario in zip(keys.items(), scenarios, strict=True):
        path, flow_port = folder / name / "tmsrd.yaml", free_port(socket.SOCK_DGRAM)
        config = {
            "name": name,
            "interval": INTERVAL_S,
            "state_dir": "state",
            "network": network_section(scenario.network),
            "collectors": {"flow": flow_section(flow_port)},
            "estimator": {"tuning": {"enabled": False}},
            "plugins": {"mqtt": broker_section(broker_port)},
            "federation": federation(name) | trust,
        }
        path.parent.mkdir(0o700)
        path.with_name("federation.key").write_text(key)
        path.write_text(yaml.safe_dump(config, sort_keys=False))
        peers.append(Peer(load_config(path, components=False).site, scenario, path, flow_port))
        _import_past(peers[-1])
    return peers


def _import_past(peer: Peer) -> None:
    """It ends now, as if another tool had been measuring until the daemon took over."""
    past = () if peer.scenario.past is None else peer.scenario.past
    first = (int(time.time()) // INTERVAL_S - len(past)) * INTERVAL_S
    history = []
    for index, tm in enumerate(past):
        pairs = Readings.of_matrix(first + index * INTERVAL_S, tm.astype(float))
        sums = sums_from(gather(pairs, peer.site.network), ["groups"])
        history.append(sums if index % SAMPLE_EVERY else Readings.join([sums, pairs]))
    peer.state_dir.mkdir(0o700)
    with Store(peer.state_dir, peer.site) as store:
        add_import(store, history, max_bytes=sys.maxsize)
