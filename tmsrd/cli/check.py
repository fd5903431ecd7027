"""`tmsrd check`."""

import atexit
import gc
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from tmsrd.cli.options import config_option
from tmsrd.config import Config, load_config
from tmsrd.config.model_path import model_path
from tmsrd.daemon.checks import check_runnable
from tmsrd.errors import TmsrdError
from tmsrd.names import first_few, printable
from tmsrd.network import Network
from tmsrd.setup.probing import Probe, Verdict


@click.command("check")
@config_option
@click.option("--probe", is_flag=True, help="Also try each device and broker, and say which readings will come.")
def command(config_path: Path, probe: bool) -> None:
    """Check the config, and say what it describes.

    This builds every collector and plugin as `tmsrd run` does, but starts none. Without --probe it contacts nothing.
    """
    atexit.register(gc.freeze)  # else collecting garbage on the way out takes a fifth of the command's time
    config = load_config(config_path)
    if config.collectors:
        check_runnable(config)
    facts = list(_facts(config))
    click.echo(f"{config_path} is valid.")
    for label, text in facts:
        click.echo(f"  {label:<12}{text}")
    if probe:
        _probe(config)


def _facts(config: Config) -> Iterator[tuple[str, str]]:
    estimator, model = config.estimator, model_path(config)
    yield "name", config.site.name
    yield "interval", f"{config.site.interval_s} s"
    yield from _network_facts(config.site.network)
    for section, components, if_none in (
        ("collectors", config.collectors, "none: enough for the offline commands, but not for `tmsrd run`"),
        ("plugins", config.plugins, "none: the daemon would store its estimates, and publish nothing"),
    ):
        yield section, ", ".join(components) or if_none
        for name, component in components.items():
            for note in component.notes() if hasattr(component, "notes") else ():
                yield "", f"  {name}: {note}"
    yield "estimator", f"{estimator.use}, on device {estimator.device}" + (f", from {model}" if model else "")
    for number, note in enumerate(config.federation.notes() if config.federation else ()):
        yield "" if number else "federation", note


def _network_facts(network: Network) -> Iterator[tuple[str, str]]:
    yield "nodes", f"{len(network.nodes)}: {first_few(network.nodes)}"
    yield "groups", str(len(network.groups))
    members: dict[str, list[str]] = {}
    for node, group in zip(network.nodes, network.group_names, strict=True):
        members.setdefault(group, []).append(node)
    # Every group is listed: this is where users see what `grouping` formed.
    yield from (("", f"  {group}: {first_few(nodes)}") for group, nodes in members.items() if nodes != [group])
    if alone := [group for group, nodes in members.items() if nodes == [group]]:
        yield "", f"  each a group of its own: {first_few(alone)}"
    yield "links", str(len(network.links) // 2)
    linked = {link.src for link in network.links}
    if linked and (apart := [router for router in network.routers if router not in linked]):
        yield "", f"  routers with no link, whose traffic is taken to cross none: {first_few(apart)}"


def _probe(config: Config) -> None:
    from tmsrd.setup.coverage import coverage_of  # these need scipy and paho, which are slow to import
    from tmsrd.setup.trial import probe_collectors, probe_outputs

    click.echo("\nDevices and brokers")
    collected, sent = _shown(probe_collectors(config)), _shown(probe_outputs(config))
    findings = [finding for probe in (*collected.values(), *sent.values()) for finding in probe.findings]
    if not findings:
        click.echo("  There are none to try.")
    readings = [probe.readings for probe in collected.values() if probe.readings is not None]
    coverage = coverage_of(readings, config.site.network)
    click.echo("\nReadings in each interval")
    for label, text in coverage.lines():
        click.echo(f"  {label:<17}{text}")
    if unknown := [name for name, probe in collected.items() if probe.readings is None]:
        click.echo(f"  Not counted is whatever comes from: {', '.join(unknown)}.")
    failures = sum(finding.verdict is Verdict.FAILED for finding in findings)
    click.echo("\nWhat would improve accuracy most")
    mend = any(finding.verdict is Verdict.FAILED for probe in collected.values() for finding in probe.findings)
    advice = [*["Mend what FAILED above: its readings are missing."] * mend, *coverage.advice()]
    click.echo("\n".join(f"  {rank}. {text}" for rank, text in enumerate(advice, 1)) or "  Nothing is missing.")
    if failures:
        raise TmsrdError(f"{failures} of the probes FAILED.")


def _shown(probes: Iterable[tuple[str, Probe]]) -> dict[str, Probe]:
    """Print each as it comes, since some take seconds."""
    done = {}
    for name, probe in probes:
        done[name] = probe
        for finding in probe.findings:
            text = ": ".join(filter(None, (name, finding.subject, finding.text)))
            click.echo(f"  {finding.verdict.value:<8}{printable(text)}")
    return done
