"""What the whole daemon costs: `tmsrd run` under `auto`, with group sums from flow export and node totals from SNMP.

Memory and CPU time are those of all its processes. It publishes JSON to Mosquitto, and all traffic is on loopback.
"""

import json
import re
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread

import numpy as np
import yaml
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.flow import PORT, cpu_s, socket_drops
from benchmarks.programs import mosquitto
from benchmarks.rows import Row
from tmsrd.config import load_config
from tmsrd.demo.daemon import Daemon, running_daemon
from tmsrd.readings import Origin, Readings
from tmsrd.simulator.flow_wire import Encoder, Records
from tmsrd.simulator.snmp_agent import Agent, serving
from tmsrd.simulator.snmp_routers import CELLS, counter
from tmsrd.store import Store
from tmsrd.store.store import INSERT_CLOSING, INSERT_READINGS

GROUP_SIZE, NODES_PER_DEVICE = 4, 8
PATIENCE_S = 300


@dataclass(frozen=True)
class Running:
    pid: int
    ready_s: float  # from the command to READY=1
    loaded_s: float  # and to the end of the history
    delay_s: float  # from an interval's end to its close
    summaries: SimpleQueue  # each with the time at which it arrived


def rows() -> Iterator[Row]:
    with mosquitto() as port:
        yield from small(port)
        yield from large(port)


def small(port: int) -> Iterator[Row]:
    with daemon(port, nodes=24, interval_s=60, past_intervals=0) as empty:
        yield Row("Daemon, 24 nodes: ready, with no history", empty.ready_s, "s", at_most=5)
    with daemon(port, nodes=24, interval_s=60, past_intervals=7 * 1440) as running:
        yield Row("Daemon, 24 nodes: ready, with a week of 60 s intervals", running.ready_s, "s", at_most=5)
        yield Row("Daemon, 24 nodes: that week loaded", running.loaded_s, "s")
        while running.summaries.get(timeout=PATIENCE_S)[1]["flow_ratio"] is None:
            pass
        time.sleep(5)
        before = cpu_s(running.pid)
        time.sleep(60)
        running.summaries.get_nowait()
        yield Row("Daemon, 24 nodes: share of a core", 100 * (cpu_s(running.pid) - before) / 60, "%", at_most=1)
        yield Row("Daemon, 24 nodes: peak memory", peak_bytes(running.pid) / 1e6, "MB", at_most=500)


def large(port: int, interval_s: int = 20) -> Iterator[Row]:
    with daemon(port, nodes=1024, interval_s=interval_s, past_intervals=2) as running:
        times_s = []
        while len(times_s) < 2:
            arrived, summary = running.summaries.get(timeout=PATIENCE_S)
            if summary["flow_ratio"] is not None:  # it had both kinds of reading
                times_s.append(arrived - summary["start"] - interval_s - running.delay_s)
        yield Row("Daemon, 1,024 nodes: interval closed to last part acknowledged", max(times_s), "s", at_most=10)
        yield Row("Daemon, 1,024 nodes: peak memory", peak_bytes(running.pid) / 1e9, "GB", at_most=4)
        yield Row("Daemon, 1,024 nodes: flow datagrams dropped", socket_drops(), "", at_most=0)


def peak_bytes(pid: int) -> int:
    """Pages that the processes share count for each of them."""
    children = [child for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()]
    states = (Path(f"/proc/{member}/status").read_text() for member in [pid, *children])
    return sum(1024 * int(kb) for state in states for kb in re.findall(r"VmHWM:\s*(\d+)", state))


@contextmanager
def daemon(port: int, *, nodes: int, interval_s: int, past_intervals: int) -> Iterator[Running]:
    tm = np.random.default_rng(0).lognormal(13, 1, (nodes, nodes))
    agents, devices = counters(tm)
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "tmsrd.yaml"
        stack.enter_context(serving(agents))
        for agent, device in zip(agents, devices, strict=True):
            device |= {"host": "127.0.0.1", "port": agent.port, "community": agent.community, "refresh": 0}
        exporters = [{"address": "127.0.0.1", "covers": "*"}]
        settings = {
            "name": f"{nodes}-{past_intervals}",
            "interval": interval_s,
            "state_dir": "state",
            "network": {
                "nodes": {f"n{node}": {"group": f"g{node // GROUP_SIZE}"} for node in range(nodes)},
                "groups": {f"g{group}": {"prefixes": [f"10.{group}.0.0/16"]} for group in range(nodes // GROUP_SIZE)},
            },
            "collectors": {
                "snmp": {"devices": devices},
                "flow": {"listen": [f"127.0.0.1:{PORT}"], "active_timeout": 2, "exporters": exporters},
            },
            "plugins": {"mqtt": {"url": f"mqtt://127.0.0.1:{port}"}},
        }
        path.write_text(yaml.safe_dump(settings, sort_keys=False))
        add_history(path, tm, past_intervals)
        summaries = stack.enter_context(subscribed(port, f"tmsrd/{settings['name']}/summary"))
        stack.enter_context(exporting(tm))
        began, started = time.monotonic(), stack.enter_context(running_daemon(path))
        delay_s, ready_s = float(logged(started, r"ready: .* closes ([\d.]+) s")[1]), time.monotonic() - began
        logged(started, "is loaded")
        yield Running(started.process.pid, ready_s, time.monotonic() - began, delay_s, summaries)


def logged(started: Daemon, pattern: str) -> re.Match[str]:
    while not (found := re.search(pattern, started.log.read_text())):
        if started.process.poll() is not None:
            sys.exit(str(started.failure("The daemon did not start.")))
        time.sleep(0.02)
    return found


def by_groups(tm: np.ndarray) -> np.ndarray:
    return tm.reshape(-1, GROUP_SIZE, len(tm) // GROUP_SIZE, GROUP_SIZE).sum((1, 3))


def counters(tm: np.ndarray) -> tuple[list[Agent], list[dict]]:
    """Devices that count what each node sends and receives, with their sections of the config."""
    agents, devices, began = [], [], time.time()
    for first in range(0, len(tm), NODES_PER_DEVICE):
        objects, entries = {}, []
        for node in range(first, first + NODES_PER_DEVICE):
            totals = (f"n{node}", "*", tm[node].sum()), ("*", f"n{node}", tm[:, node].sum())
            for way, (src, dst, bps) in enumerate(totals):
                objects[oid := (*CELLS, node, way)] = counter(lambda now, bps=bps: bps / 8 * (now - began))
                entries.append({"oid": ".".join(map(str, oid)), "src": src, "dst": dst})
        agents.append(Agent(objects))
        devices.append({"counters": entries})
    return agents, devices


def add_history(config_path: Path, tm: np.ndarray, intervals: int) -> None:
    """Sums in each interval, and a fine sample in one of 60."""
    config = load_config(config_path, components=False)
    site, random, nodes = config.site, np.random.default_rng(1), np.arange(len(tm))
    groups, everyone = len(tm) + np.arange(len(site.network.groups)), site.network.end_index["*"]
    first = (int(time.time()) // site.interval_s - intervals - 2) * site.interval_s
    with Store(config.state_dir, site) as store, store.database.transaction() as db:
        for number in range(intervals):
            start, then = first + number * site.interval_s, tm * random.uniform(0.7, 1.3, tm.shape)
            cells = Readings.of(start, groups[:, None], groups, by_groups(then), origin=Origin.FLOW)
            totals = [
                Readings.of(start, nodes, everyone, then.sum(1)),
                Readings.of(start, everyone, nodes, then.sum(0)),
            ]
            for readings in [cells, Readings.join(totals), *([] if number % 60 else [Readings.of_matrix(start, then)])]:
                db.executemany(INSERT_READINGS, store.batches(readings))
        if intervals:
            db.execute(INSERT_CLOSING, (start, start + site.interval_s, site.interval_s, "no_estimate"))


@contextmanager
def exporting(tm: np.ndarray) -> Iterator[None]:
    """One IPFIX record a second for each pair of groups, which is 65,536 at 1,024 nodes."""
    octets = np.rint(by_groups(tm) / 8).astype(np.int64)
    addresses = ((10 << 24) + (np.arange(len(octets)) << 16) + 1).astype(">u4").view("V4")
    src, dst, stop = np.repeat(addresses, len(octets)), np.tile(addresses, len(octets)), Event()

    def send() -> None:
        encoder, second = Encoder(), int(time.time())
        with socket.socket(type=socket.SOCK_DGRAM) as line:
            while not stop.wait((second := second + 1) - time.time()):
                records = Records(src, dst, octets.ravel(), 1, 1000 * (second - 1), 1000 * second)
                datagrams = list(encoder.encode(records, second))
                for index, datagram in enumerate(datagrams):
                    time.sleep(max(0, second + 0.8 * index / len(datagrams) - time.time()))
                    line.sendto(datagram, ("127.0.0.1", PORT))

    (thread := Thread(target=send)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def subscribed(port: int, topic: str) -> Iterator[SimpleQueue]:
    """The summary is sent once the broker has acknowledged every other part."""
    arrivals, client = SimpleQueue(), Client(CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe(topic, qos=1)
    client.on_message = lambda _client, _data, message: arrivals.put((time.time(), json.loads(message.payload)))
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        yield arrivals
    finally:
        client.disconnect()
        client.loop_stop()
