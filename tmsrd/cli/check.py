"""`tmsrd check`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from tmsrd.cli.options import config_option
from tmsrd.config import Config, load_config
from tmsrd.config.model_path import model_path
from tmsrd.network import Network

MAX_NAMES_SHOWN = 8


@click.command("check")
@config_option
def command(config_path: Path) -> None:
    """Check the config, and say what it describes.

    This builds every collector and plugin as `tmsrd run` does, but starts none and contacts nothing.
    """
    config = load_config(config_path)
    facts = list(_facts(config))
    click.echo(f"{config_path} is valid.")
    for label, text in facts:
        click.echo(f"  {label:<12}{text}")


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


def _network_facts(network: Network) -> Iterator[tuple[str, str]]:
    yield "nodes", f"{len(network.nodes)}: {_names(network.nodes)}"
    yield "groups", str(len(network.groups))
    # Every group is listed: this is where users see what `grouping` formed.
    for group in network.groups:
        if group not in network.nodes:
            members = network.members(network.end_index[group])
            yield "", f"  {group}: {_names([network.nodes[node] for node in members])}"
    if alone := [group for group in network.groups if group in network.nodes]:
        yield "", f"  each a group of its own: {_names(alone)}"
    yield "links", str(len(network.links) // 2)
    linked = {link.src for link in network.links}
    if linked and (apart := [router for router in network.routers if router not in linked]):
        yield "", f"  routers with no link, whose traffic is taken to cross none: {_names(apart)}"


def _names(names: Sequence[str]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
