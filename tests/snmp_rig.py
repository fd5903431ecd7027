"""Runs the SNMP collector against agents on loopback, on a clock that waits for its polls."""

import asyncio
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

from tmsrd.collectors.snmp import SnmpCollector
from tmsrd.collectors.snmp.config import DeviceSection
from tmsrd.collectors.snmp.session import Session
from tmsrd.collectors.snmp.timing import Clock
from tmsrd.components import Channel, Site
from tmsrd.config.fields import Scope
from tmsrd.demo import ports
from tmsrd.network import Link, Network
from tmsrd.readings import Kind
from tmsrd.simulator.snmp_agent import serving

T0 = 1_800_000_000  # a boundary of every interval in use
PAIR = Network(("a", "b"), ("west", "east"), self_traffic=False, links=(Link("a", "b"), Link("b", "a")))


class SteppedClock(Clock):
    """Stands still while any poll is under way, so that rates come out exact. Runs `events[t]` at T0 + t."""

    def __init__(self, start=-10, events=None):
        self.now, self.stepped_by = T0 + start, 0
        self._events = dict(events or {})

    def wall(self):
        return self.now + self.stepped_by

    def monotonic(self):
        return self.now - T0 + 5000

    async def sleep(self, seconds):
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
        self.now += seconds
        for at in sorted(at for at in self._events if T0 + at <= self.now):
            self._events.pop(at)()


class Until:
    def __init__(self, condition):
        self.is_set = condition


def build(section, network, interval_s=60, clock=None):
    config = SnmpCollector.Config.model_validate(section, context=Scope(Path(), network))
    return SnmpCollector(config, Site("test", interval_s, network), clock)


def by_name(readings, network):
    """{"a>b": bps} for demands, and {"a=b": bps} for links."""
    named = {}
    for row in readings.rows:
        names, sign = (network.routers, "=") if row["kind"] == Kind.LINK else (network.ends, ">")
        named[f"{names[row['src']]}{sign}{names[row['dst']]}"] = float(row["bps"])
    return named


def collect(section, network, clock, intervals, interval_s=60, emitted=None):
    """The readings, by name, of each of the first intervals from T0."""
    collector, emitted = build(section, network, interval_s, clock), [] if emitted is None else emitted

    def emit(readings):
        assert clock.wall() <= readings.start + interval_s + collector.delay_s
        emitted.append(readings)

    end = T0 + intervals * interval_s + collector.delay_s
    collector.run(Channel(lambda: None, emit, Until(lambda: clock.now > end)))
    named = {readings.start: by_name(readings, network) for readings in emitted}
    return [named.get(T0 + number * interval_s, {}) for number in range(intervals)]


def device(agent, *counters, **settings):
    """A simulated agent, with its part of the config."""
    return agent, {"host": "127.0.0.1", "community": agent.community, "counters": list(counters), **settings}


def poll(devices, network, intervals, interval_s=60, clock=None, emitted=None):
    """Serve the devices, and collect from them."""
    clock = clock or SteppedClock()
    with serving([agent for agent, _ in devices], clock.wall):
        section = {"devices": [settings | {"port": agent.port} for agent, settings in devices]}
        return collect(section, network, clock, intervals, interval_s, emitted)


def ask(question, **settings):
    """The result of `await question(session)`, for a device on loopback."""
    unused = [{"oid": "1.3.6", "src": "a", "dst": "b"}]
    session = Session(DeviceSection.model_validate({"host": "127.0.0.1", "counters": unused} | settings), Clock())
    with closing(session):
        return asyncio.run(question(session))


def free_port():
    return ports.free_port(socket.SOCK_DGRAM)


@contextmanager
def agent_process(command, log, is_ready, env=None):
    """Runs an agent, with its output in `log`."""
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, env=env) as process:
        try:
            deadline = time.monotonic() + 120
            while not is_ready():
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield
        finally:
            process.kill()
