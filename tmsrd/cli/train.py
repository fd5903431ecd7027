"""`tmsrd train`."""

from pathlib import Path

import click

from tmsrd.cli.options import PATH, config_option, inputs_argument
from tmsrd.cli.progress import progress_bars
from tmsrd.config import load_config
from tmsrd.files import read_inputs
from tmsrd.files.inputs import files_in
from tmsrd.files.output import replacing


@click.command("train")
@inputs_argument
@config_option
@click.option("--steps", type=click.IntRange(min=1), help="Train each estimator for at most this many steps.")
@click.option("-o", "--output", type=PATH, required=True, help="The model file to write, as safetensors.")
def command(inputs: tuple[Path, ...], config_path: Path, steps: int | None, output: Path) -> None:
    """Train the configured estimator on a history that has fine samples.

    Under `auto`, it trains each estimator that the history can support.
    """
    config = load_config(config_path, components=False)
    with replacing(output, keep=(*files_in(inputs), config_path)) as draft, progress_bars() as progress:
        history = read_inputs(inputs, config.site, progress, config)

        from tmsrd.estimation.model_file import save_model  # torch is slow to import, so mistakes come first
        from tmsrd.training import train

        model = train(history, config.site, config.estimator, steps, progress)
        save_model(model, draft)
    click.echo(f"Wrote {output}: {' and '.join(model.weights)}.", err=True)
    if model.holdout:
        click.echo("NMAE on the latest samples, with none of them learnt:", err=True)
    for name, record in model.holdout.items():
        click.echo(f"  {name:12} {record.error:.3f}", err=True)
