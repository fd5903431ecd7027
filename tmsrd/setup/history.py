"""Nodes, the interval and what else a history says of its network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tmsrd.errors import TmsrdError
from tmsrd.files.outline import Outline, outline
from tmsrd.files.rules import names_of
from tmsrd.names import first_few, match_names
from tmsrd.setup.draft import GUESS, Draft, Node


def add_history(draft: Draft, paths: Sequence[Path]) -> None:
    found = outline(paths)
    draft.nodes = draft.nodes or {name: Node() for name in found.nodes}
    nodes = list(draft.nodes)
    order = match_names(found.nodes, {name: index for index, name in enumerate(nodes)})
    if unknown := [name for name, index in zip(found.nodes, order, strict=True) if index < 0]:
        raise TmsrdError(
            f"{names_of(paths)}: the history has nodes that the other sources lack: {first_few(unknown)}. "
            "Give sources of one network, with the same names."
        )
    names = [nodes[index] for index in order]
    draft.interval_s = found.step_s
    draft.mean_bps = np.full((len(nodes), len(nodes)), np.nan)
    draft.mean_bps[np.ix_(order, order)] = found.mean
    if not found.self_traffic and not draft.devices:  # edge ports count it, whatever the history leaves out
        draft.self_traffic = False
        draft.comments["self_traffic"] = f"{GUESS} in the history no node sends to itself"
    if found.group is not None and not any(node.group for node in draft.nodes.values()):
        for name, group in zip(names, found.group.tolist(), strict=True):
            text = group.decode() if isinstance(group, bytes) else group
            draft.nodes[name].group = text if isinstance(text, str) else f"g{text}"
    if not draft.links:
        _add_links(draft, found, names)


def _add_links(draft: Draft, found: Outline, names: Sequence[str]) -> None:
    if found.links is None or not len(found.links):
        return
    metrics = np.ones(len(found.links)) if found.link_weight is None else found.link_weight.astype(float)
    if found.link_weight is None:
        draft.comments["links"] = f"{GUESS} the history has no IGP metrics, so every link has the metric 1"
    for (src, dst), metric in zip(found.links.tolist(), metrics / min(metrics.min(), 1), strict=True):
        draft.join(names[src], names[dst], float(metric))
