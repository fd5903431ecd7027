"""The daemon's pipeline, with its model and its memory. Only this part of the daemon's process imports torch."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from threading import Event

from tmsrd import health
from tmsrd.config import Config
from tmsrd.daemon import metrics
from tmsrd.daemon.schedule import utc
from tmsrd.daemon.tuning import Tuner
from tmsrd.errors import TmsrdError
from tmsrd.estimate import Estimate
from tmsrd.estimation.model_file import load_model
from tmsrd.pipeline import Pipeline
from tmsrd.readings import Readings
from tmsrd.store import Store
from tmsrd.store.database import StoreError

log = logging.getLogger(__name__)

WHY_SAMPLE = {
    "never": "with none so far, estimates are rough. If none will come, set estimator.samples.expected: false",
    "stale": "the last one of some rows is older than estimator.samples.stale_after",
    "error_jump": "the last one showed twice the usual error, so the traffic has changed",
}
LINKS_IGNORED = (
    "the link readings contradict the configured routing, and are left out while they do. "
    "Check the metrics in `network.links`, and that every node is listed."
)


class Estimation:
    """Building one checks the model and starts nothing. `on_progress` is called while the history loads."""

    def __init__(self, config: Config, on_progress: Callable[[], None], stopping: Event) -> None:
        self._config, self._on_progress, self._stopping = config, on_progress, stopping
        self.tuner = Tuner(config)
        self._pipeline = self._new_pipeline()
        self._known_until: int | None = None
        self._imports: object = None
        self._advice: dict[str, str | None] = {}

    def remember(self, store: Store, until: int) -> None:
        """Load the history: at the start, after an import or a clock set back, and if some was passed over."""
        imports = store.finished_imports()
        if self._known_until is not None:
            if imports == self._imports and until >= self._known_until and not store.starts(self._known_until, until):
                return
            if imports != self._imports:
                log.info("history was imported, and is being loaded")
                self.tuner.hasten()
            self._pipeline = self._new_pipeline()
        self._known_until, self._imports = until, None  # so that a load that fails half-way is begun again
        try:
            self._pipeline.remember(self._paced(store.history(until)))
        except StoreError:
            raise
        except Exception:  # it would fail at every start, and so end all estimates
            log.exception("only a part of the history could be loaded")
        self._imports = imports
        log.info("the history before %s is loaded", utc(until))

    def estimate(self, readings: Readings) -> Estimate | None:
        self._known_until = readings.start + self._config.site.interval_s
        if model := self.tuner.newer():
            self._pipeline.adopt(model)
        for estimate in self._pipeline.estimate([readings]):
            summary = estimate.summary
            metrics.show_estimate(summary, self._pipeline.diagnosis())
            why = summary.sample_wanted and f"it is time for a new fine sample: {WHY_SAMPLE[summary.sample_wanted]}."
            self._advise(estimate.start, "fine sample", why)
            self._advise(estimate.start, "links", LINKS_IGNORED if summary.links_ignored else None)
            return estimate
        return None

    def stop(self) -> None:
        self.tuner.stop()
        for subject in self._advice:
            health.unflag("estimate", subject)

    def _new_pipeline(self) -> Pipeline:
        return Pipeline(self._config.site, self._config.estimator, self.tuner.model())

    def _paced(self, history: Iterable[Readings]) -> Iterator[Readings]:
        for readings in history:
            if self._stopping.is_set():
                return
            self._on_progress()
            yield readings

    def _advise(self, start: int, subject: str, advice: str | None) -> None:
        if advice == self._advice.get(subject):
            return
        self._advice[subject] = advice
        if advice:
            log.warning("%s: %s", utc(start), advice)
            health.flag("estimate", subject, advice)
        else:
            log.info("%s: the warning about the %s no longer holds", utc(start), subject)
            health.unflag("estimate", subject)


def without_damaged_model(config: Config) -> Config:
    """For the start, at which nobody may be there to mend the file, and collecting matters more than which model."""
    try:
        if config.estimator.model:
            load_model(config.estimator.model)
    except TmsrdError as error:
        message = f"{error} Then reload. Until then the bundled estimators are used."
        log.error("the model is left out: %s", message)
        health.flag("estimate", "model", message)
        use = "auto" if config.estimator.use == "edtmsr" else config.estimator.use
        return replace(config, estimator=config.estimator.model_copy(update={"model": None, "use": use}))
    return config
