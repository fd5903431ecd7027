"""`tmsrd export`."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

import click

from tmsrd.cli.options import PATH, TIME, config_option
from tmsrd.cli.progress import progress_bars
from tmsrd.config import Config, load_config
from tmsrd.errors import TmsrdError
from tmsrd.files.exporting import Coverage, every_matrix
from tmsrd.files.formats import BY_ENDING, FORMATS, writing
from tmsrd.files.matrix import Matrix
from tmsrd.files.progress import unreported
from tmsrd.files.statistics import busy_hour, percentile_95
from tmsrd.files.surges import SURGE
from tmsrd.files.times import format_time
from tmsrd.store import Store
from tmsrd.store.database import FILE_NAME
from tmsrd.store.matrices import Matrices
from tmsrd.store.store import END_OF_TIME


@click.command("export")
@click.argument("what", type=click.Choice(["matrices", "busy-hour", "p95"]), default="matrices")
@config_option
@click.option("--since", type=TIME, help="From this time on.  [default: the first in the store]")
@click.option("--until", type=TIME, help="Up to this time.  [default: the last in the store]")
@click.option("--max-total", type=float, metavar="BPS", help="Leave out the intervals with more traffic, as corrupt.")
@click.option("--format", "name", type=click.Choice(FORMATS), help="long and square are CSV.  [default: by the ending]")
@click.option("-o", "--output", type=PATH, help="A .csv, .npz or .xml file, or a new folder for many SNDlib files.")
def command(
    what: str,
    config_path: Path,
    since: int | None,
    until: int | None,
    max_total: float | None,
    name: str | None,
    output: Path | None,
) -> None:
    """Write each interval's matrix, the busy hour's mean, or each pair's 95th percentile, in bit/s.

    It reads what the daemon estimated and what was imported, and says how much of the time that covers. A missing
    interval is left out, and never counts as zero. With no -o it prints CSV.
    """
    by_ending = BY_ENDING.get(output.suffix.lower()) if output else None
    if name and by_ending and by_ending != ("long" if name == "square" else name):
        raise click.UsageError(f"--format {name} does not fit the ending of {output}. Change one of them.")
    name = name or (by_ending if output else "long")
    if name is None or (name == "npz" and not output):
        raise click.UsageError("Give -o a name that ends in .csv, .npz or .xml, or a folder with --format sndlib.")
    if since is not None and until is not None and since >= until:
        raise click.UsageError("--since must be before --until.")
    config = load_config(config_path, components=False)
    interval_s, store_path = config.site.interval_s, config.state_dir / FILE_NAME
    if not store_path.exists():
        raise TmsrdError(
            f"there is no store in {config.state_dir}. Use `tmsrd import` or `tmsrd run`, or set `state_dir`."
        )
    with (
        writing(output, name, keep=(config_path, store_path)) as write,
        Store(config.state_dir, config.site, read_only=True) as store,
        progress_bars() if output else nullcontext(unreported) as progress,
    ):
        stored = Matrices(store, since or 0, END_OF_TIME if until is None else until)
        matrices = every_matrix(store, stored, config, progress, bands=what == "matrices")
        matrices = _some(matrices, lambda: _nothing_there(store, config))
        if max_total is not None:
            kept = (matrix for matrix in matrices if matrix.total_bps <= max_total)
            matrices = _some(kept, lambda: f"every interval has over {max_total:g} bit/s. Raise --max-total.")
        coverage = Coverage(interval_s, since, until)
        matrices = coverage.counting(matrices)
        if what == "busy-hour":
            hour = busy_hour(matrices, interval_s)
            if max_total is None:
                _refuse_surge(hour, coverage.surges())
            write([hour])
        elif what == "p95":
            write([percentile_95(matrices, len(stored.starts), coverage.span)])
        else:
            write(matrices)
    if output:
        click.echo(f"Wrote {output}.", err=True)
    if what == "busy-hour":
        assert hour.coverage is not None
        share = "" if hour.coverage.max() == 1 else f", and only {hour.coverage.max():.0%} of it is there"
        click.echo(f"The busy hour is from {format_time(hour.start)} to {format_time(hour.end)}{share}.", err=True)
    click.echo("\n".join(coverage.lines()), err=True)


def _some(matrices: Iterator[Matrix], why_none: Callable[[], str]) -> Iterator[Matrix]:
    if not (first := next(matrices, None)):
        raise TmsrdError(why_none())
    return chain([first], matrices)


def _refuse_surge(hour: Matrix, surges: dict[int, float]) -> None:
    """One corrupt matrix would decide the busy hour, and only the user can tell it from real traffic."""
    if within := [start for start in surges if hour.start <= start < hour.end]:
        raise TmsrdError(
            f"the busy hour would rest on {format_time(within[0])}, which has {surges[within[0]]:.3g} bit/s, over "
            f"{SURGE} times the usual total. If that is real, give --max-total inf. If it is corrupt, give "
            f"--max-total {0.9 * min(surges.values()):.3g}, which leaves out the {len(surges)} interval(s) like it."
        )


def _nothing_there(store: Store, config: Config) -> str:
    none = f"the store in {config.state_dir} has no estimate or whole sample of this network"
    if starts := Matrices(store, 0, END_OF_TIME).starts:
        span = f"{format_time(starts[0])} to {format_time(starts[-1] + config.site.interval_s)}"
        return f"{none} in that time. It runs from {span}: check --since and --until, and the nodes' names."
    return f"{none} at an `interval` of {config.site.interval_s} s. Use `tmsrd import` or `tmsrd run` first."
