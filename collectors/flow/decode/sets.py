"""Finds the sets in NetFlow v9 and IPFIX datagrams."""

from dataclasses import dataclass

import numpy as np

from ..batch import Batch, Ints, Mask
from .exporter import IPFIX, V9

HEADER_OCTETS = {V9: 20, IPFIX: 16}
MAX_SETS = 1024  # in a datagram


@dataclass(frozen=True)
class Sets:
    """In their order of arrival."""

    datagram: Ints
    key: Ints  # the datagram's source, then 16 bits of the set's id
    start: Ints  # of the body
    stop: Ints

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, which: Ints | Mask | slice) -> "Sets":
        return Sets(self.datagram[which], self.key[which], self.start[which], self.stop[which])


def find_sets(batch: Batch, version: int) -> tuple[Sets, Mask]:
    """The sets, and which datagrams are broken. What precedes the break is kept."""
    stop, broken = batch.stop, np.zeros(len(batch), bool)
    if version == IPFIX:
        stated = batch.start + batch.u16(batch.start + 2)
        stop, broken = np.minimum(stated, stop), (stated > stop) | (stated < batch.start + HEADER_OCTETS[IPFIX])
    datagram, at = np.arange(len(batch)), batch.start + HEADER_OCTETS[version]
    found = [np.empty((3, 0), np.int64)]
    for _ in range(MAX_SETS):
        more = (at + 4 <= stop[datagram]) & (batch.u32(at) != 0)  # some exporters fill a datagram with zeros
        datagram, at = datagram[more], at[more]
        if not len(datagram):
            break
        end = at + batch.u16(at + 2)
        broken[datagram[(end < at + 4) | (end > stop[datagram])]] = True
        datagram, at, end = kept = np.stack([datagram, at, np.minimum(end, stop[datagram])])[:, end >= at + 4]
        found.append(kept)
        at = end
    broken[datagram] = True
    sets = np.hstack(found)
    datagram, at, end = sets[:, np.argsort(sets[0], kind="stable")]
    return Sets(datagram, batch.source[datagram] << 16 | batch.u16(at), at + 4, end), broken
