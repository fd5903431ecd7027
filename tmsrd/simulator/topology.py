"""Random backbones: nodes on a plane, grouped by region and joined by short links."""

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from tmsrd.network import Link, Network


def random_network(
    rng: np.random.Generator, nodes: int, groups: int, self_traffic: bool = True, links: int | None = None
) -> Network:
    """A connected network with that many `links`, or at most two a node. Its groups are even in half the draws."""
    place = rng.random((nodes, 2))
    offset = place - place.mean(0)
    around = np.argsort(np.arctan2(offset[:, 1], offset[:, 0]))
    sizes = np.diff(np.linspace(0, nodes, groups + 1).round()).astype(int)
    if rng.random() < 0.5:
        sizes = 1 + rng.multinomial(nodes - groups, rng.dirichlet(np.full(groups, 4.0)))
    group = np.empty(nodes, int)
    group[around] = np.repeat(np.arange(groups), sizes)

    length = np.linalg.norm(place[:, None] - place, axis=2)
    tree = minimum_spanning_tree(length).toarray()
    hub = rng.lognormal(0, rng.uniform(0, 1), nodes)
    a, b = np.triu_indices(nodes, 1)
    cost = length[a, b] * rng.lognormal(0, 0.6, len(a)) / (hub[a] * hub[b])
    cost[(tree + tree.T)[a, b] > 0] = 0
    chosen = np.argsort(cost)[: links or round(nodes * rng.uniform(1.1, 2))]
    metrics = np.ones(len(chosen)) if rng.random() < 0.5 else np.ceil(100 * length[a, b][chosen])

    names = [f"n{index + 1}" for index in range(nodes)]
    both_ways = [
        Link(names[src], names[dst], float(metric))
        for one, other, metric in zip(a[chosen], b[chosen], metrics, strict=True)
        for src, dst in ((one, other), (other, one))
    ]
    return Network(tuple(names), tuple(f"g{index + 1}" for index in group), self_traffic, tuple(both_ways))
