"""The `tmsrd` command. Each subcommand is the `command` of the module with its name."""

import logging
import os
import traceback
from importlib import import_module
from typing import Any

import click

from tmsrd.cli.logs import set_up_logging, with_priority
from tmsrd.errors import TmsrdError, suggest

# Listed here so that `--help` imports none of them: torch alone takes seconds.
COMMANDS = {
    "demo": "Run the daemon against a simulated network, all on loopback.",
    "init": "Write a first config.",
    "check": "Check the config, and say what it describes.",
    "run": "Run the daemon.",
    "status": "Say how a running daemon is doing.",
    "import": "Load history from files into the store.",
    "export": "Write matrices, the busy hour or percentiles out of the store.",
    "train": "Train a model on readings from files.",
    "estimate": "Estimate matrices from readings in files.",
    "evaluate": "Backtest every estimator on your own history.",
    "flows": "Print the flow records of a capture as CSV.",
    "keygen": "Make a key for federation.",
}
_DEBUG = "tmsrd.debug"


def _note_debug(context: click.Context, _: click.Parameter, debug: bool) -> None:
    if debug:
        context.meta[_DEBUG] = True
    set_up_logging(debug=_DEBUG in context.meta)


_debug_option = click.Option(
    ["--debug"], is_flag=True, expose_value=False, callback=_note_debug, help="Log more, and show tracebacks."
)


class _Commands(click.Group):
    """Imports a subcommand when it is called, and turns its failure into one message and an exit code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            ctx.fail(f"No such command {cmd_name!r}. {suggest(cmd_name, COMMANDS)}")
        command: click.Command = import_module(f"tmsrd.cli.{cmd_name}").command
        if _debug_option not in command.params:
            command.params.append(_debug_option)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if _DEBUG in ctx.meta:
                traceback.print_exc()
            click.echo(with_priority(f"Error: {_explain(error)}", logging.ERROR), err=True)
            ctx.exit(error.exit_code if isinstance(error, TmsrdError) else 1)


def _explain(error: Exception) -> str:
    if isinstance(error, TmsrdError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "out of memory. Give it a shorter stretch of time, or more memory."
    return f"unexpected {type(error).__name__}: {error}. This is a bug: run again with --debug, and report the output."


@click.group("tmsrd", cls=_Commands, params=[_debug_option], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tmsrd", message="tmsrd %(version)s")
def main() -> None:
    """Estimate the node-to-node traffic matrix from coarse SNMP and flow sums, and publish it over MQTT."""
    tune_torch()


def tune_torch() -> None:
    """Call it before torch is imported."""
    # Its idle threads spin by default, which is several times slower on a busy host.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")  # but long enough to bridge the gap between two operations
