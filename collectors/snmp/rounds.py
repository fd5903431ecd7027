"""The running collector: starts each poll when it is due, and emits each interval's readings."""

import asyncio
import logging
import math
import resource
from collections.abc import Sequence
from contextlib import suppress

from tmsrd.components import Channel, Site

from .poller import Poller
from .sums import Sum, add, to_readings
from .timing import Clock

log = logging.getLogger(__name__)

LONGEST_SLEEP_S = 0.25  # so that a stop, or a step of the clock, is noticed
CLOCK_STEP_S = 0.5


async def run_rounds(pollers: Sequence[Poller], site: Site, delay_s: float, channel: Channel, clock: Clock) -> None:
    """`delay_s` after each interval's end, emit what is known of it."""
    _allow_sockets(len(pollers))
    parts: dict[Sum, list[Poller]] = {}
    for poller in pollers:
        for total in sorted(poller.sums):
            parts.setdefault(total, []).append(poller)

    def emit(start: int, offset: float) -> None:
        span = start - offset, start - offset + site.interval_s
        rates = {total: add(poller.rate(total, *span) for poller in some) for total, some in parts.items()}
        if known := {total: rate for total, rate in rates.items() if rate is not None}:
            channel.emit(to_readings(start, known, site.network))

    running: dict[Poller, asyncio.Task[float]] = {}
    due: dict[Poller, float] = {}
    start, offset = 0, math.inf
    channel.ready()
    try:
        while not channel.stop.is_set():
            now, previous = clock.wall(), offset
            offset = now - clock.monotonic()
            # The monotonic clock stops while the machine is suspended, so rates across a jump would be too high.
            if abs(offset - previous) > CLOCK_STEP_S:
                if due:
                    log.warning("The clock jumped by %+.1f s. SNMP rates start afresh.", offset - previous)
                for poller in pollers:
                    poller.start_afresh()
                due = dict.fromkeys(pollers, now)
                start = int(now // site.interval_s * site.interval_s)
            for poller in [poller for poller, task in running.items() if task.done()]:
                began = running.pop(poller).result()
                due[poller] = poller.next_poll(began)
            while now >= start + site.interval_s + delay_s:
                emit(start, offset)
                start += site.interval_s
            for poller in [poller for poller, at in due.items() if at <= now and poller not in running]:
                running[poller] = asyncio.create_task(_poll(poller, now))
                due[poller] = poller.next_poll(now)
            wake = min((at for at in due.values() if at > now), default=math.inf)
            wake = min(wake, start + site.interval_s + delay_s, now + LONGEST_SLEEP_S)
            await clock.sleep(max(wake - clock.wall(), 0))
    finally:
        for task in running.values():
            task.cancel()
        await asyncio.gather(*running.values(), return_exceptions=True)
        for poller in pollers:
            poller.close()


async def _poll(poller: Poller, now: float) -> float:
    await poller.poll()
    return now


def _allow_sockets(count: int) -> None:
    """The usual limit of 1,024 open files is only a soft one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < count + 256:
        with suppress(ValueError):  # then the devices past the limit each report it
            resource.setrlimit(resource.RLIMIT_NOFILE, (count + 256 if hard < 0 else min(count + 256, hard), hard))
