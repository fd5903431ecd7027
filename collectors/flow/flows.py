"""Decoded flow records, in one form for every protocol."""

from dataclasses import dataclass, fields, replace
from enum import IntFlag
from ipaddress import IPv4Address, IPv6Address
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .batch import Floats, Ints, Mask

Addresses = NDArray[Any]  # uint32 for IPv4, and S16 for IPv6
Numbers = NDArray[np.integer]  # seldom needed, so left in the width and order of the wire


class Scheme(IntFlag):
    """What records are keyed by."""

    AS = 1
    NEXT_HOP = 2
    SRC = 4
    DST = 8
    PACKETS = 16
    FLOWS = 32


class Export(NamedTuple):
    """A router with two exports reports the same traffic twice, unless they carry different IP versions."""

    scheme: Scheme
    protocol: int


@dataclass(frozen=True)
class Side:
    """What the records say of their sources, or of their destinations."""

    address: Addresses | None = None
    prefix_length: Ints | None = None  # where the router has aggregated addresses into prefixes
    asn: Numbers | None = None
    interface: Numbers | None = None  # by which the traffic entered or left the exporter
    next_hop4: Addresses | None = None  # BGP's; zero where there is none
    next_hop6: Addresses | None = None


@dataclass(frozen=True)
class Flows:
    """Columns of records that have one export and one IP version. A column that they lack is None."""

    scheme: Scheme
    ip_version: int
    exporter: Ints
    src: Side
    dst: Side
    octets: Floats  # of IP packets, before scaling by the rate
    sampling_rate: Floats  # NaN where it is unknown
    start_ms: Ints
    end_ms: Ints  # later than start_ms
    packets: Floats | None = None
    reverse_octets: Floats | None = None
    reverse_packets: Floats | None = None
    egress: Mask | None = None
    discarded: Mask | None = None
    protocol: int = 0  # the first two octets of their datagrams
    replayed: bool = False  # these were held until their template or rate came

    def __len__(self) -> int:
        return len(self.octets)

    @property
    def export(self) -> Export:
        return Export(self.scheme, self.protocol)

    def take(self, which: Ints | Mask) -> Self:
        if which.dtype == bool and which.all():
            return self
        index = np.flatnonzero(which) if which.dtype == bool else which
        src, dst = (replace(side, **_taken(side, index)) for side in (self.src, self.dst))
        return replace(self, src=src, dst=dst, **_taken(self, index))

    def reverse(self) -> Self:
        """The traffic from destination to source in two-way records."""
        assert self.reverse_octets is not None
        return replace(
            self,
            src=self.dst,
            dst=self.src,
            octets=self.reverse_octets,
            packets=self.reverse_packets,
            reverse_octets=self.octets,
            reverse_packets=self.packets,
        )


def _taken(columns: Side | Flows, index: NDArray[Any]) -> dict[str, Any]:
    values = {field.name: getattr(columns, field.name) for field in fields(columns)}
    return {name: value[index] for name, value in values.items() if isinstance(value, np.ndarray)}


def address_of(value: int | bytes) -> IPv4Address | IPv6Address:
    """One item of `Addresses.tolist()`. numpy leaves off an IPv6 address's trailing zero octets."""
    return IPv6Address(value.ljust(16, b"\0")) if isinstance(value, bytes) else IPv4Address(value)


def is_set(addresses: Addresses) -> Mask:
    """Which addresses are not all zeros."""
    if addresses.itemsize == 4:
        return np.asarray(addresses != 0)
    halves = np.ascontiguousarray(addresses).view(np.uint64)
    return np.asarray(halves[::2] | halves[1::2] != 0)
