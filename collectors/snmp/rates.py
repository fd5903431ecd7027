"""Turns the polled values of one counter into mean rates over intervals. In doubt, there is no rate."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from .timing import Timing
from .varbinds import Value

WRAP = 2**32
SURGE = 3  # around a fall or past the port's speed, a rate this many times the last one is taken for a fault
DOUBTED_SURGES = 2  # more in a row are traffic: a busy Counter32 wraps often, and virtual ports state any speed
QUIET_BPS = 10_000  # below this, it matters little which interval a counter's octets belong to
ANY_SPEED_BPS = 1e15  # stands in for the speed of a counter that has none
PATIENCE_S = 330  # just over the slowest refresh in common use


class Rate(NamedTuple):
    bps: float
    error: float
    down: bool = False  # throughout, by ifOperStatus


class Poll(NamedTuple):
    at: float  # monotonic seconds
    value: int | None
    epoch: tuple[Value, ...] = ()  # changes when the counter starts afresh
    down: bool = False
    wraps_at_bps: float | None = None  # for a Counter32: the highest possible rate, or infinity
    speed_bps: float | None = None  # for a Counter64


class Span(NamedTuple):
    start: float
    end: float
    bps: float
    error: float
    down: bool


@dataclass
class Track:
    """A counter's recent history, as spans between *knots*: moments at which its true count is known."""

    timing: Timing
    spans: list[Span] = field(default_factory=list)
    last: Poll | None = None
    knot: float = -math.inf
    doubt: str | None = None  # why the last poll gave no rate, where the operator can help it
    octets: int = 0  # since the knot
    changed_at: float = -math.inf
    busy_at: float = -math.inf
    paused_at: float | None = None
    count: int = 0  # the last that was read, whatever has happened since
    fell_from: int | None = None
    surges: int = 0  # suspect ones, in a row
    last_bps: float = 0.0  # of the last span with traffic

    def observe(self, poll: Poll) -> None:
        last, self.last, self.doubt, timing = self.last, poll, None, self.timing
        octets = self._growth(last, poll) if last else None
        if poll.value is not None:
            if poll.value < self.count:
                self.fell_from = self.count
            elif poll.value > self.count:
                self.fell_from = None
            self.count = poll.value
        # A port that is down needs no counter. One that has counted much was up between the two polls.
        if last and last.down and poll.down and (octets or 0) * 8 <= QUIET_BPS * (poll.at - last.at):
            self.knot, self.octets, self.busy_at = last.at, octets or 0, -math.inf
            self._tie(poll.at, down=True)
            self.paused_at = None
        elif last is None or octets is None:
            known = poll.value is not None and not timing.watched
            self.knot = poll.at if known else -math.inf
            self.octets, self.changed_at, self.paused_at = 0, poll.at, None
        elif not timing.watched:
            self.octets += octets
            self._tie(poll.at)
        elif octets:
            self.octets += octets
            stood_still, self.changed_at = self.changed_at < last.at, poll.at
            if (gap := poll.at - last.at) <= max(2 * timing.step_s, timing.interval_s / 10):
                self._tie(poll.at, gap if stood_still else 0)
        elif poll.at - timing.refresh_s >= self.changed_at:
            self._tie(poll.at - timing.refresh_s)  # a refresh since then has found no more octets

    def rate(self, start: float, end: float) -> Rate | None:
        """The mean between two monotonic times, if the spans cover all of it but for a poll's lag."""
        enough = end - start - self.timing.lag_s
        covered = idle = down = bits = error_bits = 0.0
        for span in self.spans:
            if (overlap := min(span.end, end) - max(span.start, start)) > 0:
                covered += overlap
                idle += 0 if span.bps else overlap
                down += overlap if span.down else 0
                bits += overlap * span.bps
                error_bits += overlap * span.error
        if covered < enough:
            return None
        if idle >= enough and not any(span.bps and start < span.start < end for span in self.spans):
            # What is left is the previous interval's traffic, which a late poll spread into this one.
            return Rate(0, 0, down >= enough)
        return Rate(bits / covered, error_bits / covered, down >= enough)

    def _growth(self, last: Poll, poll: Poll) -> int | None:
        """The octets counted between two polls."""
        if last.value is None or poll.value is None or poll.epoch != last.epoch or poll.at <= last.at:
            return None
        octets, elapsed = poll.value - last.value, poll.at - last.at
        fell, window_s = octets < 0, elapsed + self.timing.refresh_s
        if fell and (poll.wraps_at_bps is None or not poll.value):
            self.surges = 0
            return None
        if poll.wraps_at_bps is not None:
            possible = max(poll.wraps_at_bps, last.wraps_at_bps or 0) / 8 * window_s
            octets %= WRAP
            if octets + WRAP <= possible and not poll.down:
                self.doubt = "has 32 bits and may wrap twice between polls. Use 64-bit counters, or set `max_bps`"
                return None
            if octets > 1.1 * possible:
                self.doubt = None if fell else "has 32 bits and grows faster than its port's speed. Set `max_bps`"
                return None
        too_fast = poll.wraps_at_bps is None and octets > 1.1 * (poll.speed_bps or ANY_SPEED_BPS) / 8 * window_s
        # A reset looks like a wrap. And some agents answer zero for a while, and then go on from the old count.
        suspect = too_fast or fell or (self.fell_from is not None and poll.value >= self.fell_from)
        surges = octets * 8 > SURGE * self.last_bps * max(elapsed, self.timing.refresh_s)
        if octets:
            self.surges = self.surges + 1 if suspect and surges else 0
        if not octets or not 0 < self.surges <= DOUBTED_SURGES:
            return octets
        if too_fast:
            self.doubt = "jumped by more than its speed allows. If the device's speed is wrong, set `max_bps`"
        return None

    def _tie(self, at: float, uncertain_s: float = 0, *, down: bool = False) -> None:
        """Make a knot, and a span up to it unless polls were missed."""
        start, timing = self.knot, self.timing
        if at <= start:
            return
        bps, self.knot, self.octets = self.octets * 8 / (at - start), at, 0
        if at - start > timing.interval_s + timing.delay_s or self._may_be_stale(start, at, bps):
            return
        if bps:
            self.last_bps = bps
        # Both ends of the span are spread evenly over the gap between two polls.
        self.spans.append(Span(start, at, bps, bps * uncertain_s / math.sqrt(6) / (at - start), down))
        while self.spans[0].end < at - 2 * (timing.interval_s + timing.delay_s) - timing.others_delay_s:
            del self.spans[0]

    def _may_be_stale(self, start: float, end: float, bps: float) -> bool:
        """Where the config doesn't state the refresh, a busy counter that pauses may only be slow to refresh."""
        if self.timing.stated_refresh_s is not None:
            return False
        if not bps:
            self.paused_at = start if self.paused_at is None else self.paused_at
            return end - self.busy_at < PATIENCE_S
        pause, self.paused_at = 0 if self.paused_at is None else start - self.paused_at, None
        if bps <= QUIET_BPS:
            return False
        self.busy_at = end
        if self.timing.interval_s / 4 < pause < PATIENCE_S:
            self.doubt = "stood still and then jumped. Set `refresh` to how often the device updates its counters"
        return self.doubt is not None
