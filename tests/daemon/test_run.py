"""How `tmsrd run` starts and reloads. tests/faults has the rest."""

import signal
import socket
import subprocess
import sys
from pathlib import Path
from threading import Event

import pytest
import yaml
from brokers import PATIENCE_S, wait_until

from tmsrd.config import load_config
from tmsrd.daemon.changes import plan_of
from tmsrd.daemon.estimation import Estimation
from tmsrd.demo.daemon import running_daemon
from tmsrd.demo.ports import free_port
from tmsrd.readings import Readings
from tmsrd.store import Store


@pytest.fixture
def silent_port():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as device:
        device.bind(("127.0.0.1", 0))
        yield device.getsockname()[1]


@pytest.fixture
def config(tmp_path, silent_port):
    counter = {"oid": "1.3.6.1.4.1.32473.1.0", "src": "ams", "dst": "par"}
    device = {"host": "127.0.0.1", "port": silent_port, "community": {"file": "secret"}, "counters": [counter]}
    settings = {
        "interval": "1m",
        "state_dir": "state",
        "network": {"nodes": {"ams": {}, "par": {}}},
        "collectors": {"snmp": {"devices": [device]}},
        "estimator": {"use": "gravity"},
        "plugins": {"mqtt": {"url": f"mqtt://127.0.0.1:{silent_port}"}},
    }
    (tmp_path / "secret").write_text("sesame")
    (tmp_path / "tmsrd.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "tmsrd.yaml"


def run(config):
    command = [sys.executable, "-P", "-m", "tmsrd", "run", "-c", config]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)


def test_a_stop_does_not_wait_for_the_history_to_load(config, monkeypatch):
    stopping, loaded, config = Event(), [], load_config(config)

    def history(_store, until):
        for start in range(0, until, 60):
            loaded.append(start)
            if len(loaded) == 3:
                stopping.set()
            yield Readings.of(start, [0], 1, 1e6)

    monkeypatch.setattr(Store, "history", history)
    with Store(config.state_dir, config.site) as store:
        Estimation(config, lambda: None, stopping).remember(store, until=6000)
    assert len(loaded) == 3


ALL = {"collectors", "plugins", "estimation"}
CHANGES = {
    "a comment": ("tmsrd.yaml", "interval:", "# later\ninterval:", set()),
    "the same, written otherwise": ("tmsrd.yaml", "1m", "60s", set()),
    "the retention": ("tmsrd.yaml", "interval:", "retention: {sums: 1d}\ninterval:", set()),
    "a rotated secret": ("secret", "sesame", "open", {"collectors"}),
    "the broker": ("tmsrd.yaml", "mqtt://", "mqtts://", {"plugins"}),
    "the estimator": ("tmsrd.yaml", "gravity", "shares", {"estimation"}),
    "a prefix": ("tmsrd.yaml", "ams: {}", "ams: {prefixes: [10.0.0.0/8]}", {"collectors", "plugins"}),
    "the order of the nodes": ("tmsrd.yaml", "ams: {}\n    par: {}", "par: {}\n    ams: {}", ALL),
    "the interval": ("tmsrd.yaml", "1m", "5m", ALL),
}


@pytest.mark.parametrize("case", CHANGES)
def test_a_reload_touches_only_the_parts_that_depend_on_what_changed(config, case):
    name, old, new, touched = CHANGES[case]
    before, path = plan_of(load_config(config)), config.with_name(name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    after = plan_of(load_config(config))
    assert {part for part in ALL if getattr(before, part) != getattr(after, part)} == touched


def socket_on(port):
    """The inode of the UDP socket that is bound to this loopback port."""
    lines = [line.split() for line in Path("/proc/net/udp").read_text().splitlines()]
    return next((line[9] for line in lines if line[1] == f"0100007F:{port:04X}"), None)


def test_a_collecting_daemon_needs_no_torch_and_keeps_its_listener_through_reloads(config, silent_port):
    port, settings = free_port(socket.SOCK_DGRAM), yaml.safe_load(config.read_text())
    flow = {"listen": [f"127.0.0.1:{port}"], "exporters": [{"address": "127.0.0.1", "covers": "*"}]}
    nodes = {"ams": {"prefixes": ["10.0.0.0/24"]}, "par": {"prefixes": ["10.0.1.0/24"]}}
    settings |= {"collectors": {"flow": flow}, "network": {"nodes": nodes}, "estimator": {"use": "none"}}
    config.write_text(yaml.safe_dump(settings))

    def reload(outcome):
        config.write_text(yaml.safe_dump(settings))
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: outcome in daemon.log.read_text())

    with running_daemon(config) as daemon:
        wait_until(lambda: "ready: " in daemon.log.read_text())
        listener = socket_on(port)
        flow["active_timeout"] = 20
        reload("reloaded: each interval of 60 s closes 26.0 s after")
        assert socket_on(port) == listener is not None
        flow["listen"] = [f"127.0.0.1:{silent_port}"]
        reload("going on as before")
        assert "the old config keeps running: collector flow: " in daemon.log.read_text()
        assert socket_on(port)
        assert "libtorch" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()


def test_a_collector_and_a_plugin_that_cannot_start_hold_up_nothing_and_are_tried_again(config):
    port, settings = free_port(socket.SOCK_DGRAM), yaml.safe_load(config.read_text())
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", port))
        http = tcp.getsockname()
        exporters = [{"address": "127.0.0.1", "covers": "*"}]
        settings["collectors"]["flow"] = {"listen": [f"127.0.0.1:{port}"], "exporters": exporters}
        settings["plugins"]["prometheus"] = {"listen": http[1]}
        settings["network"]["nodes"] = {"ams": {"prefixes": ["10.0.0.0/24"]}, "par": {"prefixes": ["10.0.1.0/24"]}}
        config.write_text(yaml.safe_dump(settings | {"estimator": {"use": "none"}}))
        with running_daemon(config) as daemon:
            wait_until(lambda: "ready: " in daemon.log.read_text())
            assert "collector flow: " in daemon.log.read_text()
            assert "plugin prometheus: " in daemon.log.read_text()
            tcp.close()
            udp.close()
            wait_until(lambda: socket_on(port) and is_listening(http))


def is_listening(address):
    with socket.socket() as client:
        return client.connect_ex(address) == 0


FAILED_STARTS = {
    "no collector": (lambda port: {"collectors": {}}, 78, "collectors: the daemon has nothing to collect"),
    "no model": (lambda port: {"estimator": {"use": "edtmsr"}}, 78, "edtmsr needs a trained model"),
    "no room": (lambda port: {"retention": {"max_size": "1MB"}}, 78, "max_size: is too small"),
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
