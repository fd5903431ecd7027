"""One interval's readings as dense arrays, with flows reconciled to counters.

Every demand reading is one cell of an [E, E] table over the network's ends: nodes, then groups, then `*`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tmsrd.estimation.tables import Array, FlowRatio, add_up, links_down, scale_to_counters, table_of
from tmsrd.network import Network
from tmsrd.readings import Kind, Origin, Readings

Scope = Literal["node", "group", "any"]
Family = tuple[Scope, Scope]  # readings of one family never share a pair
SCOPES: tuple[Scope, ...] = ("any", "group", "node")
FAMILIES = tuple((src, dst) for src in SCOPES for dst in SCOPES if (src, dst) != ("node", "node"))


def span(network: Network, scope: Scope) -> slice:
    """Where a scope's ends lie among all ends."""
    nodes = len(network.nodes)
    return {"node": slice(nodes), "group": slice(nodes, -1), "any": slice(-1, None)}[scope]


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is known of one interval, in bit/s. NaN is unknown."""

    network: Network
    start: int
    demand: Array  # [2, E, E]: the readings, and their standard errors
    link: Array  # [2, L]: likewise
    down: tuple[int, ...] = ()  # the links that read zero both ways
    flow_ratio: FlowRatio | None = None

    def cells(self, family: Family) -> Array:
        return self.demand[:, span(self.network, family[0]), span(self.network, family[1])]

    @cached_property
    def pairs(self) -> Array:
        """[2, N * N]: the fine sample."""
        return self.cells(("node", "node")).reshape(2, -1)

    @cached_property
    def has_pairs(self) -> bool:
        return not np.isnan(self.pairs[0]).all()

    @cached_property
    def has_links(self) -> bool:
        return not np.isnan(self.link[0]).all()

    @cached_property
    def families(self) -> tuple[Family, ...]:
        known = ~np.isnan(self.demand[0])
        nodes = len(self.network.nodes)
        edges = (0, nodes, len(known) - 1)
        found = np.logical_or.reduceat(np.logical_or.reduceat(known, edges, 0), edges, 1)[::-1, ::-1]
        return tuple(family for family, present in zip(FAMILIES, found.flat, strict=False) if present)

    @property
    def has_sums(self) -> bool:
        return bool(self.families) or self.has_links

    @property
    def kinds(self) -> tuple[tuple[Family, ...], tuple[int, ...] | None]:
        """What decides its operator: the families, and the links that are down, or None with no link readings."""
        return self.families, self.down if self.has_links else None

    def sums(self) -> Array:
        """[2, M]: the readings of its families, and then of the links, in the order of the operator's rows."""
        parts = [self.cells(family).reshape(2, -1) for family in self.families]
        return np.concatenate([*parts, self.link if self.has_links else self.link[:, :0]], axis=1)

    @cached_property
    def added_up(self) -> Array:
        """[E, E]: the rates, with each unknown sum filled in where finer readings cover all of it."""
        return add_up(self.demand[0], self.network)

    @cached_property
    def coarse(self) -> NDArray[np.float32]:
        """[2 * N + G * G]: the row totals, the column totals and the LR matrix."""
        table, nodes = self.added_up, len(self.network.nodes)
        parts = [table[:nodes, -1], table[-1, :nodes], table[nodes:-1, nodes:-1].ravel()]
        return np.concatenate(parts, dtype=np.float32)

    @property
    def low_resolution(self) -> NDArray[np.float32]:
        return self.coarse[2 * len(self.network.nodes) :].reshape(len(self.network.groups), -1)

    def without_pairs(self, keeping: NDArray[np.bool_]) -> "Evidence":
        """Only its sums. Those in `keeping` [E, E] that were not read are first added up from the pairs."""
        demand, nodes = self.demand.copy(), len(self.network.nodes)
        wanted = keeping & np.isnan(demand[0])
        demand[0, wanted], demand[1, wanted] = self.added_up[wanted], 0 * self.added_up[wanted]
        demand[:, :nodes, :nodes] = np.nan
        return replace(self, demand=demand)

    def without_links(self) -> "Evidence":
        return replace(self, link=np.full_like(self.link, np.nan), down=())


def gather(readings: Readings, network: Network) -> Evidence:
    """Lay out an interval's readings. Where a counter and a flow reading have the same key, the counter counts."""
    rows = readings.rows[np.isfinite(readings.rows["bps"]) & (readings.rows["bps"] >= 0)]
    is_link, is_flow = rows["kind"] == Kind.LINK, rows["origin"] == Origin.FLOW
    link = np.full((2, len(network.links)), np.nan)
    down: tuple[int, ...] = ()
    if is_link.any():
        for part in (rows[is_link & is_flow], rows[is_link & ~is_flow]):
            index = network.link_between[part["src"], part["dst"]]
            link[:, index[index >= 0]] = part["bps"][index >= 0], part["error"][index >= 0]
        down = links_down(network, link.sum(0))  # a sampled zero has an error, and is no proof
    demand, ratio = table_of(rows[~is_link & ~is_flow], network), None
    if is_flow.any():
        flows, ratio = scale_to_counters(table_of(rows[~is_link & is_flow], network), demand[0], link[0], network)
        demand = np.where(np.isnan(demand[0]), flows, demand)
    return Evidence(network, readings.start, demand, link, down, ratio)
