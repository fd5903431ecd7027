"""Demand readings as tables over the network's ends: nodes, then groups, then `*`. NaN is unknown."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tmsrd.network import Network
from tmsrd.routing import link_loads

Array = NDArray[np.float64]
MAX_FACTOR = 2.5  # flows that are further from the counters miss whole kinds of traffic, which no scaling mends
MAX_MISMATCH = 0.25  # the same goes where this share is still off after scaling


class FlowRatio(NamedTuple):
    """Flow bytes over counter bytes, where both measure the same traffic."""

    overall: float | None
    by_node: Array  # [N], of what each node sends


def table_of(rows: NDArray[np.void], network: Network) -> Array:
    """[2, E, E]: the rates of some demand readings, and their standard errors."""
    table = np.full((2, len(network.ends), len(network.ends)), np.nan)
    table[:, rows["src"], rows["dst"]] = rows["bps"], np.nan_to_num(rows["error"])
    if not network.self_traffic:
        nodes = np.arange(len(network.nodes))
        table[:, nodes, nodes] = np.nan
    return table


def add_up(table: Array, network: Network) -> Array:
    """The table [E, E], with each unknown sum filled in where finer readings cover all of it."""
    table, nodes = table.copy(), len(network.nodes)
    order = np.argsort(network.group_of, kind="stable")
    starts = np.searchsorted(network.group_of[order], np.arange(len(network.groups)))
    table[:nodes, :nodes][~network.possible] = 0
    for side in (table.T, table, table.T):  # columns again, since added-up rows can complete them
        np.copyto(side[nodes:-1], np.add.reduceat(side[order], starts), where=np.isnan(side[nodes:-1]))
        np.copyto(side[-1], side[nodes:-1].sum(0), where=np.isnan(side[-1]))
    return table


def scale_to_counters(flows: Array, counters: Array, loads: Array, network: Network) -> tuple[Array, FlowRatio]:
    """The `flows` [2, E, E] scaled to the `counters` [E, E], and their ratio to them before.

    A source's flows are scaled to its own total, or else its group's, or else the network's, or else to the `loads`
    that the links' counters show.
    """
    nodes, added = len(network.nodes), add_up(flows[0], network)
    both = np.stack([added, add_up(counters, network)])
    both[:, np.isnan(both).any(0)] = np.nan
    totals, overlap = both[:, :, -1].copy(), np.nansum(both, axis=(1, 2))
    by_node = totals[0, :nodes] / np.where(totals[1, :nodes] > 0, totals[1, :nodes], np.nan)
    if np.isnan(totals[0, -1]):
        totals[:, -1] = np.nansum(both[:, -1], axis=1)  # only some destinations' totals are known to both, if any
    if not overlap.any() and not np.isnan(loads).all():
        routed = link_loads(network, added[:nodes, :nodes].ravel(), links_down(network, loads))
        known = ~np.isnan(routed + loads)
        totals[:, -1] = overlap = np.array([routed[known].sum(), loads[known].sum()])
    for ends, parent in ((slice(nodes, -1), [-1]), (slice(nodes), nodes + network.group_of)):
        totals[:, ends] = np.where(np.isnan(totals[:, ends]), totals[:, parent], totals[:, ends])
    seen, counted = totals
    factor = np.divide(counted, seen, out=np.where(counted > 0, np.inf, 1), where=seen > 0)
    factor[(factor > MAX_FACTOR) | (factor < 1 / MAX_FACTOR)] = np.nan
    scaled = flows * factor[:, None]
    off = np.abs(add_up(scaled[0], network)[-1, :nodes] - both[1, -1, :nodes])
    if np.nansum(off) > MAX_MISMATCH * np.nansum(both[1, -1, :nodes]):
        scaled[:] = np.nan
    return scaled, FlowRatio(float(overlap[0] / overlap[1]) if overlap[1] > 0 else None, by_node)


def links_down(network: Network, loads: Array) -> tuple[int, ...]:
    """The links that read zero both ways."""
    back = network.link_between[network.link_ends[:, 1], network.link_ends[:, 0]]
    return tuple(np.flatnonzero((loads == 0) & (loads[back] == 0)).tolist())
