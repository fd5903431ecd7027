"""`tmsrd demo`: the real daemon against a simulated network."""

import signal
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from tmsrd.cli.options import PATH
from tmsrd.cli.progress import progress_bars
from tmsrd.components import Site
from tmsrd.demo import report, rig
from tmsrd.demo.broker import embedded_broker
from tmsrd.demo.ports import free_port
from tmsrd.demo.scenario import PEER_PLAYED, Scenario, for_peers, replayed, simulated
from tmsrd.errors import TmsrdError

MAX_PEERS = 8  # each takes two processes with torch


@click.command("demo")
@click.option("--intervals", type=click.IntRange(1, 10_000), default=16, show_default=True, help="How many to play.")
@click.option(
    "--replay",
    type=PATH,
    metavar="INPUT",
    help="Matrices or readings. Train edtmsr briefly on its start, then play the intervals that follow.",
)
@click.option(
    "--peers",
    type=click.IntRange(2, MAX_PEERS),
    help="Run so many daemons in a federation. Each holds its own stretch of the traffic.",
)
def command(intervals: int, replay: Path | None, peers: int | None) -> None:
    """Run the daemon against a simulated network, all on loopback, and print the error of each estimate."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # clean up as after Ctrl-C
    if peers and not find_spec("flwr"):
        raise TmsrdError("--peers needs Flower. Install tmsrd with its `federation` extra.")
    if peers and intervals > PEER_PLAYED // 2:
        raise click.BadParameter(f"at most {PEER_PLAYED // 2} with --peers.", param_hint="--intervals")
    port = free_port()
    with TemporaryDirectory(prefix="tmsrd-demo-") as folder, embedded_broker(port):
        if peers:
            _show_peers(for_peers(peers, replay), intervals, port, Path(folder))
        else:
            _show_one(replayed(replay, intervals) if replay else simulated(intervals), intervals, port, Path(folder))


def _show_one(scenario: Scenario, intervals: int, broker_port: int, folder: Path) -> None:
    page_port = free_port()
    click.echo(report.introduction(scenario, broker_port, page_port))
    estimator = _estimator_section(scenario, folder)
    click.echo("Starting the daemon ...\n")
    with rig.playing(scenario, estimator, broker_port, page_port, folder) as outcomes:
        for line in report.table(outcomes, intervals):
            click.echo(line)


def _show_peers(scenarios: list[Scenario], intervals: int, broker_port: int, folder: Path) -> None:
    from tmsrd.demo.federating import federate  # imports torch

    federate(scenarios, intervals, broker_port, folder, click.echo)


def _estimator_section(scenario: Scenario, folder: Path) -> dict[str, str]:
    if scenario.past is None:
        return {"use": "auto"}
    click.echo(f"Training edtmsr briefly on the first {len(scenario.past)} matrices. The rest are new to it.")
    from tmsrd.demo.training import train_briefly  # imports torch

    path = folder / "model.safetensors"
    with progress_bars() as progress:
        train_briefly(Site(rig.NAME, rig.INTERVAL_S, scenario.network), scenario.past, path, progress)
    return {"use": "edtmsr", "model": str(path)}
