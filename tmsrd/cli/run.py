"""`tmsrd run`: the daemon."""

import logging
import os
import signal
from collections.abc import Callable
from pathlib import Path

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
    next_signal = _catch(signal.SIGTERM, signal.SIGINT)
    config = load_config(config_path)
    model_path(config)
    if not config.collectors:
        message = "the daemon has nothing to collect. Add `snmp` or `flow` here."
        raise ConfigError(config.document.describe(("collectors",), message))
    if not config.plugins:
        log.warning("no plugin is configured, so estimates are stored but not published")
    os.umask(0o077)
    with running(config):
        notify("READY=1")
        log.info("stopping on %s", next_signal().name)
        notify("STOPPING=1")
    log.info("stopped")


def _catch(*signals: signal.Signals) -> Callable[[], signal.Signals]:
    """Gives a function that waits for one. A wait on a lock would miss a signal that goes to another thread."""
    caught, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in signals:
        signal.signal(number, lambda *_: None)
    return lambda: signal.Signals(os.read(caught, 1)[0])
