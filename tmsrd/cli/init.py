"""`tmsrd init`."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
from pydantic import TypeAdapter, ValidationError

from tmsrd.cli.options import DEFAULT_CONFIG, PATH
from tmsrd.config import load_config
from tmsrd.config.fields import Period
from tmsrd.config.load import explain
from tmsrd.errors import ConfigError, TmsrdError
from tmsrd.files.output import replacing
from tmsrd.setup.draft import GUESS, Draft
from tmsrd.setup.groups import form_groups
from tmsrd.setup.lists import Host, parse_host, read_hosts
from tmsrd.setup.login import find_secret, saving
from tmsrd.setup.polling import survey_hosts
from tmsrd.setup.routers import Hints
from tmsrd.setup.sources import draft_from, sort_files
from tmsrd.setup.writing import USUAL_INTERVAL_S, Choices, config_text

MAX_GUESSES_SHOWN = 12


def duration(text: str) -> int:
    try:
        seconds: float = TypeAdapter(Period).validate_python(text)
    except ValidationError as error:
        raise click.BadParameter(explain(error.errors()[0])[1]) from None
    if round(seconds, 6) % 1:
        raise click.BadParameter("must be a whole number of seconds.")
    return round(seconds)


def host(text: str) -> Host:
    try:
        return parse_host(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("init")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=PATH)
@click.option("--hosts", "hosts_file", type=PATH, help="A file with one SNMP host, or HOST:PORT, on each line.")
@click.option("--host", "hosts", type=host, multiple=True, help="One SNMP host. May be repeated.")
@click.option("--user", help="Use SNMP version 3 as this user, and not a community.")
@click.option("--auth", metavar="HASH", help="With --user: sha256 (the default), sha1, sha512 and so on.")
@click.option("--privacy", metavar="CIPHER", help="With --user: aes128 (the default), aes256 and so on, or none.")
@click.option(
    "--edge",
    metavar="PATTERN",
    multiple=True,
    help="The edge ports' names or descriptions, like 'CUST*'. May be repeated.",
)
@click.option("--equal-metrics", is_flag=True, help="All links between the hosts have the same IGP metric.")
@click.option("--group-size", type=click.IntRange(1), help="Form groups of at most this many nodes. 1 forms none.")
@click.option("--interval", type=duration, help="The length of an interval.  [default: the history's, or 5m]")
@click.option("--name", default="default", show_default=True, help="The daemon's name in topics.")
@click.option("--broker", metavar="URL", help="Publish to this MQTT broker, like mqtts://HOST.")
@click.option("--page", metavar="PORT", help="Serve the live page on this port of 127.0.0.1, and not the usual one.")
@click.option("-o", "--output", "-c", type=PATH, default="tmsrd.yaml", show_default=True, help="The config to write.")
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
def command(
    files: Sequence[Path],
    hosts_file: Path | None,
    hosts: Sequence[Host],
    user: str | None,
    auth: str | None,
    privacy: str | None,
    edge: Sequence[str],
    equal_metrics: bool,
    group_size: int | None,
    interval: int | None,
    name: str,
    broker: str | None,
    page: str | None,
    output: Path,
    force: bool,
) -> None:
    """Write a first config, from routers that answer SNMP or from files.

    A FILE is a CSV with the columns node, group, prefixes and host (all but the first may be left out), a topology
    of TOTEM or SNDlib, or history: matrices or readings, in files or a folder. They may be combined.

    The community is taken from $SNMP_COMMUNITY or secrets/snmp-community beside the config, or else asked for and
    saved there. So are $SNMP_AUTH_PASSWORD and $SNMP_PRIVACY_PASSWORD. No secret is written into the config.
    """
    if not (files or hosts or hosts_file):
        raise click.UsageError("Name your routers with --hosts or --host, or give a FILE to start from.")
    if (auth or privacy) and not user:
        raise click.UsageError("--auth and --privacy are for SNMP version 3. Add --user.")
    if output.exists() and not force:
        raise TmsrdError(f"{output} exists. Name another file with -o, or replace it with --force.")
    with replacing(output, keep=[*files, *filter(None, [hosts_file])]) as path:
        sources = sort_files(files)
        hosts = list(dict.fromkeys([*sources.listed.hosts, *(read_hosts(hosts_file) if hosts_file else ()), *hosts]))
        if hosts and sources.topology:
            raise click.UsageError("Give hosts or a topology, not both: each names the nodes and links.")
        if not hosts and (edge or equal_metrics or user):
            raise click.UsageError("--edge, --equal-metrics and --user are for hosts. Name those, or leave these out.")
        login, keys = _login(user, auth, privacy)
        secrets = [find_secret(key, path.parent, _ask) for key in keys if hosts]
        surveys = survey_hosts(hosts, login | {secret.key: secret.value for secret in secrets}) if hosts else {}
        draft = draft_from(sources, surveys, Hints(equal_metrics, edge))
        draft.interval_s = interval or draft.interval_s
        form_groups(draft, group_size)
        login |= {secret.key: secret.source for secret in secrets}
        own_state = path.parent != DEFAULT_CONFIG.parent
        text = config_text(draft, Choices(name, login, broker, page, own_state))
        path.write_text(text, "utf-8")
        with saving(secrets):
            _try_out(path)
    click.echo("\n".join(_report(output, draft, text, bool(sources.history))))


def _login(user: str | None, auth: str | None, privacy: str | None) -> tuple[dict[str, Any], list[str]]:
    """The keys that are no secret, and the names of those that are."""
    if not user:
        return {}, ["community"]
    login = {"user": user, "auth": auth or "sha256"}
    if privacy == "none":
        return login, ["auth_password"]
    return login | {"privacy": privacy or "aes128"}, ["auth_password", "privacy_password"]


def _ask(question: str) -> str | None:
    return str(click.prompt(question, hide_input=True)) if sys.stdin.isatty() else None


def _try_out(path: Path) -> None:
    try:
        load_config(path)
    except ConfigError as error:
        faults = (line.removeprefix(str(path)).lstrip(":0123456789 ") for line in str(error).splitlines())
        raise TmsrdError("\n  ".join(["nothing was written, as the config would not be valid:", *faults])) from None


def _report(output: Path, draft: Draft, text: str, has_history: bool) -> Iterator[str]:
    groups = {node.group for node in draft.nodes.values()} - {None}
    yield (
        f"Wrote {output}: {len(draft.nodes)} nodes, {len(groups)} group(s), {len(draft.both_ways())} link(s) "
        f"and {len(draft.devices)} device(s)."
    )
    lines = enumerate(text.splitlines(), 1)
    if guesses := [
        f"  {output}:{number}: {line.partition(GUESS)[2].strip()}." for number, line in lines if GUESS in line
    ]:
        yield f"\nGo through the {len(guesses)} line(s) marked GUESS:"
        yield from guesses[:MAX_GUESSES_SHOWN]
        if len(guesses) > MAX_GUESSES_SHOWN:
            yield f"  ... and {len(guesses) - MAX_GUESSES_SHOWN} more."
    config = f"-c {shlex.quote(str(output))}"
    yield "\nNext:"
    if draft.devices and not draft.collects:
        yield "  No port is counted yet. Turn on LLDP, or name the edge ports: add --force --edge 'PATTERN'."
    yield f"  tmsrd check {config}{' --probe' if draft.devices else ''}"
    if has_history:
        yield f"  tmsrd evaluate {config} HISTORY -o report.html"
        yield f"  tmsrd import {config} HISTORY"
    if draft.collects:
        yield f"  tmsrd run {config}"
        yield f"The first matrix comes within two intervals, {2 * (draft.interval_s or USUAL_INTERVAL_S)} s."
