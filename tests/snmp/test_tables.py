"""Tunnel and class counters, chosen by name. The OIDs are spelt out here, apart from the collector's tables."""

import pytest
from pysnmp.proto.rfc1902 import Gauge32, Integer, OctetString
from snmp_rig import PAIR, T0, SteppedClock, device, poll

from tmsrd.simulator.snmp_agent import Agent
from tmsrd.simulator.snmp_routers import counter, interface

TE, JUNIPER = (1, 3, 6, 1, 2, 1, 10, 166, 3, 2), (1, 3, 6, 1, 4, 1, 2636, 3)
LSP = (*JUNIPER, 2, 5, 1, 28)


def counting(bps):
    return counter(lambda now: (now - T0 + 1200) * bps / 8)


def sized(name):
    return len(name), *name.encode()


def tunnel(number, instance, name, bps, role=1):
    index = (number, instance, 3221225985, 3221225986)
    return {
        (*TE, 2, 1, 5, *index): OctetString(name),
        (*TE, 2, 1, 10, *index): Integer(role),
        (*TE, 9, 1, 5, *index): counting(bps),
    }


def router():
    counters = {
        (*LSP, *b"to-east"): 8,
        (*LSP, *b"to-east-2"): 80,
        (*JUNIPER, 6, 2, 1, 5, 501, 1, *sized("east")): 800,
        (*JUNIPER, 6, 2, 1, 5, 501, 2, *sized("east")): 8000,
        (*JUNIPER, 6, 2, 1, 5, 502, 1, *sized("east")): 80_000,
        (*JUNIPER, 6, 2, 1, 5, 502, 1, *sized("west")): 16,
        (*JUNIPER, 5, 2, 1, 5, *sized("in-a"), *sized("east"), 2): 160,
        (*JUNIPER, 5, 2, 1, 5, *sized("in-a"), *sized("east"), 3): 24,
        (*JUNIPER, 5, 2, 1, 5, *sized("in-b"), *sized("east"), 2): 1600,
        (1, 3, 6, 1, 4, 1, 9, 9, 148, 1, 1, 1, 3, 501, 4): 240,
        (1, 3, 6, 1, 4, 1, 9, 9, 148, 1, 1, 1, 3, 502, 4): 2400,
        (1, 3, 6, 1, 4, 1, 9, 9, 148, 1, 1, 1, 3, 502, 14): 32,
    }
    objects = {oid: counting(bps) for oid, bps in counters.items()} | {(1, 3, 6, 1, 9, 0): Gauge32(5)}
    for index, name in {500: "et-1", 501: "et-1.0", 502: "et-2.0"}.items():
        objects |= interface(index, name, lambda now: 0, lambda now: 0)
    objects |= tunnel(1, 0, "t1", 320) | tunnel(1, 7, "t1", 320) | tunnel(9, 3, "t1", 40, role=2)
    return Agent(objects | tunnel(2, 0, "t2", 400) | tunnel(3, 1, "t3", 48, role=3))


def cell(choice, agent=None, intervals=1, clock=None):
    devices = [device(agent or router(), choice | {"src": "west", "dst": "east"})]
    return [readings.get("west>east") for readings in poll(devices, PAIR, intervals, clock=clock)]


CHOICES = {
    "a tunnel's signalled instance at its head": ({"tunnel": "t1"}, 320),
    "a tunnel with only instance 0": ({"tunnel": "t2"}, 400),
    "an LSP": ({"lsp": "to-east", "refresh": "0s"}, 8),
    "LSPs by pattern": ({"lsp": "to-east*", "refresh": "0s"}, 88),
    "a class on all interfaces and families": ({"dcu_class": "east"}, 88_800),
    "a class on one port's units": ({"dcu_class": "east", "interface": "et-1"}, 8800),
    "a firewall counter and not a policer": ({"firewall_counter": "east", "filter": "in-a"}, 160),
    "a firewall counter in all filters": ({"firewall_counter": "east"}, 1760),
    "a bucket": ({"bgp_bucket": "4"}, 2640),
    "a bucket on one interface": ({"bgp_bucket": "4", "interface": "et-2.0"}, 2400),
    "an OID": ({"oid": ".1.3.6.1.4.1.9.9.148.1.1.1.3.502.14"}, 32),
}


@pytest.mark.parametrize(("choice", "bps"), CHOICES.values(), ids=CHOICES)
def test_choices(choice, bps):
    assert cell(choice) == [bps]


FAULTS = {
    "a tunnel's tail": ({"tunnel": "t3"}, "mplsTunnelPerfHCBytes has no tunnel 't3'"),
    "a misspelt class": ({"dcu_class": ["west", "est"]}, "has no dcu_class 'est'. Did you mean"),
    "an unknown interface": ({"bgp_bucket": "4", "interface": ["et-1", "et-7"]}, "no interface is called 'et-7'"),
    "an absent OID": ({"oid": "1.3.6.1.9.1"}, "1.3.6.1.9.1 is not on the device"),
    "a gauge": ({"oid": "1.3.6.1.9.0"}, "is not a Counter32 or Counter64"),
}


@pytest.mark.parametrize(("choice", "message"), FAULTS.values(), ids=FAULTS)
def test_faults(choice, message, caplog):
    assert cell(choice) == [None]
    assert message in caplog.text


def test_a_tunnel_is_followed_to_its_new_instance():
    agent = Agent(tunnel(1, 7, "t1", 8e6))
    clock = SteppedClock(events={90: lambda: setattr(agent, "objects", tunnel(1, 8, "t1", 16e6))})
    assert cell({"tunnel": "t1"}, agent, 4, clock) == [8e6, None, 16e6, 16e6]


@pytest.mark.parametrize("choice", [{"lsp": "x"}, {"oid": "1.3.6.1.4.1.2636.3.2.5.1.28.120"}], ids=["name", "oid"])
def test_an_lsp_is_taken_to_refresh_every_five_minutes(choice):
    agent = Agent({(*LSP, *b"x"): counter(lambda now: (now - 100) // 300 * 300 * 10**6)})
    assert cell(choice, agent, 6, SteppedClock(start=-400)) == pytest.approx([8e6] * 6)
