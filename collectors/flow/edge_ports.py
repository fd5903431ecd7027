"""Finds the edge ports that other collectors know of, but that no flow export covers."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_address

from tmsrd.components import EdgePort
from tmsrd.network import Network

from .config import ExporterSection


def uncovered(
    network: Network, covers: str, exporters: Sequence[ExporterSection], ports: Sequence[EdgePort]
) -> Iterator[str]:
    """A phrase for each gap in one cut. Ports are known by name there and by ifIndex here, so they are counted."""
    nodes = {network.nodes[node] for node in network.members(network.end_index[covers])}
    by_host: dict[str, list[EdgePort]] = {}
    for port in ports:
        if port.node in nodes:
            by_host.setdefault(_plain(port.host), []).append(port)
    addresses = {str(exporter.address): exporter for exporter in exporters}
    if len(nodes) > 1 and not addresses.keys() <= by_host.keys():
        return  # the cut of a group need not lie at its edge
    if len(by_host) > len(exporters):
        others = "; ".join(f"{_names(own)} on {host}" for host, own in by_host.items() if host not in addresses)
        yield f"it has edge ports on {len(by_host)} devices, but {len(exporters)} exporter(s). Not covered: {others}"
    for host, own in by_host.items():
        exporter = exporters[0] if len(by_host) == len(exporters) == 1 else addresses.get(host)
        named = {port.name for port in own if not port.is_pattern}
        if exporter and exporter.edge_interfaces and len(named) > len(set(exporter.edge_interfaces)):
            listed = list(exporter.edge_interfaces)
            yield f"{host} has {len(named)} edge ports ({_names(own)}), but `edge_interfaces` is only {listed}"


def _plain(host: str) -> str:
    try:
        return str(ip_address(host))
    except ValueError:
        return host


def _names(ports: Sequence[EdgePort]) -> str:
    return ", ".join(dict.fromkeys(port.name for port in ports))
