"""Nodes and links from a topology of TOTEM or SNDlib."""

import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from tmsrd.errors import TmsrdError
from tmsrd.setup.draft import GUESS, Draft, Node

Hop = tuple[str | None, str | None, str | None]  # from, to and metric, as the file has them


def add_topology(draft: Draft, path: Path, root: Element) -> None:
    is_totem = root.tag == "domain"
    part = "topology" if is_totem else "networkStructure"
    nodes = {node.get("id", ""): node for node in root.findall(f"{part}/nodes/node")}
    names = sorted(nodes, key=int) if all(map(str.isdecimal, nodes)) else list(nodes)
    draft.nodes = {name: Node() for name in names}
    hops = list(_totem_hops(root) if is_totem else _sndlib_hops(root))
    has_metrics = all(metric for _, _, metric in hops)
    try:
        for src, dst, metric in hops:
            if src not in nodes or dst not in nodes:
                raise TmsrdError(f"{path}: the link from {src!r} to {dst!r} joins a node that is not listed. Add it.")
            draft.join(src, dst, float(metric) if metric and has_metrics else 1)
    except ValueError as error:
        raise TmsrdError(f"{path}: a link's metric is not a number ({error}). Mend it.") from None
    if not has_metrics:
        draft.comments["links"] = f"{GUESS} the topology has no IGP metrics, so every link has the metric 1"
        add_places(draft, root)


def add_places(draft: Draft, root: Element) -> None:
    """SNDlib's coordinates. Longitude and latitude become points on a sphere, where distances are true."""
    on_globe = root.find("networkStructure/nodes[@coordinatesType='geographical']") is not None
    for node in root.findall("networkStructure/nodes/node"):
        try:
            x, y = (float(node.findtext(f"coordinates/{axis}", "")) for axis in "xy")
        except ValueError:
            continue
        if math.isfinite(x + y):
            draft.places[node.get("id", "")] = _on_sphere(math.radians(x), math.radians(y)) if on_globe else (x, y)


def _on_sphere(longitude: float, latitude: float) -> tuple[float, ...]:
    return math.cos(latitude) * math.cos(longitude), math.cos(latitude) * math.sin(longitude), math.sin(latitude)


def _totem_hops(root: Element) -> Iterator[Hop]:
    """Its links are one-way."""
    metrics = {link.get("id"): link.findtext("static/metric") for link in root.findall("igp/links/link")}
    for link in root.findall("topology/links/link"):
        src, dst = (None if end is None else end.get("node") for end in (link.find("from"), link.find("to")))
        yield src, dst, metrics.get(link.get("id"))


def _sndlib_hops(root: Element) -> Iterator[Hop]:
    """Its `routingCost` is money, and no metric."""
    for link in root.findall("networkStructure/links/link"):
        yield link.findtext("source", "").strip(), link.findtext("target", "").strip(), None
