"""The network that stored numbers refer to, and how readings carry over to a changed one."""

import hashlib
from collections.abc import Hashable, Iterable

import numpy as np
import orjson
from numpy.typing import NDArray

from tmsrd.network import Link, Network
from tmsrd.readings import Kind

GONE = -1


def describe(network: Network) -> str:
    """JSON of all that gives a reading its meaning. The order of the lists fixes the numbering of ends and routers."""
    return orjson.dumps(
        {
            "nodes": network.nodes,
            "groups": network.group_names,
            "at": _routers_of_nodes(network),
            "transit": network.transit,
            "links": [(link.src, link.dst, float(link.metric), link.parallel) for link in network.links],
            "self_traffic": network.self_traffic,
        }
    ).decode()


def layout_id(description: str) -> int:
    """A digest, so that an id means the same in every store, and shows whether its description is intact."""
    return int.from_bytes(hashlib.sha256(description.encode()).digest()[:6])


def described(description: str) -> Network:
    layout = orjson.loads(description)
    return Network(
        nodes=tuple(layout["nodes"]),
        group_names=tuple(layout["groups"]),
        at=dict(zip(layout["nodes"], layout["at"], strict=True)),
        transit=tuple(layout["transit"]),
        links=tuple(Link(*link) for link in layout["links"]),
        self_traffic=layout["self_traffic"],
    )


class Renumbering:
    """Carries readings from an old network to a new one. A reading is kept if it still sums the same pairs."""

    def __init__(self, old: Network, new: Network) -> None:
        self._old, self._new = old, new
        self._ends = _positions(_meanings(old), _meanings(new))
        # A link's load is a sum over the paths, and any change to the nodes or the topology may move them.
        self._routers = _positions(old.routers, new.routers if _topology(old) == _topology(new) else ())

    def __call__(self, rows: NDArray[np.void]) -> NDArray[np.void]:
        is_link = rows["kind"] == Kind.LINK
        table, offset = np.concatenate([self._ends, self._routers]), is_link * len(self._ends)
        src, dst = table[rows["src"] + offset], table[rows["dst"] + offset]
        keep = (src != GONE) & (dst != GONE)
        if self._old.self_traffic != self._new.self_traffic:
            keep[~is_link] &= ~self._holds_self_pair(rows[~is_link])
        kept: NDArray[np.void] = rows[keep]
        kept["src"], kept["dst"] = src[keep], dst[keep]
        return kept

    def _holds_self_pair(self, demands: NDArray[np.void]) -> NDArray[np.bool_]:
        nodes, everyone = len(self._old.nodes), len(self._old.ends) - 1
        own_group = np.concatenate([self._old.group_of + nodes, np.arange(nodes, everyone + 1)])
        src, dst = demands["src"], demands["dst"]
        nested = (own_group[src] == dst) | (own_group[dst] == src) | (src == everyone) | (dst == everyone)
        return np.asarray(nested | (src == dst))


def _meanings(network: Network) -> list[Hashable]:
    """What each end stands for. A group is its members, so one that is only renamed keeps its readings."""
    members: dict[str, set[str]] = {group: set() for group in network.groups}
    for node, group in zip(network.nodes, network.group_names, strict=True):
        members[group].add(node)
    return [*network.nodes, *map(frozenset, members.values()), ("all of", frozenset(network.nodes))]


def _routers_of_nodes(network: Network) -> list[str]:
    return [network.routers[router] for router in network.router_of]


def _topology(network: Network) -> Hashable:
    return frozenset(zip(network.nodes, _routers_of_nodes(network), strict=True)), frozenset(network.links)


def _positions(wanted: Iterable[Hashable], among: Iterable[Hashable]) -> NDArray[np.int64]:
    index = {item: position for position, item in enumerate(among)}
    return np.array([index.get(item, GONE) for item in wanted], np.int64)
