"""A network of four nodes, for the tests of files and commands."""

from dataclasses import replace

from tmsrd.components import Site
from tmsrd.network import Link, Network
from tmsrd.readings import Kind, Origin

NOON = 1773489600  # 2026-03-14T12:00:00Z
NETWORK = Network(
    nodes=("ams", "Zürich", "NO", "010"),
    group_names=("west", "west", "north", "010"),
    links=(Link("ams", "core"), Link("core", "ams")),
    transit=("core",),
)
SITE = Site("test", 300, NETWORK)
NO_SELF_TRAFFIC = replace(SITE, network=replace(NETWORK, self_traffic=False))
CONFIG = """\
interval: 5m
network:
  nodes:
    ams: {group: west}
    Zürich: {group: west}
    NO: {group: north}
    010:
  transit: [core]
  links:
    - {between: [ams, core]}
"""


def named(history):
    """Each reading as (seconds after NOON, src, dst, kind, origin, bps, error)."""
    found = []
    for readings in history:
        for src, dst, kind, origin, bps, error in readings.rows.tolist():
            names = NETWORK.routers if kind == Kind.LINK else NETWORK.ends
            words = (Kind(kind).name.lower(), Origin(origin).name.lower())
            found.append((readings.start - NOON, names[src], names[dst], *words, bps, error))
    return found
