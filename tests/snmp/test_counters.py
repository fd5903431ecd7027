"""Resets, wraps, restarts and slow refreshes give a missing rate or a right one: never a spike or a false zero."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pysnmp.proto.rfc1902 import Counter32, Counter64, Gauge32, TimeTicks
from snmp_rig import PAIR, T0, SteppedClock, device, poll

from tmsrd.collectors.snmp.rates import Poll, Track
from tmsrd.collectors.snmp.timing import Timing
from tmsrd.simulator.snmp_agent import Agent
from tmsrd.simulator.snmp_routers import IF_ENTRY, IFX_ENTRY, SYS_UPTIME, interface

EDGE = {"interface": "e0", "edge_of": "a"}
IN_32, IN_64, SPEED, DISCONTINUITY = (*IF_ENTRY, 10, 1), (*IFX_ENTRY, 6, 1), (*IF_ENTRY, 5, 1), (*IFX_ENTRY, 19, 1)
HIGH_SPEED = (*IFX_ENTRY, 15, 1)
BPS, OCTETS = 8e6, 10**6  # the usual traffic, in a second


def steady(t):
    return 10**12 + OCTETS * t


def port(**changes):
    """A port e0, with objects that are functions of the seconds since T0."""
    syntax = {
        "wide": (IN_64, lambda value: Counter64(round(value))),
        "narrow": (IN_32, lambda value: Counter32(round(value) % 2**32)),
        "speed": (SPEED, lambda value: Gauge32(int(value))),
        "mbps": (HIGH_SPEED, Gauge32),
        "uptime": (SYS_UPTIME, lambda seconds: TimeTicks(round(seconds * 100) % 2**32)),
        "discontinuity": (DISCONTINUITY, TimeTicks),
    }
    objects = interface(1, "e0", lambda now: steady(now - T0), lambda now: 1)
    if "narrow" in changes:
        del objects[IN_64]
    for name, at in changes.items():
        oid, wrap = syntax[name]
        objects[oid] = lambda now, at=at, wrap=wrap: wrap(at(now - T0))
    return Agent(objects)


def sent(agent, intervals, interval_s=60, counter=EDGE, clock=None, **settings):
    got = poll([device(agent, counter, **settings)], PAIR, intervals, interval_s, clock)
    return [readings.get("a>*") for readings in got]


def stepped(refresh_s, phase_s):
    return lambda t: steady((t - phase_s) // refresh_s * refresh_s + phase_s)


CASES = {
    "steady": ({}, [BPS] * 4),
    "a falling Counter64": ({"wide": lambda t: steady(t) if t < 90 else OCTETS * (t - 90)}, [BPS, None, BPS, BPS]),
    "zero for one poll": ({"wide": lambda t: 0 if 110 < t < 130 else steady(t)}, [BPS, None, None, BPS]),
    "zero for two polls": ({"wide": lambda t: 0 if 50 < t < 130 else steady(t)}, [None, None, None, BPS]),
    "zero before any rate is known": ({"wide": lambda t: 0 if -5 < t < 30 else steady(t)}, [None, BPS, BPS, BPS]),
    "zero just after the agent restarts": (
        {"wide": lambda t: 0 if 110 < t < 130 else steady(t), "uptime": lambda t: t + 900 if t < 110 else t - 110},
        [BPS, None, None, BPS],
    ),
    "zero from the start": ({"wide": lambda t: 0 if t < 30 else steady(t), "mbps": lambda t: 1000}, [None, *[BPS] * 3]),
    "a jump past the port's speed": (
        {"wide": lambda t: steady(t) + 10**11 * (t > 90), "mbps": lambda t: 1000},
        [BPS, None, BPS, BPS],
    ),
    "a port that always outruns its stated speed": ({"mbps": lambda t: 1}, [None, BPS, BPS, BPS]),
    "a surge within the port's speed": (
        {"wide": lambda t: steady(t) + 99 * OCTETS * max(t - 120, 0), "mbps": lambda t: 1000},
        [BPS, BPS, 100 * BPS, 100 * BPS],
    ),
    "all ones for one poll": ({"wide": lambda t: 2**64 - 1 if 110 < t < 130 else steady(t)}, [BPS, None, None, BPS]),
    "a discontinuity with a rise": (
        {"wide": lambda t: steady(t) + 10**11 * (t > 90), "discontinuity": lambda t: 500 + 9000 * (t > 90)},
        [BPS, None, BPS, BPS],
    ),
    "a restart that the counter outgrows": (
        {"wide": lambda t: OCTETS * (t + 10 if t < 10 else t - 10), "uptime": lambda t: t + 900 if t < 10 else t - 10},
        [None, BPS, BPS, BPS],
    ),
    "a second restart, with a longer uptime": (
        {"wide": lambda t: OCTETS * (t + 10 if t < 30 else t - 30), "uptime": lambda t: t + 10 if t < 30 else t - 30},
        [None, BPS, BPS, BPS],
    ),
    "sysUpTime wraps": ({"uptime": lambda t: 2**32 / 100 - 90 + t}, [BPS] * 4),
    "a Counter32 wraps": ({"narrow": lambda t: OCTETS * (t - 90), "speed": lambda t: 1e8}, [BPS] * 4),
    "a Counter32 is reset": (
        {"narrow": lambda t: 36e8 + OCTETS * t if t < 90 else OCTETS * (t - 90), "speed": lambda t: 1e8},
        [BPS, None, BPS, BPS],
    ),
    "an idle Counter32 is cleared": ({"narrow": lambda t: 4e9 * (t < 90), "speed": lambda t: 1e8}, [0, None, 0, 0]),
    "a Counter32 reads zero for one poll": (
        {"narrow": lambda t: 0 if 110 < t < 130 else 2e9 + OCTETS * t, "speed": lambda t: 3e8},
        [BPS, None, None, BPS],
    ),
    "a Counter32 wraps twice in an interval": (
        {"narrow": lambda t: 1 + 2.25e8 * t, "speed": lambda t: 2e9},
        [1.8e9] * 4,
    ),
    "a quiet Counter32 fills its port": (
        {"narrow": lambda t: 4e9 + OCTETS * min(t, 60) + 2.25e8 * max(t - 60, 0), "speed": lambda t: 2e9},
        [BPS, None, 1.8e9, 1.8e9],
    ),
    "a Counter32 too fast to follow": ({"narrow": lambda t: 1e9 * t, "speed": lambda t: 2**32 - 1}, [None] * 4),
    "a Counter32 of unknown speed": ({"narrow": steady}, [None] * 4),
    "a Counter32 above its stated speed": ({"narrow": steady, "speed": lambda t: 1e6}, [None] * 4),
    "a Counter64 that stays zero beside a Counter32": (
        {"narrow": steady, "wide": lambda t: 0, "speed": lambda t: 1e8},
        [BPS] * 4,
    ),
    "an idle port": ({"wide": lambda t: 77}, [0] * 4),
    "a trickle": ({"wide": lambda t: 60 * (t > 90)}, [0, 8, 0, 0]),
    "an unstated refresh of two minutes": ({"wide": stepped(120, -5)}, [None] * 4),
}


@pytest.mark.parametrize(("changes", "expected"), CASES.values(), ids=CASES)
def test_rates(changes, expected):
    assert sent(port(**changes), 4) == pytest.approx(expected)


def test_max_bps_stands_in_for_a_speed():
    assert sent(port(narrow=steady), 2, counter=EDGE | {"max_bps": 1e8}) == pytest.approx([BPS] * 2)


def test_max_bps_catches_a_jump_in_a_counter_that_has_no_speed(caplog):
    counter = {"oid": ".".join(map(str, IN_64)), "src": "a", "dst": "*", "max_bps": 1e9}
    agent = port(wide=lambda t: steady(t) + 10**11 * (t > 90))
    assert sent(agent, 3, counter=counter) == pytest.approx([BPS, None, BPS])
    assert "jumped by more than" in caplog.text


def test_a_busy_counter_that_stops_reads_zero_once_no_refresh_can_be_that_slow():
    assert sent(port(wide=lambda t: steady(min(t, 300))), 3, 300) == [BPS, None, 0]
    assert sent(port(wide=lambda t: steady(min(t, 300))), 3, 300, refresh="10s") == [BPS, 0, 0]


@pytest.mark.parametrize(
    ("interval_s", "refresh_s", "phase_s", "stated"),
    [(60, 300, -5, "5m"), (300, 300, -5, "5m"), (300, 190, -3, "5m"), (30, 20, -7, "20s"), (2, 3, 0.4, None)],
)
def test_a_slowly_refreshed_counter_reads_its_true_rate(interval_s, refresh_s, phase_s, stated):
    clock = SteppedClock(start=-2.2 * refresh_s)
    got = sent(port(wide=stepped(refresh_s, phase_s)), 6, interval_s, clock=clock, refresh=stated)
    assert got == pytest.approx([BPS] * 6, rel=0.09)


def test_a_slow_counter_is_lined_up_with_the_intervals():
    """Refreshed at 135 s past each boundary, with traffic that doubles at one of those moments."""
    agent = port(wide=lambda t: steady(at := (t - 135) // 300 * 300 + 135) + OCTETS * max(at - 435, 0))
    got = sent(agent, 3, 300, clock=SteppedClock(start=-400), refresh="5m")
    assert got == pytest.approx([BPS, BPS * (135 + 2 * 165) / 300, 2 * BPS])


def test_a_slow_counter_that_is_idle_reads_zero():
    assert sent(port(wide=lambda t: 5), 3, 60, clock=SteppedClock(start=-400), refresh="5m") == [0, 0, 0]


@pytest.mark.parametrize("step_s", [3600, -3600, 20])
def test_a_step_of_the_clock_or_a_suspend_spoils_no_rate(step_s, caplog):
    """The counters follow the wall clock, as they would while this machine sleeps."""
    clock = SteppedClock(events={70: lambda: setattr(clock, "stepped_by", step_s)})
    agent, emitted = port(), []
    poll([device(agent, EDGE)], PAIR, 5, clock=clock, emitted=emitted)
    rates = [readings.rows["bps"].max() for readings in emitted]
    assert len(rates) >= 2
    assert rates == pytest.approx([BPS] * len(rates))
    assert "clock jumped" in caplog.text


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 40), min_size=3, max_size=8))
def test_late_polls_are_divided_by_the_true_time_or_give_nothing(lags):
    track = Track(Timing(60, 12, None))
    for number, lag in enumerate(lags):
        track.observe(Poll(60 * number + lag, round(steady(60 * number + lag))))
        rate = track.rate(60 * number - 60, 60 * number)
        assert rate is None or math.isclose(rate.bps, BPS, rel_tol=1e-6)
        assert rate or number == 0 or max(lags[: number + 1]) > 11.9
