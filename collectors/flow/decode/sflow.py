"""sFlow version 5 (sflow.org/sflow_version_5.txt)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..batch import Batch, Ints, Mask
from ..faults import Fault
from ..flows import Flows, Scheme, Side
from .exporter import MAX_DOMAINS, Stream, remember
from .frames import ETHERNET, IPV4, IPV6, MPLS, Packets, flows_of_packets, read_headers

FLOW_SAMPLE, EXPANDED_FLOW_SAMPLE = 1, 3
RAW_HEADER, SAMPLED_IPV4, SAMPLED_IPV6, GATEWAY = 1, 3, 4, 1003
HEADER_PROTOCOLS = {1: ETHERNET, 11: IPV4, 12: IPV6, 13: MPLS}
DISCARDED = 1  # the format of an output interface
MAX_ITEMS = 1024  # samples in a datagram, or records in a sample
MAX_PATH_SEGMENTS = 8


@dataclass(frozen=True)
class Items:
    """The samples of some datagrams, or the records of some samples."""

    parent: Ints
    format: Ints
    start: Ints
    stop: Ints

    def take(self, which: Ints | Mask) -> "Items":
        return Items(self.parent[which], self.format[which], self.start[which], self.stop[which])

    def first(self, format: int, min_octets: int) -> "Items":
        """For each parent, its first item of a format."""
        found = np.flatnonzero((self.format == format) & (self.stop - self.start >= min_octets))
        return self.take(found[np.diff(self.parent[found], prepend=-1) != 0])


def agent_end(batch: Batch) -> Ints:
    """Where the agent's address ends in each datagram, and the sub-agent's id begins."""
    kind = batch.u32(batch.start + 4)
    return batch.start + 8 + _address_octets(kind)


def _address_octets(kind: Ints) -> Ints:
    return np.select([kind == 1, kind == 2], [4, 16])


def decode_sflow(batch: Batch, streams: Sequence[Stream]) -> Iterator[Flows]:
    samples, broken = _walk(batch, agent_end(batch) + 12, batch.stop)
    samples = samples.take((samples.format == FLOW_SAMPLE) | (samples.format == EXPANDED_FLOW_SAMPLE))
    wide = samples.format == EXPANDED_FLOW_SAMPLE
    records, cut_short = _walk(batch, samples.start + np.where(wide, 40, 28), samples.stop)
    broken[samples.parent[cut_short]] = True
    for source in batch.source[broken].tolist():
        streams[source].malformed()

    at, source, arrival_ms = samples.start + 4 * wide, batch.source[samples.parent], batch.arrival_ms[samples.parent]
    port = np.where(wide, batch.u32(at + 4), batch.u32(at + 4) & 0xFFFFFF)
    ingress = np.where(wide, batch.u32(at + 24), batch.u32(at + 20) & 0x3FFFFFFF)
    output = batch.u32(at + 24 + 8 * wide)
    output_format, output = (
        np.where(wide, batch.u32(at + 28), output >> 30),
        np.where(wide, output, output & 0x3FFFFFFF),
    )
    _count_agent_drops(streams, source, port, np.where(cut_short, 0, batch.u32(at + 16)), len(at) / len(batch))
    override = np.array([stream.exporter.sampling_rate or 0.0 for stream in streams])[source]
    flows = Flows(
        scheme=Scheme.PACKETS,
        ip_version=4,
        exporter=np.array([stream.exporter.index for stream in streams])[source],
        src=Side(interface=ingress),
        dst=Side(interface=np.where(output_format == 0, output, 0)),
        octets=np.zeros(len(at)),
        sampling_rate=np.where(override > 0, override, np.maximum(batch.u32(at + 8), 1)),
        start_ms=arrival_ms,
        end_ms=arrival_ms + 1,
        egress=(port != 0) & (port != ingress) & ((port == output) | (output_format > DISCARDED)),
        discarded=output_format == DISCARDED,
    )
    if len((gateways := records.first(GATEWAY, 20)).parent):
        flows = _with_bgp(batch, gateways, flows)
    yield from flows_of_packets(batch, _packets(batch, records, len(at)), flows)


def _walk(batch: Batch, count_at: Ints, stop: Ints) -> tuple[Items, Mask]:
    """Read a counted list at each position, and say which lists are broken. What precedes the break is kept."""
    broken = count_at + 4 > stop
    left = np.where(broken, 0, batch.u32(count_at))
    parent = np.flatnonzero(left)
    at, found = count_at[parent] + 4, [np.empty((3, 0), np.int64)]
    for index in range(1, MAX_ITEMS + 1):
        if not len(parent):
            break
        end = at + 8 + batch.u32(at + 4)
        if not (whole := end <= stop[parent]).all():
            broken[parent[~whole]] = True
            parent, at, end = parent[whole], at[whole], end[whole]
        found.append(np.stack([parent, at, end]))
        more = left[parent] > index
        parent, at = parent[more], (end + (at - end) % 4)[more]
    broken[parent] = True
    items = np.hstack(found)
    parent, at, end = items[:, np.argsort(items[0], kind="stable")]
    return Items(parent, batch.u32(at), at + 8, end), broken


def _packets(batch: Batch, records: Items, samples: int) -> Packets:
    """One packet for each sample: from its raw header if that can be read, and else from the agent's summary."""
    ip_version, src_at, octets = np.zeros((3, samples), np.int64)
    for format, version, size in ((SAMPLED_IPV4, 4, 16), (SAMPLED_IPV6, 6, 40)):
        found = records.first(format, size)
        ip_version[found.parent], src_at[found.parent] = version, found.start + 8
        octets[found.parent] = batch.u32(found.start)
    raw = records.first(RAW_HEADER, 16)
    protocol = batch.u32(raw.start)
    kind = np.select([protocol == number for number in HEADER_PROTOCOLS], list(HEADER_PROTOCOLS.values()))
    start = raw.start + 16
    read = read_headers(batch, start, np.minimum(raw.stop, start + batch.u32(raw.start + 12)), kind)
    # A host that leaves segmentation to its network card may leave the IP length zero.
    behind = read.src_at - np.where(read.ip_version == 6, 8, 12) - start
    by_frame = np.maximum(batch.u32(raw.start + 4) - batch.u32(raw.start + 8) - behind, 0)
    good = read.ip_version != 0
    sample = raw.parent[good]
    ip_version[sample], src_at[sample] = read.ip_version[good], read.src_at[good]
    octets[sample] = np.where(read.octets == 0, by_frame, read.octets)[good]
    return Packets(ip_version, src_at, octets)


def _with_bgp(batch: Batch, gateways: Items, flows: Flows) -> Flows:
    kind, sample, stop = batch.u32(gateways.start), gateways.parent, gateways.stop
    hop4, hop6 = np.zeros(len(flows), np.uint32), np.zeros(len(flows), "S16")
    hop4[sample[kind == 1]] = batch.u32(gateways.start[kind == 1] + 4)
    hop6[sample[kind == 2]] = batch.gather("S16", gateways.start[kind == 2] + 4)
    at = gateways.start + 4 + _address_octets(kind)
    src_as, dst_as = np.zeros((2, len(flows)), np.int64)
    src_as[sample], dst_as[sample] = batch.u32(at + 4), batch.u32(at)  # an empty path ends in the router's own AS
    segments, at = batch.u32(at + 12), at + 16
    for index in range(min(segments.max(), MAX_PATH_SEGMENTS)):
        end = at + 8 + 4 * batch.u32(at + 4)
        whole = (segments > index) & (end <= stop)
        last = whole & (end > at + 8)
        dst_as[sample[last]] = batch.u32(end[last] - 4)
        at = np.where(whole, end, stop)
    dst = replace(flows.dst, asn=dst_as, next_hop4=hop4, next_hop6=hop6)
    return replace(flows, src=replace(flows.src, asn=src_as), dst=dst)


def _count_agent_drops(streams: Sequence[Stream], source: Ints, port: Ints, drops: Ints, per_datagram: float) -> None:
    """An agent that is short of resources drops samples, and keeps a running count of them."""
    some = np.flatnonzero(drops)
    latest = dict(zip(zip(source[some].tolist(), port[some].tolist(), strict=True), drops[some].tolist(), strict=True))
    for (number, data_source), total in latest.items():
        stream = streams[number]
        new = max(total - stream.agent_drops.get(data_source, total), 0)
        remember(stream.agent_drops, data_source, total, MAX_DOMAINS)
        stream.exporter.fault(Fault.AGENT_DROPS, new)
        stream.exporter.lost += new / max(per_datagram, 1)
