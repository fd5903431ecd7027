"""One daemon with every kind of secret, some of them wrong, and with --debug: what it tells, and what it doesn't."""

import base64
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml
from brokers import Mosquitto, wait_until
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from tmsrd.cli import main
from tmsrd.demo.ports import free_port
from tmsrd.federation.keys import new_key, public_word
from tmsrd.health.gauges import Gauges
from tmsrd.simulator.snmp_agent import Agent, serving
from tmsrd.simulator.snmp_routers import interface

ROOT = Path(__file__).parents[2]
MARK = "hush7hush"  # in every password
KEY = new_key()


def leaks(text):
    body = KEY.splitlines()[1]
    forms = MARK, MARK.encode().hex(), MARK.encode().hex(" "), body[-40:], base64.b64decode(body)[-32:].hex()
    return [line for line in text.splitlines() if any(form.lower() in line.lower() for form in forms)]


def tmsrd(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments), "--debug"]).output


def get(port, path):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}", timeout=60) as response:
        return response.read().decode()


def settings(good, deaf, broker, ports):
    def device(agent, node, **keys):
        common = {"host": "127.0.0.1", "port": agent.port, "timeout": 0.5, "retries": 0, "refresh": 0}
        return common | {"counters": [{"interface": "e0", "edge_of": node}]} | keys

    devices = [
        device(good, "a", community={"file": "community"}),
        device(deaf, "b", community=f"wrong-{MARK}"),
        device(deaf, "c", user="monitor", auth_password=f"auth-{MARK}", privacy_password=f"privacy-{MARK}"),
    ]
    flow = {"listen": [f"127.0.0.1:{ports.flow}"], "active_timeout": 0}
    refused = broker.section("tmsrd") | {"password": f"wrong-{MARK}"}
    peers = {"one": public_word(KEY), "two": public_word(new_key())}
    return {
        "interval": 2,
        "state_dir": "state",
        "network": {"nodes": {"a": {}, "b": {}, "c": {}, "d": {"prefixes": ["10.0.0.0/8"]}}},
        "collectors": {
            "snmp": {"devices": devices},
            "flow": flow | {"exporters": [{"address": "127.0.0.1", "covers": "d"}]},
            "mqtt": broker.section("tmsrd") | {"senders": ["edge"], "wait": 1},
        },
        "plugins": {"mqtt": refused, "prometheus": {"listen": ports.metrics}, "web": {"listen": ports.web}},
        "federation": {"name": "club", "key": KEY, "peers": peers, "broker": broker.section("tmsrd")},
    }


@pytest.fixture
def daemon(tmp_path, program):
    ports = SimpleNamespace(metrics=free_port(), web=free_port(), flow=free_port(socket.SOCK_DGRAM))
    good = Agent(interface(1, "e0", lambda now: now * 1e6, lambda now: now * 1e6), community=f"right-{MARK}")
    deaf, config, log = Agent(), tmp_path / "tmsrd.yaml", tmp_path / "log"
    (tmp_path / "community").write_text(good.community)
    with ExitStack() as stack:
        stack.enter_context(serving([good, deaf]))
        broker = stack.enter_context(Mosquitto(program, tmp_path, passwords={"tmsrd": f"right-{MARK}"}))
        config.write_text(yaml.safe_dump(settings(good, deaf, broker, ports)))
        command = [sys.executable, "-P", "-m", "tmsrd", "run", "-c", config, "--debug"]
        process = stack.enter_context(subprocess.Popen(command, stderr=stack.enter_context(log.open("w"))))
        stack.callback(process.terminate)
        wait_until(lambda: process.poll() is not None or " estimated " in log.read_text())
        assert process.poll() is None, log.read_text()
        yield SimpleNamespace(process=process, config=config, log=log, ports=ports, deaf=deaf)


def test_it_says_what_is_wrong_and_gives_no_secret_away(daemon, program):
    def status():
        return " ".join(tmsrd("status", "-c", daemon.config, "--all").split())

    expected = [f"port {daemon.deaf.port}: doesn't answer", "flows of 127.0.0.1: ", "publish broker", "1 of 2 peers"]
    wait_until(lambda: all(words in status() for words in expected))
    wait_until(lambda: "tmsrd is degraded" in status())
    scrape = get(daemon.ports.metrics, "/metrics")
    gauges = Gauges(text_string_to_metric_families(scrape))
    assert sorted(gauges.by("device", "tmsrd_snmp_device_up").values())[0] == 0
    assert gauges.by("exporter", "tmsrd_flow_exporter_up") == {"127.0.0.1": 0}
    assert gauges.by("stage", "tmsrd_problems")["publish"] >= 1
    subprocess.run([program("promtool"), "check", "metrics"], input=scrape, text=True, check=True)

    # Each name that is judged, alerted on or documented is one that this daemon declares.
    readers = [ROOT / "etc/alerts.yaml", ROOT / "docs/monitoring.md", *ROOT.glob("tmsrd/health/[fv]*.py")]
    used = {name for path in readers for name in re.findall(r"\btmsrd_[a-z_]+", path.read_text())}
    assert used - set(re.findall(r"^# TYPE (\w+)", scrape, re.MULTILINE)) == set()
    # increase() sees a counter's first step only if it was there at zero.
    assert all(gauges.samples[name] for name in re.findall(r"increase\((\w+)", readers[0].read_text()))

    told = [scrape, get(daemon.ports.web, "/api/status"), tmsrd("check", "-c", daemon.config)]
    assert "is valid" in told[-1]
    daemon.config.write_text(daemon.config.read_text().replace(f"auth-{MARK}", f"[auth-{MARK}]"))
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reload: it was refused" in status())
    told += [status(), tmsrd("status", "-c", daemon.config, "--json")]
    daemon.process.terminate()
    assert daemon.process.wait(120) == 0
    files = [daemon.log, *(path for path in daemon.config.with_name("state").rglob("*") if path.is_file())]
    assert leaks("\n".join([*told, *(path.read_text("latin-1") for path in files)])) == []


SNMP = "collectors: {snmp: {devices: [{host: 127.0.0.1, counters: [{interface: e0, edge_of: a}], %s}]}}"
MISTAKES = {
    "a list": SNMP % f"community: [{MARK}]",
    "a mapping": SNMP % f"community: {{value: {MARK}}}",
    "a misspelt key": SNMP % f"comunity: {MARK}",
    "no space after the colon": SNMP % f"community:{MARK}",
    "a comma in the secret": SNMP % f"community: abc,{MARK}",
    "a star first": SNMP % f"community: *{MARK}",
    "an exclamation mark first": SNMP % f"community: !{MARK} ",
    "an open quote": SNMP % f'community: "{MARK}',
    "a key given twice": SNMP % f"community: {MARK}, community: {MARK}",
    "a community with a user": SNMP % f"community: {MARK}, user: u, auth_password: {MARK}",
    "a password for a protocol": SNMP % f"user: u, auth: {MARK}",
    "a password in the URL": f"plugins: {{mqtt: {{url: 'mqtt://user:{MARK}@127.0.0.1'}}}}",
    "a password in a bad URL": f"plugins: {{mqtt: {{url: 'http://user:{MARK}@127.0.0.1:x'}}}}",
    "a password with no user": f"plugins: {{mqtt: {{url: 'mqtt://127.0.0.1', password: {MARK}}}}}",
    "a private key for a public one": yaml.safe_dump(
        {"federation": {"name": "n", "key": KEY, "peers": {"a": KEY, "b": KEY}, "broker": {"url": "mqtt://127.0.0.1"}}}
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_near_a_secret_does_not_quote_it(tmp_path, name):
    config = tmp_path / "tmsrd.yaml"
    config.write_text("interval: 5m\nnetwork: {nodes: {a: , b: }}\n" + MISTAKES[name])
    output = tmsrd("check", "-c", config)
    assert f"Error: {config}" in output
    assert leaks(output) == []
