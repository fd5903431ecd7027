"""`tmsrd import`."""

import time
from collections.abc import Sequence
from pathlib import Path

import click

from tmsrd.cli.options import PATH, config_option
from tmsrd.cli.progress import progress_bars
from tmsrd.config import Config, load_config
from tmsrd.errors import TmsrdError
from tmsrd.files import read_inputs
from tmsrd.files.progress import counted
from tmsrd.files.times import format_time
from tmsrd.store import Store
from tmsrd.store.imports import add_import, undo_import


@click.command("import")
@click.argument("inputs", metavar="INPUT...", nargs=-1, type=PATH)
@config_option
@click.option("--undo", is_flag=True, help="Remove the latest import, and read no INPUT.")
def command(inputs: tuple[Path, ...], config_path: Path, undo: bool) -> None:
    """Load history into the store, where the daemon learns from it and `tmsrd export` finds it.

    INPUT is a readings CSV, a series .npz, TOTEM or SNDlib XML, the CSV of nfdump or pmacct, a capture, or a folder of
    those. If any is faulty, nothing is imported. The daemon may be running.
    """
    if undo == bool(inputs):
        raise click.UsageError("Give either INPUT or --undo.")
    config = load_config(config_path, components=False)
    click.echo(_undo(config) if undo else _import(inputs, config), err=True)


def _import(inputs: Sequence[Path], config: Config) -> str:
    with progress_bars() as progress:
        history = read_inputs(inputs, config.site, progress, config)
        if (last := int(history.starts[-1])) > time.time():
            raise TmsrdError(
                f"the readings go on until {format_time(last)}, which is in the future. "
                "A time that names no zone is taken as UTC. Correct the times."
            )
        with Store(config.state_dir, config.site) as store:
            intervals = counted(history, "Importing", len(history), progress)
            added = add_import(store, intervals, config.retention.max_size // 2)
    span = _span(history.starts.tolist(), config)
    if not added.intervals:
        return f"Nothing changed: the store has these {span} already."
    replaced = f", of which {added.replaced:,} replace imported ones" if added.replaced else ""
    unchanged = f" It had {len(history) - added.intervals:,} of them already." if added.intervals < len(history) else ""
    return f"Imported {span} into {config.state_dir}: {added.readings:,} new readings{replaced}.{unchanged}"


def _undo(config: Config) -> str:
    with Store(config.state_dir, config.site) as store:
        if not (starts := undo_import(store)):
            raise TmsrdError(f"the store in {config.state_dir} holds no import. Check `state_dir`.")
    return f"Removed the latest import: {_span(starts, config)}."


def _span(starts: Sequence[int], config: Config) -> str:
    end = starts[-1] + config.site.interval_s
    return f"{len(starts):,} interval(s) from {format_time(starts[0])} to {format_time(end)}"
