"""`tmsrd evaluate`."""

from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click
from pydantic import TypeAdapter, ValidationError
from rich import box
from rich.console import Console
from rich.table import Column, Table

from tmsrd.cli.options import PATH, config_option, inputs_argument
from tmsrd.cli.progress import progress_bars
from tmsrd.config import load_config
from tmsrd.config.fields import Period
from tmsrd.errors import suggest
from tmsrd.files import read_inputs
from tmsrd.files.inputs import files_in
from tmsrd.files.output import replacing
from tmsrd.files.times import format_time
from tmsrd.withholding import INPUTS

if TYPE_CHECKING:
    from tmsrd.evaluation import Backtest, Comparison
    from tmsrd.metrics import Metrics


def kinds(text: str) -> tuple[str, ...]:
    words = tuple(word.strip() for word in text.split(","))
    for word in words:
        if word not in INPUTS:
            raise click.BadParameter(f"{word!r} is no kind of sum. {suggest(word, INPUTS)}")
    return words


def duration(text: str) -> int:
    try:
        return int(TypeAdapter(Period).validate_python(text))
    except ValidationError:
        raise click.BadParameter(f"{text!r} is not a duration. Write it like 30m, 6h or 7d.") from None


@click.command("evaluate")
@inputs_argument
@config_option
@click.option(
    "--inputs", "sums", type=kinds, help="Any of groups,totals,links. [default: those in INPUT, or groups,totals]"
)
@click.option("--sample-every", type=duration, help="Learn a fine sample only this often, like 6h.")
@click.option("--model", "model_file", type=PATH, help="A file from `tmsrd train`, in place of `estimator.model`.")
@click.option("--train", "training", is_flag=True, help="First train a model on all that comes before the scored part.")
@click.option("-o", "--output", type=PATH, help="Also write a report with plots, as one .html file.")
def command(
    inputs: tuple[Path, ...],
    config_path: Path,
    sums: tuple[str, ...] | None,
    sample_every: int | None,
    model_file: Path | None,
    training: bool,
    output: Path | None,
) -> None:
    """Backtest every estimator on a history that has fine samples, and say what measuring more would gain."""
    if training and model_file:
        raise click.UsageError("give --model or --train, not both.")
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise click.UsageError(f"the report is HTML, so name it like {output.stem or 'report'}.html.")
    config = load_config(config_path, components=False)
    model_file = model_file or config.estimator.model
    report = replacing(output, keep=(*files_in(inputs), config_path)) if output else nullcontext()
    with report as draft, progress_bars() as progress:
        history = read_inputs(inputs, config.site, progress, config)

        from tmsrd.estimation.model_file import load_model  # torch is slow to import, so mistakes come first
        from tmsrd.evaluation import Backtest
        from tmsrd.report.document import render
        from tmsrd.report.tally import Tally
        from tmsrd.training import train

        backtest = Backtest(history, config.site, sums, sample_every)
        model = load_model(model_file) if model_file and not training else None
        if training:
            model = train(history.before(int(backtest.scored[0])), config.site, config.estimator, progress=progress)
        tally = Tally(config.site.network, map(backtest.truth, backtest.scored_for(model).tolist()))
        comparison = backtest.compare(config.estimator, model, progress, tally.add)
        if draft:
            draft.write_bytes(render(backtest, comparison, tally, trained=training).encode())
    _print_tables(backtest, comparison)
    if output:
        click.echo(f"Wrote {output}.", err=True)


def _print_tables(backtest: "Backtest", comparison: "Comparison") -> None:
    results, gains = comparison.means, comparison.means_after_changes
    scored, scenario, console = list(comparison.results["auto"]), backtest.scenario, Console(highlight=False)
    console.print(f"Scored on {len(scored)} fine samples, from {format_time(scored[0])} to {format_time(scored[-1])}.")
    given = ", ".join(INPUTS[kind] for kind in scenario.inputs)
    console.print(f"Given {given}, and a fine sample every {timedelta(seconds=scenario.sample_every_s)}.")
    console.print(_estimator_table(results))
    if "edtmsr" not in results:
        console.print("edtmsr is left out: it needs --model, or --train on at least 1,000 samples.")
    console.print(_gain_table(gains, results["auto"].nmae))
    if backtest.samples_are_whole:
        console.print("Added sums are worked out exactly from the samples, so real counters gain less.")
    else:
        console.print("The samples lack some pairs. Only the others are scored, and no sums can be added.")


def _table(first: str, *figures: str) -> Table:
    return Table(
        first, *(Column(name, justify="right") for name in figures), box=box.SIMPLE_HEAD, collapse_padding=True
    )


def _estimator_table(results: dict[str, "Metrics"]) -> Table:
    table = _table(
        "Estimator", "NMAE", "Error per\npair, bit/s", "NMAE of\ntop 10%", "In 90%\nband", "MAE", "SSIM", "PSNR,\ndB"
    )
    for name, m in results.items():
        figures = f"{m.nmae:.3f} {m.mae_bps:,.0f} {m.largest_nmae:.3f} {m.coverage:.0%}"
        table.add_row(name, *figures.split(), f"{m.mae:.4f}", f"{m.ssim:.3f}", f"{m.psnr_db:.1f}")
    return table


def _gain_table(gains: dict[str, "Metrics"], now: float) -> Table:
    table = _table("What if you", "NMAE under auto", "Change")
    for change, metrics in gains.items():
        table.add_row(change, f"{metrics.nmae:.3f}", f"{metrics.nmae / now - 1:+.0%}" if now else "")
    return table
