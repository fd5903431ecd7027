"""The daemon's main thread: it answers signals and systemd, and watches the clock and the store."""

import logging
import time
from pathlib import Path

from tmsrd import health
from tmsrd.config import Config, load_config
from tmsrd.daemon import backoff, metrics, store_faults
from tmsrd.daemon.changes import Plan, plan_of
from tmsrd.daemon.checks import check_runnable
from tmsrd.daemon.lock import sole_use_of
from tmsrd.daemon.notify import Watchdog, notify
from tmsrd.daemon.signals import Signals
from tmsrd.daemon.wiring import Daemon, running
from tmsrd.errors import ConfigError, TmsrdError
from tmsrd.health.line import answering
from tmsrd.health.verdict import judge
from tmsrd.store import salvage

log = logging.getLogger(__name__)

CLOCK_STEP_S = 2
SUSPENDED_S = 3


def serve(path: Path) -> None:
    signals, watchdog, plan = Signals(), Watchdog(), _read(path)
    folder = plan.config.state_dir
    metrics.START_TIME.set_to_current_time()
    with sole_use_of(folder), answering(folder):
        while not signals.stopping.is_set():
            metrics.READY_TIME.set(0)
            notify(f"STATUS={judge().headline}")
            if was_set_aside := salvage.is_damaged(folder):
                _set_aside(plan.config, watchdog)
            try:
                with running(plan, signals.stopping, watchdog) as daemon:
                    _attend(daemon, signals, watchdog)
                    plan = daemon.plan
            except TmsrdError as error:  # also a collector's or a plugin's, whose start met the damage
                if was_set_aside or not salvage.is_damaged(folder):  # a disk that damages each store needs a person
                    raise
                log.error("%s", error)


def _read(path: Path) -> Plan:
    config = load_config(path)
    check_runnable(config)
    if not config.plugins:
        log.warning("no plugin is configured, so estimates are stored but not published")
    return plan_of(config)


def _attend(daemon: Daemon, signals: Signals, watchdog: Watchdog) -> None:
    """Returns when it is time to stop, or when the store is found to be damaged."""
    metrics.READY_TIME.set_to_current_time()
    _say_ready("ready", daemon, watchdog)
    status, offset_s = "", time.time() - time.monotonic()
    while not signals.stopping.is_set():
        store_faults.remind_of_set_aside(daemon.config.state_dir)
        if (headline := " ".join(judge().headline.split())) != status:
            notify(f"STATUS={(status := headline)}")
        _rest(signals, backoff.beat_s(daemon.config.site.interval_s))
        if salvage.is_damaged(daemon.config.state_dir):
            return
        if abs(step_s := time.time() - time.monotonic() - offset_s) > CLOCK_STEP_S:
            log.warning("the clock has stepped by %+.0f s, or the host slept. The open intervals are missing.", step_s)
            metrics.CLOCK_STEPS.inc()
            daemon.reschedule()
        offset_s += step_s
        if signals.reloading.is_set() and not signals.stopping.is_set():
            signals.reloading.clear()
            notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            _say_ready("reloaded" if _reload(daemon) else "going on as before", daemon, watchdog)
    notify("STOPPING=1")


def _rest(signals: Signals, seconds: float) -> None:
    began = time.monotonic()
    signals.either.wait(seconds)
    signals.either.clear()
    if (late_s := time.monotonic() - began - seconds) > SUSPENDED_S:
        log.warning("the daemon was suspended or starved for %.0f s. What was not observed is missing.", late_s)


def _say_ready(news: str, daemon: Daemon, watchdog: Watchdog) -> None:
    interval_s = daemon.config.site.interval_s
    notify("READY=1")
    watchdog.allow_for(interval_s)
    log.info("%s: each interval of %d s closes %.1f s after its end", news, interval_s, daemon.schedule.delay_s)


def _reload(daemon: Daemon) -> bool:
    try:
        plan = _read(daemon.config.document.path)
        if plan.config.state_dir.resolve() != daemon.config.state_dir.resolve():
            raise ConfigError(plan.config.document.describe(("state_dir",), "cannot change in a reload. Restart."))
        daemon.reload(plan)
    except Exception as error:
        cause = str(error) if isinstance(error, TmsrdError) else f"unexpected {type(error).__name__}: {error}."
        log.error("the reload is refused, and the old config keeps running: %s", cause)
        log.debug("the reload failed", exc_info=True)
        health.flag("config", "reload", f"it was refused, and the old config keeps running: {cause}")
        metrics.RELOADS.labels("refused").inc()
        return False
    health.unflag("config", "reload")
    metrics.RELOADS.labels("done").inc()
    return True


def _set_aside(config: Config, watchdog: Watchdog) -> None:
    log.error("the store is damaged. It is being set aside, and what can still be read is copied to a new one.")
    saved = salvage.set_aside(config.state_dir, config.site, watchdog.ask_for_time)
    message = "the damaged store is now in %s. %d estimates and %d batches of readings were intact, and are kept."
    log.error(message, saved.folder, saved.estimates, saved.readings)
    metrics.SET_ASIDE.inc()
    store_faults.over()
