"""Options and arguments that several commands share."""

import math
from pathlib import Path
from typing import Any

import click

DEFAULT_CONFIG = Path("/etc/tmsrd/tmsrd.yaml")
# Whoever opens a file reports its faults, so that a missing config exits with 78 and a missing input with 1.
PATH = click.Path(path_type=Path, readable=False)


class _Time(click.ParamType):
    """ISO 8601, in UTC unless it has an offset, or Unix seconds. Gives Unix seconds."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        from tmsrd.files.times import parse_times  # most commands never need the file readers

        (seconds,), problem = parse_times([str(value).strip()])
        if math.isnan(seconds):
            self.fail(f"{value!r} {problem}", param, ctx)
        return math.ceil(seconds)


TIME = _Time()

config_option = click.option(
    "-c", "--config", "config_path", type=PATH, default=DEFAULT_CONFIG, show_default=True, help="The config file."
)
inputs_argument = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
