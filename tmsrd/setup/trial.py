"""Tries everything that a config names."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tmsrd.broker.probe import probe as probe_broker
from tmsrd.components import EdgePort
from tmsrd.config import Config
from tmsrd.config.federation import FederationSection
from tmsrd.config.load import share_edge_ports
from tmsrd.errors import TmsrdError
from tmsrd.federation import letters
from tmsrd.setup.probing import Finding, Probe, Verdict


def probe_collectors(config: Config) -> Iterator[tuple[str, Probe]]:
    """Those that know of edge ports go first, so that the others are compared with the ports that really exist."""
    first = {name: one for name, one in config.collectors.items() if hasattr(one, "edge_ports")}
    ports: list[EdgePort] = []
    for name, collector in first.items():
        found = _probe(collector)
        ports += found.edge_ports or collector.edge_ports()
        yield name, found
    share_edge_ports(config.collectors, ports)
    yield from ((name, _probe(one)) for name, one in config.collectors.items() if name not in first)


def probe_outputs(config: Config) -> Iterator[tuple[str, Probe]]:
    yield from ((name, _probe(plugin)) for name, plugin in config.plugins.items())
    if config.federation:
        yield "federation", _guarded(partial(_probe_federation, config.federation))


def _probe(component: Any) -> Probe:
    return _guarded(component.probe) if hasattr(component, "probe") else Probe([])


def _probe_federation(section: FederationSection) -> Probe:
    name, me = section.name, section.me
    topic, filters = letters.topic(name, me, "_probe"), letters.subscriptions(name, me)
    found = probe_broker(section.broker, f"tmsrd-federation-{name}-{me}", write=topic, read=filters)
    return Probe([Finding(f"broker {section.broker.url}", found)])


def _guarded(probe: Callable[[], Probe]) -> Probe:
    try:
        return probe()
    except TmsrdError as error:
        return Probe([Finding("", str(error), Verdict.FAILED)])
