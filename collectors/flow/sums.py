"""Turns the octets in the cells of the cuts into readings, at the finest level at which they are complete."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from tmsrd.readings import Origin, Readings

from .batch import Floats, Ints, Mask
from .cuts import Cuts

MAX_UNMAPPED = 0.02


@dataclass(frozen=True)
class Tree:
    """Nodes within groups within `*`. Each matrix sums, for each item, over some of the others."""

    children: sparse.csr_array
    within: sparse.csr_array  # itself, and all below it
    related: sparse.csr_array  # those, and all above it

    @classmethod
    def of(cls, parent: Ints) -> "Tree":
        child, size = np.flatnonzero(parent >= 0), len(parent)
        children = sparse.csr_array((np.ones(len(child), np.int32), (parent[child], child)), shape=(size, size))
        itself, below = sparse.eye_array(size, dtype=np.int32, format="csr"), children + children @ children
        return cls(children, sparse.csr_array(itself + below), sparse.csr_array(itself + below + below.T))


class Sums:
    def __init__(self, cuts: Cuts, interval_s: int) -> None:
        self._cuts, self._interval_s = cuts, interval_s
        network, src = cuts.network, cuts.end_of_row
        dst, anywhere = np.arange(len(network.ends)), len(network.ends) - 1
        self._is_node, self._group = dst < len(network.nodes), network.narrowest[network.group_end]
        self._is_group = (self._group == dst) & ~self._is_node & (dst != anywhere)
        real = network.narrowest == dst  # a group of one node is that node
        parent = np.where(real & (dst != anywhere), np.where(self._group == dst, anywhere, self._group), -1)
        is_top = np.isin(np.arange(cuts.rows), cuts.top_row)
        self._dst = Tree.of(parent)
        self._src = Tree.of(np.where(is_top, -1, cuts.row_at[cuts.level_of_row, parent[src]]))

        # An end with no address of its own, nor for each of its nodes, reads zero whatever its traffic.
        sends = self._all_or_own(cuts.map.identifies(by_next_hop=False))[src] | is_top
        receives = self._all_or_own(cuts.map.identifies(by_next_hop=True)) | (dst == anywhere)
        blind, same_group = cuts.between_groups[cuts.cut_of_row, None], self._group[src, None] == self._group
        self._impossible = (src[:, None] == dst) & self._is_node & (not network.self_traffic)
        self._left_out = self._impossible | blind & same_group & (dst != anywhere)
        unseen = blind & (same_group | (src[:, None] == anywhere) | (dst == anywhere))
        self._knowable = sends[:, None] & receives & real & ~unseen
        self._has_prefix = self._all_or_own(cuts.map.identifies(by_next_hop=False, by_as=False)) | (dst == anywhere)
        self._packet_octets = np.zeros(len(cuts.ends))  # what one sampled packet stands for, in each cut

    def _all_or_own(self, identified: Mask) -> Mask:
        lacking = self._dst.children @ (self._is_node & ~identified)
        return np.asarray(identified | self._is_group & (lacking == 0))

    def readings(self, start: int, octets: Floats, variance: Floats | None, whole: Mask) -> tuple[Readings, Mask]:
        """The readings of the cuts that are `whole`, and which cuts lost rows to unmapped traffic."""
        cuts = self._cuts
        unmapped, octets = octets[:, -1], np.where(self._left_out, 0, octets[:, :-1])
        own = _across(self._dst.within, octets)
        sums = self._src.within @ own
        seen = self._seen(octets, own, sums).astype(np.int32)
        # A sum is complete unless there is a cell that overlaps it and does not lie within it.
        touching, inside = self._src.related @ _across(self._dst.related, seen), self._summed(seen)
        mapped = self._mapped(unmapped, sums[:, -1])
        complete = (touching == inside) & self._knowable & (mapped & whole[cuts.cut_of_row])[:, None]
        # Records that lack BGP's fields reach no end that is known only by those, and must not give it a zero.
        reaches = np.bincount(cuts.cut_of_row, octets[:, ~self._has_prefix].sum(axis=1)) > 0
        complete &= self._has_prefix | reaches[cuts.cut_of_row, None]
        row, dst = np.nonzero(complete & ~self._implied(complete | self._impossible) & ~self._impossible)
        error = np.zeros(len(row))
        if variance is not None:
            variances = self._summed(np.where(self._left_out, 0, variance[:, :-1]))
            error = np.maximum(np.sqrt(variances[row, dst]), self._one_packet(variances, sums)[cuts.cut_of_row[row]])
        to_bps = 8 / self._interval_s
        bps, src = sums[row, dst] * to_bps, cuts.end_of_row[row]
        readings = Readings.of(start, src, dst, bps, origin=Origin.FLOW, error=error * to_bps)
        return readings, whole & (np.bincount(cuts.cut_of_row, ~mapped) > 0)

    def _summed(self, cells: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self._src.within @ _across(self._dst.within, cells))

    def _seen(self, octets: Floats, own: Floats, sums: Floats) -> Mask:
        """The cells with traffic. A row of aggregates also counts as having one for each block that it leaves empty,
        so that idle blocks do not pass for a fine sample."""
        hides_src = ~self._is_node[self._cuts.end_of_row] & (own[:, -1] > 0)
        hides_dst = octets[:, self._is_group].sum(axis=1) > 0
        seen: Mask = (octets > 0) | hides_dst[:, None] & self._is_group & (sums == 0)
        seen[hides_src] |= self._is_node & (sums[hides_src] == own[hides_src])[:, self._group]
        return seen

    def _mapped(self, unmapped: Floats, mapped: Floats) -> Mask:
        """Which rows have little unmapped traffic, both within them and from unknown sources in their cut."""
        within = self._src.within @ unmapped
        limit = MAX_UNMAPPED * (mapped + within)
        from_above = self._src.within.T @ ((unmapped > 0) & (unmapped >= limit))
        return np.asarray(((within == 0) | (within < limit)) & (from_above == 0))

    def _implied(self, complete: Mask) -> Mask:
        """The sums that finer ones add up to, which the core works out for itself."""
        by_dst = (_across(self._dst.children, ~complete) == 0) & (self._dst.children.sum(axis=1) > 0)
        by_src = (self._src.children @ ~complete == 0) & (self._src.children.sum(axis=1) > 0)[:, None]
        return np.asarray(by_dst | by_src)

    def _one_packet(self, variances: Floats, sums: Floats) -> Floats:
        """The least error of a sampled sum: one with no sampled packet is below detection, not exactly zero."""
        variance, octets = variances[self._cuts.top_row, -1], sums[self._cuts.top_row, -1]
        np.divide(variance, octets, out=self._packet_octets, where=octets > 0)
        return self._packet_octets


def _across(matrix: sparse.csr_array, cells: NDArray[Any]) -> NDArray[Any]:
    """Apply a matrix along each row of cells."""
    return np.asarray(matrix @ cells.T).T
