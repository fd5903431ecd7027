"""`tmsrd check`."""

import atexit
import gc
from pathlib import Path

import click

from tmsrd.cli.options import config_option


@click.command("check")
@config_option
@click.option("--probe", is_flag=True, help="Also try each device and broker, and say which readings will come.")
def command(config_path: Path, probe: bool) -> None:
    """Check the config, and say what it describes.

    This builds every collector and plugin as `tmsrd run` does, but starts none. Without --probe it contacts nothing.
    """
    # Collecting garbage among so many new objects, and again on the way out, would take a third of the time.
    atexit.register(gc.freeze)
    gc.disable()
    try:
        from tmsrd.setup.facts import checked_config, facts

        config = checked_config(config_path)
    finally:
        gc.enable()
    lines = [f"  {label:<12}{text}" for label, text in facts(config)]
    click.echo("\n".join([f"{config_path} is valid.", *lines]))
    if probe:
        from tmsrd.setup.report import report  # this needs scipy and paho

        for line in report(config):
            click.echo(line)
