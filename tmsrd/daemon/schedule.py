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
OVERDUE_S = 1


@dataclass(frozen=True)
class Schedule:
    interval_s: int
    delay_s: float  # the longest that a collector declares

    def last_due(self, now: float) -> int:
        """The start of the latest interval that is due to be closed."""
        return (int((now - self.delay_s - TRANSIT_S) // self.interval_s) - 1) * self.interval_s

    @contextmanager
    def calling(self, close: Callable[[int], None]) -> Iterator[None]:
        """Call `close` with the latest interval that is due, at once and whenever that changes.

        Leaving waits for a call to end. APScheduler waits for a time of day, so enter again if the clock steps.
        """
        closed: int | None = None
        running = True

        def tick() -> None:
            # The clock says what is due, not the count of ticks: ticks are lost while a close is slow.
            nonlocal closed
            while running and (due := self.last_due(now := time.time())) != closed:
                if closed is not None and self.last_due(now - OVERDUE_S) != closed:
                    time.sleep(TRANSIT_S)  # what came while the daemon was held up may still be on its way in
                closed = due
                try:
                    close(due)
                except Exception:
                    log.exception("closing an interval failed")

        logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it warns of each lost tick
        scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
        # The first run is the one that has just been missed. The 1 ms outweighs any rounding.
        missed = self.last_due(time.time()) + self.interval_s + self.delay_s + TRANSIT_S + 0.001
        scheduler.add_job(tick, "interval", seconds=self.interval_s, next_run_time=datetime.fromtimestamp(missed, UTC))
        scheduler.start()
        try:
            yield
        finally:
            running = False
            scheduler.shutdown()


def utc(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
