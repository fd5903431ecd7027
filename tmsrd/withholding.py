"""Works out the sums that measured pairs would give, to replay a fine history as a coarser one."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tmsrd.estimation.evidence import Evidence
from tmsrd.network import Network
from tmsrd.readings import Kind, Readings
from tmsrd.routing import link_shares

INPUTS = {"groups": "the LR matrix", "totals": "node totals", "links": "link loads"}
_link_shares = lru_cache(maxsize=4)(link_shares)


def _kinds(readings: Readings, network: Network) -> dict[str, NDArray[np.bool_]]:
    """The rows of each of INPUTS. Readings between a node and a group count with the LR matrix."""
    rows, anywhere = readings.rows, len(network.ends) - 1
    links = rows["kind"] == Kind.LINK
    totals = ~links & ((rows["src"] == anywhere) | (rows["dst"] == anywhere))
    return {"groups": ~(links | totals | readings.is_pair(network)), "totals": totals, "links": links}


def inputs_of(readings: Readings, network: Network) -> set[str]:
    return {kind for kind, rows in _kinds(readings, network).items() if rows.any()}


def only(readings: Readings, network: Network, inputs: Collection[str]) -> Readings:
    """The sums that are among `inputs`, and no pairs."""
    kinds = _kinds(readings, network)
    return Readings(readings.start, readings.rows[np.any([kinds[kind] for kind in inputs], axis=0)])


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
        parts.append(Readings.of(start, network.link_ends[:, 0], network.link_ends[:, 1], loads, kind=Kind.LINK))
    return Readings.join([*parts, readings])
