"""Makes one interval's readings out of those of several senders.

Two senders that give the same demand may each have all of it, or a part. Only the config can say which. Where it does
not, neither counts, nor does either later when it is alone: a part would then pass for the sum.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tmsrd.network import Network
from tmsrd.reading_keys import keys_of
from tmsrd.readings import READING, Kind, Origin

from .config import MqttSection
from .faults import Faults
from .inbox import Rows

UNLISTED = -1


class Merger:
    def __init__(self, config: MqttSection, network: Network, faults: Faults, saved: bytes) -> None:
        self._config, self._network, self._faults = config, network, faults
        self._number = {sender: number for number, sender in enumerate(config.senders)}
        self._entry = _entries(config, network)
        # By origin and end, the senders that have been seen to overlap there.
        self._disputes: dict[tuple[int, int], set[str]] = {}
        for origin, name, senders in orjson.loads(saved or b"[]"):
            end = network.end_index.get(name)
            left = {*senders} & {*config.senders}
            if end is not None and len(left) > 1 and not config.redundant and self._entry[origin, end] == UNLISTED:
                self._disputes[origin, end] = left

    @property
    def state(self) -> bytes:
        ends = self._network.ends
        return orjson.dumps([(origin, ends[end], sorted(names)) for (origin, end), names in self._disputes.items()])

    def merge(self, given: Mapping[str, Rows]) -> Rows:
        senders = [sender for sender in self._config.senders if sender in given]
        rows = np.concatenate([np.empty(0, READING), *(given[sender] for sender in senders)])
        by = np.repeat([self._number[each] for each in senders], [len(given[each]) for each in senders]).astype(int)
        rows, by = self._add_parts(rows, by)
        # Both ends of a link give its whole load, so of those the sender that is listed first counts.
        _, first, which, counts = np.unique(keys_of(rows), return_index=True, return_inverse=True, return_counts=True)
        is_demand, ends = rows["kind"] == Kind.DEMAND, self._measured_at(rows)
        if not self._config.redundant:
            shared = is_demand & (counts[which] > 1)
            for origin, end, sender in np.unique([rows["origin"][shared], ends[shared], by[shared]], axis=1).T.tolist():
                self._disputes.setdefault((origin, end), set()).add(self._config.senders[sender])
        disputed = np.zeros(self._entry.shape, bool)
        for cell in self._disputes:
            disputed[cell] = True
        self._complain()
        counts_for_nothing = is_demand & disputed[rows["origin"], ends]
        kept: Rows = rows[first[~counts_for_nothing[first]]]
        return kept

    def _add_parts(self, rows: Rows, by: NDArray[Any]) -> tuple[Rows, NDArray[Any]]:
        """Replace the parts that `measured` declares by their sums, where every part is there."""
        entry = np.where(rows["kind"] == Kind.DEMAND, self._entry[rows["origin"], self._measured_at(rows)], UNLISTED)
        has_part = np.zeros((len(self._config.measured) + 1, len(self._number)), bool)  # the last row is UNLISTED
        for number, each in enumerate(self._config.measured):
            has_part[number, [self._number[sender] for sender in each.by]] = True
        is_part = has_part[entry, by]
        parts = rows[is_part]
        _, first, which, counts = np.unique(keys_of(parts), return_index=True, return_inverse=True, return_counts=True)
        sums = parts[first]
        sums["bps"] = np.bincount(which, parts["bps"])
        sums["error"] = np.sqrt(np.bincount(which, parts["error"].astype(float) ** 2))
        whole = counts == has_part.sum(axis=1)[entry[is_part][first]]
        return np.concatenate([sums[whole], rows[~is_part]]), np.concatenate([by[is_part][first[whole]], by[~is_part]])

    def _measured_at(self, rows: Rows) -> NDArray[Any]:
        """The end whose ports see a demand: its source, but for a counter of all that an end receives."""
        received = (rows["src"] == len(self._network.ends) - 1) & (rows["origin"] == Origin.COUNTER)
        ends = np.where(received, rows["dst"], rows["src"]) * (rows["kind"] == Kind.DEMAND)  # a link has none
        return np.asarray(self._network.narrowest[ends])

    def _complain(self) -> None:
        told: set[str] = set()
        for (_, end), senders in self._disputes.items():
            name, names = self._network.ends[end], sorted(senders)
            entry = orjson.dumps({"of": name, "by": names}).decode()
            for sender in senders - told:
                self._faults.note(
                    sender,
                    "overlap",
                    f"{' and '.join(names)} gave the same sums of {name!r}, so none of its sums count. If each has a "
                    f"part, add {entry} to `measured`. If each has all, set `redundant: true`.",
                )
            told |= senders


def _entries(config: MqttSection, network: Network) -> NDArray[np.int64]:
    """[origins, E]: the narrowest entry of `measured` that each end lies within."""
    table, ends = np.full((len(Origin), len(network.ends)), UNLISTED), np.arange(len(network.ends))
    index = network.end_index
    for number, each in sorted(enumerate(config.measured), key=lambda one: (-index[one[1].of], bool(one[1].origin))):
        end = index[each.of]
        within = (ends == end) | (network.group_end == end) | (end == ends[-1])
        table[Origin[each.origin.upper()] if each.origin else slice(None), within] = number
    return table
