"""`tmsrd status`: how a running daemon is doing, in one screen."""

import json
import os
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import click

from tmsrd.cli.options import DEFAULT_CONFIG, PATH, config_option
from tmsrd.config.document import read_document
from tmsrd.config.state_dir import default_state_dir
from tmsrd.errors import ConfigError
from tmsrd.health.line import ask
from tmsrd.health.verdict import Problem, Verdict
from tmsrd.names import first_few, printable

SCREEN_LINES = 23  # and one for the prompt
MARGIN = 10
COLOURS = {"ok": "green", "starting": "cyan", "degraded": "yellow", "failing": "red"}


@click.command("status")
@config_option
@click.option("--state-dir", type=PATH, help="The daemon's state folder, in place of the config's.")
@click.option("--all", "show_all", is_flag=True, help="List every problem, however many lines that takes.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(config_path: Path, state_dir: Path | None, show_all: bool, as_json: bool) -> None:
    """Say how a running daemon is doing, what is wrong, and what to do. Exits with 1 if it is failing or absent."""
    verdict = ask(state_dir or _state_dir(config_path))
    if as_json:
        click.echo(json.dumps(asdict(verdict) | {"facts": dict(verdict.facts)}, indent=2))
    else:
        click.echo(screen(verdict, min(shutil.get_terminal_size().columns, 120), show_all=show_all))
    click.get_current_context().exit(int(verdict.state == "failing"))


def _state_dir(config_path: Path) -> Path:
    """Reads only this key: the secrets may be out of reach, and the rest may have been spoilt since the start."""
    try:
        data = read_document(config_path).data
    except ConfigError as error:
        if config_path != DEFAULT_CONFIG:
            raise ConfigError(f"{error}\nTo ask the daemon all the same, give --state-dir.") from None
        click.echo(f"{error}\nAsking at {default_state_dir()} all the same.\n", err=True)
        data = None
    stated = isinstance(data, dict) and data.get("state_dir")
    return config_path.parent / os.path.expanduser(str(stated)) if stated else default_state_dir()  # noqa: PTH111


def screen(verdict: Verdict, width: int, *, show_all: bool = False) -> str:
    wrapper = textwrap.TextWrapper(max(width, 40), subsequent_indent=" " * MARGIN, break_on_hyphens=False)

    def row(label: str, text: str) -> list[str]:
        return wrapper.wrap(label.ljust(MARGIN) + printable(" ".join(text.split())))  # devices wrote some of it

    lines = [click.style(f"tmsrd is {verdict.state}", fg=COLOURS[verdict.state], bold=True), ""]
    lines += [line for fact in verdict.facts for line in row(*fact)]
    problems = [row(*problem) for problem in _worded(verdict.problems, alike_together=not show_all)]
    lines += ["", click.style("What is wrong" if problems else "Nothing is wrong.", bold=bool(problems))]
    for shown, problem in enumerate(problems):
        if shown and not show_all and len(lines) + len(problem) >= SCREEN_LINES:
            lines.append(f"... and {len(problems) - shown} more: tmsrd status --all")
            break
        lines += problem
    return "\n".join(lines)


def _worded(problems: Sequence[Problem], *, alike_together: bool) -> Iterator[tuple[str, str]]:
    alike: dict[tuple[str, str, str], list[str]] = {}
    for problem in problems:
        label = "FAILING" if problem.failing else problem.stage
        alike.setdefault((label, problem.message, "" if alike_together else problem.subject), []).append(
            problem.subject
        )
    for (label, message, _), subjects in alike.items():
        yield label, f"{first_few(subjects)}: {message}"
