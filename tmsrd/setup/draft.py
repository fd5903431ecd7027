"""A config in the making. Each source adds what it knows, and a comment that starts with GUESS marks the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmsrd.network import Link, Network

GUESS = "GUESS:"
Ends = tuple[str, str]


@dataclass
class Node:
    group: str | None = None
    prefixes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Entry:
    """One of a device's `counters`."""

    settings: Mapping[str, Any]
    comment: str = ""
    off: bool = False  # it is written as a comment


@dataclass(frozen=True)
class Device:
    settings: Mapping[str, Any]
    counters: Sequence[Entry]
    comments: Sequence[str]

    @property
    def off(self) -> bool:
        """A device must have a counter."""
        return all(entry.off for entry in self.counters)


@dataclass
class Draft:
    nodes: dict[str, Node] = field(default_factory=dict)
    group_prefixes: dict[str, list[str]] = field(default_factory=dict)
    transit: list[str] = field(default_factory=list)
    links: dict[Ends, Link] = field(default_factory=dict)  # each direction on its own
    link_comments: dict[Ends, str] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)  # by the config's key
    interval_s: int | None = None
    self_traffic: bool = True
    devices: list[Device] = field(default_factory=list)
    places: dict[str, tuple[float, ...]] = field(default_factory=dict)  # points in space, by node
    mean_bps: NDArray[np.float64] | None = None  # [N, N]

    @property
    def collects(self) -> bool:
        return not all(device.off for device in self.devices)

    def join(self, src: str, dst: str, metric: float) -> None:
        """Add one direction of a link. Of several between two routers, only the shortest carry traffic."""
        known = self.links.get((src, dst))
        if src != dst and (not known or metric <= known.metric):
            parallel = known.parallel + 1 if known and metric == known.metric else 1
            self.links[src, dst] = Link(src, dst, metric, parallel)

    def both_ways(self) -> list[tuple[Link, Link]]:
        """Each link once, with its other direction. One that is known only one way is the same both ways."""
        found: dict[frozenset[str], tuple[Link, Link]] = {}
        for (src, dst), link in self.links.items():
            back = self.links.get((dst, src), Link(dst, src, link.metric, link.parallel))
            found.setdefault(frozenset((src, dst)), (link, back))
        return list(found.values())

    def network(self) -> Network:
        links = tuple(link for pair in self.both_ways() for link in pair)
        return Network(tuple(self.nodes), tuple(self.nodes), links=links, transit=tuple(self.transit))
