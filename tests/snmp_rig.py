"""Runs the SNMP collector against agents on loopback, on a clock that waits for its polls."""

import asyncio
from pathlib import Path

from tmsrd.collectors.snmp import SnmpCollector
from tmsrd.collectors.snmp.timing import Clock
from tmsrd.components import Channel, Site
from tmsrd.config.fields import Scope
from tmsrd.readings import Kind

T0 = 1_800_000_000  # a boundary of every interval in use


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


def collect(section, network, clock, intervals, interval_s=60):
    """The readings, by name, of each of the first intervals from T0."""
    collector, emitted = build(section, network, interval_s, clock), {}

    def emit(readings):
        assert clock.wall() <= readings.start + interval_s + collector.delay_s
        emitted[readings.start] = by_name(readings, network)

    end = T0 + intervals * interval_s + collector.delay_s
    collector.run(Channel(lambda: None, emit, Until(lambda: clock.now > end)))
    return [emitted.get(T0 + number * interval_s, {}) for number in range(intervals)]
