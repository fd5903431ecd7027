"""Flow records per CPU-second of the real daemon, beside pmacct's nfacctd and sfacctd, on loopback.

Each receiver maps both addresses to one of 100 nodes by 10,000 prefixes, scales by the sampling rate, and sums into
time bins. CPU time is that of all its processes, the daemon's estimates included. Intervals are 60 times shorter than
usual, so the comparisons use the cheap `shares` estimator, and `peak` the default one. Needs Linux and Debian's pmacct.
"""

import csv
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from ipaddress import ip_network
from pathlib import Path

import numpy as np
import yaml

from benchmarks.programs import program
from benchmarks.rows import Row
from tmsrd.config import load_config
from tmsrd.simulator.flow_wire import Encoder, Records
from tmsrd.store import Store

NODES, PREFIXES, EXPORTERS, SAMPLING_RATE = 100, 10_000, 50, 1000
INTERVAL_S, FLOW_S, TICKS_PER_S = 5, 2, 10
PORT = 29995
# The protocol, the IP version, and records a second: few enough for pmacct to keep up.
CASES = {
    "v5": ("v5", 4, 450_000),
    "v9": ("v9", 4, 450_000),
    "ipfix": ("ipfix", 4, 450_000),
    "v9-ipv6": ("v9", 6, 300_000),
    "sflow": ("sflow", 4, 140_000),
}
TARGETS = {"v5": 4, "v9": 4, "ipfix": 4, "sflow": 2}  # times pmacct's speed
PEAK_RATES = (1_000_000, 1_500_000, 2_000_000, 2_500_000, 3_000_000, 4_000_000)
PMACCT = """
{daemon}_ip: 127.0.0.1
{daemon}_port: {port}
{daemon}_pipe_size: 4194304
{daemon}_as: file
{daemon}_renormalize: true
{daemon}_disable_checks: true
nfacctd_pro_rating: true
networks_file: {folder}/networks
plugins: print
aggregate: src_as, dst_as
plugin_buffer_size: 102400
plugin_pipe_size: 256000000
print_cache_entries: 32771
print_history: {interval}s
print_refresh_time: {interval}
print_output: csv
print_output_file: {folder}/pmacct.csv
print_output_file_append: true
"""


class Traffic:
    """A second of records, which is sent over and over. Prefix `i` belongs to node `i % NODES`."""

    def __init__(self, protocol, ip_version, per_s):
        self.protocol, random, width = protocol, np.random.default_rng(0), 4 if ip_version == 4 else 16
        bits = 8 * width
        # Blocks of /20 or /44, spread over the address space, of which each prefix takes all or a part.
        block, base = (20, 1 << 24) if ip_version == 4 else (44, 0x2001 << 112)
        first = [base + (int(n) << bits - block) for n in random.choice(800_000, PREFIXES, replace=False)]
        lengths = block + random.integers(0, 5, PREFIXES)
        self.prefixes = [ip_network((a.to_bytes(width), int(n))) for a, n in zip(first, lengths, strict=True)]
        networks = np.frombuffer(b"".join(address.to_bytes(width) for address in first), np.uint8).reshape(-1, width)
        shape = (TICKS_PER_S, EXPORTERS, per_s // TICKS_PER_S // EXPORTERS)
        src, dst = random.integers(0, PREFIXES, (2, *shape))
        packets = np.ones(shape, int) if protocol == "sflow" else random.integers(1, 20, shape)
        octets = packets * random.integers(128, 1500, shape)
        hosts = networks[np.stack([src, dst])]
        hosts[..., -1] = random.integers(1, 255, hosts.shape[:-1])
        hosts = hosts.view(f"V{width}")[..., 0]
        self.ticks = [
            [Records(*hosts[:, tick, e], octets[tick, e], packets[tick, e], 0, 0) for e in range(EXPORTERS)]
            for tick in range(TICKS_PER_S)
        ]
        self.per_s, self.bps = octets.size, np.zeros((NODES, NODES))
        np.add.at(self.bps, (src % NODES, dst % NODES), octets * 8.0 * SAMPLING_RATE)

    def send(self, start, seconds):
        """Send at an even pace, with the exporters' datagrams interleaved. Give how far behind it ended."""
        with ExitStack() as stack:
            sockets = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(EXPORTERS)]
            for number, own in enumerate(sockets):
                own.bind((f"127.0.1.{number + 1}", 0))
                own.connect(("127.0.0.1", PORT))
            encoders = [Encoder(self.protocol, SAMPLING_RATE) for _ in sockets]
            for tick in range(seconds * TICKS_PER_S):
                now_ms, templates = start * 1000 + tick * 1000 // TICKS_PER_S, tick % (10 * TICKS_PER_S) == 0
                timed = (
                    replace(r, start_ms=now_ms - FLOW_S * 1000, end_ms=now_ms) for r in self.ticks[tick % TICKS_PER_S]
                )
                sent = (e.encode(r, now_ms / 1000, templates=templates) for e, r in zip(encoders, timed, strict=True))
                rounds = list(zip(*sent, strict=True))
                for index, datagrams in enumerate(rounds):
                    time.sleep(max(0, now_ms / 1000 + 0.6 * index / len(rounds) / TICKS_PER_S - time.time()))
                    for own, datagram in zip(sockets, datagrams, strict=True):
                        own.send(datagram)
        return time.time() - start - seconds


def cpu_s(pid):
    """Of a process and its descendants, living or ended."""
    stats = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            stats[int(path.parent.name)] = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
    family = [pid]
    for member in family:
        family += [child for child, stat in stats.items() if int(stat[1]) == member]
    return sum(int(ticks) for member in family for ticks in stats[member][11:15]) / 100


def settle(pid):
    """Wait until a receiver has started up, or worked off its backlog."""
    for _ in range(60):
        before = cpu_s(pid)
        time.sleep(1)
        if cpu_s(pid) - before < 0.1:
            return


def socket_drops():
    """None until something listens on the port."""
    lines = [line.split() for line in Path("/proc/net/udp").read_text().splitlines()]
    return next((int(line[-1]) for line in lines if line[1] == f"0100007F:{PORT:04X}"), None)


@contextmanager
def running(command, folder):
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            deadline = time.time() + 60
            while socket_drops() is None:
                if process.poll() is not None or time.time() > deadline:
                    sys.exit(f"{command[0]} did not start:\n{(folder / 'log').read_text()}")
                time.sleep(0.1)
            settle(process.pid)
            yield process
        finally:
            process.send_signal(signal.SIGINT)


def measure(process, traffic, seconds):
    """Records per CPU-second, the one whole interval's start, the datagrams dropped, and the sender's delay."""
    start = (int(time.time()) + 2) // INTERVAL_S * INTERVAL_S + INTERVAL_S - 1
    time.sleep(start - time.time())
    before = cpu_s(process.pid)
    behind_s = traffic.send(start, seconds)
    settle(process.pid)
    return traffic.per_s * seconds / (cpu_s(process.pid) - before), start + 1, socket_drops(), behind_s


def run_tmsrd(traffic, folder, seconds, estimator):
    nodes = {
        f"n{n}": {"group": f"g{n // 4}", "prefixes": list(map(str, traffic.prefixes[n::NODES]))} for n in range(NODES)
    }
    exporters = [{"address": f"127.0.1.{number + 1}", "covers": "*"} for number in range(EXPORTERS)]
    flow = {"listen": [f"127.0.0.1:{PORT}"], "active_timeout": FLOW_S + 1, "exporters": exporters}
    path = folder / "tmsrd.yaml"
    settings = {"interval": INTERVAL_S, "state_dir": "state", "network": {"nodes": nodes}, "collectors": {"flow": flow}}
    path.write_text(yaml.safe_dump(settings | {"estimator": {"use": estimator}}, sort_keys=False))
    with running([Path(sys.executable).with_name("tmsrd"), "run", "-c", path], folder) as process:
        speed, first, drops, behind_s = measure(process, traffic, seconds)
    config = load_config(path, components=False)
    with Store(config.state_dir, config.site, read_only=True) as store:
        found = np.full((NODES, NODES), np.nan)
        if first in store.starts(first, first + 1):
            rows = store.readings(first).rows
            found[rows["src"], rows["dst"]] = rows["bps"]
    return speed, np.abs(found - traffic.bps).sum() / traffic.bps.sum(), drops, behind_s


def run_pmacct(traffic, folder, seconds):
    daemon = "sfacctd" if traffic.protocol == "sflow" else "nfacctd"
    (folder / "networks").write_text(
        "".join(f"{n % NODES + 1},{prefix}\n" for n, prefix in enumerate(traffic.prefixes))
    )
    (folder / "pmacct.conf").write_text(PMACCT.format(daemon=daemon, port=PORT, folder=folder, interval=INTERVAL_S))
    with running([program(daemon), "-f", folder / "pmacct.conf"], folder) as process:
        speed, _, drops, _ = measure(process, traffic, seconds)
    with (folder / "pmacct.csv").open() as lines:
        octets = sum(
            int(row["BYTES"]) for row in csv.DictReader(lines) if row["BYTES"].isdigit() and row["DST_AS"] != "0"
        )
    return speed, octets * 8 / seconds / traffic.bps.sum(), drops


def compare(name):
    traffic = Traffic(*CASES[name])
    with tempfile.TemporaryDirectory() as folder:
        ours, error, drops, _ = run_tmsrd(traffic, Path(folder), 3 * INTERVAL_S, "shares")
        theirs, counted, their_drops = run_pmacct(traffic, Path(folder), 2 * INTERVAL_S)
    if drops or their_drops or not error < 1e-9 or counted < 0.99:
        sys.exit(
            f"{name}: tmsrd dropped {drops} and is {error:.1e} off; pmacct lost {their_drops}, counted {counted:.1%}."
        )
    yield Row(f"Flow export, {name}: records a CPU-second", ours / 1e6, "million")
    yield Row(f"Flow export, {name}: speed over pmacct's", ours / theirs, "x", at_least=TARGETS.get(name, 1))


def peak():
    """Raise the rate of v9 until a datagram is dropped. Each step lasts while two intervals are estimated."""
    held = 0
    for per_s in PEAK_RATES:
        with tempfile.TemporaryDirectory() as folder:
            _, error, drops, behind_s = run_tmsrd(Traffic("v9", 4, per_s), Path(folder), 3 * INTERVAL_S + 1, "auto")
        if drops or behind_s > 0.5 or not error < 1e-9:
            break
        held = per_s
    return Row("Flow export, v9: records a second held with none lost, under `auto`", held / 1e6, "million")


def rows():
    for name in CASES:
        yield from compare(name)
    yield peak()
