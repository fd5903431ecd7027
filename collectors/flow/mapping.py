"""Finds the node or group at each end of a flow."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tmsrd.network import Network, Prefix

from .batch import Ints, Mask
from .flows import Addresses, Side, is_set
from .prefix_files import prefix_key, read_prefix_file
from .prefixes import Ends, Ranges


class AddressMap:
    """Gives indexes of `Network.ends`, and `unmapped`, which is one past them."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.unmapped = len(network.ends)
        owners = _owners(network, network.prefixes)
        for file in network.prefix_files:
            read_prefix_file(file, network, owners)
        self._prefixes, self._next_hops = self._ranges(owners), self._ranges(_owners(network, network.next_hops))
        by_as = sorted((asn, self._end(name)) for name, asns in network.asns.items() for asn in asns)
        self._asns = np.array([*(asn for asn, _ in by_as), np.iinfo(np.int64).max])
        self._as_ends = np.array([*(end for _, end in by_as), self.unmapped], np.int16)

    def _end(self, name: str) -> int:
        return int(self._network.narrowest[self._network.end_index[name]])

    def _ranges(self, owners: dict[int, dict[int, int]]) -> dict[int, Ranges]:
        """By the number of octets in an address."""
        narrowest = self._network.narrowest.tolist()
        return {
            bits // 8: Ranges(bits, {key: narrowest[end] for key, end in own.items()}, self.unmapped)
            for bits, own in owners.items()
        }

    def identifies(self, *, by_next_hop: bool, by_as: bool = True) -> Mask:
        """Which ends any traffic could be mapped to."""
        found = np.zeros(self.unmapped + 1, bool)
        found[self._as_ends] = by_as
        for ranges in (*self._prefixes.values(), *(self._next_hops.values() if by_next_hop else ())):
            found[ranges.owner] = True
        return found[:-1]

    def lookup(self, side: Side, count: int, *, by_next_hop: bool) -> Ends:
        """By BGP next hop, then by prefix, then by AS. Where the records have none of these the end is `*`."""
        anywhere = self.unmapped - 1
        hops = [hop for hop in (side.next_hop4, side.next_hop6) if hop is not None]
        if side.address is None:
            ends = np.full(count, self.unmapped if side.asn is not None or hops else anywhere, np.int16)
        elif side.prefix_length is None:
            ends = self._prefixes[side.address.itemsize].lookup(side.address)
        else:
            ends = self._spanning(side.address, side.prefix_length)
        if side.asn is not None and len(self._asns) > 1 and len(left := np.flatnonzero(ends >= anywhere)):
            asns = side.asn[left].astype(np.int64)
            index = np.searchsorted(self._asns, asns)
            found = self._asns[index] == asns
            ends[left[found]] = self._as_ends[index[found]]
        for hop in hops if by_next_hop and self._network.next_hops else ():
            by_hop = self._next_hop(hop)
            ends = np.where((by_hop != self.unmapped) & is_set(hop), by_hop, ends)
        return ends

    def _next_hop(self, hops: Addresses) -> Ends:
        ends = self._next_hops[hops.itemsize].lookup(hops)
        if hops.itemsize == 16:  # 6PE gives its IPv4 next hop as ::ffff:a.b.c.d (RFC 4798)
            words = np.ascontiguousarray(hops).view(">u4").reshape(-1, 4)
            mapped = (words[:, :3] == (0, 0, 0xFFFF)).all(axis=1) & (ends == self.unmapped)
            ends[mapped] = self._next_hops[4].lookup(words[mapped, 3].astype(np.uint32))
        return ends

    def _spanning(self, addresses: Addresses, lengths: Ints) -> Ends:
        """The narrowest end that holds all of each prefix."""
        ranges = self._prefixes[addresses.itemsize]
        group, group_changes, gaps = self._runs[addresses.itemsize]
        first, last = ranges.extent(addresses, lengths)
        return np.select(
            [first == last, gaps[last + 1] > gaps[first], group_changes[first] == group_changes[last]],
            [ranges.owner[first], self.unmapped, group[first]],
            self.unmapped - 1,
        ).astype(np.int16)

    @cached_property
    def _runs(self) -> dict[int, tuple[Ints, Ints, Ints]]:
        """For each range: its group, and running counts of the changes of group and of the unmapped ranges."""
        group_of_end = np.append(self._network.group_end, self.unmapped)
        runs = {}
        for octets, ranges in self._prefixes.items():
            group = group_of_end[ranges.owner]
            changes = np.cumsum(np.diff(group, prepend=0) != 0)
            runs[octets] = group, changes, np.cumsum(np.append(0, ranges.owner == self.unmapped))
        return runs


def _owners(network: Network, prefixes: Mapping[str, Sequence[Prefix]]) -> dict[int, dict[int, int]]:
    owners: dict[int, dict[int, int]] = {32: {}, 128: {}}
    for name, own in prefixes.items():
        for prefix in own:
            key = prefix_key(int(prefix.network_address), prefix.prefixlen, prefix.max_prefixlen)
            owners[prefix.max_prefixlen][key] = network.end_index[name]
    return owners
