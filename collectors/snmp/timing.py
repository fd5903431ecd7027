"""When counters are polled, given how often their device refreshes them."""

import math
import time
from dataclasses import dataclass
from functools import cached_property

USUAL_REFRESH_S = 3  # net-snmp's cache
CLOCK_STEP_S = 0.5


class Clock:
    """The collector's only source of time, which tests replace."""

    wall = staticmethod(time.time)
    monotonic = staticmethod(time.monotonic)

    def offset(self) -> float:
        return self.wall() - self.monotonic()

    async def sleep(self, seconds: float) -> None:
        import asyncio  # slow to import, and `tmsrd check` doesn't need it

        await asyncio.sleep(seconds)


@dataclass(frozen=True)
class Timing:
    """Counters are polled at each boundary between intervals.

    If a value can be old enough to matter, they are then *watched*: polled every `step_s` until each has been seen
    to change, which tells when its value was taken, or has stood still for longer than a refresh.
    """

    interval_s: int
    lag_s: float  # how long after a boundary a poll still counts for it
    stated_refresh_s: float | None
    others_delay_s: float = 0  # readings go out together, so rates are kept until the slowest counters' are known

    @cached_property
    def refresh_s(self) -> float:
        return USUAL_REFRESH_S if self.stated_refresh_s is None else self.stated_refresh_s

    @cached_property
    def watched(self) -> bool:
        return self.refresh_s > self.interval_s / 20

    @cached_property
    def step_s(self) -> float:
        return max(self.refresh_s / 20, 0.25)

    @cached_property
    def watch_s(self) -> float:
        return self.refresh_s + 2 * self.step_s if self.watched else 0

    @cached_property
    def delay_s(self) -> float:
        """How long after an interval's end its rates are known."""
        return self.watch_s + self.lag_s

    def boundary(self, wall: float) -> float:
        """The start of the interval that holds this time."""
        return wall // self.interval_s * self.interval_s

    def next_poll(self, wall: float, longest_gap_s: float) -> float:
        """The time of the first poll after `wall`."""
        start = self.boundary(wall)
        gap = self.interval_s / max(math.ceil(self.interval_s / longest_gap_s), 1)
        if wall - start < self.watch_s:
            gap = min(gap, self.step_s)
        steps = math.floor((wall - start) / gap + 1e-4) + 1  # rounding must not bring the same poll back
        return min(start + steps * gap, start + self.interval_s)
