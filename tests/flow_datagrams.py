"""Builds datagrams field by field, apart from the simulator's encoder, and writes them as captures."""

import struct
from ipaddress import ip_address

import dpkt

NOW = 1773489600
VARIABLE = 65535
DROPPED_SAMPLE = 1 << 30


def shorts(*numbers):
    return struct.pack(f"!{len(numbers)}H", *numbers)


def words(*numbers):
    return struct.pack(f"!{len(numbers)}I", *numbers)


def value(item, width):
    raw = ip_address(item).packed if isinstance(item, str) else item
    if width == VARIABLE:
        return (bytes([len(raw)]) if len(raw) < 255 else b"\xff" + shorts(len(raw))) + raw
    return raw if isinstance(raw, bytes) else raw.to_bytes(width)


def a_set(set_id, body):
    return shorts(set_id, 4 + len(body)) + body


def specifiers(fields):
    """Each field is (element, width, value), and an element is a number or (enterprise, number)."""
    return b"".join(
        shorts(element[1] | 0x8000, width) + words(element[0]) if isinstance(element, tuple) else shorts(element, width)
        for element, width, _ in fields
    )


def template(version, fields, id=256):
    return a_set(0 if version == 9 else 2, shorts(id, len(fields)) + specifiers(fields))


def data(*records, id=256, padding=0):
    return a_set(id, b"".join(value(item, width) for fields in records for _, width, item in fields) + bytes(padding))


def options_template(version, scope, fields, id=300):
    counts = shorts(4 * len(scope), 4 * len(fields)) if version == 9 else shorts(len(scope + fields), len(scope))
    return a_set(1 if version == 9 else 3, shorts(id) + counts + specifiers(scope + fields))


def options(version, fields, scope=None, id=300):
    """A template and one record. The scope is by default the whole exporter."""
    scope = scope or [(1 if version == 9 else 149, 4, 0)]
    return options_template(version, scope, fields, id) + data(scope + fields, id=id)


def message(version, *sets, time=NOW, sequence=0, domain=0, uptime=1_000_000):
    body = b"".join(sets)
    if version == 9:
        return shorts(9, 100) + words(uptime, time, sequence, domain) + body
    return shorts(10, 16 + len(body)) + words(time, sequence, domain) + body


def whole(version, *records, before=b"", **header):
    return message(version, before, template(version, records[0]), data(*records), **header)


def flow(src="10.1.0.1", dst="10.2.0.1", octets=1000, *more):
    elements, width = ((27, 28), 16) if ":" in src else ((8, 12), 4)
    return [(elements[0], width, src), (elements[1], width, dst), (1, 8, octets), *more]


def v5(*records, time=NOW, sequence=0, sampling=0, uptime=1_000_000):
    """Each record is (src, dst, octets), and then perhaps its first and last uptime."""
    rows = (
        value(src, 4)
        + value(dst, 4)
        + words(0)
        + shorts(3, 4)
        + words(1, octets, *(span or (uptime, uptime)))
        + bytes(16)
        for src, dst, octets, *span in records
    )
    return shorts(5, len(records)) + words(uptime, time, 0, sequence) + shorts(0, sampling) + b"".join(rows)


def ip_packet(src="10.1.0.1", dst="10.2.0.1", octets=1000, payload=bytes(8), protocol=253):
    """The start of a packet that says it has `octets`."""
    if ":" in src:
        return words(6 << 28) + shorts(octets - 40, protocol << 8 | 64) + value(src, 16) + value(dst, 16) + payload
    return shorts(0x4500, octets, 0, 0, 64 << 8 | protocol, 0) + value(src, 4) + value(dst, 4) + payload


def ethernet(packet, *between):
    return bytes(12) + (shorts(*between) if between else shorts(0x86DD if packet[0] >> 4 == 6 else 0x0800)) + packet


def tagged(format, body):
    body += bytes(-len(body) % 4)
    return words(format, len(body)) + body


def raw_header(header, protocol=1, frame_octets=1018):
    return tagged(1, words(protocol, frame_octets, 4, len(header)) + header)


def sample(*records, rate=1, port=3, ingress=3, output=4, drops=0, expanded=False):
    head = (
        (1, 0, port, rate, 0, drops, 0, ingress, 0, output) if expanded else (1, port, rate, 0, drops, ingress, output)
    )
    return tagged(3 if expanded else 1, words(*head, len(records)) + b"".join(records))


def sflow(*samples, sequence=0, agent="192.0.2.1"):
    address = ip_address(agent)
    return (
        words(5, 1 if address.version == 4 else 2)
        + address.packed
        + words(0, sequence, 0, len(samples))
        + b"".join(samples)
    )


def udp_frame(payload, src="192.0.2.1", port=50000, dst="192.0.2.200"):
    udp = shorts(port, 6343 if payload[:2] == bytes(2) else 2055, 8 + len(payload), 0) + payload
    return ethernet(ip_packet(src, dst, len(udp) + (40 if ":" in src else 20), udp, protocol=17))


def write_frames(path, frames, link_type=1):
    """Each frame is (time, octets)."""
    with path.open("wb") as file:
        writer = (dpkt.pcapng if path.suffix == ".pcapng" else dpkt.pcap).Writer(
            file, snaplen=65535, linktype=link_type
        )
        for time, frame in frames:
            writer.writepkt(frame, time)
    return path


def write_capture(path, datagrams):
    """Each datagram is its octets, or those with its source address and port."""
    return write_frames(path, [(NOW, udp_frame(*(d if isinstance(d, tuple) else (d,)))) for d in datagrams])
