import numpy as np
import pytest

from tmsrd.estimation.evidence import gather
from tmsrd.network import Link, Network
from tmsrd.readings import Kind, Origin, Readings

LINKS = (Link("a", "b"), Link("b", "a"), Link("b", "c"), Link("c", "b"))
NETWORK = Network(("a", "b", "c"), ("west", "east", "west"), links=LINKS)
NAN = np.nan


def evidence(counters=(), flows=(), network=NETWORK):
    parts = [
        Readings.of(0, network.end_index[src], network.end_index[dst], [bps], origin=origin, error=error)
        for origin, rows in ((Origin.COUNTER, counters), (Origin.FLOW, flows))
        for src, dst, bps, error in ((*row, 0)[:4] for row in rows)
    ]
    return gather(Readings.join(parts), network)


LR_CASES = {
    "a cell that is read": ([("west", "east", 5)], [[NAN, 5], [NAN, NAN]]),
    "pairs that cover a block": ([("a", "b", 1), ("c", "b", 2)], [[NAN, 3], [NAN, NAN]]),
    "a part of a block is no reading": ([("a", "b", 1)], [[NAN, NAN], [NAN, NAN]]),
    "rows of two kinds": ([("a", "west", 4), ("c", "a", 1), ("c", "c", 2)], [[7, NAN], [NAN, NAN]]),
    "columns": ([("east", "a", 4), ("east", "c", 1)], [[NAN, NAN], [5, NAN]]),
    "a later reading replaces an earlier": ([("west", "east", 5), ("west", "east", 6)], [[NAN, 6], [NAN, NAN]]),
    "an impossible rate is unknown": ([("west", "east", -1), ("east", "west", np.inf)], [[NAN, NAN], [NAN, NAN]]),
}


@pytest.mark.parametrize(("rows", "expected"), LR_CASES.values(), ids=LR_CASES)
def test_low_resolution_matrix(rows, expected):
    np.testing.assert_array_equal(evidence(rows).low_resolution, expected)


def test_without_self_traffic_a_block_needs_no_diagonal():
    network = Network(NETWORK.nodes, NETWORK.group_names, self_traffic=False)
    found = evidence([("a", "c", 1), ("c", "a", 2), ("a", "a", 0)], network=network)
    assert found.low_resolution[0, 0] == 3
    assert np.count_nonzero(~np.isnan(found.pairs[0])) == 2


def test_flows_are_scaled_to_their_own_sources_counter():
    flows = [("a", "a", 10), ("a", "b", 20, 3), ("a", "c", 30), ("b", "west", 7), ("b", "east", 1)]
    found = evidence([("a", "*", 100)], flows)
    np.testing.assert_allclose(found.pairs[:, :3], [[100 / 6, 200 / 6, 50], [0, 5, 0]])
    assert found.cells(("node", "group"))[0, 1].tolist() == [7, 1]
    assert found.flow_ratio.overall == pytest.approx(0.6)


def test_group_flows_are_scaled_to_their_nodes_counters():
    found = evidence([("a", "*", 30), ("c", "*", 10)], [("west", "west", 5), ("west", "east", 15)])
    assert found.low_resolution[0].tolist() == [10, 30]


def test_flows_that_show_none_of_the_counted_traffic_are_no_sample():
    found = evidence([("a", "*", 100)], [("a", dst, 0) for dst in "abc"])
    assert not found.has_pairs
    assert found.flow_ratio.overall == 0


def test_a_link_is_down_only_when_it_reads_zero_both_ways():
    readings = Readings.of(0, [0, 1, 1], [1, 0, 2], 0.0, kind=Kind.LINK)
    assert gather(readings, NETWORK).down == (0, 1)


def test_flows_far_below_the_counters_are_no_sample():
    found = evidence([("a", "*", 100)], [("a", dst, 2) for dst in "abc"])
    assert not found.has_pairs
    assert found.flow_ratio.overall == pytest.approx(0.06)


def test_flows_that_miss_a_destination_are_no_sample():
    totals = [row for node in "abc" for row in ((node, "*", 30), ("*", node, 30))]
    assert not evidence(totals, [(src, dst, 10 * (dst != "c")) for src in "abc" for dst in "abc"]).has_pairs


def test_flows_are_scaled_to_link_counters_where_there_are_no_others():
    flows = Readings.of(0, np.arange(3)[:, None], np.arange(3), 8.0, origin=Origin.FLOW)
    found = gather(Readings.join([flows, Readings.of(0, [0, 1], [1, 2], 20.0, kind=Kind.LINK)]), NETWORK)
    assert found.flow_ratio.overall == pytest.approx(0.8)
    np.testing.assert_allclose(found.pairs[0], 10)
