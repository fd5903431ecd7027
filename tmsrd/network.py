"""The network: nodes, their groups, and the routers and links between them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ANY = "*"
Prefix = IPv4Network | IPv6Network


@dataclass(frozen=True)
class Link:
    """One direction of a link between two routers."""

    src: str
    dst: str
    metric: float = 1
    parallel: int = 1


@dataclass(frozen=True)
class PrefixFile:
    """A file of prefixes. It may be large, so only the collectors that need it read it."""

    path: Path
    owner: str | None = None  # the node or group that all of it belongs to; without one, each line names its own


@dataclass(frozen=True, eq=False)
class Network:
    """What the matrix describes. The order of `nodes` is the order of its rows and columns.

    A demand runs between two *ends*, numbered as in `ends`: the nodes, then the groups, then `*`.
    """

    nodes: tuple[str, ...]
    group_names: tuple[str, ...]  # for each node; one that has no group is a group of its own, under its own name
    self_traffic: bool = True
    links: tuple[Link, ...] = ()
    at: Mapping[str, str] = field(default_factory=dict)  # a node's router, where that is not its own name
    transit: tuple[str, ...] = ()
    prefixes: Mapping[str, Sequence[Prefix]] = field(default_factory=dict)  # by node or group name, as are the next two
    next_hops: Mapping[str, Sequence[Prefix]] = field(default_factory=dict)
    asns: Mapping[str, Sequence[int]] = field(default_factory=dict)
    prefix_files: tuple[PrefixFile, ...] = ()

    @cached_property
    def groups(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.group_names))

    @cached_property
    def group_of(self) -> NDArray[np.int64]:
        """For each node, the index of its group."""
        return _indexes(self.group_names, self.groups)

    @cached_property
    def ends(self) -> tuple[str, ...]:
        return (*self.nodes, *self.groups, ANY)

    @cached_property
    def end_index(self) -> dict[str, int]:
        """The number of each end. The name of a node with no group gives the node."""
        return {name: self.ends.index(name) for name in self.ends}

    @cached_property
    def group_end(self) -> NDArray[np.int64]:
        """For each end, the end of its group. A group and `*` are their own."""
        return np.append(len(self.nodes) + self.group_of, np.arange(len(self.nodes), len(self.ends)))

    @cached_property
    def narrowest(self) -> NDArray[np.int64]:
        """For each end, itself; but for a group of one node, that node."""
        ends, alone = np.arange(len(self.ends)), np.flatnonzero(np.bincount(self.group_of)[self.group_of] == 1)
        ends[self.group_end[alone]] = alone
        return ends

    def members(self, end: int) -> NDArray[np.int64]:
        """The nodes that an end stands for."""
        if end < len(self.nodes):
            return np.array([end])
        if self.ends[end] == ANY:
            return np.arange(len(self.nodes))
        return np.flatnonzero(self.group_of == end - len(self.nodes))

    @cached_property
    def possible(self) -> NDArray[np.bool_]:
        """[N, N]: the pairs that can carry traffic."""
        return ~np.eye(len(self.nodes), dtype=bool) | self.self_traffic

    @cached_property
    def routers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*(self.at.get(node, node) for node in self.nodes), *self.transit]))

    @cached_property
    def router_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.routers)}

    @cached_property
    def router_of(self) -> NDArray[np.int64]:
        """For each node, the index of its router."""
        return _indexes((self.at.get(node, node) for node in self.nodes), self.routers)

    @cached_property
    def link_ends(self) -> NDArray[np.int64]:
        """[L, 2]: the routers at which each link starts and ends."""
        return _indexes((name for link in self.links for name in (link.src, link.dst)), self.routers).reshape(-1, 2)

    @cached_property
    def link_between(self) -> NDArray[np.int32]:
        """[R, R]: the index of the link from one router to another, or -1."""
        table = np.full((len(self.routers),) * 2, -1, np.int32)
        table[self.link_ends[:, 0], self.link_ends[:, 1]] = np.arange(len(self.links))
        return table


def _indexes(names: Iterable[str], among: Sequence[str]) -> NDArray[np.int64]:
    index = {name: position for position, name in enumerate(among)}
    return np.array([index[name] for name in names], np.int64)
