"""What `tmsrd check` says of a config."""

from collections.abc import Iterator
from pathlib import Path

from tmsrd.config import Config, load_config
from tmsrd.config.model_path import model_path
from tmsrd.daemon.checks import check_runnable
from tmsrd.names import first_few
from tmsrd.network import Network


def checked_config(path: Path) -> Config:
    config = load_config(path)
    if config.collectors:
        check_runnable(config)
    return config


def facts(config: Config) -> Iterator[tuple[str, str]]:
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
