"""Finds the IP packet in sampled frames."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..batch import Batch, Ints
from ..flows import Flows, Scheme

ETHERNET, IPV4, IPV6, MPLS, MPLS_MULTICAST, PPPOE = 0x6558, 0x0800, 0x86DD, 0x8847, 0x8848, 0x8864  # EtherTypes
VLAN_TAGS = (0x8100, 0x88A8, 0x9100)
MAX_HEADERS = 16


@dataclass(frozen=True)
class Packets:
    ip_version: Ints  # zero where there is no IP packet
    src_at: Ints  # the destination address follows the source
    octets: Ints


def read_headers(batch: Batch, start: Ints, stop: Ints, first: Ints | int) -> Packets:
    """Step over Ethernet, VLAN, MPLS and PPPoE headers. `first` is the EtherType of what lies at `start`."""
    ethernet = np.broadcast_to(first == ETHERNET, start.shape)
    at, kind = start + 14 * ethernet, np.where(ethernet, batch.u16(start + 12), first)
    going = np.flatnonzero((kind != IPV4) & (kind != IPV6))
    for _ in range(MAX_HEADERS):
        going = going[(kind[going] != IPV4) & (kind[going] != IPV6) & (kind[going] != 0) & (at[going] < stop[going])]
        if not len(going):
            break
        kind[going], at[going] = _next_header(batch, kind[going], at[going])
    version = batch.u8(at) >> 4
    v4, v6 = (kind == IPV4) & (version == 4) & (at + 20 <= stop), (kind == IPV6) & (version == 6) & (at + 40 <= stop)
    return Packets(4 * v4 + 6 * v6, at + np.where(v6, 8, 12), batch.u16(at + 2 + 2 * v6) + 40 * v6)


def _next_header(batch: Batch, kind: Ints, at: Ints) -> tuple[Ints, Ints]:
    tag, label, pppoe = np.isin(kind, VLAN_TAGS), np.isin(kind, (MPLS, MPLS_MULTICAST)), kind == PPPOE
    after = at + 4 * (tag | label) + 8 * pppoe
    version = batch.u8(after) >> 4  # all that says what follows the last MPLS label
    ip = IPV4 * (version == 4) + IPV6 * (version == 6)
    more_labels = label & (batch.u8(at + 2) & 1 == 0)
    return np.select([tag, more_labels, label | pppoe], [batch.u16(after - 2), MPLS, ip]), after


def flows_of_packets(batch: Batch, packets: Packets, flows: Flows) -> Iterator[Flows]:
    """`flows`, one for each packet, with the packets' addresses and lengths."""
    flows = replace(flows, scheme=Scheme.PACKETS, octets=packets.octets.astype(float), packets=np.ones(len(flows)))
    for ip_version, wire, native, width in ((4, ">u4", "u4", 4), (6, "S16", "S16", 16)):
        which = packets.ip_version == ip_version
        if which.any():
            part, at = flows.take(which), packets.src_at[which]
            src, dst = batch.gather(f"V{2 * width}", at).view(wire).reshape(-1, 2).T.astype(native, order="C")
            yield replace(
                part, ip_version=ip_version, src=replace(part.src, address=src), dst=replace(part.dst, address=dst)
            )
