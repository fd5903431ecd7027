"""`tmsrd check --probe`, against agents, exporters and a broker on loopback."""

import socket
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import yaml
from brokers import Mosquitto
from pysnmp.proto.rfc1902 import Counter32
from setup_rig import COMMUNITY, router, tmsrd
from snmp_rig import free_port

from tmsrd.collectors.flow import probe as flow_probe
from tmsrd.federation.keys import new_key, public_word
from tmsrd.network import Network
from tmsrd.readings import Readings
from tmsrd.setup.coverage import coverage_of
from tmsrd.simulator.snmp_agent import serving

NETWORK = {
    "nodes": {
        name: {"group": "west" if name < "c" else "east", "prefixes": [f"192.0.2.{64 * n}/26"]}
        for n, name in enumerate("abc")
    },
    "links": [{"between": ["a", "b"]}, {"between": ["b", "c"]}],
}


def probe(code, **sections):
    Path("c.yaml").write_text(yaml.safe_dump({"interval": "5m", "network": NETWORK} | sections))
    return [" ".join(line.split()) for line in tmsrd("check", "--probe", "-c", "c.yaml", code=code).splitlines()]


def line(lines, *parts):
    (found,) = (one for one in lines if all(part in one for part in parts))
    return found


def device(port, *counters):
    return {"host": "127.0.0.1", "port": port, "community": COMMUNITY, "timeout": 20, "counters": list(counters)}


def test_what_devices_and_a_broker_will_give(program, tmp_path):
    a, b, dead = router("a", "e1", "e2", "vlan1", "f1", "up"), router("b", "e1"), free_port()
    b.objects[(1, 3, 6, 1, 9, 0)] = Counter32(1)
    with serving([a, b]), Mosquitto(program, tmp_path) as broker:
        devices = [
            device(a.port, {"interface": ["e*", "v*"], "edge_of": "a"}, {"interface": "up", "link": ["a", "b"]}),
            device(b.port, {"interface": "e11", "edge_of": "b"}, {"oid": "1.3.6.1.9.0", "src": "west", "dst": "east"}),
            device(dead, {"interface": "e1", "edge_of": "c"}),
        ]
        lines = probe(1, collectors={"snmp": {"devices": devices}}, plugins={"mqtt": {"url": broker.url}})
    assert line(lines, f"port {a.port}: answers").startswith("ok")
    assert line(lines, "edge ports of a include vlan1,").startswith("note")
    assert line(lines, "in no total or link: f1.").startswith("note")
    assert line(lines, "b -> *, * -> b", "Did you mean 'e1'?").startswith("FAILED")
    assert line(lines, "west -> east:", "has 32 bits").startswith("FAILED")
    assert line(lines, f"port {dead}: can't be reached").startswith("FAILED")
    assert line(lines, "connected with MQTT").startswith("ok mqtt: broker")
    assert {"totals sent 1 of 3; missing: b, c", "link loads 2 of 4; missing: b -> c, c -> b"} < set(lines)
    assert line(lines, "1. Mend")
    assert line(lines, "3. Count the edge ports of b, c")


def test_the_federations_broker_is_tried(program, tmp_path):
    pytest.importorskip("flwr")
    keys = {name: new_key() for name in ("one", "two")}
    section = {"name": "club", "key": keys["one"], "peers": {name: public_word(key) for name, key in keys.items()}}
    with Mosquitto(program, tmp_path) as broker:
        lines = probe(0, federation=section | {"broker": {"url": broker.url}})
    assert line(lines, "ok federation: broker 127.0.0.1", "connected")
    assert line(lines, "federation club, as one among 2 peers")


def test_a_broker_that_is_away_fails():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        lines = probe(1, plugins={"mqtt": {"url": f"mqtt://127.0.0.1:{unused.getsockname()[1]}"}})
    assert line(lines, "FAILED mqtt: broker 127.0.0.1")
    assert line(lines, "1. Count the edge ports of a, b, c")


@pytest.mark.parametrize(("exported", "code", "rows"), [([500, 501], 0, "1 of 3; missing: b, c"), ([500], 1, "0 of 3")])
def test_export_is_compared_with_the_ports_behind_a_pattern(monkeypatch, exported, code, rows):
    monkeypatch.setattr(flow_probe, "LISTEN_S", 0)
    agent = router("a", "e1", "e2", {"name": "e3", "up": False})
    exporter = {"address": "127.0.0.1", "covers": "a", "edge_interfaces": exported}
    flow = {"listen": [f"127.0.0.1:{free_port()}"], "exporters": [exporter]}
    with serving([agent]):
        snmp = {"devices": [device(agent.port, {"interface": "e*", "edge_of": "a"})]}
        lines = probe(code, collectors={"flow": flow, "snmp": snmp})
    assert f"sampled rows {rows}" in lines
    assert line(lines, "note flow: 127.0.0.1: nothing came")
    assert sum("has 2 edge ports (e1, e2)" in one for one in lines) == code


def test_exporters_are_listened_for(monkeypatch):
    port, listening = free_port(), flow_probe.listening

    @contextmanager
    def with_datagrams(*arguments):
        with listening(*arguments) as listener:
            for source in ("127.0.0.9", "127.0.0.1"):
                with socket.socket(type=socket.SOCK_DGRAM) as exporter:
                    exporter.bind((source, 0))
                    exporter.sendto(bytes(24), ("127.0.0.1", port))
            yield listener

    monkeypatch.setattr(flow_probe, "listening", with_datagrams)
    flow = {"listen": [f"127.0.0.1:{port}"], "exporters": [{"address": "127.0.0.1", "covers": "*"}]}
    lines = probe(0, collectors={"flow": flow})
    assert {"ok flow: 127.0.0.1: sending", "LR cells 4 of 4", "sampled rows 3 of 3", "measured pairs 9"} < set(lines)
    assert line(lines, "127.0.0.9: sending, but not under `exporters`")


def test_a_cell_that_cannot_have_traffic_is_not_asked_for():
    network = Network(("a", "b", "c"), ("west", "west", "c"), self_traffic=False)
    assert str(coverage_of([], network).cells) == "0 of 3"
    whole = coverage_of([Readings.of_matrix(0, np.ones((3, 3)))], network)
    assert (str(whole.cells), whole.pairs, len(list(whole.advice()))) == ("3 of 3", 6, 1)
