"""The running collector: starts each poll when it is due, and emits each interval's readings."""

import asyncio
import gc
import logging
import math
import resource
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from heapq import heappop, heappush

from tmsrd.components import Channel, Site
from tmsrd.errors import TmsrdError

from .poller import Poller
from .sums import Sum, add, to_readings
from .timing import Clock

log = logging.getLogger(__name__)

LONGEST_SLEEP_S = 0.25  # so that a stop, or a step of the clock, is noticed
CLOCK_STEP_S = 0.5
SPARE_FILES = 64


class Schedule:
    """Runs each poller's polls as tasks of their own, so that a slow device delays no other."""

    def __init__(self, pollers: Sequence[Poller], now: float) -> None:
        self._waiting = [(now, number, poller) for number, poller in enumerate(pollers)]  # a heap
        self._running: dict[asyncio.Task[None], tuple[float, int, Poller]] = {}

    def start_due(self, now: float) -> float:
        """Returns when the next poll is due."""
        for task in [task for task in self._running if task.done()]:
            task.result()
            began, number, poller = self._running.pop(task)
            heappush(self._waiting, (poller.next_poll(began), number, poller))
        while self._waiting and self._waiting[0][0] <= now:
            _, number, poller = heappop(self._waiting)
            self._running[asyncio.create_task(poller.poll())] = (now, number, poller)
        later = [poller.next_poll(now) for _, _, poller in self._running.values()]
        return min([*later, self._waiting[0][0] if self._waiting else math.inf])

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)


async def run_rounds(pollers: Sequence[Poller], site: Site, delay_s: float, channel: Channel, clock: Clock) -> None:
    """`delay_s` after each interval's end, emit what is known of it."""
    parts: dict[Sum, list[Poller]] = {}
    for poller in pollers:
        for total in sorted(poller.sums):
            parts.setdefault(total, []).append(poller)

    def emit(start: int, offset: float) -> None:
        span = start - offset, start - offset + site.interval_s
        rates = {total: add(poller.rate(total, *span) for poller in some) for total, some in parts.items()}
        if known := {total: rate for total, rate in rates.items() if rate is not None}:
            channel.emit(to_readings(start, known, site.network))

    async def until_the_clock_jumps() -> None:
        start, offset = math.ceil(clock.wall() / site.interval_s) * site.interval_s, clock.offset()
        schedule = Schedule(pollers, clock.wall())
        try:
            while not channel.stop.is_set():
                now, previous, offset = clock.wall(), offset, clock.offset()
                if abs(offset - previous) > CLOCK_STEP_S:
                    log.warning("The clock jumped by %+.1f s. SNMP rates start afresh.", offset - previous)
                    return
                while now >= (emit_at := start + site.interval_s + delay_s):
                    emit(start, offset)
                    start += site.interval_s
                wake = min(schedule.start_due(now), emit_at, now + LONGEST_SLEEP_S)
                await clock.sleep(max(wake - clock.wall(), 0))
        finally:
            await schedule.cancel()
            # The monotonic clock stops while the machine is suspended, so a rate across a jump could be too high.
            for poller in pollers:
                poller.reset()

    with _process_limits(sockets=len(pollers)):
        channel.ready()
        while not channel.stop.is_set():
            await until_the_clock_jumps()


@contextmanager
def _process_limits(sockets: int) -> Iterator[None]:
    """Make room for many devices, in open files and between garbage collections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (needed := sockets + SPARE_FILES):
        if 0 <= hard < needed:
            raise TmsrdError(
                f"SNMP needs {needed} open files, and the limit is {hard}. Raise LimitNOFILE or ulimit -n."
            )
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    # At Python's usual threshold, looking through the counters' histories takes a fifth of a large round.
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
