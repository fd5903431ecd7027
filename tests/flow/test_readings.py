"""Which readings an interval's records give, when the export itself is whole."""

import numpy as np
import pytest
from flow_datagrams import flow, options
from flow_rig import INTERVAL_S, NETWORK, TWO, A, B, C, D, E, Rig, pairs

from tmsrd.readings import Origin

STRANGE = "203.0.113.9"
BLOCKS = pairs(["west", "east", "e"], ["west", "east", "e"])
AT_A, ON_PORT_3 = {"covers": "a"}, {"edge_interfaces": [3]}


def prefixes(src, dst, octets):
    sides = [(44, 9, src), (45, 13, dst)]
    fields = [
        ((element, 4, text.split("/")[0]), (mask, 1, int(text.split("/")[1]))) for element, mask, text in sides if text
    ]
    return [*(field for side in fields for field in side), (1, 8, octets)]


def via(port, out=0):
    return (10, 4, port), (14, 4, out)


WEST_TO_EAST = prefixes("10.1.0.0/16", "10.2.0.0/16", 70)
# Each case has the exporter's settings, its records, the readings that are not zero, and the names of all.
CASES = {
    "pairs": ({}, [flow(A, C, 5), flow(A, C, 2), flow(E, E, 9)], {"a>c": 7, "e>e": 9}, pairs("abcde")),
    "IPv4 and IPv6 add up": (AT_A, [flow(A, C, 5), flow("2001:db8:a::1", "2001:db8:c::", 2)], {"a>c": 7}, pairs("a")),
    "the source is the exporter's node": (AT_A, [flow(STRANGE, C, 5), flow(D, C, 2)], {"a>c": 7}, pairs("a")),
    "what a node receives is not its local traffic": (
        AT_A,
        [flow(A, C, 5), flow(C, A, 900), flow(B, A, 70), flow(A, A, 2), flow(STRANGE, A, 1)],
        {"a>c": 5, "a>a": 3},
        pairs("a"),
    ),
    "only ingress": (AT_A, [flow(A, C, 5, (61, 1, 0)), flow(A, C, 5, (61, 1, 1))], {"a>c": 5}, pairs("a")),
    "only what was forwarded": (
        AT_A,
        [flow(A, C, 5, (89, 1, 64)), flow(A, C, 9, (89, 1, 129))],
        {"a>c": 5},
        pairs("a"),
    ),
    "only edge ports": (AT_A | ON_PORT_3, [flow(A, C, 5, *via(3)), flow(D, A, 9, *via(4))], {"a>c": 5}, pairs("a")),
    "next hop before prefix": (AT_A, [flow(A, C, 5, (18, 4, "192.0.2.55"))], {"a>e": 5}, pairs("a")),
    "an unknown next hop": (AT_A, [flow(A, C, 5, (18, 4, STRANGE))], {"a>c": 5}, pairs("a")),
    "an IPv6 next hop": (AT_A, [flow(A, C, 5, (63, 16, "2001:db8::55"))], {"a>e": 5}, pairs("a")),
    "a 6PE next hop": (AT_A, [flow("::1", "::2", 5, (63, 16, "::ffff:192.0.2.44"))], {"a>d": 5}, pairs("a")),
    "prefix before AS": (
        AT_A,
        [flow(A, C, 5, (17, 4, 64505)), flow(A, STRANGE, 2, (17, 4, 64505))],
        {"a>c": 5, "a>e": 2},
        pairs("a"),
    ),
    "group aggregates": (
        {},
        [WEST_TO_EAST],
        {"west>east": 70},
        BLOCKS - {"e>west", "e>east", "east>west", "east>east", "east>e"} | pairs("cde"),
    ),
    "all groups' aggregates": (
        {},
        [WEST_TO_EAST, prefixes("10.2.0.0/16", "10.2.0.0/16", 1), prefixes("10.3.0.0/16", "10.1.0.0/16", 2)],
        {"west>east": 70, "east>east": 1, "e>west": 2},
        BLOCKS,
    ),
    "aggregates within nodes": (AT_A, [prefixes("10.1.1.0/25", "10.2.1.0/24", 5)], {"a>c": 5}, pairs("a")),
    "a node's aggregates": (AT_A, [WEST_TO_EAST], {"a>east": 70}, pairs("a", ["west", "east", "e"])),
    "aggregates by next hop": (AT_A, [[(18, 4, "192.0.2.44"), (1, 4, 5)]], {"a>d": 5}, pairs("a")),
    "aggregates by AS": (
        AT_A,
        [[(16, 4, 1), (17, 4, 64502), (1, 4, 5)]],
        {"a>east": 5},
        pairs("a", ["west", "east", "e"]),
    ),
    "aggregates by source alone": (AT_A, [prefixes("10.1.1.0/24", None, 5)], {"a>*": 5}, {"a>*"}),
    "aggregates by destination alone": ({}, [prefixes(None, "10.2.1.0/24", 5)], {"*>c": 5}, pairs("*")),
    "a prefix that holds two groups": (AT_A, [prefixes("10.1.1.0/24", "10.2.0.0/15", 5)], {"a>*": 5}, {"a>*"}),
    "a prefix that is partly unmapped": (AT_A, [prefixes("10.1.1.0/24", "10.0.0.0/8", 5)], {}, set()),
    "an address of the group alone hides its block": (
        AT_A,
        [flow(A, C, 500), flow(A, "10.2.9.9", 1), flow(A, B, 2)],
        {"a>east": 501, "a>b": 2},
        pairs("a", ["a", "b", "east", "e"]),
    ),
    "a little unmapped": (AT_A, [flow(A, C, 981), flow(A, STRANGE, 19)], {"a>c": 981}, pairs("a")),
    "too much unmapped": (AT_A, [flow(A, C, 980), flow(A, STRANGE, 20)], {}, set()),
    "unmapped in one row": ({}, [flow(A, STRANGE, 1), flow(C, D, 900)], {"c>d": 900, "*>d": 900}, pairs("bcde*")),
    "unknown sources": ({}, [flow(STRANGE, C, 5), flow(C, D, 90)], {}, set()),
    "a group's cut leaves out passing traffic": (
        {"covers": "west"},
        [flow(B, C, 5), flow(C, A, 9)],
        {"b>c": 5},
        pairs("ab"),
    ),
    "a group's edge ports hide a strange source": (
        {"covers": "west"} | ON_PORT_3,
        [flow(STRANGE, E, 5, *via(3)), flow(A, C, 2, *via(3))],
        {"west>e": 5, "a>c": 2},
        pairs("ab", "cd") | pairs(["west"], "abe"),
    ),
    "spines": (
        {"sees": "between_groups"},
        [flow(A, C, 5), flow(A, B, 1)],
        {"a>c": 5},
        pairs("ab", "cde") | pairs("cd", "abe") | pairs("e", "abcd"),
    ),
    "two-way records": ({}, [flow(A, C, 5, ((29305, 1), 8, 9))], {"a>c": 5, "c>a": 9}, pairs("abcde")),
    "a firewall sees both ways": (
        AT_A,
        [flow(A, C, 5, (232, 8, 90)), flow(D, A, 80, (232, 8, 2))],
        {"a>c": 5, "a>d": 2},
        pairs("a"),
    ),
    "the reverse enters by the output port": (
        AT_A | ON_PORT_3,
        [flow(D, STRANGE, 80, (232, 8, 2), *via(4, out=3))],
        {"a>d": 2},
        pairs("a"),
    ),
    "the config's rate comes first": (
        AT_A | {"sampling_rate": 10},
        [flow(A, C, 5, (34, 4, 99))],
        {"a>c": 50},
        pairs("a"),
    ),
    "the config's rate stands in": (AT_A | {"sampling_rate": 10}, [flow(A, C, 5, (48, 1, 1))], {"a>c": 50}, pairs("a")),
    "full and aggregated export are not added": (
        AT_A,
        [flow(A, C, 70), WEST_TO_EAST],
        {"a>c": 70, "a>east": 70},
        pairs("a", [*"abcde", "west", "east"]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_readings(name, tmp_path):
    exporter, records, octets, names = CASES[name]
    rig = Rig(tmp_path, exporter)
    rig.export(*records)
    assert rig.result() == (octets, names)


def test_a_cut_is_the_sum_of_its_exporters(tmp_path):
    rig = Rig(tmp_path, AT_A, AT_A | {"address": TWO})
    rig.export(flow(A, C, 5))
    rig.export(flow(A, C, 2), src=TWO)
    assert rig.result() == ({"a>c": 7}, pairs("a"))
    assert set(rig.readings[0].rows["origin"]) == {Origin.FLOW}
    assert not rig.readings[0].rows["error"].any()


def test_exporters_of_one_cut_may_differ_in_form(tmp_path):
    rig = Rig(tmp_path, AT_A, AT_A | {"address": TWO})
    rig.export(flow(A, C, 5))
    rig.export(WEST_TO_EAST, src=TWO)
    assert rig.result()[0] == {"a>east": 75}


def test_overlapping_cuts_are_not_added(tmp_path):
    rig = Rig(tmp_path, {}, AT_A | {"address": TWO})
    rig.export(flow(A, C, 6))
    rig.export(flow(A, C, 5), src=TWO)
    assert rig.result()[0] == {"a>c": 5}


def test_one_router_serves_two_nodes_by_port(tmp_path):
    rig = Rig(tmp_path, AT_A | ON_PORT_3, {"covers": "b", "edge_interfaces": [2**31]})
    rig.export(flow(STRANGE, C, 5, *via(3)), flow(STRANGE, C, 2, *via(2**31)), flow(C, A, 9, *via(9)))
    assert rig.result() == ({"a>c": 5, "b>c": 2}, pairs("ab"))


def test_without_self_traffic_a_node_has_no_reading_to_itself(tmp_path):
    rig = Rig(tmp_path, AT_A, self_traffic=False)
    rig.export(flow(A, A, 9), flow(A, C, 5))
    assert rig.result() == ({"a>c": 5}, pairs("a", "bcde"))


def test_a_node_with_no_addresses_is_unknown_and_not_zero(tmp_path):
    rig = Rig(tmp_path, nodes=NETWORK["nodes"] | {"b": {"group": "west"}, "e": {}})
    rig.export(flow(A, C, 5))
    assert not {name for name in rig.result()[1] if {"b", "e"} & set(name.split(">"))}
    assert rig.result()[0]["a>c"] == 5


@pytest.mark.parametrize(("fields", "known"), [([], "abcd"), ([(18, 4, "192.0.2.55")], "abcde")])
def test_a_node_known_only_by_bgp_gets_no_zero_from_records_without_it(tmp_path, fields, known):
    rig = Rig(tmp_path, AT_A, nodes=NETWORK["nodes"] | {"e": {"next_hops": ["192.0.2.55"]}})
    rig.export(flow(A, C, 5, *fields))
    assert rig.result()[1] - {"a>*"} == pairs("a", known)


def test_a_long_flow_is_spread_and_keeps_its_sum(tmp_path):
    rig = Rig(tmp_path, AT_A)
    rig.stream(-100, 105, flow(A, D, 1))
    rig.export(flow(A, C, 1000), start=92, end=108)
    rig.stream(105, 230, flow(A, D, 1))
    assert (rig.result(0)[0], rig.result(100)[0]) == ({"a>c": 500, "a>d": 20}, {"a>c": 500, "a>d": 20})


def test_sampled_readings_carry_their_error(tmp_path):
    """400 packets of 500 octets, sampled 1 in 100. A pair with none is below detection."""
    rig = Rig(tmp_path, AT_A)
    rig.export(flow(A, C, 400 * 500, (2, 4, 400)), before=options(10, [(34, 4, 100)]))
    assert rig.result()[0] == {"a>c": 400 * 500 * 100}
    one_packet = 500 * 100
    errors = rig.readings[0].rows["error"] * INTERVAL_S / 8 / one_packet
    np.testing.assert_allclose(errors, [1, 1, 20, 1, 1], rtol=0.011)


def test_unmapped_traffic_is_reported_by_prefix(tmp_path, caplog):
    rig = Rig(tmp_path)
    rig.export(
        flow(A, STRANGE, 5), flow(A, "203.0.113.10", 5), flow("198.51.100.1", A, 7), flow("2001:db8:a::1", "fd00::1", 1)
    )
    with caplog.at_level("INFO"):
        rig.pipeline.meter.unmapped.log(1e9)
    assert "to 203.0.113.0/24 (10 octets), from 198.51.100.0/24 (7 octets), to fd00::/48 (1 octets)" in caplog.text
    assert rig.result() == ({}, set())
    assert "UNMAPPED" in rig.faults
