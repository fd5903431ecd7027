"""`tmsrd estimate`."""

from itertools import chain
from pathlib import Path

import click

from tmsrd.cli.options import PATH, TIME, config_option, inputs_argument
from tmsrd.cli.progress import progress_bars
from tmsrd.config import load_config
from tmsrd.config.model_path import model_path
from tmsrd.errors import TmsrdError
from tmsrd.files import read_inputs
from tmsrd.files.formats import BY_ENDING, writing
from tmsrd.files.inputs import files_in
from tmsrd.files.matrix import Matrix
from tmsrd.files.progress import counted
from tmsrd.files.times import format_time


@click.command("estimate")
@inputs_argument
@config_option
@click.option("--model", "model_option", type=PATH, help="A file from `tmsrd train`, in place of `estimator.model`.")
@click.option("--since", type=TIME, default=0, help="Estimate from this time on. Earlier readings are context only.")
@click.option("-o", "--output", type=PATH, required=True, help="The file to write: .npz or .csv.")
def command(inputs: tuple[Path, ...], config_path: Path, model_option: Path | None, since: int, output: Path) -> None:
    """Estimate a matrix for each interval that has readings, as the daemon would have.

    INPUT is a readings CSV, a series .npz, TOTEM or SNDlib XML, the CSV of nfdump or pmacct, a capture, or a folder
    of those.
    """
    config = load_config(config_path, components=False)
    model_file = model_option or model_path(config)
    if (name := BY_ENDING.get(output.suffix.lower())) not in ("npz", "long"):
        raise TmsrdError(f"{output}: unknown kind of output. The name must end in .npz or .csv.")
    with writing(output, name, keep=files_in(inputs)) as write, progress_bars() as progress:
        history = read_inputs(inputs, config.site, progress, config)
        context, wanted = history.before(since), history.since(since)
        if not wanted:
            last = format_time(history[-1].start)
            raise TmsrdError(f"the readings end at {last}, before --since {format_time(since)}. Give an earlier time.")

        # Only now, so that a mistake in the arguments is reported without the wait for torch.
        from tmsrd.estimation.model_file import load_model
        from tmsrd.pipeline import Pipeline

        pipeline = Pipeline(config.site, config.estimator, load_model(model_file) if model_file else None)
        if context:
            pipeline.remember(counted(context, "Learning the context", len(context), progress))
        estimates = counted(pipeline.estimate(wanted), "Estimating", len(wanted), progress)
        if (first := next(estimates, None)) is None:
            raise TmsrdError("none of these readings says anything about the traffic between nodes. Give others.")
        write(map(Matrix.of, chain([first], estimates)))
    click.echo(f"Wrote {output}, from {format_time(first.start)} on.", err=True)
