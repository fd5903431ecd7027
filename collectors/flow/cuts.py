"""Cuts, and the cell that each record belongs to.

A *cut* is the exporters that cover one end. Each entry under `exporters` is a *member* of one. A cut has a *row* for
its own end, and one for each node and group within that. The columns are the network's ends, and then `unmapped`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tmsrd.errors import ConfigError
from tmsrd.network import Network

from .batch import Ints, Mask
from .config import ViewSection
from .flows import Flows
from .mapping import AddressMap


@dataclass(frozen=True)
class Member:
    view: ViewSection
    name: str
    exporter: int
    interfaces: tuple[int, ...] | None = None
    both_ways: bool = False  # it also sees the traffic that its cut receives, as a mirror port does


@dataclass(frozen=True)
class Placed:
    flows: Flows  # those that entered through a member
    member: Ints
    row: Ints  # of traffic that only passes through, the spare row after the last
    column: Ints
    src_unmapped: Mask | None = None


class Cuts:
    def __init__(self, network: Network, members: Sequence[Member]) -> None:
        self.network, self.members, self.map = network, members, AddressMap(network)
        if not self.map.identifies(by_next_hop=True).any():
            raise ConfigError("no traffic could be mapped. Give the nodes or groups `prefixes`, `next_hops` or `asns`.")
        covered = [int(network.narrowest[network.end_index[member.view.covers]]) for member in members]
        # Where cuts overlap the narrower one's readings come later, and so replace the wider one's.
        self.ends = sorted(set(covered), reverse=True)
        self.cut_of_member = np.array([self.ends.index(end) for end in covered])
        self.between_groups = np.zeros(len(self.ends), bool)
        self.between_groups[self.cut_of_member] = [member.view.sees == "between_groups" for member in members]
        self.partial = np.zeros(len(self.ends), bool)  # those that are known to miss some of their traffic
        within = [self._within(end) for end in self.ends]
        self.end_of_row = np.concatenate(within)
        self.cut_of_row = np.repeat(np.arange(len(within)), [len(ends) for ends in within])
        self.top_row = np.flatnonzero(np.diff(self.cut_of_row, append=-1))  # of each cut
        self.rows, self.columns = len(self.end_of_row), self.map.unmapped + 1

        # Cuts of nodes, of groups and of `*` are three levels, and on one level no two share an end.
        level = np.searchsorted([len(network.nodes), len(network.ends) - 1], self.ends, "right")
        self.row_at = np.full((3, self.columns), self.rows)
        self.row_at[level[self.cut_of_row], self.end_of_row] = np.arange(self.rows)
        self.level_of_row = level[self.cut_of_row]
        self._level, self._own_row = level[self.cut_of_member], self.top_row[self.cut_of_member]
        self._top_of_row = np.append(self.top_row[self.cut_of_row], -1)

        self._filters = np.array([member.interfaces is not None for member in members])
        self._one_way = np.array([not member.both_ways for member in members])
        has_prefix = self.map.identifies(by_next_hop=False, by_as=False)[covered]
        self._node_on_all_ports = np.where((self._level == 0) & ~self._filters & has_prefix, covered, -1)
        by_exporter: dict[int, list[int]] = {}
        for index, member in enumerate(members):
            by_exporter.setdefault(member.exporter, []).append(index)
        self._entries = np.full((max(map(len, by_exporter.values())), len(by_exporter)), -1)  # the nth of each exporter
        for exporter, indexes in by_exporter.items():
            self._entries[: len(indexes), exporter] = indexes
        ports = sorted((m.exporter << 32 | port, i) for i, m in enumerate(members) for port in m.interfaces or ())
        self._ports, self._member_of_port = np.array([*ports, (np.iinfo(np.int64).max, -1)]).T.copy()

    def _within(self, end: int) -> Ints:
        network = self.network
        nodes = network.members(end)
        ends = np.unique(np.concatenate([nodes, network.narrowest[network.group_end[nodes]], [end]]))
        return ends[ends <= end]

    def all_members(self, holds: Mask) -> Mask:
        """For each cut, whether something holds for all of its members."""
        return np.asarray(np.bincount(self.cut_of_member, ~holds) == 0)

    def place(self, flows: Flows) -> Iterator[Placed]:
        """Count only ingress: the same packets come again as egress, and at the next router."""
        for unwanted in ("egress", "discarded"):
            if (mask := getattr(flows, unwanted)) is not None and mask.any():
                flows = flows.take(~mask)
        if not len(flows):
            return
        for way in [flows] if flows.reverse_octets is None else [flows, flows.reverse()]:
            for member in self._members(way):
                if (entered := member >= 0).all():
                    yield self._place(way, member, by_next_hop=way is flows)
                elif entered.any():
                    yield self._place(way.take(entered), member[entered], by_next_hop=way is flows)

    def _members(self, flows: Flows) -> Iterator[Ints]:
        if flows.src.interface is None:
            yield from (entries[flows.exporter] for entries in self._entries)
            return
        member = self._entries[0].take(flows.exporter)
        if len(self._ports) > 1:
            port = flows.exporter << 32 | flows.src.interface.astype(np.uint32)
            index = np.searchsorted(self._ports, port)
            by_port = np.where(self._ports[index] == port, self._member_of_port[index], -1)
            member = np.where(self._filters[member], by_port, member)
        yield member

    def _place(self, flows: Flows, member: Ints, by_next_hop: bool) -> Placed:
        column = self.map.lookup(flows.dst, len(flows), by_next_hop=by_next_hop).astype(np.int64)
        own_row, at_node = self._own_row.take(member), self._level == 0
        # Whether all that a member is given here surely entered the network in its cut.
        entered_here = at_node & ~self._filters & self._one_way & (flows.reverse_octets is None)
        if flows.src.interface is not None:
            entered_here = entered_here | self._filters & (self._level < 2)
        if (entered_here & at_node).all():
            own_row[self._inbound(flows, member, column)] = self.rows
            return Placed(flows, member, own_row, column)
        src = self.map.lookup(flows.src, len(flows), by_next_hop=False)
        row = self.row_at.take((self._level * self.columns).take(member) + src)
        outside = np.flatnonzero(self._top_of_row.take(row) != own_row)
        src_unmapped = np.zeros(len(flows), bool)
        src, own_row, sure = src[outside], own_row[outside], entered_here[member[outside]]
        hidden = sure | (src == self.map.unmapped - 1)
        unknown = (src == self.map.unmapped) | (src == self.network.group_end[self.end_of_row[own_row]])
        row[outside] = np.where(hidden | unknown, own_row, self.rows)
        src_unmapped[outside[unknown & ~hidden]] = True
        column[src_unmapped] = self.map.unmapped
        row[self._inbound(flows, member, column)] = self.rows
        return Placed(flows, member, row, column, src_unmapped)

    def _inbound(self, flows: Flows, member: Ints, column: Ints) -> Ints:
        """What other nodes send to an exporter's own, which would pass for local where all ports are counted."""
        if self._node_on_all_ports.max() < 0:
            return np.empty(0, np.int64)
        to_own = np.flatnonzero(column == self._node_on_all_ports.take(member))
        src, node = self.map.lookup(flows.take(to_own).src, len(to_own), by_next_hop=False), column[to_own]
        return np.asarray(to_own[(src < self.map.unmapped - 1) & (src != node) & (src != self.network.group_end[node])])
