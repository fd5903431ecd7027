"""Shortest paths, split evenly hop by hop."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from tmsrd.network import Network


def _metrics(network: Network, down: Collection[int]) -> NDArray[np.float64]:
    metrics = np.array([link.metric for link in network.links], float)
    metrics[list(down)] = np.inf
    return metrics


def distances(network: Network, down: Collection[int] = ()) -> NDArray[np.float64]:
    """[R, R]: the length of the shortest path between routers, without the links that are `down`."""
    graph = sparse.csr_array((_metrics(network, down), network.link_ends.T), shape=(len(network.routers),) * 2)
    return np.asarray(dijkstra(graph))  # type: ignore[arg-type]


@lru_cache(maxsize=4)
def link_shares(network: Network, down: tuple[int, ...] = ()) -> sparse.csr_array:
    """[L, N * N]: the share of each pair's traffic on each link. A pair with no path is on none."""
    tail, head = network.link_ends.T
    nodes, routers = len(network.nodes), len(network.routers)
    to_node = distances(network, down)[:, network.router_of]
    via = _metrics(network, down)[:, None] + to_node[head]
    link, dst = np.nonzero(np.isfinite(via) & np.isclose(via, to_node[tail], rtol=1e-12, atol=0))

    # All destinations advance together: a hop is (link, dst), and it leads from one place (router, dst) to another.
    hops, start, end = np.arange(len(link)), tail[link] * nodes + dst, head[link] * nodes + dst
    parallel = np.array([each.parallel for each in network.links], float)[link]
    split = parallel / np.bincount(start, parallel)[start]
    leaves = sparse.csr_array((split, (hops, start)), shape=(len(hops), routers * nodes))
    arrives = sparse.csr_array((np.ones(len(hops)), (end, hops)), shape=(routers * nodes, len(hops)))
    on_link = sparse.csr_array((np.ones(len(hops)), (link, hops)), shape=(len(tail), len(hops)))
    pairs = np.arange(nodes * nodes)
    origin = network.router_of[pairs // nodes] * nodes + pairs % nodes
    traffic = sparse.csr_array((np.ones(len(pairs)), (origin, pairs)), shape=(routers * nodes, len(pairs)))
    shares = sparse.csr_array((len(tail), len(pairs)))
    while (carried := leaves @ traffic).nnz:
        shares += on_link @ carried
        traffic = arrives @ carried
    return shares


def link_loads(network: Network, pairs_bps: NDArray[np.float64], down: tuple[int, ...] = ()) -> NDArray[np.float64]:
    """[L]: what the pairs [N * N] put on each link. It is NaN where one of those on it is."""
    return np.asarray(link_shares(network, down) @ pairs_bps)
