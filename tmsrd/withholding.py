"""Works out the sums that measured pairs would give, to replay a fine history as a coarser one."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np

from tmsrd.estimation.evidence import Evidence
from tmsrd.readings import Kind, Readings
from tmsrd.routing import link_shares

INPUTS = ("groups", "totals", "links")
_link_shares = lru_cache(maxsize=4)(link_shares)


def add_sums(readings: Readings, evidence: Evidence, inputs: Collection[str]) -> Readings:
    """The readings, and before them those of `inputs` that their `evidence` adds up to. Real readings still count."""
    network, start, table = evidence.network, readings.start, evidence.added_up
    nodes, anywhere = np.arange(len(network.nodes)), len(network.ends) - 1
    parts = []
    if "groups" in inputs:
        groups = np.arange(len(nodes), anywhere)
        parts.append(Readings.of(start, groups[:, None], groups, table[len(nodes) : -1, len(nodes) : -1]))
    if "totals" in inputs:
        parts += [
            Readings.of(start, nodes, anywhere, table[nodes, -1]),
            Readings.of(start, anywhere, nodes, table[-1, nodes]),
        ]
    if "links" in inputs:
        loads = _link_shares(network, evidence.down) @ np.where(network.possible.ravel(), evidence.pairs[0], 0)
        parts.append(Readings.of(start, *network.link_ends.T, loads, kind=Kind.LINK))
    return Readings.join([*parts, readings])
