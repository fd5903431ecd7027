"""sFlow version 5 (sflow.org/sflow_version_5.txt)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..batch import Batch, Ints, Mask
from ..faults import Fault
from ..flows import Flows, Scheme, Side
from .exporter import MAX_DOMAINS, SFLOW, Stream, remember
from .frames import ETHERNET, IPV4, IPV6, MPLS, Packets, flows_of_packets, read_headers

FLOW_SAMPLE, EXPANDED_FLOW_SAMPLE = 1, 3
RAW_HEADER, SAMPLED_IPV4, SAMPLED_IPV6, GATEWAY = 1, 3, 4, 1003
HEADER_PROTOCOLS = np.array([{1: ETHERNET, 11: IPV4, 12: IPV6, 13: MPLS}.get(number, 0) for number in range(15)])
DISCARDED, INDEX = 1, 0x3FFFFFFF  # a format of an output interface, and the bits beside the format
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
        if which.dtype == bool and which.all():
            return self
        return Items(self.parent[which], self.format[which], self.start[which], self.stop[which])

    def first(self, format: int, min_octets: int) -> "Items":
        """For each parent, its first item of a format."""
        found = self.take(self.format == format)
        found = found.take(found.stop - found.start >= min_octets)
        return found.take(np.diff(found.parent, prepend=-1) != 0)


def agent_end(batch: Batch) -> Ints:
    """Where the agent's address ends in each datagram, and the sub-agent's id begins."""
    kind = batch.u32(batch.start + 4)
    return batch.start + 8 + _address_octets(kind)


def _address_octets(kind: Ints) -> Ints:
    return np.array([0, 4, 16, 0]).take(kind, mode="clip")


def decode_sflow(batch: Batch, streams: Sequence[Stream]) -> Iterator[Flows]:
    samples, broken = _walk(batch, agent_end(batch) + 12, batch.stop)
    samples = samples.take((samples.format == FLOW_SAMPLE) | (samples.format == EXPANDED_FLOW_SAMPLE))
    wide = samples.format == EXPANDED_FLOW_SAMPLE
    records, cut_short = _walk(batch, samples.start + 28 + 12 * wide, samples.stop)
    broken[samples.parent[cut_short]] = True
    for source in batch.source[broken].tolist():
        streams[source].malformed()

    source, arrival_ms = batch.source[samples.parent], batch.arrival_ms[samples.parent]
    port, rate, _, drops, ingress, output = batch.words(samples.start + 4 + 4 * wide, 6)
    on_port = np.where(wide, batch.u32(samples.start + 4), port >> 24) == 0  # and not on a VLAN, or a whole device
    port, ingress, output_format, output = (
        np.where(wide, port, port & 0xFFFFFF),
        ingress & INDEX,
        output >> 30,
        output & INDEX,
    )
    if wide.any():
        ingress[wide], output_format[wide], output[wide] = batch.words(samples.start[wide] + 28, 3)
    _count_agent_drops(streams, (source << 32 | port)[~cut_short], drops[~cut_short], len(source) / len(batch))
    override = np.array([stream.exporter.sampling_rate or 0.0 for stream in streams])[source]
    flows = Flows(
        scheme=Scheme.PACKETS,
        ip_version=4,
        exporter=np.array([stream.exporter.index for stream in streams])[source],
        src=Side(interface=ingress),
        dst=Side(interface=np.where(output_format == 0, output, 0)),
        octets=np.zeros(len(source)),
        sampling_rate=np.where(override > 0, override, np.maximum(rate, 1)),
        start_ms=arrival_ms,
        end_ms=arrival_ms + 1,
        egress=on_port & (port != 0) & (port != ingress) & ((port == output) | (output_format > DISCARDED)),
        discarded=output_format == DISCARDED,
        protocol=SFLOW,
    )
    if len((gateways := records.first(GATEWAY, 20)).parent):
        flows = _with_bgp(batch, gateways, flows)
    yield from flows_of_packets(batch, _packets(batch, records, len(source)), flows)


def _walk(batch: Batch, count_at: Ints, stop: Ints) -> tuple[Items, Mask]:
    """Read a counted list at each position, and say which lists are broken. What precedes the break is kept."""
    broken = count_at + 4 > stop
    left = np.where(broken, 0, batch.u32(count_at))
    parent = np.flatnonzero(left)
    at, found = count_at[parent] + 4, [np.empty((4, 0), np.int64)]
    for index in range(1, MAX_ITEMS + 1):
        if not len(parent):
            break
        format, length = batch.words(at, 2)
        end = at + 8 + length
        if not (whole := end <= stop[parent]).all():
            broken[parent[~whole]] = True
            parent, format, at, end = parent[whole], format[whole], at[whole], end[whole]
        found.append(np.stack([parent, format, at + 8, end]))
        more = left[parent] > index
        parent, at = parent[more], (end + (at - end & 3))[more]
    broken[parent] = True
    items = np.hstack(found)
    return Items(*items.take(np.argsort(items[0], kind="stable"), axis=1)), broken


def _packets(batch: Batch, records: Items, samples: int) -> Packets:
    """One packet for each sample: from its raw header if that can be read, and else from the agent's summary."""
    raw = records.first(RAW_HEADER, 16)
    protocol, frame_octets, stripped, header_octets = batch.words(raw.start, 4)
    start, first = raw.start + 16, HEADER_PROTOCOLS.take(protocol, mode="clip")
    read = read_headers(batch, start, np.minimum(raw.stop, start + header_octets), first)
    if not read.octets.all():  # a host that leaves segmentation to its network card may leave the IP length zero
        by_frame = np.maximum(frame_octets - stripped - (read.src_at - 12 - start), 0)
        read = replace(read, octets=np.where(read.octets == 0, by_frame, read.octets))
    if len(raw.parent) == samples and read.ip_version.all():
        return read
    packets = np.zeros((3, samples), np.int64)
    for format, version, size in ((SAMPLED_IPV4, 4, 16), (SAMPLED_IPV6, 6, 40)):
        found = records.first(format, size)
        packets[0, found.parent], packets[1:, found.parent] = version, (found.start + 8, batch.u32(found.start))
    good = read.ip_version != 0
    packets[:, raw.parent[good]] = read.ip_version[good], read.src_at[good], read.octets[good]
    return Packets(*packets)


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


def _count_agent_drops(streams: Sequence[Stream], samplers: Ints, drops: Ints, per_datagram: float) -> None:
    """An agent that is short of resources drops samples, and keeps a running count of them for each data source.

    Each of `samplers` is a stream's number, and then 32 bits of the data source.
    """
    last = np.diff(samplers, append=-1) != 0  # of each run
    for sampler, total in dict(zip(samplers[last].tolist(), drops[last].tolist(), strict=True)).items():
        stream, data_source = streams[sampler >> 32], sampler & 0xFFFFFFFF
        if (before := stream.agent_drops.get(data_source)) != total:
            remember(stream.agent_drops, data_source, total, MAX_DOMAINS)
            new = 0 if before is None else max(total - before, 0)
            stream.exporter.fault(Fault.AGENT_DROPS, new)
            stream.exporter.lost += new / max(per_datagram, 1)
