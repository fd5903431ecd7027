"""Publishing to Mosquitto on loopback, until the last part is acknowledged; and readings from daemon to daemon."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from threading import Event, Thread

import numpy as np
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.programs import mosquitto
from benchmarks.rows import Row
from tmsrd.broker.messages import Message
from tmsrd.collectors.mqtt import MqttCollector
from tmsrd.collectors.mqtt.config import MqttSection as CollectorSection
from tmsrd.components import Channel, Site
from tmsrd.estimate import Estimate, Summary
from tmsrd.network import Network
from tmsrd.plugins.mqtt import MqttPlugin
from tmsrd.plugins.mqtt.config import MqttSection
from tmsrd.readings import Readings

SETTINGS: dict[str, dict[str, object]] = {
    "JSON": {},
    "binary": {"encoding": "binary"},
    "JSON and node topics": {"node_topics": True},
    "JSON and line protocol": {"influx": True},
}
BUDGET_S = 4  # of the 10 s from an interval's close to its last acknowledgement, what the estimate's 6 s leave
INTERVAL_S = 86_400  # so that none ends during the run


def rows() -> Iterator[Row]:
    with mosquitto() as port:
        for count in 24, 1024:
            nodes = tuple(f"rack-{index:04}" for index in range(count))
            site = Site("bench", INTERVAL_S, Network(nodes, tuple(f"pod-{index // 8}" for index in range(count))))
            yield from _publishing(port, site)
            yield Row(f"MQTT: every pair's reading from 3 senders, {count:,} nodes", _relaying(port, site), "s")


def _publishing(port: int, site: Site) -> Iterator[Row]:
    estimate, size = _estimate(site), f"{len(site.network.nodes):,} nodes"
    for name, settings in SETTINGS.items():
        with _plugin(port, site, **settings) as plugin:
            yield Row(f"MQTT: publish {name}, {size}", _best(partial(plugin.publish, estimate)), "s", at_most=BUDGET_S)
            if name in ("JSON", "binary"):
                parts = list(plugin.parts(estimate, 120_000))
                yield Row(f"MQTT: size of {name}, {size}", sum(len(part.payload) for part in parts) / 1e6, "MB")
                yield Row(f"MQTT: baseline, paho alone with that {name} ready made, {size}", _paho(port, parts), "s")


def _paho(port: int, parts: list[Message]) -> float:
    client = Client(CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        return _best(lambda: [client.publish(part.topic, part.payload, qos=1) for part in parts][-1].wait_for_publish())
    finally:
        client.disconnect()
        client.loop_stop()


def _relaying(port: int, site: Site) -> float:
    """From the first sender's first part to the collector's merged readings."""
    senders = [f"{letter}-{len(site.network.nodes)}" for letter in "abc"]
    section = CollectorSection.model_validate({"url": f"mqtt://127.0.0.1:{port}", "senders": senders, "wait": 1})
    sample = Readings.of_matrix(0, _estimate(site).tm)
    start = int(time.time() // INTERVAL_S) * INTERVAL_S
    emitted, stop = SimpleQueue[Readings](), Event()
    collecting = Thread(target=MqttCollector(section, site).run, args=[Channel(lambda: None, emitted.put, stop)])
    collecting.start()
    try:
        began = time.perf_counter()
        for sender, share in zip(senders, np.array_split(sample.rows, len(senders)), strict=True):
            with _plugin(port, replace(site, name=sender)) as plugin:
                plugin.publish_readings(Readings(start, share))
        assert len(emitted.get(timeout=120)) == len(sample)
        return time.perf_counter() - began
    finally:
        stop.set()
        collecting.join()


def _best(work: Callable[[], object]) -> float:
    times = []
    for _ in range(2):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def _estimate(site: Site) -> Estimate:
    network, random = site.network, np.random.default_rng(0)
    count = len(network.nodes)
    tm = random.lognormal(15, 2, (count, count)).astype(np.float32)
    coarse = random.lognormal(19, 1, (len(network.groups),) * 2).astype(np.float32)
    summary = Summary(float(tm.sum()), "shares", None, 0.2, 600, None, 1.0, True, 1.0, 1e-6, None, False)
    errors, ages = np.full(count, 0.2, np.float32), np.full(count, 600.0)
    return Estimate(
        0, INTERVAL_S, network.nodes, network.groups, summary, coarse, tm, tm / 2, tm * 2, tm > 1e8, errors, ages
    )


@contextmanager
def _plugin(port: int, site: Site, **settings: object) -> Iterator[MqttPlugin]:
    plugin = MqttPlugin(MqttSection.model_validate({"url": f"mqtt://127.0.0.1:{port}", **settings}), site)
    plugin.start()
    try:
        yield plugin
    finally:
        plugin.stop()
