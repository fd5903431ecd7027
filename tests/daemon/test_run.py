"""`tmsrd run` as a process, against net-snmp's snmpd and Mosquitto."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import ExitStack
from threading import Event

import numpy as np
import pytest
import yaml
from brokers import PATIENCE_S, mosquitto, topics_until, wait_until
from processes import descendants, is_running

from tmsrd.config import load_config
from tmsrd.daemon.wiring import running
from tmsrd.demo.daemon import running_daemon
from tmsrd.demo.ports import free_port
from tmsrd.demo.subscriber import Assembler, subscription
from tmsrd.readings import Readings
from tmsrd.store import Store

OID = "1.3.6.1.4.1.32473.1"
# snmpd's pass_persist protocol, for a counter of one octet a microsecond.
COUNTER = """
while read -r command; do
    if [ "$command" = PING ]; then echo PONG; continue; fi
    read -r oid || exit
    printf '%s\\ncounter64\\n%s\\n' "$oid" "$(date +%s%6N)"
done
"""
COUNTER_BPS = 8e6


@pytest.fixture(scope="module")
def snmpd_port(program, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("snmpd"), free_port(socket.SOCK_DGRAM)
    (folder / "counter.sh").write_text(COUNTER)
    (folder / "agent.conf").write_text(
        f"rocommunity sesame 127.0.0.1\npass_persist .{OID} /bin/sh {folder}/counter.sh\n"
    )
    command = [
        program("snmpd"),
        "-f",
        "-C",
        "-c",
        folder / "agent.conf",
        "-Lf",
        folder / "log",
        f"udp:127.0.0.1:{port}",
    ]
    with subprocess.Popen(command, env=os.environ | {"SNMP_PERSISTENT_DIR": str(folder), "MIBS": ""}) as snmpd:
        yield port
        snmpd.kill()


@pytest.fixture
def silent_port():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as device:
        device.bind(("127.0.0.1", 0))
        yield device.getsockname()[1]


@pytest.fixture
def broker_port():
    return free_port()


@pytest.fixture
def config(tmp_path, snmpd_port, silent_port, broker_port):
    def device(port, src, dst):
        counter = {"oid": f"{OID}.0", "src": src, "dst": dst}
        return {"host": "127.0.0.1", "port": port, "community": "sesame", "refresh": "0s", "counters": [counter]}

    settings = {
        "interval": "1s",
        "state_dir": "state",
        "network": {"nodes": {"ams": {"group": "west"}, "par": {"group": "west"}, "vie": {"group": "east"}}},
        "collectors": {"snmp": {"devices": [device(snmpd_port, "west", "east"), device(silent_port, "east", "west")]}},
        "estimator": {"use": "gravity"},
        "plugins": {"mqtt": {"url": f"mqtt://127.0.0.1:{broker_port}"}},
    }
    (tmp_path / "tmsrd.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "tmsrd.yaml"


def run(config):
    command = [sys.executable, "-P", "-m", "tmsrd", "run", "-c", config]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)


def test_from_snmpd_to_mosquitto_and_a_clean_stop(config, broker_port, program, tmp_path, monkeypatch):
    with ExitStack() as stack:
        systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(f"\0tmsrd-test-{os.getpid()}")
        systemd.settimeout(PATIENCE_S)
        stack.enter_context(mosquitto(program, tmp_path, broker_port))
        monkeypatch.setenv("NOTIFY_SOCKET", f"@tmsrd-test-{os.getpid()}")  # only now, or Mosquitto would use it too
        messages = stack.enter_context(subscription(broker_port))
        daemon = stack.enter_context(running_daemon(config))
        assert systemd.recv(99) == b"READY=1"

        assembler = Assembler(["ams", "par", "vie"], ["west", "east"])
        intervals = [list(map(assembler.add, topics_until(messages, "summary")))[-1] for _ in range(5)]
        assert np.median([received.coarse[0, 1] for received in intervals]) == pytest.approx(COUNTER_BPS, rel=0.2)
        for received in intervals:
            assert received.tm[:2, 2].sum() == pytest.approx(received.coarse[0, 1], rel=1e-3)
            assert np.isnan(received.coarse[1, 0]), "the silent device's cell is unknown, not zero"
            assert (received.tm[2, :2] > 0).all()

        second = run(config)
        assert (second.returncode, second.stderr.count("\n")) == (1, 1)
        assert "another tmsrd is using" in second.stderr
        assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (tmp_path / "state").rglob("*")} == {0}

        children = descendants(daemon.process.pid)
        daemon.process.send_signal(signal.SIGTERM)
        assert (systemd.recv(99), daemon.process.wait(PATIENCE_S)) == (b"STOPPING=1", 0)
        assert topics_until(messages, "status")[-1].payload == b"offline"
        wait_until(lambda: children and not any(map(is_running, children)))
    log = daemon.log.read_text()
    assert log.endswith("stopped\n")
    assert not any(word in log for word in ("ERROR", "Traceback", "sesame"))


def test_estimates_outlast_a_broker_that_is_down_and_a_daemon_that_is_killed(config, broker_port, program, tmp_path):
    with running_daemon(config) as daemon:
        wait_until(lambda: daemon.log.read_text().count("gravity estimated") >= 3)
        children = descendants(daemon.process.pid)
        daemon.process.kill()
    wait_until(lambda: children and not any(map(is_running, children)))
    with Store(tmp_path / "state", load_config(config).site, read_only=True) as store:
        collected = store.starts()

    with mosquitto(program, tmp_path, broker_port), subscription(broker_port) as messages:
        with running_daemon(config) as daemon:
            starts = [
                json.loads(topics_until(messages, "summary")[-1].payload)["start"] for _ in range(len(collected) + 1)
            ]
            daemon.process.kill()
        assert topics_until(messages, "status")[-1].payload == b"offline", "the last will"
    assert starts[:-1] == collected
    assert starts[-1] > collected[-1]


def test_a_stop_does_not_wait_for_the_history_to_load(config, monkeypatch):
    stopping, loaded = Event(), []

    def history(_store, until):
        for start in range(until - 100, until):
            loaded.append(start)
            if len(loaded) == 3:
                stopping.set()
            yield Readings.of(start, [0], 1, 1e6)

    monkeypatch.setattr(Store, "history", history)
    with running(load_config(config), stopping):
        assert len(loaded) == 3


FAILED_STARTS = {
    "no collector": (lambda port: {"collectors": {}}, 78, "collectors: the daemon has nothing to collect"),
    "no model": (lambda port: {"estimator": {"use": "edtmsr"}}, 78, "edtmsr needs a trained model"),
    "not a model": (lambda port: {"estimator": {"model": "tmsrd.yaml"}}, 1, "tmsrd.yaml"),
    "state in a file": (lambda port: {"state_dir": "tmsrd.yaml"}, 1, "cannot keep state in"),
    "port taken": (
        lambda port: {
            "collectors": {
                "flow": {"listen": [f"127.0.0.1:{port}"], "exporters": [{"address": "127.0.0.1", "covers": "ams"}]}
            },
            "network": {"nodes": {"ams": {"prefixes": ["10.0.0.0/24"]}, "par": {"prefixes": ["10.0.1.0/24"]}}},
        },
        1,
        "collector flow: ",
    ),
}


@pytest.mark.parametrize("case", FAILED_STARTS)
def test_a_failed_start_is_explained(case, config, silent_port):
    change, code, message = FAILED_STARTS[case]
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | change(silent_port)))
    result = run(config)  # this returns only once every child has let go of stderr
    assert result.returncode == code
    assert message in result.stderr.splitlines()[-1]
    assert not any(word in result.stderr for word in ("Traceback", "unexpected"))
