"""Options and arguments that several commands share."""

import math
import re
from pathlib import Path

import click

DEFAULT_CONFIG = Path("/etc/tmsrd/tmsrd.yaml")
# Whoever opens a file reports its faults, so that a missing config exits with 78 and a missing input with 1.
PATH = click.Path(path_type=Path, readable=False)


def time(text: str) -> int:
    """ISO 8601, in UTC unless it has an offset, or Unix seconds. Gives Unix seconds."""
    from tmsrd.files.times import parse_times  # most commands never need the file readers

    if re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])?", str(text)):  # or it would be a second in 1970
        raise click.BadParameter(f"{text!r} is a year or a month. Give a day, like {text[:4]}-01-01.")
    (seconds,), problem = parse_times([str(text).strip()])
    if math.isnan(seconds):
        raise click.BadParameter(f"{text!r} {problem}")
    return math.ceil(float(seconds))


TIME = click.types.convert_type(time)  # help shows the function's name

config_option = click.option(
    "-c", "--config", "config_path", type=PATH, default=DEFAULT_CONFIG, show_default=True, help="The config file."
)
inputs_argument = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
