"""`tmsrd demo`: the real daemon against a simulated network."""

import signal
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from tmsrd.cli.options import PATH
from tmsrd.cli.progress import progress_bars
from tmsrd.components import Site
from tmsrd.demo import report, rig
from tmsrd.demo.broker import embedded_broker
from tmsrd.demo.ports import free_port
from tmsrd.demo.scenario import Scenario, replayed, simulated


@click.command("demo")
@click.option("--intervals", type=click.IntRange(1, 10_000), default=16, show_default=True, help="How many to play.")
@click.option(
    "--replay",
    type=PATH,
    metavar="INPUT",
    help="A series .npz. Train edtmsr briefly on its start, then play the intervals that follow.",
)
def command(intervals: int, replay: Path | None) -> None:
    """Run the daemon against a simulated network, all on loopback, and print the error of each estimate."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # clean up as after Ctrl-C
    port = free_port()
    with TemporaryDirectory(prefix="tmsrd-demo-") as folder, embedded_broker(port):
        scenario = replayed(replay, intervals) if replay else simulated(intervals)
        click.echo(report.introduction(scenario, port))
        estimator = _estimator_section(scenario, Path(folder))
        click.echo("Starting the daemon ...\n")
        with rig.playing(scenario, estimator, port, Path(folder)) as outcomes:
            for line in report.table(outcomes, intervals):
                click.echo(line)


def _estimator_section(scenario: Scenario, folder: Path) -> dict[str, str]:
    if scenario.past is None:
        return {"use": "auto"}
    click.echo(f"Training edtmsr briefly on the first {len(scenario.past)} matrices. The rest are new to it.")
    from tmsrd.demo.training import train_briefly  # imports torch

    path = folder / "model.safetensors"
    with progress_bars() as progress:
        train_briefly(Site(rig.NAME, rig.INTERVAL_S, scenario.network), scenario.past, path, progress)
    return {"use": "edtmsr", "model": str(path)}
