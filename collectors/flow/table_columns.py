"""The columns of the CSV that nfdump and pmacct write, under one set of names."""

import re
import socket
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tmsrd.files.csv_layout import find_layout, header_has
from tmsrd.files.csv_table import Table, read_table
from tmsrd.files.times import parse_times

from .batch import Floats, Ints

# Our name, and then those of nfdump (up to 1.7.1, and later) and of pmacct, the preferred first.
TEXTS = {
    "start": ("ts", "firstseen", "timestamp_start"),
    "end": ("te", "lastseen", "timestamp_end"),
    "src": ("sa", "srcaddr", "src_ip"),
    "dst": ("da", "dstaddr", "dst_ip"),
    "src_prefix": ("src_net",),
    "dst_prefix": ("dst_net",),
    "next_hop": ("nhb", "peer_dst_ip"),
    "exporter": ("ra", "routerip", "peer_src_ip"),
    "direction": ("dir", "sampling_direction"),
}
NUMBERS = {
    "octets": ("ibyt", "bytes"),
    "packets": ("ipkt", "packets"),
    "reverse_octets": ("obyt",),
    "reverse_packets": ("opkt",),
    "duration": ("td", "duration"),
    "interface": ("in", "in_iface"),
    "out_interface": ("out", "out_iface"),
    "src_as": ("sas", "src_as"),
    "dst_as": ("das", "dst_as"),
    "src_length": ("src_mask",),
    "dst_length": ("dst_mask",),
    "status": ("fwd",),
    "sampling_rate": ("sampling_rate",),
}
NFDUMP_ASIDE = r"Summary.*|flows|No matching flows|\d{1,9}"  # the summary, whose last line starts with a count
PMACCT_ASIDE = r"--(START|END).*"  # from print_markers


@dataclass(frozen=True)
class AddressColumn:
    version: NDArray[np.uint8]  # 0 where the cell is empty or all zeros, as both programs write a field that is absent
    packed: NDArray[np.bytes_]  # S16; an IPv4 address is in the first four octets


@dataclass(frozen=True)
class Columns:
    table: Table
    names: dict[str, str]  # the file's name for each of ours that it has

    @classmethod
    def read(cls, path: Path) -> "Columns":
        octets = "ibyt" if header_has(path, ["ibyt"]) else "bytes"
        layout = find_layout(path, required=[octets], optional=())
        names = {}
        for ours, theirs in (TEXTS | NUMBERS).items():
            if found := [name for name in theirs if name in layout.names]:
                names[ours] = found[0]
        if "duration" in names:  # it is finer than nfdump's `te`
            names.pop("end", None)
        aside = NFDUMP_ASIDE if layout.names[0] in ("ts", "firstseen") else PMACCT_ASIDE
        layout = replace(
            layout,
            columns={name: layout.names.index(name) for name in names.values()},
            aside=f"(?i){aside}|{re.escape(layout.names[0])}" if layout.names[0] else aside,  # joined files repeat it
        )
        texts, numbers = ([names[ours] for ours in kind if ours in names] for kind in (TEXTS, NUMBERS))
        return cls(read_table(layout, texts, numbers, decimal=NUMBERS["duration"]), names)

    def __len__(self) -> int:
        return len(self.table.numbers[self.names["octets"]])

    def numbers(self, ours: str, limit: float = 2**64) -> Floats | None:
        if ours not in self.names:
            return None
        column = self.table.numbers[self.names[ours]]
        self.table.refuse_cell(~((column >= 0) & (column <= limit)), self.names[ours], f"must be from 0 to {limit}.")
        return column

    def times_ms(self, ours: str) -> Ints:
        column = self.table.texts[self.names[ours]]
        seconds, problem = parse_times(["0" if text.startswith("0000-00-00") else text for text in column.values])
        self.table.refuse_cell(np.isnan(seconds)[column.codes], self.names[ours], problem)
        return np.rint(seconds * 1000).astype(np.int64)[column.codes]

    def is_among(self, ours: str, words: tuple[str, ...]) -> NDArray[np.bool_] | None:
        if ours not in self.names:
            return None
        column = self.table.texts[self.names[ours]]
        return np.array([text.lower() in words for text in column.values], bool)[column.codes]

    def addresses(self, ours: str) -> AddressColumn:
        if ours not in self.names:
            return AddressColumn(np.zeros(len(self), np.uint8), np.zeros(len(self), "S16"))
        column = self.table.texts[self.names[ours]]
        packed = [_packed(text) for text in column.values]
        is_bad = np.array([octets is None for octets in packed], bool)[column.codes]
        self.table.refuse_cell(
            is_bad, self.names[ours], "is not an IP address. With nfdump, give -6 to print them whole."
        )
        version = np.array(
            [(4 if len(octets) == 4 else 6) if octets and any(octets) else 0 for octets in packed], np.uint8
        )
        return AddressColumn(version[column.codes], np.array(packed, "S16")[column.codes])


def _packed(text: str) -> bytes | None:
    try:
        return (
            socket.inet_pton(socket.AF_INET6 if ":" in text else socket.AF_INET, text) if text not in ("", "0") else b""
        )
    except (OSError, ValueError):
        return None
