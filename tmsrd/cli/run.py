"""`tmsrd run`: the daemon."""

import logging
import os
import signal
from pathlib import Path
from queue import SimpleQueue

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
    signals: SimpleQueue[int] = SimpleQueue()  # unlike an Event, it is safe to use in a signal handler
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.put(received))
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
        log.info("stopping on %s", signal.Signals(signals.get()).name)
        notify("STOPPING=1")
    log.info("stopped")
