"""The UDP datagrams in a pcap or pcapng file."""

import logging
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import dpkt

from tmsrd.errors import TmsrdError

log = logging.getLogger(__name__)

MAX_REASSEMBLIES, MAX_FRAGMENTS = 1024, 128
UDP = 17


class Datagram(NamedTuple):
    time_ms: int
    src: bytes
    port: int
    dst: bytes
    dst_port: int
    payload: bytes


def _ip(packet: bytes) -> Any:
    return dpkt.ip6.IP6(packet) if packet[0] >> 4 == 6 else dpkt.ip.IP(packet)


# By the numbers of tcpdump.org/linktypes.html
LINK_TYPES: dict[int, Callable[[bytes], Any]] = {
    1: lambda frame: dpkt.ethernet.Ethernet(frame).data,
    113: lambda frame: dpkt.ethernet.Ethernet(frame[2:]).data,  # Linux's `any` ends its header as Ethernet does
    276: lambda frame: dpkt.ethernet.Ethernet(bytes(12) + frame[:2] + frame[20:]).data,
    **dict.fromkeys((0, 108), lambda frame: _ip(frame[4:])),
    **dict.fromkeys((12, 14, 101, 228, 229), _ip),
}
DAMAGE = (dpkt.Error, struct.error, ValueError, IndexError, AttributeError, OverflowError, RecursionError)


def read_datagrams(path: Path) -> Iterator[Datagram]:
    fragments: dict[tuple[bytes, bytes, int], dict[int, tuple[bytes, bool]]] = {}
    for time_ms, packet in _packets(path):
        if isinstance(packet, dpkt.ip.IP):
            protocol, identity, offset, more = packet.p, packet.id, packet.offset * 8, packet.mf
        elif not isinstance(packet, dpkt.ip6.IP6):
            continue
        elif header := packet.extension_hdrs.get(dpkt.ip.IP_PROTO_FRAGMENT):
            protocol, identity, offset, more = header.nxt, header.id, header.frag_off * 8, header.m_flag
        else:
            protocol, identity, offset, more = getattr(packet, "p", None), 0, 0, False
        if protocol != UDP:
            continue
        udp = bytes(packet.data)
        if offset or more:
            key = (packet.src, packet.dst, identity)
            fragments.setdefault(key, {})[offset] = (udp, bool(more))
            if (udp := _reassemble(fragments[key])) or len(fragments[key]) > MAX_FRAGMENTS:
                del fragments[key]
            elif len(fragments) > MAX_REASSEMBLIES:
                del fragments[next(iter(fragments))]
        if len(udp) >= 8:
            port, dst_port, length = struct.unpack_from("!3H", udp)
            yield Datagram(time_ms, packet.src, port, packet.dst, dst_port, udp[8:length])


def _reassemble(parts: dict[int, tuple[bytes, bool]]) -> bytes:
    """The whole datagram, or nothing while a part is missing."""
    whole, more = b"", True
    while more:
        part, more = parts.get(len(whole), (b"", False))
        if not part:
            return b""
        whole += part
    return whole


def _packets(path: Path) -> Iterator[tuple[int, Any]]:
    with path.open("rb") as file:
        try:
            reader = dpkt.pcap.UniversalReader(file)
        except DAMAGE:
            raise TmsrdError(f"{path}: not a pcap or pcapng file. Record one with `tcpdump -w`.") from None
        if reader.datalink() not in LINK_TYPES:
            raise TmsrdError(f"{path}: cannot read link type {reader.datalink()}. Capture on Ethernet, or on `any`.")
        unwrap = LINK_TYPES[reader.datalink()]
        try:
            for seconds, frame in reader:
                try:
                    yield round(seconds * 1000) % 2**42, unwrap(frame)
                except DAMAGE:
                    continue
        except DAMAGE:
            log.warning("%s is damaged or cut short. It was read up to that point.", path)
