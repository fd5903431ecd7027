"""Lists of variable bindings in BER (RFC 3416, section 3).

pysnmp builds several objects for each binding, at about 100 microseconds a value, so it is given this one field as
opaque octets.
"""

from collections.abc import Iterable
from functools import lru_cache

Oid = tuple[int, ...]
Value = int | bytes | None  # None where the agent has no such object
Varbind = tuple[bytes, int, Value]  # the packed OID, and the value's tag and content

INTEGER, OCTET_STRING, OBJECT_IDENTIFIER, SEQUENCE = 0x02, 0x04, 0x06, 0x30
IP_ADDRESS, COUNTER32, GAUGE32, TIME_TICKS, COUNTER64, END_OF_MIB_VIEW = 0x40, 0x41, 0x42, 0x43, 0x46, 0x82
_NUMBERS = frozenset({INTEGER, COUNTER32, GAUGE32, TIME_TICKS, COUNTER64})
_NULL = b"\x05\x00"
CACHED_OIDS = 2**16  # devices of one make share theirs


def parse_oid(dotted: str) -> Oid:
    return tuple(map(int, dotted.removeprefix(".").split(".")))


def text(value: Value) -> str:
    """A value as a name. Some agents end their strings with NULs."""
    if isinstance(value, bytes):
        return value.rstrip(b"\0").decode(errors="replace")
    return "" if value is None else str(value)


@lru_cache(CACHED_OIDS)
def pack(oid: Oid) -> bytes:
    """An OID's content octets (X.690, section 8.19)."""
    packed = bytearray()
    for arc in (40 * oid[0] + oid[1], *oid[2:]):
        if arc > 0x7F:
            packed.extend(0x80 | arc >> shift & 0x7F for shift in range((arc.bit_length() - 1) // 7 * 7, 0, -7))
        packed.append(arc & 0x7F)
    return bytes(packed)


def unpack_index(packed: bytes) -> Oid:
    """The arcs in the part of a packed OID that follows a column's."""
    arcs, arc = [], 0
    for octet in packed:
        arc = arc << 7 | octet & 0x7F
        if octet < 0x80:
            arcs.append(arc)
            arc = 0
    return tuple(arcs)


def encode(oids: Iterable[bytes]) -> bytes:
    """The bindings of a request for these packed OIDs."""
    return _wrap(SEQUENCE, b"".join(map(_unset, oids)))


def decode(data: bytes) -> list[Varbind]:
    """The bindings of a response. Raises ValueError if they are malformed."""
    varbinds: list[Varbind] = []
    try:
        position, end = _content(data, 0)
        while position < end:
            start, position = _content(data, position)
            oid_start, tag_at = _content(data, start)
            value_start, value_end = _content(data, tag_at)
            if data[start] != OBJECT_IDENTIFIER or not value_end == position <= end <= len(data):
                raise ValueError("a binding's parts don't add up to its length")
            tag, content = data[tag_at], data[value_start:value_end]
            value: Value = content if tag in (OCTET_STRING, IP_ADDRESS) else None
            if tag in _NUMBERS and 0 < len(content) <= 9:
                value = int.from_bytes(content)  # unsigned, as some agents leave out a counter's leading zero
            varbinds.append((data[oid_start:tag_at], tag, value))
    except IndexError:
        raise ValueError("the bindings are cut short") from None
    return varbinds


@lru_cache(CACHED_OIDS)
def _unset(oid: bytes) -> bytes:
    return _wrap(SEQUENCE, _wrap(OBJECT_IDENTIFIER, oid) + _NULL)


def _wrap(tag: int, content: bytes) -> bytes:
    size = len(content)
    return (b"%c%c" % (tag, size) if size < 0x80 else b"%c\x82%b" % (tag, size.to_bytes(2))) + content


def _content(data: bytes, position: int) -> tuple[int, int]:
    """Where the content of the element at `position` starts and ends."""
    size, start = data[position + 1], position + 2
    if size < 0x80:
        return start, start + size
    after = start + size - 0x80
    return after, after + int.from_bytes(data[start:after])
