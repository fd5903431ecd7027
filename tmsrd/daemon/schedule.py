"""When intervals close."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler

log = logging.getLogger(__name__)

TRANSIT_S = 0.25  # for readings emitted at the last moment to reach the store


@dataclass(frozen=True)
class Schedule:
    interval_s: int
    delay_s: float  # the longest that a collector declares

    def last_due(self, now: float) -> int:
        """The start of the latest interval that is due to be closed."""
        return (int((now - self.delay_s - TRANSIT_S) // self.interval_s) - 1) * self.interval_s

    @contextmanager
    def calling(self, close: Callable[[int], None]) -> Iterator[None]:
        """Call `close` with the latest interval that is due, whenever that changes. Leaving waits for a call to end."""
        closed, running = self.last_due(time.time()), True

        def tick() -> None:
            # The clock says what is due, not the count of ticks: ticks are lost while a close is slow.
            nonlocal closed
            while running and (due := self.last_due(time.time())) != closed:
                closed = due
                try:
                    close(due)
                except Exception:
                    log.exception("closing an interval failed")

        logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it warns of each lost tick
        scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
        first = datetime.fromtimestamp(self.delay_s + TRANSIT_S + 0.001, UTC)  # the 1 ms outweighs any rounding
        scheduler.add_job(tick, "interval", seconds=self.interval_s, start_date=first)
        scheduler.start()
        try:
            yield
        finally:
            running = False
            scheduler.shutdown()
