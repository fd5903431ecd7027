"""Puts the daemon together. Components start in the order written and stop in reverse, also after a partial start."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from threading import Event
from typing import TYPE_CHECKING

from tmsrd.config import Config
from tmsrd.daemon.closer import Closer, utc
from tmsrd.daemon.collector_process import CollectorProcess
from tmsrd.daemon.intake import Intake
from tmsrd.daemon.lock import sole_use_of
from tmsrd.daemon.outbox import Outbox
from tmsrd.daemon.schedule import Schedule
from tmsrd.store import Store

if TYPE_CHECKING:
    from tmsrd.daemon.tuning import Tuner
    from tmsrd.pipeline import Pipeline

log = logging.getLogger(__name__)


@contextmanager
def running(config: Config, stopping: Event) -> Iterator[None]:
    """Once `stopping` is set no interval is estimated, and a start that is loading its history is cut short."""
    site = config.site
    schedule = Schedule(site.interval_s, max(collector.delay_s for collector in config.collectors.values()))
    with ExitStack() as stack:
        stack.enter_context(sole_use_of(config.state_dir))
        store = stack.enter_context(Store(config.state_dir, site))
        open_from = _first_open(store, schedule)
        intake = Intake(site, store, open_from)
        for name, collector in config.collectors.items():
            stack.enter_context(CollectorProcess(name, collector, store, intake.receive))
        pipeline, tuner = stack.enter_context(_estimation(config))
        pipeline.remember(takewhile(lambda _: not stopping.is_set(), store.history(until=open_from)))
        outboxes = [stack.enter_context(Outbox(name, plugin, store)) for name, plugin in config.plugins.items()]

        def wake_plugins() -> None:
            for outbox in outboxes:
                outbox.wake()

        closer = Closer(intake, store, pipeline, tuner, config.retention, wake_plugins, stopping)

        def close(interval: int) -> None:
            closer.close(interval)
            tuner.tick(time.time())

        stack.enter_context(schedule.calling(close))
        log.info("ready: each interval of %d s closes %.1f s after its end", site.interval_s, schedule.delay_s)
        yield


@contextmanager
def _estimation(config: Config) -> Iterator[tuple["Pipeline", "Tuner"]]:
    # torch takes seconds to import. By now the collectors are collecting, or have said why they cannot.
    from tmsrd.daemon.tuning import Tuner
    from tmsrd.pipeline import Pipeline

    tuner = Tuner(config)
    pipeline = Pipeline(config.site, config.estimator, tuner.model())
    try:
        yield pipeline, tuner
    finally:
        tuner.stop()


def _first_open(store: Store, schedule: Schedule) -> int:
    """Carry on after the last estimate, so that no interval gets two and none that has readings is passed over."""
    now, estimated_until = time.time(), store.estimated_until()
    if estimated_until is None:
        return schedule.last_due(now) + schedule.interval_s
    if estimated_until > now:
        log.warning(
            "the store has estimates until %s, and no more come before then. Check the clock.", utc(estimated_until)
        )
    return estimated_until
