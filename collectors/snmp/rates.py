"""Turns the polled values of one counter into mean rates over intervals. In doubt, there is no rate."""

import math
from typing import NamedTuple

from .timing import Timing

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
    epoch: object = None  # changes when the counter starts afresh
    down: bool = False
    wraps_at_bps: float | None = None  # for a Counter32: the highest possible rate, or infinity
    speed_bps: float | None = None  # for a Counter64


class Span(NamedTuple):
    start: float
    end: float
    bps: float
    error: float
    down: bool


class Track:
    """A counter's recent history, as spans between *knots*: moments at which its true count is known."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._spans: list[Span] = []
        self._last: Poll | None = None
        self.knot = -math.inf
        self.doubt: str | None = None  # why the last poll gave no rate, where the operator can help it
        self._octets = 0  # since the knot
        self._changed_at = self._busy_at = -math.inf
        self._paused_at: float | None = None
        self._count = 0  # the last that was read, whatever has happened since
        self._fell_from: int | None = None
        self._surges = 0  # suspect ones, in a row
        self._last_bps = 0.0  # of the last span with traffic

    def observe(self, poll: Poll) -> None:
        last, self._last, self.doubt, timing = self._last, poll, None, self._timing
        octets = self._growth(last, poll) if last else None
        if poll.value is not None:
            if poll.value < self._count:
                self._fell_from = self._count
            elif poll.value > self._count:
                self._fell_from = None
            self._count = poll.value
        # A port that is down needs no counter. One that has counted much was up between the two polls.
        if last and last.down and poll.down and (octets or 0) * 8 <= QUIET_BPS * (poll.at - last.at):
            self.knot, self._octets, self._busy_at = last.at, octets or 0, -math.inf
            self._tie(poll.at, down=True)
            self._paused_at = None
        elif last is None or octets is None:
            known = poll.value is not None and not timing.watched
            self.knot = poll.at if known else -math.inf
            self._octets, self._changed_at, self._paused_at = 0, poll.at, None
        elif not timing.watched:
            self._octets += octets
            self._tie(poll.at)
        elif octets:
            self._octets += octets
            stood_still, self._changed_at = self._changed_at < last.at, poll.at
            if (gap := poll.at - last.at) <= max(2 * timing.step_s, timing.interval_s / 10):
                self._tie(poll.at, gap if stood_still else 0)
        elif poll.at - timing.refresh_s >= self._changed_at:
            self._tie(poll.at - timing.refresh_s)  # a refresh since then has found no more octets

    def rate(self, start: float, end: float) -> Rate | None:
        """The mean between two monotonic times, if the spans cover all of it but for a poll's lag."""
        enough = end - start - self._timing.lag_s
        covered = idle = down = bits = error_bits = 0.0
        for span in self._spans:
            if (overlap := min(span.end, end) - max(span.start, start)) > 0:
                covered += overlap
                idle += 0 if span.bps else overlap
                down += overlap if span.down else 0
                bits += overlap * span.bps
                error_bits += overlap * span.error
        if covered < enough:
            return None
        if idle >= enough and not any(span.bps and start < span.start < end for span in self._spans):
            # What is left is the previous interval's traffic, which a late poll spread into this one.
            return Rate(0, 0, down >= enough)
        return Rate(bits / covered, error_bits / covered, down >= enough)

    def _growth(self, last: Poll, poll: Poll) -> int | None:
        """The octets counted between two polls."""
        if last.value is None or poll.value is None or poll.epoch != last.epoch or poll.at <= last.at:
            return None
        octets, elapsed = poll.value - last.value, poll.at - last.at
        fell, window_s = octets < 0, elapsed + self._timing.refresh_s
        if fell and (poll.wraps_at_bps is None or not poll.value):
            self._surges = 0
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
        suspect = too_fast or fell or (self._fell_from is not None and poll.value >= self._fell_from)
        surges = octets * 8 > SURGE * self._last_bps * max(elapsed, self._timing.refresh_s)
        if octets:
            self._surges = self._surges + 1 if suspect and surges else 0
        if not octets or not 0 < self._surges <= DOUBTED_SURGES:
            return octets
        if too_fast:
            self.doubt = "jumped by more than its speed allows. If the device's speed is wrong, set `max_bps`"
        return None

    def _tie(self, at: float, uncertain_s: float = 0, *, down: bool = False) -> None:
        """Make a knot, and a span up to it unless polls were missed."""
        start, timing = self.knot, self._timing
        if at <= start:
            return
        bps, self.knot, self._octets = self._octets * 8 / (at - start), at, 0
        if at - start > timing.interval_s + timing.delay_s or self._may_be_stale(start, at, bps):
            return
        if bps:
            self._last_bps = bps
        # Both ends of the span are spread evenly over the gap between two polls.
        self._spans.append(Span(start, at, bps, bps * uncertain_s / math.sqrt(6) / (at - start), down))
        while self._spans[0].end < at - 2 * (timing.interval_s + timing.delay_s):
            del self._spans[0]

    def _may_be_stale(self, start: float, end: float, bps: float) -> bool:
        """Where the config doesn't state the refresh, a busy counter that pauses may only be slow to refresh."""
        if self._timing.stated_refresh_s is not None:
            return False
        if not bps:
            self._paused_at = start if self._paused_at is None else self._paused_at
            return end - self._busy_at < PATIENCE_S
        pause, self._paused_at = 0 if self._paused_at is None else start - self._paused_at, None
        if bps <= QUIET_BPS:
            return False
        self._busy_at = end
        if self._timing.interval_s / 4 < pause < PATIENCE_S:
            self.doubt = "stood still and then jumped. Set `refresh` to how often the device updates its counters"
        return self.doubt is not None
