"""The `capture` collector, on files and on the loopback interface."""

import socket
import subprocess
import threading
import time

import pytest
from flow_datagrams import NOW, ethernet, ip_packet, shorts, words, write_frames
from flow_rig import NETWORK, A, B, C, D, octets_by_name, write_config

from tmsrd.collectors.capture.live import Backlog
from tmsrd.collectors.capture.packets import BUFFERED_FRAMES, Packet
from tmsrd.collectors.capture.tally import Tally
from tmsrd.components import Channel
from tmsrd.config import load_config
from tmsrd.errors import TmsrdError
from tmsrd.files import read_inputs


@pytest.fixture(autouse=True)
def _tools(program):
    pytest.importorskip("pyshark")
    program("tshark")


def packet(src, dst, payload, protocol):
    return ip_packet(src, dst, (40 if ":" in src else 20) + len(payload), payload, protocol)


def udp(src, dst, payload, port=9):
    return packet(src, dst, shorts(9, port, 8 + len(payload), 0) + payload, 17)


INNER, INNER6 = udp(B, D, bytes(72)), udp("2001:db8:a::1", "2001:db8:c::1", bytes(2))
PACKETS = [
    udp(A, C, words(0x08000000, 256) + ethernet(INNER), port=4789),  # VXLAN: 150 octets around 100
    packet(C, A, shorts(0, 0x86DD) + INNER6, 47),  # GRE: 74 around 50
    packet(D, B, shorts(0x0303, 0, 0, 0) + INNER[:28], 1),  # an ICMP error of 56, which is no tunnel
]


@pytest.fixture
def traffic(tmp_path):
    frames = [ethernet(bytes(28), 0x0806), *map(ethernet, PACKETS)]
    return write_frames(tmp_path / "x.pcapng", [(NOW + step / 5, f) for step in range(-12, 14) for f in frames])


@pytest.mark.parametrize(
    ("section", "each_time"),
    [
        pytest.param({}, {"a>c": 150, "c>a": 74, "d>b": 56}, id="outer"),
        pytest.param({"addresses": "inner"}, {"b>d": 100, "a>c": 50, "d>b": 56}, id="inner"),
        pytest.param({"display_filter": "vxlan || gre"}, {"a>c": 150, "c>a": 74}, id="a display filter"),
        pytest.param({"covers": "a"}, {"a>c": 150}, id="what a node receives is not its row"),
    ],
)
def test_a_file_gives_its_whole_intervals(tmp_path, traffic, section, each_time):
    config = load_config(write_config(tmp_path, {"capture": {"covers": "*"} | section}, interval=2), components=False)
    history = read_inputs([traffic], config.site, config=config)
    assert history.starts.tolist() == [NOW - 2, NOW]
    assert octets_by_name(history[1], config.site.network, 2)[0] == {name: 10 * n for name, n in each_time.items()}


def test_a_bad_display_filter(tmp_path, traffic):
    config = load_config(write_config(tmp_path, {"capture": {"covers": "*", "display_filter": "no such"}}))
    with pytest.raises(TmsrdError, match="display_filter"):
        read_inputs([traffic], config.site, config=config)


def test_a_backlog_that_could_fill_the_buffer_is_seen():
    keeping_up, behind = Backlog(), Backlog()
    packets = [Packet(ms, ms * BUFFERED_FRAMES // 1000, b"", b"", 0) for ms in range(1, 5000, 10)]
    assert not any(keeping_up.overflowed(packet, packet.time_ms + 500) for packet in packets)
    assert any(behind.overflowed(packet, packet.time_ms * 2) for packet in packets)


@pytest.mark.parametrize("trouble", [None, "loss", "lateness"])
def test_readings_are_missing_and_not_low(tmp_path, trouble):
    collector = load_config(write_config(tmp_path, {"capture": {"covers": "*"}}, interval=1)).collectors["capture"]
    tally, starts = Tally(collector._cuts, 1, NOW * 1000), []
    for ms in range(0, 3200, 5):
        if trouble == "lateness" and ms == 1500:
            tally.give_up()
        one = Packet(NOW * 1000 + ms, 0, socket.inet_aton(A), socket.inet_aton(C), 100)
        starts += [readings.start - NOW for readings in tally.add(one, after_loss=trouble == "loss" and ms == 1500)]
    assert starts == ([0, 2] if trouble else [0, 1, 2])


def test_an_interface_that_does_not_exist(tmp_path):
    config = load_config(write_config(tmp_path, {"capture": {"covers": "*", "interface": "absent0"}}))
    with pytest.raises(TmsrdError, match="cannot capture on absent0"):
        config.collectors["capture"].run(Channel(pytest.fail, pytest.fail, threading.Event()))


def test_live_on_loopback(tmp_path, program):
    if subprocess.run([program("dumpcap"), "-L", "-i", "lo"], capture_output=True).returncode:
        pytest.skip("needs the right to capture packets")
    nodes = NETWORK["nodes"] | {"a": {"prefixes": ["127.9.1.0/24"]}, "c": {"prefixes": ["127.9.2.0/24"]}}
    ready, stop, emitted, sent = threading.Event(), threading.Event(), [], []
    with socket.socket(type=socket.SOCK_DGRAM) as own, socket.socket(type=socket.SOCK_DGRAM) as receiver:
        own.bind(("127.9.1.1", 0))
        receiver.bind(("127.9.2.1", 0))
        section = {"covers": "*", "interface": "lo", "capture_filter": f"udp dst port {receiver.getsockname()[1]}"}
        config = load_config(write_config(tmp_path, {"capture": section}, interval=2, nodes=nodes))
        thread = threading.Thread(
            target=config.collectors["capture"].run, args=(Channel(ready.set, emitted.append, stop),)
        )
        thread.start()
        try:
            assert ready.wait(60)
            for _ in range(1200):
                before = time.time()
                own.sendto(bytes(972), receiver.getsockname())
                sent.append((before, time.time()))
                if stop.wait(0.05) or emitted:
                    break
        finally:
            stop.set()
            thread.join()
    start = emitted[0].start
    surely = sum(start <= before and after < start + 2 for before, after in sent)
    perhaps = sum(start <= after and before < start + 2 for before, after in sent)
    ((name, octets),) = octets_by_name(emitted[0], config.site.network, 2)[0].items()
    assert name == "a>c"
    assert 1000 * surely <= octets <= 1000 * perhaps
