"""`tmsrd run`: the daemon."""

import logging
import os
from pathlib import Path

import click

from tmsrd.cli.options import config_option

log = logging.getLogger(__name__)


@click.command("run")
@config_option
def command(config_path: Path) -> None:
    """Collect, estimate and publish every interval, until SIGTERM or Ctrl-C. SIGHUP reloads the config."""
    from tmsrd.daemon.service import serve  # `--help` has no need of it

    os.umask(0o077)
    serve(config_path)
    log.info("stopped")
