"""What happens when an interval closes: its readings become an estimate, or its time is marked missing."""

import logging
from collections.abc import Callable
from threading import Event
from typing import TYPE_CHECKING

from tmsrd import health
from tmsrd.components import Gap
from tmsrd.config.retention import RetentionSection
from tmsrd.daemon import metrics, store_faults
from tmsrd.daemon.intake import Intake
from tmsrd.daemon.schedule import utc
from tmsrd.estimate import Estimate
from tmsrd.store import Store, closings
from tmsrd.store.closings import Outcome
from tmsrd.store.pruning import Pruner

if TYPE_CHECKING:
    from tmsrd.daemon.estimation import Estimation

log = logging.getLogger(__name__)


class Closer:
    """Carries on where the store says that the last run ended. It reads no clock, so tests can drive it.

    With no `estimation`, readings are forwarded as they are. `on_progress` is called for each thing that it stores.
    """

    def __init__(
        self,
        intake: Intake,
        store: Store,
        estimation: "Estimation | None",
        retention: RetentionSection,
        on_progress: Callable[[], None],
        stopping: Event,
    ) -> None:
        self._intake, self._store, self._estimation, self._retention = intake, store, estimation, retention
        self._on_progress, self._stopping = on_progress, stopping
        self._interval_s = store.site.interval_s
        self._pruner = Pruner(store, retention)
        self._unstored: Outcome | None = None
        self.done_until = closings.closed_until(store) or min([intake.open_from, *store.starts(collected=True)[:1]])
        store_faults.show_size(store, self._pruner)

    def follow_clock(self, now: float) -> None:
        """If time that has not yet come is closed, the clock was set back. Go back with it."""
        if (ahead := max(self.done_until, self._intake.open_from)) <= now:
            return
        start = int(now) // self._interval_s * self._interval_s
        self._intake.reopen(self._store, start, self.done_until)
        self.done_until, self._unstored = min(self.done_until, start), None
        self._pruner = Pruner(self._store, self._retention)
        log.warning(
            "the clock says %s, but intervals were closed until %s. Going on from now, and passing over those "
            "that have an estimate. Check the clock.",
            utc(now),
            utc(ahead),
        )

    def close(self, interval: int) -> None:
        """Close the interval with this start, and first all earlier time that is still open.

        After a StoreError the rest stays to be done, and the next call does it.
        """
        until = interval + self._interval_s
        self._intake.close(until)
        self._remember(self.done_until)  # the history loads while the first interval is collected
        for start, end in closings.settled(self._store, self.done_until, until):
            self._finish(start)
            if self._stopping.is_set():
                return
            self._pass_over(end)
        self._finish(until)

    def _remember(self, until: int) -> None:
        if self._estimation and self._unstored is None:
            self._estimation.remember(self._store, until)

    def _finish(self, until: int) -> None:
        for start in self._store.starts(self.done_until, until - self._interval_s + 1, collected=True):
            self._remember(start)  # before the look at `stopping`, which cuts it short
            if self._stopping.is_set():
                return  # the rest are in the store, and the next run closes them
            self._mark_missing(start)
            # The estimator has learnt from the interval by now, so after a full disk it must not be given it again.
            if not (self._unstored is not None and self._unstored.start == start):
                self._unstored = self._outcome(start)
            self._add(self._unstored, start + self._interval_s)
        self._mark_missing(until)

    def _outcome(self, start: int) -> Outcome:
        with metrics.STAGE.labels("read").time():
            readings = self._store.readings(start)
        if not self._estimation:
            return readings
        try:
            with metrics.STAGE.labels("estimate").time():
                estimate = self._estimation.estimate(readings)
        except Exception:
            log.exception("%s: the estimator failed", utc(start))
            estimate = None
        return estimate or Gap(start, start + self._interval_s, self._interval_s, "no_estimate")

    def _mark_missing(self, until: int) -> None:
        if self.done_until < until:
            self._add(Gap(self.done_until, until, self._interval_s, "no_readings"), until)

    def _pass_over(self, until: int) -> None:
        self.done_until = max(self.done_until, until)
        message = "the clock was set back, and this time has estimates already. New ones follow when it has passed."
        log.warning("%s: %s", utc(until - self._interval_s), message)
        health.flag("estimate", "clock", message)

    def _add(self, outcome: Outcome, until: int) -> None:
        try:
            with metrics.STAGE.labels("store").time():
                closings.add(self._store, outcome)
            self.done_until, self._unstored = until, None
            self._on_progress()
            self._announce(outcome)
        finally:  # also after a failure, for which pruning may be the cure
            with metrics.STAGE.labels("prune").time():
                self._pruner.prune(self.done_until)
            store_faults.show_size(self._store, self._pruner)
        store_faults.over()

    def _announce(self, outcome: Outcome) -> None:
        health.unflag("estimate", "clock")
        if isinstance(outcome, Gap):
            cause = "no readings" if outcome.reason == "no_readings" else "no usable readings"
            log.warning("%s to %s: %s, so no estimate", utc(outcome.start), utc(outcome.end), cause)
            metrics.INTERVALS.labels(outcome.reason).inc(outcome.intervals)
            metrics.show_gap()
            return
        if isinstance(outcome, Estimate):
            summary = outcome.summary
            log.info("%s: %s estimated %.4g bit/s", utc(outcome.start), summary.estimator, summary.total_bps)
        else:
            log.info("%s: %d readings to forward", utc(outcome.start), len(outcome))
        metrics.INTERVALS.labels("estimated" if isinstance(outcome, Estimate) else "forwarded").inc()
        metrics.LAST_ESTIMATE.set_to_current_time()
