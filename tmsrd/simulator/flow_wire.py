"""Encodes flow records as NetFlow v5, NetFlow v9, IPFIX or sFlow v5 datagrams."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Protocol = Literal["v5", "v9", "ipfix", "sflow"]
Field = tuple[int, str, ArrayLike]  # IANA's element number, the dtype on the wire, and the values
MAX_PAYLOAD_OCTETS = 1440
UPTIME_MS = 86_400_000
FULL_TEMPLATE, AGGREGATE_TEMPLATE, OPTIONS_TEMPLATE = 256, 258, 260  # IPv6 records use the next id


@dataclass(frozen=True)
class Records:
    """Columns of records. Addresses have dtype V4 or V16. For sFlow, each record is one sampled packet."""

    src: NDArray[np.void]
    dst: NDArray[np.void]
    octets: NDArray[np.int64]
    packets: ArrayLike
    start_ms: ArrayLike
    end_ms: ArrayLike
    interface: ArrayLike = 1
    prefix_lengths: tuple[ArrayLike, ArrayLike] | None = None  # of src and dst, if these are prefixes


@dataclass
class Encoder:
    """One exporting process, which numbers what it sends."""

    protocol: Protocol = "ipfix"
    sampling_rate: int = 1
    sequence: int = 0

    def encode(self, records: Records, now: float, *, templates: bool = True) -> Iterator[bytes]:
        """The datagrams that export `records` at the Unix time `now`."""
        if self.protocol == "v5":
            return self._v5(records, int(now))
        if self.protocol == "sflow":
            return self._sflow(records)
        return self._templated(records, int(now), templates)

    def _advance(self, count: int) -> int:
        before, self.sequence = self.sequence, (self.sequence + count) % 2**32
        return before

    def _v5(self, records: Records, now: int) -> Iterator[bytes]:
        first, last = _uptimes(records, now)
        rows = _rows(
            len(records.src),
            [("V4", records.src), ("V4", records.dst), (">u4", 0), (">u2", records.interface), (">u2", 0)],
            [(">u4", records.packets), (">u4", records.octets), (">u4", first), (">u4", last), ("V16", bytes(16))],
        )
        for part in _parts(rows):
            header = (5, len(part), UPTIME_MS, now, 0, self._advance(len(part)), 0, 0x4000 | self.sampling_rate)
            yield struct.pack("!HHIIIIHH", *header) + part.tobytes()

    def _templated(self, records: Records, now: int, templates: bool) -> Iterator[bytes]:
        v6 = records.src.itemsize == 16
        template = (AGGREGATE_TEMPLATE if records.prefix_lengths else FULL_TEMPLATE) + v6
        fields = self._fields(records, now)
        if templates:
            specifiers = [number for element, dtype, _ in fields for number in (element, np.dtype(dtype).itemsize)]
            sets = _set(0 if self.protocol == "v9" else 2, _shorts(template, len(fields), *specifiers))
            if self.protocol == "v9":  # scope: the system (1); field: samplingInterval (34)
                sets += _set(1, _shorts(OPTIONS_TEMPLATE, 4, 4, 1, 4, 34, 4))
            else:  # scope: observationDomainId (149)
                sets += _set(3, _shorts(OPTIONS_TEMPLATE, 2, 1, 149, 4, 34, 4))
            sets += _set(OPTIONS_TEMPLATE, struct.pack("!II", 0, self.sampling_rate))
            yield self._message(sets, now, data_records=1, template_records=2)
        for part in _parts(_rows(len(records.src), [(dtype, values) for _, dtype, values in fields])):
            yield self._message(_set(template, part.tobytes()), now, len(part))

    def _fields(self, records: Records, now: int) -> list[Field]:
        address, v6 = records.src.dtype.str, records.src.itemsize == 16
        fields: list[Field] = [(1, ">u8", records.octets), (10, ">u4", records.interface)]
        if records.prefix_lengths:
            src, dst, src_length, dst_length = (170, 169, 29, 30) if v6 else (44, 45, 9, 13)
            fields += [(src_length, "u1", records.prefix_lengths[0]), (dst_length, "u1", records.prefix_lengths[1])]
        else:
            src, dst = (27, 28) if v6 else (8, 12)
            fields += [(7, ">u2", 49152), (11, ">u2", 443), (4, "u1", 17), (5, "u1", 0), (61, "u1", 0), (6, "u1", 0)]
        fields += [(src, address, records.src), (dst, address, records.dst), (2, ">u8", records.packets)]
        if self.protocol == "v9":
            first, last = _uptimes(records, now)
            return [*fields, (22, ">u4", first), (21, ">u4", last), (14, ">u4", 0)]
        return [*fields, (152, ">u8", records.start_ms), (153, ">u8", records.end_ms)]

    def _message(self, sets: bytes, now: int, data_records: int, template_records: int = 0) -> bytes:
        if self.protocol == "v9":
            return (
                struct.pack("!HHIIII", 9, data_records + template_records, UPTIME_MS, now, self._advance(1), 0) + sets
            )
        return struct.pack("!HHIII", 10, 16 + len(sets), now, self._advance(data_records), 0) + sets

    def _sflow(self, records: Records) -> Iterator[bytes]:
        """Flow samples that each hold the first 128 octets of an Ethernet frame."""
        ip: list[tuple[str, ArrayLike]]
        if records.src.itemsize == 16:
            ip = [(">u2", 0x86DD), (">u4", 6 << 28), (">u2", records.octets - 40), (">u2", 17 << 8 | 64)]
            ip += [("V16", records.src), ("V16", records.dst), ("V74", bytes(74))]
        else:
            ip = [(">u2", 0x0800), (">u2", 0x4500), (">u2", records.octets), (">u4", 0), (">u4", 0x4011 << 16)]
            ip += [("V4", records.src), ("V4", records.dst), ("V94", bytes(94))]
        port = records.interface
        sample = (1, 184, np.arange(len(records.src)), port, self.sampling_rate, 0, 0, port, 0, 1)
        raw_header = (1, 144, 1, records.octets + 18, 4, 128)
        rows = _rows(len(records.src), [(">u4", word) for word in (*sample, *raw_header)], [("V12", bytes(12))], ip)
        for part in _parts(rows) if len(rows) else [rows]:
            yield struct.pack("!7I", 5, 1, 0x7F000001, 0, self._advance(1), UPTIME_MS, len(part)) + part.tobytes()


def _uptimes(records: Records, now: int) -> list[NDArray[np.int64]]:
    return [(np.asarray(ms) - now * 1000 + UPTIME_MS) % 2**32 for ms in (records.start_ms, records.end_ms)]


def _rows(count: int, *parts: list[tuple[str, Any]]) -> NDArray[np.void]:
    columns = [column for part in parts for column in part]
    rows = np.zeros(count, [(f"f{index}", dtype) for index, (dtype, _) in enumerate(columns)])
    for index, (_, values) in enumerate(columns):
        rows[f"f{index}"] = values
    return rows


def _parts(rows: NDArray[np.void]) -> list[NDArray[np.void]]:
    size = MAX_PAYLOAD_OCTETS // rows.itemsize
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def _shorts(*numbers: int) -> bytes:
    return struct.pack(f"!{len(numbers)}H", *numbers)


def _set(set_id: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 4)
    return _shorts(set_id, 4 + len(body)) + body
