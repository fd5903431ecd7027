"""A simulated router that exports a traffic matrix as real flow datagrams."""

import socket
import time
from collections import Counter
from collections.abc import Sequence
from ipaddress import IPv4Network
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tmsrd.network import Network
from tmsrd.simulator.flow_wire import Encoder, Protocol, Records

PACKET_OCTETS = 1000
BURST_DATAGRAMS = 32


def address_plan(nodes: Sequence[str], group_names: Sequence[str]) -> dict[str, str]:
    """A prefix for each node and group, by name. A group's prefix holds those of its nodes."""
    group_bits = 2 + max(Counter(group_names).values()).bit_length()
    blocks = IPv4Network("10.0.0.0/7").subnets(new_prefix=32 - group_bits)
    groups = dict(zip(dict.fromkeys(group_names), blocks, strict=False))
    free = {name: block.subnets(new_prefix=30) for name, block in groups.items()}
    plan = groups | {node: next(free[group]) for node, group in zip(nodes, group_names, strict=True)}
    return {name: str(prefix) for name, prefix in plan.items()}


class FlowExporter:
    """Exports all of each matrix that it is given, so zero the pairs that this router would not see.

    It takes addresses from the first prefix of each node and group, and sends from the address `source`.
    """

    def __init__(
        self,
        network: Network,
        target: tuple[str, int],
        *,
        source: str = "127.0.0.1",
        protocol: Protocol = "ipfix",
        sampling_rate: int = 1,
        interface: int = 1,
        seed: int = 0,
    ) -> None:
        self._network, self._target, self._interface = network, target, interface
        self._encoder = Encoder(protocol, sampling_rate)
        self._random = np.random.default_rng(seed)
        self._socket = socket.socket(socket.AF_INET6 if ":" in source else socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((source, 0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def send(self, tm: NDArray[np.floating], start: float, end: float, *, fine: bool = True) -> None:
        """Export the traffic that ran at `tm` bit/s between two Unix times: pair by pair, or summed by group."""
        for index, datagram in enumerate(self.datagrams(tm, start, end, fine=fine, now=time.time()), 1):
            self._socket.sendto(datagram, self._target)
            if index % BURST_DATAGRAMS == 0:
                time.sleep(0.002)  # loopback has no line rate to keep a burst from overflowing the receiver

    def datagrams(self, tm: NDArray[np.floating], start: float, end: float, *, fine: bool, now: float) -> list[bytes]:
        """What `send` would send at the time `now`."""
        octets = np.rint(np.nan_to_num(tm).astype(float) * (end - start) / 8).astype(np.int64)
        names, rate, sflow = self._network.nodes, self._encoder.sampling_rate, self._encoder.protocol == "sflow"
        if not fine:
            names, group = self._network.groups, self._network.group_of
            by_pair, octets = octets, np.zeros((len(names), len(names)), np.int64)
            np.add.at(octets, (group[:, None], group), by_pair)
        packets = -(-octets // PACKET_OCTETS)
        if rate > 1 or sflow:
            packets = self._random.binomial(packets, 1 / rate)
            octets = packets * PACKET_OCTETS
        src, dst = np.nonzero(octets)
        if sflow:
            src, dst = np.repeat(src, packets[src, dst]), np.repeat(dst, packets[src, dst])
            octets = np.full_like(octets, PACKET_OCTETS)
        prefixes = [self._network.prefixes[name][0] for name in names]
        packed = [prefix[1 if fine and prefix.num_addresses > 1 else 0].packed for prefix in prefixes]
        addresses, lengths = np.array(packed, f"V{len(packed[0])}"), np.array([p.prefixlen for p in prefixes])
        records = Records(
            addresses[src],
            addresses[dst],
            octets[src, dst],
            packets[src, dst],
            round(start * 1000),
            round(end * 1000),
            self._interface,
            None if fine else (lengths[src], lengths[dst]),
        )
        return list(self._encoder.encode(records, now))
