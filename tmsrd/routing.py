"""Shortest paths, split evenly hop by hop."""

from collections.abc import Collection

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
    return np.asarray(dijkstra(graph.astype(np.float64)))


def link_shares(network: Network, down: Collection[int] = ()) -> sparse.csr_array:
    """[L, N * N]: the share of each pair's traffic on each link. A pair with no path is on none."""
    tail, head = network.link_ends.T
    metrics, distance = _metrics(network, down), distances(network, down)
    parallel = np.array([link.parallel for link in network.links], float)
    nodes, routers, links = len(network.nodes), len(network.routers), np.arange(len(network.links))
    arrives = sparse.csr_array((np.ones(len(links)), (head, links)), shape=(routers, len(links)))
    sources = sparse.csr_array((np.ones(nodes), (network.router_of, np.arange(nodes))), shape=(routers, nodes))
    rows, columns, shares = [links[:0]], [links[:0]], [parallel[:0]]
    for dst, router in enumerate(network.router_of):
        via = metrics + distance[head, router]
        hops = np.flatnonzero(np.isfinite(via) & np.isclose(via, distance[tail, router], rtol=1e-12, atol=0))
        split = parallel[hops] / np.bincount(tail[hops], parallel[hops], routers)[tail[hops]]
        leaves = sparse.csr_array((split, (hops, tail[hops])), shape=(len(links), routers))
        carried = leaves @ sources  # [L, N]: each source's traffic on its first hop, then its second, and so on
        while carried.nnz:
            entries = carried.tocoo()
            rows.append(entries.row.astype(np.int64))
            columns.append(entries.col.astype(np.int64) * nodes + dst)
            shares.append(entries.data)
            carried = leaves @ (arrives @ carried)
    index = (np.concatenate(rows), np.concatenate(columns))
    return sparse.csr_array((np.concatenate(shares), index), shape=(len(links), nodes * nodes))
