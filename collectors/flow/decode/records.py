"""Reads the records of one template as Flows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..batch import SLACK_OCTETS, Batch, Floats, Ints, Mask
from ..flows import Flows, Scheme, Side, is_set
from . import elements as ie
from .frames import ETHERNET, flows_of_packets, read_headers
from .templates import Table

SRC = {4: (ie.SRC_V4, ie.SRC_PREFIX_V4, ie.SRC_LENGTH_V4), 6: (ie.SRC_V6, ie.SRC_PREFIX_V6, ie.SRC_LENGTH_V6)}
DST = {4: (ie.DST_V4, ie.DST_PREFIX_V4, ie.DST_LENGTH_V4), 6: (ie.DST_V6, ie.DST_PREFIX_V6, ie.DST_LENGTH_V6)}
HOPS_V4, HOPS_V6 = (ie.BGP_NEXT_HOP_V4, ie.MPLS_TOP_LABEL_V4), (ie.BGP_NEXT_HOP_V6, ie.MPLS_TOP_LABEL_V6)
ADDRESSES = tuple(element for side in (SRC, DST) for elements in side.values() for element in elements[:2])
OCTETS = (ie.OCTETS, ie.TOTAL_OCTETS, ie.INITIATOR_OCTETS, ie.POST_OCTETS)
PACKETS = (ie.PACKETS, ie.TOTAL_PACKETS, ie.INITIATOR_PACKETS, ie.POST_PACKETS)
REVERSE_OCTETS = (ie.REVERSE + ie.OCTETS, ie.REVERSE + ie.TOTAL_OCTETS, ie.RESPONDER_OCTETS)
REVERSE_PACKETS = (ie.REVERSE + ie.PACKETS, ie.REVERSE + ie.TOTAL_PACKETS, ie.RESPONDER_PACKETS)
DROPPED = 2  # the top two bits of forwardingStatus (RFC 7270, section 4.12)


def has_ends(table: Table) -> bool:
    """Whether the records say anything of where their traffic comes from or goes."""
    return table.has(*ADDRESSES, *HOPS_V4, *HOPS_V6, ie.SRC_AS, ie.DST_AS, ie.FRAME_SECTION)


def has_octets(table: Table) -> bool:
    return table.has(*OCTETS, *REVERSE_OCTETS, ie.FRAME_SECTION)


def read_columns(table: Table, protocol: int, exporter: Ints, rate: Floats, start_ms: Ints, end_ms: Ints) -> Flows:
    """All of the records but their addresses, which `by_ip_version` adds."""
    octets, direction, status = table.floats(*OCTETS), table.unsigned(ie.DIRECTION), table.ints(ie.FORWARDING_STATUS)
    src = Side(asn=table.unsigned(ie.SRC_AS), interface=table.unsigned(ie.INGRESS_INTERFACE, ie.INGRESS_PHYSICAL))
    dst = Side(
        asn=table.unsigned(ie.DST_AS),
        interface=table.unsigned(ie.EGRESS_INTERFACE, ie.EGRESS_PHYSICAL),
        next_hop4=table.addresses(4, *HOPS_V4),
        next_hop6=table.addresses(6, *HOPS_V6),
    )
    return Flows(
        scheme=Scheme.NEXT_HOP if table.has(*HOPS_V4, *HOPS_V6) else Scheme.AS,
        ip_version=4,
        exporter=exporter,
        src=src,
        dst=dst,
        octets=np.zeros(len(table)) if octets is None else octets,
        sampling_rate=rate,
        start_ms=start_ms,
        end_ms=end_ms,
        packets=table.floats(*PACKETS),
        reverse_octets=table.floats(*REVERSE_OCTETS),
        reverse_packets=table.floats(*REVERSE_PACKETS),
        egress=None if direction is None else direction == 1,
        discarded=None if status is None else status >> 6 & 3 == DROPPED,
        protocol=protocol,
    )


def by_ip_version(table: Table, flows: Flows) -> Iterator[Flows]:
    """The records with their addresses: those of IPv4, then those of IPv6."""
    v4, v6 = (_with_addresses(table, flows, ip_version) for ip_version in (4, 6))
    if v4 is not None and v6 is not None:
        yield from _dual_stack(v4, v6)
    elif (found := v6 if v4 is None else v4) is not None:
        yield found
    elif (frames := table.raw(ie.FRAME_SECTION)) is not None:
        data = np.concatenate([frames.ravel(), np.zeros(SLACK_OCTETS, np.uint8)])
        start = np.arange(len(frames)) * frames.shape[1]
        batch = Batch(data, start, start + frames.shape[1], flows.end_ms, flows.exporter)
        yield from flows_of_packets(batch, read_headers(batch, batch.start, batch.stop, ETHERNET), flows)
    else:
        version, only_v6_hops = table.ints(ie.IP_VERSION), table.has(*HOPS_V6) and not table.has(*HOPS_V4)
        is_v6 = np.full(len(table), only_v6_hops) if version is None else version == 6
        yield from (flows.take(~is_v6), replace(flows, ip_version=6).take(is_v6))


def _with_addresses(table: Table, flows: Flows, ip_version: int) -> Flows | None:
    src, dst = (
        _side(table, flows.src, ip_version, *SRC[ip_version]),
        _side(table, flows.dst, ip_version, *DST[ip_version]),
    )
    scheme = Scheme(Scheme.SRC * (src.address is not None) + Scheme.DST * (dst.address is not None))
    if scheme == Scheme.SRC | Scheme.DST and src.prefix_length is None and dst.prefix_length is None:
        scheme = Scheme.FLOWS
    return replace(flows, scheme=scheme, ip_version=ip_version, src=src, dst=dst) if scheme else None


def _side(table: Table, side: Side, ip_version: int, host: int, prefix: int, length: int) -> Side:
    address, bits = table.addresses(ip_version, host), 32 if ip_version == 4 else 128
    if address is not None and (table.has(ie.SRC_PORT, ie.DST_PORT, ie.PROTOCOL) or not table.has(length)):
        return replace(side, address=address)
    if address is None:
        address = table.addresses(ip_version, prefix)
        if address is None:
            return side
    # Some routers put a prefix in the address field. It is told from a host by the zeros after its length.
    zeros = np.unpackbits(address.astype(address.dtype.newbyteorder(">")).view(np.uint8)).reshape(-1, bits)
    shortest = np.where(is_set(address), bits - zeros[:, ::-1].argmax(axis=1), 0)
    stated = table.ints(length)
    lengths = shortest if stated is None else np.where((shortest <= stated) & (stated <= bits), stated, bits)
    return replace(side, address=address, prefix_length=lengths)


def _dual_stack(v4: Flows, v6: Flows) -> Iterator[Flows]:
    """Where both pairs are set, as for IPv4 inside SRv6, the IPv4 pair is the traffic and the other its tunnel."""
    is_v6 = _any_address(v6) & ~_any_address(v4)
    yield from (v4.take(~is_v6), v6.take(is_v6))


def _any_address(flows: Flows) -> Mask:
    return np.asarray(np.any([is_set(side.address) for side in (flows.src, flows.dst) if side.address is not None], 0))
