"""A network's routers as SNMP agents, whose counters follow a traffic matrix."""

import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pysnmp.proto.rfc1902 import Counter64, Integer, OctetString, TimeTicks

from tmsrd.network import Network
from tmsrd.routing import link_shares
from tmsrd.simulator.snmp_agent import Agent, Oid, serving

Octets = Callable[[float], float]  # the count so far, at a Unix time

SYS_UPTIME: Oid = (1, 3, 6, 1, 2, 1, 1, 3, 0)
SYS_NAME = (1, 3, 6, 1, 2, 1, 1, 5, 0)
IF_NUMBER = (1, 3, 6, 1, 2, 1, 2, 1, 0)
IF_ENTRY = (1, 3, 6, 1, 2, 1, 2, 2, 1)
IFX_ENTRY = (1, 3, 6, 1, 2, 1, 31, 1, 1, 1)
LLDP = (1, 0, 8802, 1, 1, 2, 1)
OSPF_METRIC = (1, 3, 6, 1, 2, 1, 14, 8, 1, 4)
CELLS = (1, 3, 6, 1, 4, 1, 32473, 1)  # .node.group, under the enterprise number for documentation (RFC 5612)
ETHERNET, UP = 6, 1


def counter(octets: Octets) -> Callable[[float], Any]:
    return lambda now: Counter64(round(octets(now)))


def interface(index: int, name: str, received: Octets, sent: Octets, description: str = "") -> dict[Oid, Any]:
    """The objects of IF-MIB for one Ethernet port that is up."""
    return {
        (*IF_ENTRY, 2, index): OctetString(name.encode()),
        (*IF_ENTRY, 3, index): Integer(ETHERNET),
        (*IF_ENTRY, 8, index): Integer(UP),
        (*IFX_ENTRY, 1, index): OctetString(name.encode()),
        (*IFX_ENTRY, 6, index): counter(received),
        (*IFX_ENTRY, 10, index): counter(sent),
        (*IFX_ENTRY, 18, index): OctetString(description.encode()),
    }


def identity(name: str) -> dict[Oid, Any]:
    """sysName, and LLDP's chassis id."""
    return {SYS_NAME: OctetString(name.encode()), (*LLDP, 3, 2, 0): OctetString(_chassis(name))}


def neighbour(number: int, port: str, far: str, far_port: str) -> dict[Oid, Any]:
    """What LLDP tells of the device at the far end of a port. `number` is LLDP's own for that port."""
    row = {5: _chassis(far), 7: far_port.encode(), 9: far.encode()}
    far_end = {(*LLDP, 4, 1, 1, column, 0, number, 1): OctetString(value) for column, value in row.items()}
    return far_end | {(*LLDP, 3, 7, 1, 3, number): OctetString(port.encode())}


def _chassis(name: str) -> bytes:
    return b"\x02\x00" + zlib.crc32(name.encode()).to_bytes(4)  # a locally administered MAC address


class Odometer:
    """The octets that each pair has sent so far, at rates that are constant within an interval."""

    def __init__(self, matrix_at: Callable[[int], NDArray[np.floating]], interval_s: int, now: float) -> None:
        self._matrix_at, self._interval_s = matrix_at, interval_s
        self._start = int(now // interval_s * interval_s)
        self._before: NDArray[np.float64] | float = 0.0
        self._per_second: NDArray[np.float64] | None = None

    def __call__(self, now: float) -> NDArray[np.float64]:
        while True:
            if self._per_second is None:
                self._per_second = np.nan_to_num(self._matrix_at(self._start)).astype(np.float64) / 8
            if now <= self._start + self._interval_s:
                return self._before + self._per_second * max(now - self._start, 0)
            self._before = self._before + self._per_second * self._interval_s
            self._start += self._interval_s
            self._per_second = None


class SimulatedRouters:
    """While entered, an agent for each router. `matrix_at` gives the [N, N] bit/s of the interval with that start.

    A router has a port `edge-<n>` for each of its nodes, a port `core-<r>` for each neighbour, and a counter of what
    each of its nodes sends to each group. LLDP shows its neighbours, and OSPF-MIB the links' metrics.
    """

    def __init__(
        self,
        network: Network,
        interval_s: int,
        matrix_at: Callable[[int], NDArray[np.floating]],
        clock: Callable[[], float] = time.time,
    ) -> None:
        booted = clock() - 86400
        self._network, self._clock, self._stack = network, clock, ExitStack()
        self._odometer = Odometer(matrix_at, interval_s, clock())
        uptime = {SYS_UPTIME: lambda now: TimeTicks(int((now - booted) * 100) % 2**32)}
        self.devices = {router: Agent(uptime | identity(router)) for router in network.routers}
        self._add_nodes()
        if network.links:
            self._add_links()
        for agent in self.devices.values():
            agent.objects[IF_NUMBER] = Integer(sum(oid[:-1] == (*IFX_ENTRY, 1) for oid in agent.objects))

    def __enter__(self) -> Self:
        self._stack.enter_context(serving(list(self.devices.values()), self._clock))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def config(self, *, cells: bool = True, links: bool = False) -> dict[str, Any]:
        """The `collectors.snmp` section that polls the edge ports, and the chosen other counters."""
        network = self._network
        counters: dict[str, list[dict[str, Any]]] = {router: [] for router in network.routers}
        for node, name in enumerate(network.nodes):
            own = counters[network.at.get(name, name)]
            own.append({"interface": f"edge-{node}", "edge_of": name})
            for group, dst in enumerate(network.groups if cells else ()):
                oid = ".".join(map(str, (*CELLS, node, group)))
                own.append({"oid": oid, "src": network.group_names[node], "dst": dst})
        for link in network.links if links else ():
            port = f"core-{network.router_index[link.dst]}"
            counters[link.src].append({"interface": port, "link": [link.src, link.dst]})
        devices = [
            {"host": "127.0.0.1", "port": agent.port, "community": agent.community, "refresh": "0s", "counters": own}
            for agent, own in zip(self.devices.values(), counters.values(), strict=True)
            if own
        ]
        return {"devices": devices}

    def _sum(self, pairs: Any) -> Octets:
        return lambda now: float(self._odometer(now)[pairs].sum())

    def _add_nodes(self) -> None:
        network = self._network
        for node, name in enumerate(network.nodes):
            objects = self.devices[network.at.get(name, name)].objects
            objects |= interface(1 + node, f"edge-{node}", self._sum(np.s_[node]), self._sum(np.s_[:, node]), name)
            for group in range(len(network.groups)):
                objects[(*CELLS, node, group)] = counter(self._sum(np.s_[node, network.group_of == group]))

    def _add_links(self) -> None:
        network, shares = self._network, link_shares(self._network)

        def load(src: int, dst: int) -> Octets:
            row = shares[[network.link_between[src, dst]]]
            return lambda now: float((row @ self._odometer(now).ravel())[0])

        for link, (near, far) in zip(network.links, network.link_ends.tolist(), strict=True):
            index, objects = 10001 + far, self.devices[link.src].objects
            objects |= interface(index, f"core-{far}", load(far, near), load(near, far), link.dst)
            objects |= neighbour(1 + far, f"core-{far}", link.dst, f"core-{near}")
            objects[(*OSPF_METRIC, 0, 0, 0, 0, index, 0)] = Integer(round(link.metric))
