"""The prefixes that carry the most of the traffic that maps to no node."""

import logging
from collections import Counter
from ipaddress import ip_network

from tmsrd.names import MAX_NAMES_SHOWN

from .batch import Floats, Ints
from .cuts import Placed
from .faults import REPEAT_AFTER_S
from .flows import Side, address_of

log = logging.getLogger(__name__)

MAX_LOOKED_AT = 64  # records in each batch
MAX_KEPT = 10_000


class Unmapped:
    def __init__(self) -> None:
        self._octets: Counter[str] = Counter()
        self._logged_at = 0.0

    def add(self, placed: Placed, which: Ints, octets: Floats) -> None:
        step = -(-len(which) // MAX_LOOKED_AT)
        for index in which[::step].tolist():
            from_unknown = placed.src_unmapped is not None and placed.src_unmapped[index]
            name = f"from {_name(placed.flows.src, index)}" if from_unknown else f"to {_name(placed.flows.dst, index)}"
            self._octets[name] += int(octets[index]) * step
        if len(self._octets) > MAX_KEPT:
            self._octets = Counter(dict(self._octets.most_common(MAX_KEPT // 2)))

    def log(self, now: float) -> None:
        if now - self._logged_at >= REPEAT_AFTER_S and (top := (+self._octets).most_common(MAX_NAMES_SHOWN)):
            listed = ", ".join(f"{name} ({octets:,} octets)" for name, octets in top)
            log.info("The most unmapped traffic, roughly: %s.", listed)
            self._octets, self._logged_at = Counter(), now


def _name(side: Side, index: int) -> str:
    if side.address is not None:
        address = address_of(side.address[index].item())
        usual = 24 if address.version == 4 else 48
        length = usual if side.prefix_length is None else int(side.prefix_length[index])
        return str(ip_network((address, length), strict=False))
    for hops in (side.next_hop4, side.next_hop6):
        if hops is not None and hops[index].item():
            return f"next hop {address_of(hops[index].item())}"
    return "an unknown end" if side.asn is None else f"AS{side.asn[index]}"
