"""Longest-prefix match, as a search among the disjoint ranges that nested prefixes flatten into."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .batch import Ints
from .flows import Addresses

Ends = NDArray[np.int16]
SPLIT = -1
MIN_RANGES_FOR_TABLE = 32


class Ranges:
    """The owner of every address of one IP version. `owners` is keyed by `length << bits | first address`."""

    def __init__(self, bits: int, owners: Mapping[int, int], unmapped: int) -> None:
        self._bits, top = bits, 2**bits - 1
        keys = sorted(owners)  # the shortest first, so that longer ones paint over them
        lengths = np.array([key >> bits for key in keys], np.int64)
        first = self._array([key & top for key in keys])
        after = self._array([min((key & top) + (1 << bits - (key >> bits)), top) for key in keys])
        ends = np.array([owners[key] for key in keys], np.int64)
        starts = np.unique(np.concatenate([self._array([0]), first, after]))
        starts = starts[starts != self._array([top])]
        owner = np.full(len(starts), unmapped, np.int16)
        for length in np.unique(lengths):
            own = lengths == length
            low, high = np.searchsorted(starts, first[own]), np.searchsorted(starts, after[own])
            sizes = high - low
            owner[np.repeat(low - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())] = np.repeat(
                ends[own], sizes
            )
        changes = np.append(True, owner[1:] != owner[:-1])
        self.starts: Addresses = starts[changes]
        self.owner: Ends = owner[changes]

    def _array(self, numbers: list[int]) -> Addresses:
        if self._bits == 32:
            return np.array(numbers, np.uint32)
        return np.array([number.to_bytes(16) for number in numbers], "S16")

    def lookup(self, addresses: Addresses) -> Ends:
        if self._bits == 128 or len(self.starts) < MIN_RANGES_FOR_TABLE:
            return self.owner[self._range_of(addresses)]
        ends = self._by_top_24_bits.take(addresses >> 8)
        if len(split := np.flatnonzero(ends == SPLIT)):
            ends[split] = self.owner[self._range_of(addresses[split])]
        return ends

    def extent(self, addresses: Addresses, lengths: Ints) -> tuple[Ints, Ints]:
        """The first and last range that each prefix touches."""
        if self._bits == 32:
            last = addresses | ((1 << 32 - lengths) - 1).astype(np.uint32)
        else:
            hosts = np.packbits(np.arange(128) >= lengths[:, None], axis=1)
            last = (np.ascontiguousarray(addresses).view(np.uint8).reshape(-1, 16) | hosts).view("S16")[:, 0]
        return self._range_of(addresses), self._range_of(last)

    def _range_of(self, addresses: Addresses) -> Ints:
        if self._bits == 32:
            return np.searchsorted(self.starts, addresses, "right") - 1
        high, low = self._halves  # comparing numbers is much quicker than comparing strings
        wanted = np.ascontiguousarray(addresses).view(">u8")[::2].astype(np.uint64)
        index = np.searchsorted(high, wanted, "right") - 1
        if low.any() and len(split := np.flatnonzero((low[index] != 0) & (high[index] == wanted))):
            index[split] = np.searchsorted(self.starts, addresses[split], "right") - 1
        return index

    @cached_property
    def _halves(self) -> NDArray[np.uint64]:
        return np.ascontiguousarray(self.starts.view(">u8").reshape(-1, 2).T, np.uint64)

    @cached_property
    def _by_top_24_bits(self) -> Ends:
        """32 MB, and about 30 times quicker than a search."""
        table = np.repeat(self.owner, np.diff(self.starts.astype(np.int64) + 255 >> 8, append=1 << 24))
        table[self.starts[self.starts & 255 != 0] >> 8] = SPLIT
        return table
