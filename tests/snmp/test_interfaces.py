"""Which interfaces go into which sum."""

import pytest
from pysnmp.proto.rfc1902 import Integer, OctetString
from snmp_rig import PAIR, T0, SteppedClock, device, poll

from tmsrd.simulator.snmp_agent import Agent
from tmsrd.simulator.snmp_routers import IF_ENTRY, IF_NUMBER, IFX_ENTRY, interface

STACK = (1, 3, 6, 1, 2, 1, 31, 1, 2, 1, 3)
ATTACHED_LAG = (1, 2, 840, 10006, 300, 43, 1, 2, 1, 1, 13)
STATUS = (*IF_ENTRY, 8)


def port(index, name, bps, description=""):
    """Receives `bps`, and sends twice that."""
    elapsed = lambda now: now - T0 + 1200  # noqa: E731
    return interface(index, name, lambda now: elapsed(now) * bps / 8, lambda now: elapsed(now) * bps / 4, description)


def router():
    """Junos-like: ae0 is xe-0/0/2 and xe-0/0/3, stacked by their units. Po1 is Gi1 and Gi2, by the LAG MIB."""
    ports = [
        ("xe-0/0/0", 1000, "CUST: Zürich [A]"),
        ("xe-0/0/0.0", 990, "CUST: unit"),
        ("xe-0/0/1", 200, "PEER: ix"),
        ("xe-0/0/2", 30),
        ("xe-0/0/2.0", 28),
        ("xe-0/0/3", 4),
        ("xe-0/0/3.0", 2),
        ("ae0", 34),
        ("ae0.0", 32),
        ("Gi1", 50_000),
        ("Gi2", 600_000),
        ("Po1", 650_000),
        ("vlan7", 100),
        ("tunnel", 0),
        ("tunnel.1", 70),
    ]
    objects = {IF_NUMBER: Integer(len(ports))}
    for index, settings in enumerate(ports, 1):
        objects |= port(index, *settings)
    objects |= {(*IF_ENTRY, 3, index): Integer(kind) for index, kind in {8: 161, 9: 161, 13: 135}.items()}
    objects |= {
        (*STACK, *pair): Integer(1) for pair in [(0, 2), (2, 1), (5, 4), (7, 6), (9, 8), (9, 5), (9, 7), (13, 3)]
    }
    objects |= {(*ATTACHED_LAG, index): Integer(lag) for index, lag in {10: 12, 11: 12, 1: 0}.items()}
    objects[(*IF_ENTRY, 2, 10)] = OctetString("GigabitEthernet1")
    return Agent(objects)


def edge(name, node="a", **more):
    return {"interface": name, "edge_of": node, **more}


def totals(bps, node="a"):
    return {f"{node}>*": bps, f"*>{node}": 2 * bps}


LINK = {"interface": "ae0", "link": ["a", "b"]}
LOAD = {"a=b": 68, "b=a": 34}
CHOICES = {
    "a name": ([edge("xe-0/0/1")], totals(200)),
    "a list": ([edge(["xe-0/0/1", "Gi1"])], totals(50_200)),
    "an ifDescr": ([edge("GigabitEthernet*")], totals(50_000)),
    "a description": ([{"description": "PEER:*", "edge_of": "a"}], totals(200)),
    "a description as it stands": ([{"description": "CUST: Zürich [A]", "edge_of": "a"}], totals(1000)),
    "a pattern and a description": ([edge("*.0", description="CUST:*")], totals(990)),
    "a port and not its units": ([edge("xe-0/0/*")], totals(1234)),
    "exclude takes a port's units too": ([edge("xe-0/0/*", exclude="xe-0/0/0")], totals(234)),
    "a port that is named twice": ([edge("xe-0/0/1"), edge("xe-0/0/[01]")], totals(1200)),
    "a LAG and not its members": ([edge(["ae*", "xe-0/0/[23]*"])], totals(34)),
    "a LAG by the LAG MIB": ([edge("Gi1"), edge("Po1")], totals(650_000)),
    "a port and not a VLAN stacked on it": ([edge(["vlan7", "xe-0/0/1"])], totals(200)),
    "units of a parent that never counts": ([edge("tunnel*")], totals(70)),
    "a link's members are no edge ports": ([edge("xe-0/0/*"), LINK], totals(1200) | LOAD),
    "a link is the sum of its members": ([LINK | {"interface": "xe-0/0/[23]"}], LOAD),
    "an uplink sends outwards": ([{"interface": "Gi1", "uplink_of": "a"}], {"a>*": 100_000, "*>a": 50_000}),
    "an uplink that is also a link": ([{"interface": "ae0", "uplink_of": "a"}, LINK], {"a>*": 68, "*>a": 34} | LOAD),
    "a tunnel interface": ([{"interface": "tunnel.1", "src": "west", "dst": "b"}], {"west>b": 140}),
    "one direction": ([{"interface": "Gi1", "direction": "in", "src": "a", "dst": "*"}], {"a>*": 50_000}),
}


@pytest.mark.parametrize(("counters", "expected"), CHOICES.values(), ids=CHOICES)
def test_choices(counters, expected):
    assert poll([device(router(), *counters)], PAIR, 1) == [pytest.approx(expected, abs=0.2)]


FAULTS = {
    "a misspelt name": ([edge("Gi1"), edge("xe-0/0/9")], "no interface is called 'xe-0/0/9'. Did you mean"),
    "one of a list": ([edge(["Gi1", "Hu*"])], "no interface is called 'Hu*'"),
    "no such description": ([{"description": "TRANSIT*", "edge_of": "a"}], "no interface is left for TRANSIT*"),
    "a LAG's unit and its member": ([edge(["ae0.0", "xe-0/0/2"])], "ae0.0 and xe-0/0/2 carry some of the same"),
    "a port of two nodes": ([edge("Gi*"), edge("Gi2", "b")], "Gi2 is also under another `edge_of`"),
    "a LAG and its member at two nodes": ([edge("Po1"), edge("Gi2", "b")], "Po1 is also under another `edge_of`"),
}


@pytest.mark.parametrize(("counters", "message"), FAULTS.values(), ids=FAULTS)
def test_a_sum_that_would_be_wrong_is_missing_and_the_log_says_why(counters, message, caplog):
    sound = {"interface": "vlan7", "src": "west", "dst": "east"}
    assert poll([device(router(), *counters, sound)], PAIR, 2) == [{"west>east": 200}] * 2
    assert message in caplog.text


def test_a_sum_with_one_counter_missing_is_missing(caplog):
    agent = router()
    del agent.objects[(*IFX_ENTRY, 6, 11)]
    assert poll([device(agent, edge("Gi*"))], PAIR, 1) == [{"*>a": 1_300_000}]
    assert "Gi2 (in) is not on the device" in caplog.text


CHANGES = {
    "two ports swap indexes": (port(1, "e1", 8e9) | port(2, "e0", 8e6), "e0", 8e6),
    "a port moves to a new index": (port(1, "e9", 8e9) | port(7, "e0", 8e6), "e0", 8e6),
    "a port joins the pattern": (port(3, "e02", 1e6) | {IF_NUMBER: Integer(3)}, "e0*", 9e6),
    "a port leaves the pattern": (port(2, "x1", 8e9), "e*", 8e6),
}


@pytest.mark.parametrize(("change", "pattern", "after"), CHANGES.values(), ids=CHANGES)
def test_a_change_of_interfaces_costs_one_interval(change, pattern, after):
    agent = Agent(port(1, "e0", 8e6) | port(2, "e1", 8e9) | {IF_NUMBER: Integer(2)})
    got = poll(
        [device(agent, edge(pattern))], PAIR, 4, clock=SteppedClock(events={90: lambda: agent.objects.update(change)})
    )
    assert got[0]
    assert got[1:] == [{}, totals(after), totals(after)]


def test_a_new_description_is_found_in_the_next_interval():
    agent = Agent(port(1, "e0", 8e6, "CUST") | port(2, "e1", 1e6) | {IF_NUMBER: Integer(2)})
    clock = SteppedClock(events={90: lambda: agent.objects.update({(*IFX_ENTRY, 18, 2): OctetString("CUST")})})
    got = poll([device(agent, {"description": "CUST", "edge_of": "a"})], PAIR, 3, clock=clock)
    assert got == [totals(8e6), {}, totals(9e6)]


def down(index, status=2, *, counters=True):
    objects = port(index, f"e{index}", 0) | {(*STATUS, index): Integer(status)}
    return {oid: value for oid, value in objects.items() if counters or not callable(value)}


ZERO = {"a=b": 0, "b=a": 0}
LINKS = {
    "the ends are alternatives": (port(1, "e1", 800), port(1, "e1", 1608), {"a=b": 1600, "b=a": 3216}),
    "one end is enough": (port(1, "e1", 800), {}, {"a=b": 1600, "b=a": 800}),
    "down": (down(1), down(1), ZERO),
    "down at one end, while the other sends": (down(1, 7), port(1, "e1", 800), ZERO),
    "down, with a trickle": (port(1, "e1", 80) | {(*STATUS, 1): Integer(2)}, {}, ZERO),
    "down, with no counters": (down(1, 6, counters=False), {}, ZERO),
    "one member down": (down(1) | port(2, "e2", 800), {}, {"a=b": 1600, "b=a": 800}),
    "up, with no counters": (down(1, 1, counters=False), {}, {}),
    "unmeasured": ({}, {}, {}),
}


@pytest.mark.parametrize(("near", "far", "expected"), LINKS.values(), ids=LINKS)
def test_links(near, far, expected):
    ends = [
        device(Agent(near), LINK | {"interface": "e*"}),
        device(Agent(far), {"interface": "e*", "link": ["b", "a"]}),
    ]
    assert poll(ends, PAIR, 1) == [expected]


def test_a_busy_link_that_goes_down_reads_zero_from_the_next_interval():
    octets = lambda now: 10**9 + 10**6 * min(now - T0, 90)  # noqa: E731
    objects = interface(1, "ae0", octets, octets) | {(*STATUS, 1): lambda now: Integer(1 if now < T0 + 90 else 2)}
    assert [readings["a=b"] for readings in poll([device(Agent(objects), LINK)], PAIR, 4)] == [8e6, 4e6, 0, 0]
