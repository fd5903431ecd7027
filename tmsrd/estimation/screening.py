"""Checks a fine sample against the other readings of its interval."""

import numpy as np

from tmsrd.estimation.evidence import Evidence
from tmsrd.estimation.tables import add_up
from tmsrd.routing import link_loads

ABSURD = 20  # a sample this many times above the recent level is taken for a corrupt frame
MISROUTED = 0.15  # of the link loads; framing overhead and counter noise stay well below this
MIN_MISROUTED_LINKS = 3  # a wrong path shows on several links, and a bad counter on one


def contradicts_its_sums(sample: Evidence) -> bool:
    """Whether the pairs add up to under half or over twice what the sums that they cover read."""
    if not sample.families:
        return False
    read, pairs, nodes = sample.demand[0].copy(), np.full_like(sample.demand[0], np.nan), len(sample.network.nodes)
    pairs[:nodes, :nodes], read[:nodes, :nodes] = sample.demand[0, :nodes, :nodes], np.nan
    added = add_up(pairs, sample.network)
    both = ~np.isnan(added + read)
    return not read[both].sum() / 2 <= added[both].sum() <= 2 * read[both].sum()


def routing_holds(sample: Evidence) -> bool | None:
    """Whether the sample, routed as configured, gives the link loads. None unless it is whole and there are some."""
    if not sample.has_links:
        return None
    read = ~np.isnan(sample.link[0])
    routed, loads = link_loads(sample.network, sample.pairs[0], sample.down)[read], sample.link[0, read]
    if np.isnan(routed).any():
        return None
    off = np.abs(routed - loads)
    wrong = np.count_nonzero(off > MISROUTED * np.maximum(routed, loads))
    return bool(off.sum() <= MISROUTED * loads.sum() or wrong < min(MIN_MISROUTED_LINKS, len(loads)))
