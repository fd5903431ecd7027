"""What happens when an interval closes: from stored readings to a stored estimate."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from threading import Event
from typing import TYPE_CHECKING

from tmsrd.config.retention import RetentionSection
from tmsrd.daemon.intake import Intake
from tmsrd.store import Store

if TYPE_CHECKING:
    from tmsrd.daemon.tuning import Tuner
    from tmsrd.pipeline import Pipeline

log = logging.getLogger(__name__)

WHY_SAMPLE = {
    "never": "with none so far, estimates are rough. If none will come, set estimator.samples.expected: false",
    "stale": "the last one of some rows is older than estimator.samples.stale_after",
    "error_jump": "the last one showed twice the usual error, so the traffic has changed",
}


@dataclass
class Closer:
    intake: Intake
    store: Store
    pipeline: "Pipeline"
    tuner: "Tuner"
    retention: RetentionSection
    on_estimate: Callable[[], None]
    stopping: Event
    _links_ignored: bool = field(default=False, init=False)
    _sample_wanted: str | None = field(default=None, init=False)

    def close(self, interval: int) -> None:
        """Close the interval with this start, and first any earlier one that is still open. This reads no clock."""
        starts = self.intake.close(interval)
        if interval not in starts:
            log.warning("%s: no readings, so no estimate", utc(interval))
        for start in starts:
            if self.stopping.is_set():
                return  # the rest are in the store, and the next run closes them
            try:
                self._estimate(start)
            except Exception:
                log.exception("%s: no estimate", utc(start))

    def _estimate(self, start: int) -> None:
        keep = self.retention
        self.store.prune(
            estimates_before=start - keep.estimates, sums_before=start - keep.sums, samples_before=start - keep.samples
        )
        if model := self.tuner.newer():
            self.pipeline.adopt(model)
        readings = self.store.readings(start)
        estimates = list(self.pipeline.estimate([readings]))
        if not estimates:
            log.warning("%s: no usable readings, so no estimate", utc(start))
        for estimate in estimates:
            self.store.add_estimate(estimate)
            self.on_estimate()
            summary, message = estimate.summary, "%s: %s estimated %.4g bit/s from %d readings"
            log.info(message, utc(start), summary.estimator, summary.total_bps, len(readings))
            self._note_links(start, ignored=summary.links_ignored)
            if summary.sample_wanted and summary.sample_wanted != self._sample_wanted:
                log.warning("%s: it is time for a new fine sample: %s.", utc(start), WHY_SAMPLE[summary.sample_wanted])
            self._sample_wanted = summary.sample_wanted

    def _note_links(self, start: int, *, ignored: bool) -> None:
        if ignored and not self._links_ignored:
            log.warning(
                "%s: the link readings contradict the configured routing, and are left out while they do. "
                "Check the metrics in `network.links`, and that every node is listed.",
                utc(start),
            )
        elif self._links_ignored and not ignored:
            log.info("%s: link readings are no longer left out", utc(start))
        self._links_ignored = ignored


def utc(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
