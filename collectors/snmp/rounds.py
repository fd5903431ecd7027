"""The running collector: starts each poll when it is due, and emits each interval's readings."""

import asyncio
import gc
import logging
import math
import resource
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from heapq import heappop, heappush

from tmsrd.components import Channel, Site
from tmsrd.errors import TmsrdError

from . import baselines
from .poller import Poller
from .sums import Sum, add, to_readings
from .timing import CLOCK_STEP_S, Clock

log = logging.getLogger(__name__)

LONGEST_SLEEP_S = 1  # so that a stop, or a step of the clock, is noticed
MAX_SAVES = 10  # in an interval
SPARE_FILES = 64


class Schedule:
    """Runs each poller's polls as tasks of their own, so that a slow device delays no other."""

    def __init__(self, pollers: Sequence[Poller], now: float) -> None:
        self._waiting = [(now, number, poller) for number, poller in enumerate(pollers)]  # a heap
        self._running: dict[asyncio.Task[None], tuple[float, int, Poller]] = {}
        self.polls = 0  # that have ended

    @property
    def is_idle(self) -> bool:
        return not self._running

    def start_due(self, now: float) -> float:
        """Returns when the next poll is due."""
        for task in [task for task in self._running if task.done()]:
            task.result()
            self.polls += 1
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

    async def until_the_clock_jumps(saved: bytes) -> None:
        now, offset, interval_s = clock.wall(), clock.offset(), site.interval_s
        start = math.ceil(now / interval_s) * interval_s
        if (resumed := baselines.restore(pollers, saved, offset)) is not None:
            start = max(resumed, int(now - delay_s) // interval_s * interval_s - interval_s)
        schedule, saved_at, polls_saved = Schedule(pollers, now), -math.inf, 0
        try:
            while not channel.stop.is_set():
                now, previous, offset = clock.wall(), offset, clock.offset()
                if abs(offset - previous) > CLOCK_STEP_S:
                    log.warning("The clock jumped by %+.1f s. SNMP rates start afresh.", offset - previous)
                    return
                has_emitted = now >= start + interval_s + delay_s
                while now >= (emit_at := start + interval_s + delay_s):
                    emit(start, offset)
                    start += interval_s
                wake = min(schedule.start_due(now), emit_at, now + LONGEST_SLEEP_S)
                # Saving waits for the end of a round, so as not to hold it up, but not for a device that hangs.
                is_due = has_emitted or (schedule.is_idle and now - saved_at >= interval_s / MAX_SAVES)
                if is_due and schedule.polls > polls_saved:
                    channel.save(baselines.dump(pollers, offset, start))
                    saved_at, polls_saved = now, schedule.polls
                await clock.sleep(max(wake - clock.wall(), 0))
            channel.save(baselines.dump(pollers, offset, start))
        finally:
            await schedule.cancel()
            # The monotonic clock stops while the machine is suspended, so a rate across a jump could be too high.
            for poller in pollers:
                poller.reset()

    # Threads are made only as they are needed. With the usual few, dead names would hold up other devices' look-ups.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(len(pollers)))
    with _process_limits(sockets=len(pollers)):
        channel.ready()
        await until_the_clock_jumps(channel.saved)
        while not channel.stop.is_set():
            await until_the_clock_jumps(b"")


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
