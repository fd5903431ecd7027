"""Works out the sums that measured pairs would give, to replay a fine history as a coarser one."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from tmsrd.estimation.evidence import Evidence
from tmsrd.network import Network
from tmsrd.readings import Kind, Readings
from tmsrd.routing import link_loads

INPUTS = {"groups": "the LR matrix", "totals": "node totals", "links": "link loads"}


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
    return Readings(readings.start, readings.rows[np.any([kinds[kind] & (kind in inputs) for kind in INPUTS], axis=0)])


def demands_of(network: Network, inputs: Collection[str]) -> NDArray[np.bool_]:
    """[E, E]: the demands that make up `inputs`. An LR cell that is one pair is left out, as it gives the pair away."""
    nodes, sizes = len(network.nodes), np.bincount(network.group_of)
    table = np.zeros((len(network.ends),) * 2, bool)
    table[nodes:-1, nodes:-1] = (np.outer(sizes, sizes) > 1) & ("groups" in inputs)
    table[:nodes, -1] = table[-1, :nodes] = "totals" in inputs
    return table


def sums_from(evidence: Evidence, inputs: Collection[str], also: NDArray[np.bool_] | bool = False) -> Readings:
    """Those of `inputs`, and of the demands in `also` [E, E], that the evidence adds up to."""
    network, start = evidence.network, evidence.start
    src, dst = np.nonzero(demands_of(network, inputs) | also)
    parts = [Readings.of(start, src, dst, evidence.added_up[src, dst])]
    if "links" in inputs:
        loads = link_loads(network, evidence.pairs[0], evidence.down)
        parts.append(Readings.of(start, network.link_ends[:, 0], network.link_ends[:, 1], loads, kind=Kind.LINK))
    return Readings.join(parts)
