"""A restart of the collector costs no interval where that is safe, and never gives a wrong rate."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import pytest
from brokers import wait_until
from pysnmp.proto.rfc1902 import Counter32, Counter64, Gauge32, OctetString, TimeTicks
from snmp_rig import PAIR, T0, SteppedClock, Until, build, by_name, device, poll

from tmsrd import health
from tmsrd.collectors.snmp import baselines
from tmsrd.components import Channel
from tmsrd.health.verdict import judge
from tmsrd.simulator.snmp_agent import Agent, serving
from tmsrd.simulator.snmp_routers import IF_ENTRY, IFX_ENTRY, SYS_UPTIME, interface

EDGE = {"interface": "e0", "edge_of": "a"}
IN_64 = (*IFX_ENTRY, 6, 1)
RATES = [8e6, 16e6, 24e6, 32e6]  # each interval has its own, so that octets in the wrong one show


def octets(now):
    return 10**9 + sum(bps / 8 * min(max(now - T0 - 60 * n, 0), 60) for n, bps in enumerate(RATES))


def router():
    uptime = {SYS_UPTIME: lambda now: TimeTicks(round((now - T0 + 9000) * 100) % 2**32)}
    return Agent(interface(1, "e0", octets, octets) | interface(2, "e1", lambda now: 3 * octets(now), octets) | uptime)


@dataclass
class World:
    """What may change while the collector is down."""

    agent: Agent
    clock: SteppedClock
    boot_id: object
    settings: dict = field(default_factory=dict)
    saved: bytes = b""


def reboot_device(world):
    world.agent.objects[SYS_UPTIME] = lambda now: TimeTicks(round((now - T0 - 85) * 100))
    world.agent.objects[IN_64] = lambda now: Counter64(round(octets(now)) + 10**8)  # higher, so only the uptime tells


def swap_ports(world):
    for column in ((*IF_ENTRY, 2), (*IFX_ENTRY, 1)):
        world.agent.objects |= {(*column, 1): OctetString("e1"), (*column, 2): OctetString("e0")}


def change_community(world):
    world.agent.community = "public@another-context"


def narrow(world):
    del world.agent.objects[IN_64]
    world.agent.objects[(*IF_ENTRY, 10, 1)] = lambda now: Counter32(round(octets(now)) % 2**32)
    world.agent.objects[(*IF_ENTRY, 5, 1)] = Gauge32(10**9)


def nothing(world):
    pass


R0, R1, R2, R3 = RATES
ONE_LOST = [R0, None, R2, R3]
CASES = {  # from when until when it is down, what happens meanwhile, and the rates
    "within an interval": (80, 100, nothing, RATES),
    "before the last interval was emitted": (62, 65, nothing, RATES),
    "until after the last interval was due": (62, 100, nothing, RATES),
    "across a boundary": (110, 140, nothing, [R0, None, None, R3]),
    "for over an interval": (80, 170, nothing, [R0, None, None, R3]),
    "the device reboots": (80, 100, reboot_device, ONE_LOST),
    "its ports are renumbered": (80, 100, swap_ports, [R0, None, 3 * R2, 3 * R3]),
    "this host reboots": (80, 100, lambda world: world.boot_id.write_text("another"), ONE_LOST),
    "the clock is stepped forwards": (80, 85, lambda world: setattr(world.clock, "stepped_by", 20), ONE_LOST),
    "the clock is stepped back": (80, 110, lambda world: setattr(world.clock, "stepped_by", -20), ONE_LOST),
    "another port is chosen": (
        80,
        100,
        lambda world: world.settings.update(counters=[EDGE | {"interface": "e1"}]),
        [R0, None, 3 * R2, 3 * R3],
    ),
    "another community is chosen": (80, 100, change_community, ONE_LOST),
    "another timeout is chosen": (80, 100, lambda world: world.settings.update(timeout=1.5), RATES),
    "the saved state is damaged": (80, 100, lambda world: setattr(world, "saved", world.saved[:-9]), ONE_LOST),
}


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "BOOT_ID", tmp_path / "boot_id")
    baselines.BOOT_ID.write_text("first")
    return World(router(), SteppedClock(), baselines.BOOT_ID)


def across_outages(world, *outages, killed=True):
    """The rate of each interval, from one run more than there are outages."""
    emitted, clock = {}, world.clock

    def emit(readings):
        emitted[readings.start] = by_name(readings, PAIR).get("a>*")

    with serving([world.agent], clock.wall):
        for down, up, meanwhile in (*outages, (280, 280, nothing)):
            section = {"devices": [device(world.agent, EDGE, port=world.agent.port)[1] | world.settings]}
            saves, stop = [world.saved], Until(lambda down=down: clock.now >= T0 + down)
            build(section, PAIR, 60, clock).run(Channel(lambda: None, emit, stop, world.saved, saves.append))
            world.saved, clock.now = saves[-2 if killed else -1], T0 + up  # the last save is the one at a clean stop
            assert world.agent.community.encode() not in world.saved
            meanwhile(world)
    return [emitted.get(T0 + 60 * number) for number in range(4)]


@pytest.mark.parametrize("name", CASES)
def test_after_a_kill(world, name):
    *outage, expected = CASES[name]
    assert across_outages(world, outage) == pytest.approx(expected)


def test_after_a_clean_stop(world):
    assert across_outages(world, (80, 100, nothing), killed=False) == pytest.approx(RATES)


def test_a_poll_from_a_restart_does_not_bridge_a_boundary_that_is_missed(world):
    assert across_outages(world, (80, 100, nothing), (110, 140, nothing)) == pytest.approx([R0, None, None, R3])


def test_a_32_bit_counter_carries_on(world):
    narrow(world)
    assert across_outages(world, (85, 95, nothing)) == pytest.approx(RATES)


def test_a_watched_counter_carries_on(world):
    world.settings["refresh"], world.clock = "10s", SteppedClock(start=-60)
    world.agent.objects[IN_64] = lambda now: Counter64(round(10**6 * (now // 10 * 10 - T0 + 100)))
    assert across_outages(world, (90, 100, nothing)) == pytest.approx([8e6] * 4, rel=0.02)


def test_a_slowly_refreshed_device_costs_the_others_no_readings():
    devices = [device(router(), EDGE), device(router(), EDGE | {"edge_of": "b"}, refresh="5m")]
    assert [readings.get("a>*") for readings in poll(devices, PAIR, 2)] == RATES[:2]


def test_a_device_that_hangs_delays_no_other():
    """On the real clock. Its one request would be waited for until long after the other's readings have come."""
    agent, emitted, saves, stop = router(), [], [], threading.Event()
    with serving([agent]), socket.socket(type=socket.SOCK_DGRAM) as hanging:
        hanging.bind(("127.0.0.1", 0))
        devices = [
            device(agent, EDGE | {"edge_of": "b"}, port=hanging.getsockname()[1], timeout=60, refresh=0)[1],
            device(agent, EDGE, port=agent.port, refresh=0)[1],
        ]
        channel = Channel(lambda: None, emitted.append, stop, save=saves.append)
        thread = threading.Thread(target=build({"devices": devices}, PAIR, 1).run, args=(channel,))
        thread.start()
        try:
            wait_until(lambda: emitted and saves)
        finally:
            stop.set()
            thread.join()
        requests = []
        with suppress(BlockingIOError):
            while True:
                requests.append(hanging.recv(2000, socket.MSG_DONTWAIT))
    assert len(requests) == 1
    assert by_name(emitted[0], PAIR).keys() == {"a>*", "*>a"}


@pytest.mark.parametrize("recovers", [False, True])
def test_a_silent_device_is_counted_and_flagged_until_it_answers(recovers):
    agent = router()
    events = {30: lambda: setattr(agent, "silent", True), 90: lambda: setattr(agent, "silent", not recovers)}
    poll([device(agent, EDGE, timeout=0.5, retries=0)], PAIR, 2, clock=SteppedClock(events=events))
    label = {"device": f"127.0.0.1 port {agent.port}"}
    assert health.REGISTRY.get_sample_value("tmsrd_snmp_device_up", label) == recovers
    assert health.REGISTRY.get_sample_value("tmsrd_snmp_faults_total", label | {"reason": "poll"}) >= 2 - recovers
    said = [problem.message for problem in judge().problems if problem.subject == f"device {label['device']}"]
    assert ["Check `host`" in message for message in said] == ([] if recovers else [True])
