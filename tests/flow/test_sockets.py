"""The collector on real sockets, and the daemon with softflowd as its exporter."""

import select
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from ipaddress import ip_address

import pytest
from brokers import wait_until
from flow_datagrams import data, ethernet, flow, ip_packet, message, shorts, template, write_frames
from flow_rig import A, B, C, D, E, octets_by_name, pairs, write_config

from tmsrd.collectors.flow import listen
from tmsrd.collectors.flow.config import Endpoint
from tmsrd.components import Channel
from tmsrd.config import load_config
from tmsrd.demo.daemon import running_daemon
from tmsrd.demo.ports import free_port
from tmsrd.errors import TmsrdError
from tmsrd.store import Store


@pytest.fixture
def port():
    return free_port(socket.SOCK_DGRAM)


def sender(host):
    own = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    own.bind((host, 0))
    return own


@pytest.mark.parametrize("many_at_once", [True, False])
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_datagrams_of_any_size_arrive_with_their_senders(port, host, many_at_once):
    payloads, found = [b"", b"a", bytes(range(250)) * 260, b"bc"], []
    with listen.listening([Endpoint(ip_address(host), port)], 0.05) as listener, sender(host) as own:
        listener._recvmmsg = listener._recvmmsg if many_at_once else None
        for payload in payloads:
            own.sendto(payload, (host, port))
        while len(found) < len(payloads):
            if (received := listener.received.get(timeout=30)).chunks:
                batch, senders = received.batch()
                found += map(batch.octets, batch.start, batch.stop)
                assert senders == [(ip_address(host), own.getsockname()[1])]
    assert found == payloads


def test_the_kernels_drops_are_counted(port):
    with sender("127.0.0.1") as receiver, sender("127.0.0.1") as own:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        receiver.setblocking(False)
        for _ in range(100):
            own.sendto(bytes(1000), receiver.getsockname())
        listener = listen.Listener([receiver])
        assert 0 < listener.drops() == 100 - len(listener._read(receiver).names)


def test_a_port_in_use(tmp_path):
    with sender("127.0.0.1") as taken:
        endpoint = Endpoint(ip_address("127.0.0.1"), taken.getsockname()[1])
        with pytest.raises(TmsrdError, match=f"cannot listen for flows on {endpoint}"), listen.listening([endpoint], 1):
            pass


@contextmanager
def running(collector, saves, emitted):
    ready, stop = threading.Event(), threading.Event()
    channel = Channel(ready.set, emitted.append, stop, saves[-1], saves.append)
    thread = threading.Thread(target=collector.run, args=(channel,))
    thread.start()
    try:
        assert ready.wait(60)
        yield
    finally:
        stop.set()
        thread.join()


def test_a_template_from_before_a_restart_is_used(tmp_path, port):
    section = {
        "listen": [f"127.0.0.1:{port}"],
        "active_timeout": 3,
        "exporters": [{"address": "127.0.0.1", "covers": "a"}],
    }
    config = load_config(write_config(tmp_path, {"flow": section}, interval=1))
    saves, emitted = [b""], []

    def record(start):
        return flow(A, C, 1000, (150, 4, start), (151, 4, start + 1))

    with sender("127.0.0.1") as own:
        with running(config.collectors["flow"], saves, emitted):
            own.sendto(message(10, template(10, record(0)), time=int(time.time())), ("127.0.0.1", port))
            wait_until(lambda: b"[150, 4]" in saves[-1])
        with running(config.collectors["flow"], saves, emitted):
            start = int(time.time()) + 1
            own.sendto(message(10, data(record(start)), time=start), ("127.0.0.1", port))
            wait_until(lambda: emitted)
    assert octets_by_name(emitted[0], config.site.network, 1) == ({"a>c": 1000}, pairs("a"))


def test_softflowd_exports_known_traffic_to_the_daemon(tmp_path, program, port):
    """Each flow is 61 packets over six seconds, of which the interval under test is the middle two.

    Each run is a router of its own. softflowd cannot choose its source address, so two runs are relayed.
    """
    exporters = [{"address": f"127.0.0.{host}", "covers": "a"} for host in (1, 2, 3)]
    exporters.append({"address": "::1", "covers": "b"})
    relays = [sender("127.0.0.2"), sender("127.0.0.3")]
    via = [":".join(map(str, relay.getsockname())) for relay in relays]
    section = {"listen": [f"127.0.0.1:{port}", f"[::1]:{port}"], "active_timeout": 14, "exporters": exporters}
    path = write_config(tmp_path, {"flow": section}, interval=2)
    path.write_text(path.read_text() + "estimator: {use: gravity}\n")
    config = load_config(path)
    runs = [
        (["-v5", f"-n{via[0]}"], [(A, B, 300)]),
        (["-v9", f"-n127.0.0.1:{port}"], [(A, D, 600), ("2001:db8:a::1", "2001:db8:c::1", 900)]),
        (["-v10", f"-n{via[1]}"], [(A, E, 1200)]),
        (["-v10", "-b", "-Amilli", f"-n[::1]:{port}"], [(B, C, 150), (C, B, 1500)]),
    ]

    def stored():
        with Store(config.state_dir, config.site, read_only=True) as store:
            return store.readings(start) if start in store.starts(start, start + 1) else None

    with running_daemon(path) as daemon, relays[0], relays[1]:
        wait_until(lambda: "ready" in daemon.log.read_text())
        start = int(time.time()) // 2 * 2 + 2
        time.sleep(start + 8 - time.time())  # any sooner, and flows as long as these might still be in its cache
        for arguments, flows in runs:
            frames = [
                (start - 2 + tenth / 10, ethernet(ip_packet(*ends, size, shorts(9, 9, 8, 0) + bytes(size), 17)[:size]))
                for tenth in range(61)
                for *ends, size in flows
            ]
            capture = write_frames(tmp_path / "traffic.pcap", frames)
            command = [program("softflowd"), "-d", "-6", "-r", capture.name, "-c", "none", "-p", "pid", *arguments]
            subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=60)
        for relay in relays:
            while select.select([relay], [], [], 0.2)[0]:
                relay.sendto(relay.recv(65535), ("127.0.0.1", port))
        wait_until(stored)
    octets = {
        name: size * 61 / 3 for name, size in {"a>b": 300, "a>d": 600, "a>c": 900, "a>e": 1200, "b>c": 150}.items()
    }
    assert octets_by_name(stored(), config.site.network, 2) == (pytest.approx(octets, rel=0.001), pairs("ab"))
