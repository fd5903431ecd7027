"""Holds what each sender has published of the intervals that are still open."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tmsrd.broker import readings_wire
from tmsrd.broker.messages import Message
from tmsrd.components import Site
from tmsrd.files.rules import is_bad_rate
from tmsrd.network import Network
from tmsrd.reading_keys import describe, keys_of
from tmsrd.readings import READING
from tmsrd.store.layout import Renumbering

from . import plain
from .faults import Faults

MAX_INTERVAL_BYTES = 256_000_000  # from one sender; every pair of 1,024 nodes is 19 MB
EARLY_S = 1  # by which a sender's clock may be ahead
Rows = NDArray[np.void]


@dataclass
class _Arrivals:
    """From one sender, of one interval."""

    size: int = 0
    parts: dict[tuple[int, int], dict[int, bytes]] = field(default_factory=dict)  # by checksum and count, and number
    whole: Rows | None = None  # a daemon's set
    plain_rows: set[plain.Row] = field(default_factory=set)  # a message that came twice adds nothing


class Inbox:
    def __init__(self, site: Site, faults: Faults, open_from: int) -> None:
        self._site, self._faults, self.open_from = site, faults, open_from
        self._open: dict[int, dict[str, _Arrivals]] = defaultdict(lambda: defaultdict(_Arrivals))
        self._last_whole: dict[str, int] = {}  # by sender, the interval of its latest set

    def add_part(self, sender: str, message: Message, now: float) -> None:
        try:
            head, body = readings_wire.open_part(message.payload)
        except ValueError:
            advice = "Only tmsrd publishes below `readings`; others publish on it. Check the topic and the versions."
            self._faults.note(sender, "unreadable", f"a message is no part of a set of readings. {advice}")
            return
        if head.interval_s != self._site.interval_s or head.start % self._site.interval_s:
            if not message.retain:
                complaint = f"its `interval` is {head.interval_s} s. Set it to {self._site.interval_s} s, as here."
                self._faults.note(sender, "interval", complaint)
        elif head.start != self._last_whole.get(sender) and self._is_open(sender, head.start, message, now):
            arrivals = self._open[head.start][sender]
            if self._has_room(sender, arrivals, len(message.payload)):
                bodies = arrivals.parts.setdefault((head.crc32, head.parts), {})
                bodies[head.part] = body
                if len(bodies) == head.parts:
                    arrivals.parts.clear()
                    self._complete(sender, head, bodies)

    def add_plain(self, sender: str, message: Message, now: float) -> None:
        """A message with one fault in it gives nothing, so that its author hears of it."""
        site = self._site
        try:
            found = [(one.start_of(site.interval_s), one.row(site.network)) for one in plain.parse(message.payload)]
        except ValueError as error:
            self._faults.note(sender, "unreadable", f"a message was dropped: {error}")
            return
        by_start: dict[int, list[plain.Row]] = defaultdict(list)
        for start, row in found:
            by_start[start] += [row] if row else []
        for start, rows in by_start.items():
            if self._is_open(sender, start, message, now):
                arrivals = self._open[start][sender]
                if self._has_room(sender, arrivals, len(message.payload) // len(by_start)):
                    arrivals.plain_rows.update(rows)

    def has_whole_sets(self, count: int) -> bool:
        """Whether the oldest open interval has sets from this many daemons."""
        return sum(each.whole is not None for each in self._open[self.open_from].values()) == count

    def take_oldest(self) -> dict[str, Rows]:
        """Close that interval. Gives each sender's readings, with no sum twice."""
        taken = {}
        for sender, arrivals in self._open.pop(self.open_from, {}).items():
            if arrivals.whole is not None:
                taken[sender] = arrivals.whole
            elif arrivals.parts:
                advice = "Check the broker's log and its limits on queues, or raise `wait`."
                self._faults.note(sender, "incomplete", f"only some parts of an interval came in time. {advice}")
            elif arrivals.plain_rows:
                taken[sender] = self._without_repeats(sender, np.array(sorted(arrivals.plain_rows), READING))
        self.open_from += self._site.interval_s
        return taken

    def _is_open(self, sender: str, start: int, message: Message, now: float) -> bool:
        if start > now + EARLY_S:
            complaint = "its readings are of the future. Check both clocks, and that times are in seconds."
            self._faults.note(sender, "early", complaint)
        elif start >= self.open_from:
            return True
        elif not message.retain:
            after_s = now - start - self._site.interval_s
            advice = "If that goes on, check both clocks, or raise `wait`."
            self._faults.note(sender, "late", f"readings came {after_s:.0f} s after their interval's end. {advice}")
        return False

    def _has_room(self, sender: str, arrivals: _Arrivals, size: int) -> bool:
        arrivals.size += size
        if arrivals.size > MAX_INTERVAL_BYTES:
            complaint = f"sent over {MAX_INTERVAL_BYTES} bytes for one interval. Divide its work between senders."
            self._faults.note(sender, "too_large", complaint)
        return arrivals.size <= MAX_INTERVAL_BYTES

    def _complete(self, sender: str, head: readings_wire.Head, bodies: dict[int, bytes]) -> None:
        try:
            network, rows = readings_wire.join(bodies, head.crc32)
            if any((is_bad_rate(rows[key]) | np.isnan(rows[key])).any() for key in ("bps", "error")):
                raise ValueError("a rate is impossible")
        except ValueError as error:
            advice = "Check that no two daemons have this `name`."
            self._faults.note(sender, "unreadable", f"a set of readings was dropped: {error}. {advice}")
            return
        rows = self._renumbered(sender, network, rows)[::-1]  # the last of each sum counts
        self._open[head.start][sender].whole = rows[np.unique(keys_of(rows), return_index=True)[1]]
        self._last_whole[sender] = head.start

    def _renumbered(self, sender: str, network: Network, rows: Rows) -> Rows:
        kept = Renumbering(network, self._site.network)(rows)
        if len(kept) < len(rows):
            what = f"{len(rows) - len(kept)} of its {len(rows)} readings are of sums that this network does not have."
            self._faults.note(sender, "network", f"{what} Give both daemons the same `network`.")
        return kept

    def _without_repeats(self, sender: str, rows: Rows) -> Rows:
        """Two rates for one sum are probably two of its ports."""
        _, which, counts = np.unique(keys_of(rows), return_inverse=True, return_counts=True)
        if (repeated := counts[which] > 1).any():
            what = f"gave several rates for {describe(rows[repeated][0], self._site.network)}, so none counts."
            self._faults.note(sender, "repeated", f"{what} Add up its parts, and send each sum once.")
        kept: Rows = rows[~repeated]
        return kept
