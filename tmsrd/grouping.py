"""The paper's two ways to form groups (section V-B)."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from tmsrd.network import Network
from tmsrd.routing import distances

RESTARTS = 8
MAX_ROUNDS = 50


def by_distance(network: Network, scale: int) -> list[str]:
    """K-means on network distance."""
    points = path_lengths(network)
    if np.isinf(points).any():
        src, dst = (network.nodes[index] for index in np.argwhere(np.isinf(points))[0])
        raise ValueError(f"no path leads from {src!r} to {dst!r}. Grouping by distance needs `links` to every node.")
    return by_kmeans(points, scale)


def path_lengths(network: Network) -> NDArray[np.float64]:
    """[N, N], and infinite where there is no path."""
    return distances(network)[np.ix_(network.router_of, network.router_of)]


def by_kmeans(points: NDArray[np.float64], scale: int) -> list[str]:
    """Balanced k-means on a point for each node: the fewest groups of at most `scale`, named g1, g2 and so on."""
    count = -(-len(points) // scale)
    rng = np.random.default_rng(0)  # one config must always give the same groups
    _, labels = min((_balanced_kmeans(points, count, rng) for _ in range(RESTARTS)), key=lambda run: run[0])
    names = {label: f"g{rank}" for rank, label in enumerate(dict.fromkeys(labels.tolist()), 1)}
    return [names[label] for label in labels.tolist()]


def _balanced_kmeans(
    points: NDArray[np.float64], count: int, rng: np.random.Generator
) -> tuple[float, NDArray[np.int64]]:
    """Lloyd's rounds, where the nodes are matched to a fixed number of seats in each cluster."""
    seats = np.arange(len(points)) % count
    centres = points[rng.choice(len(points), count, replace=False)]
    labels = np.full(len(points), -1)
    for _ in range(MAX_ROUNDS):
        cost = (centres**2).sum(1) - 2 * points @ centres.T
        before, labels = labels, seats[linear_sum_assignment(cost[:, seats])[1]]
        centres = np.stack([points[labels == cluster].mean(0) for cluster in range(count)])
        if np.array_equal(before, labels):
            break
    return float(((points - centres[labels]) ** 2).sum()), labels


def by_pod(racks: Sequence[str], pattern: re.Pattern[str]) -> list[str]:
    """Each rack's pod: the part of its name that the pattern's first group captures."""
    pods = []
    for rack in racks:
        match = pattern.search(rack)
        if not match or not match[1]:
            raise ValueError(f"the pattern {pattern.pattern!r} finds no pod in {rack!r}. Set a pattern that does.")
        pods.append(match[1])
    return pods
