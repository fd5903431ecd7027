"""`tmsrd run`: the daemon."""

import logging
import os
import signal
from pathlib import Path
from threading import Event, Thread

import click

from tmsrd.cli.options import config_option
from tmsrd.config import load_config
from tmsrd.config.model_path import model_path
from tmsrd.daemon.notify import notify
from tmsrd.daemon.wiring import running
from tmsrd.errors import ConfigError

log = logging.getLogger(__name__)


@click.command("run")
@config_option
def command(config_path: Path) -> None:
    """Collect, estimate and publish every interval, until SIGTERM or Ctrl-C."""
    stopping = _set_by(signal.SIGTERM, signal.SIGINT)
    config = load_config(config_path)
    model_path(config)
    if not config.collectors:
        message = "the daemon has nothing to collect. Add `snmp` or `flow` here."
        raise ConfigError(config.document.describe(("collectors",), message))
    if not config.plugins:
        log.warning("no plugin is configured, so estimates are stored but not published")
    os.umask(0o077)
    with running(config, stopping):
        notify("READY=1")
        stopping.wait()
        notify("STOPPING=1")
    log.info("stopped")


def _set_by(*signals: signal.Signals) -> Event:
    """A handler can't set it: the main thread may be waiting on a lock, and miss a signal that goes to another."""
    caught, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in signals:
        signal.signal(number, lambda *_: None)
    event = Event()

    def watch() -> None:
        log.info("stopping on %s", signal.Signals(os.read(caught, 1)[0]).name)
        event.set()

    Thread(target=watch, name="signals", daemon=True).start()
    return event
