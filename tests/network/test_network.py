import re

import numpy as np
import pytest

from tmsrd.grouping import by_distance, by_pod
from tmsrd.network import Link, Network
from tmsrd.routing import distances, link_shares


def both_ways(*links):
    return tuple(link for a, b, *rest in links for link in (Link(a, b, *rest), Link(b, a, *rest)))


def network_of(nodes, links, **rest):
    return Network(tuple(nodes), tuple(nodes), links=links, **rest)


def path(network, src, dst, down=()):
    """The share of one pair on each link that carries it."""
    pair = network.nodes.index(src) * len(network.nodes) + network.nodes.index(dst)
    shares = link_shares(network, down).toarray()[:, pair]
    return {link.src + link.dst: share for link, share in zip(network.links, shares, strict=True) if share}


def test_ends_are_the_nodes_then_the_groups_then_all():
    network = Network(("a", "b", "c"), ("g", "b", "g"))
    assert network.group_of.tolist() == [0, 1, 0]
    assert network.end_index == {"a": 0, "b": 1, "c": 2, "g": 3, "*": 5}
    assert [network.members(end).tolist() for end in range(6)] == [[0], [1], [2], [0, 2], [1], [0, 1, 2]]


def test_self_traffic_decides_the_diagonal():
    assert network_of("ab", ()).possible.all()
    assert network_of("ab", (), self_traffic=False).possible.tolist() == [[False, True], [True, False]]


def test_nodes_may_share_a_router():
    network = network_of("abc", both_ways("rx", "xc"), at={"a": "r", "b": "r"}, transit=("x",))
    assert (network.routers, network.router_of.tolist()) == (("r", "c", "x"), [0, 0, 1])
    assert network.link_between.tolist() == [[-1, -1, 0], [-1, -1, 3], [1, 2, -1]]
    assert (path(network, "a", "b"), path(network, "b", "c")) == ({}, {"rx": 1, "xc": 1})


SQUARE = both_ways("ab", "bd", "ac", "cd")
PATHS = {
    "equal paths": (SQUARE, (), {"ab": 0.5, "bd": 0.5, "ac": 0.5, "cd": 0.5}),
    "the lower metric": (both_ways(("a", "d", 3), "ab", "bd"), (), {"ab": 1, "bd": 1}),
    "metrics that tie up to rounding": (
        both_ways(("a", "d", 3.3), ("a", "b", 1.1), ("b", "d", 2.2)),
        (),
        {"ad": 0.5, "ab": 0.5, "bd": 0.5},
    ),
    "hop by hop, not path by path": (
        both_ways(("a", "d", 3), "ab", ("b", "d", 2), "bc", "cd"),
        (),
        {"ad": 0.5, "ab": 0.5, "bd": 0.25, "bc": 0.25, "cd": 0.25},
    ),
    "parallel links": (
        both_ways(("a", "b", 1, 3), "bd", "ac", "cd"),
        (),
        {"ab": 0.75, "bd": 0.75, "ac": 0.25, "cd": 0.25},
    ),
    "a metric for each direction": (
        (Link("a", "d", 5), Link("d", "a"), *both_ways("ab", "bd")),
        (),
        {"ab": 1, "bd": 1},
    ),
    "around a link that is down": (SQUARE, (2, 3), {"ac": 1, "cd": 1}),
    "cut off": (SQUARE, (0, 1, 4, 5), {}),
    "no links": ((), (), {}),
}


@pytest.mark.parametrize(("links", "down", "expected"), PATHS.values(), ids=PATHS)
def test_paths(links, down, expected):
    assert path(network_of("abcd", links), "a", "d", down) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_every_pair_is_conserved_and_takes_the_shortest_distance(seed):
    rng, names = np.random.default_rng(seed), "abcdefghij"
    edges = {(i - 1, i) for i in range(1, 10)} | {tuple(sorted(rng.choice(10, 2, replace=False))) for _ in range(12)}
    links = tuple(Link(names[a], names[b], rng.integers(1, 4)) for i, j in sorted(edges) for a, b in ((i, j), (j, i)))
    network = network_of(names, links)
    shares, one = link_shares(network).toarray(), np.eye(10)
    out_less_in = (one[network.link_ends[:, 0]] - one[network.link_ends[:, 1]]).T @ shares
    np.testing.assert_allclose(out_less_in.reshape(10, 10, 10), one[:, :, None] - one[:, None, :], atol=1e-12)
    np.testing.assert_allclose([link.metric for link in links] @ shares, distances(network).ravel())


def test_grouping_by_distance_finds_the_regions():
    regions = both_ways("ad", "dg", "be", "eh", "cf", "fi", ("a", "b", 50), ("e", "f", 50))
    assert by_distance(network_of("abcdefghi", regions), 3) == ["g1", "g2", "g3"] * 3


@pytest.mark.parametrize(("scale", "sizes"), [(2, [2] * 5), (3, [2, 2, 3, 3]), (4, [3, 3, 4]), (16, [10])])
def test_groups_are_balanced_and_repeatable_even_where_distances_tie(scale, sizes):
    names = "abcdefghij"
    star = network_of(names, both_ways(*(name + "x" for name in names)), transit=("x",))
    groups = by_distance(star, scale)
    assert sorted(map(groups.count, set(groups))) == sizes
    assert groups == by_distance(star, scale)


def test_grouping_by_pod():
    pattern = re.compile(r"(pod\d+)")
    assert by_pod(["dc-pod1-r1", "dc-pod12-r1"], pattern) == ["pod1", "pod12"]
    with pytest.raises(ValueError, match="finds no pod in 'spine'"):
        by_pod(["pod1-r1", "spine"], pattern)
