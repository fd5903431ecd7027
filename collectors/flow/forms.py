"""Chooses among an interval's layers, so that a router that exports in two forms at once is counted once."""

from dataclasses import dataclass, replace

import numpy as np

from .batch import Floats, Mask
from .cuts import Cuts
from .flows import Scheme
from .ledger import Ledger

MAX_SHORTFALL, STANDARD_ERRORS = 0.05, 4


@dataclass(frozen=True)
class Counted:
    octets: Floats  # [rows, columns]
    variance: Floats | None
    whole: Mask  # the cuts for which these hold all traffic, once

    def totals(self, cuts: Cuts) -> tuple[Floats, Floats]:
        """Of each cut: the octets, and their variance."""
        return _by_cut(cuts, self.octets), _by_cut(cuts, self.variance)


def _by_cut(cuts: Cuts, cells: Floats | None) -> Floats:
    by_row = np.zeros(cuts.rows) if cells is None else cells[: cuts.rows].sum(axis=1)
    return np.bincount(cuts.cut_of_row, by_row).astype(float)


def count_once(cuts: Cuts, ledger: Ledger, sound: dict[Scheme, Mask], whole: Mask) -> list[Counted]:
    """One count, or where some cut has a choice of schemes two: by the coarsest, and then by the finest.

    `sound` says which members' export in each scheme can be relied on, and `whole` which cuts have only such members.
    """
    coarse = _count(cuts, ledger, sound, whole, sorted(sound))
    if len(sound) < 2:
        return [coarse]
    fine = _count(cuts, ledger, sound, whole, sorted(sound, reverse=True))
    coarse_octets, fine_octets = _by_cut(cuts, coarse.octets), _by_cut(cuts, fine.octets)
    # One that holds clearly less traffic than another, even an unsound one, is turned on for only some of it.
    most, ambiguous = _most_octets(cuts, ledger)
    most = np.max([most, fine_octets, coarse_octets * ~ambiguous], axis=0)
    error = np.sqrt(sum(_by_cut(cuts, layer.variance) for layer in ledger.layers.values()))
    least = (1 - MAX_SHORTFALL) * most - STANDARD_ERRORS * error
    differs = np.bincount(cuts.cut_of_row, (coarse.octets != fine.octets).sum(axis=1)) > 0
    return [
        replace(coarse, whole=coarse.whole & differs & ~ambiguous & (coarse_octets >= least)),
        replace(fine, whole=fine.whole & (fine_octets >= least)),
    ]


def _most_octets(cuts: Cuts, ledger: Ledger) -> tuple[Floats, Mask]:
    """For each cut: the traffic that its layers vouch for, and whether its coarsest count may hold IPv6 twice.

    Aggregates by AS seldom state their IP version. They are filed under IPv4, but may hold both.
    """
    octets = {form: _by_cut(cuts, layer.octets) for form, layer in ledger.layers.items()}
    none = np.zeros(len(cuts.ends))
    as_v4, as_v6 = (octets.pop((Scheme.AS, version), none) for version in (4, 6))
    v4, v6 = (np.max([none, *(own for form, own in octets.items() if form[1] == version)], 0) for version in (4, 6))
    return np.maximum(as_v4 + as_v6, v4 + v6), (as_v4 > 0) & (as_v6 == 0) & (v4 > 0) & (v6 > 0)


def _count(cuts: Cuts, ledger: Ledger, sound: dict[Scheme, Mask], whole: Mask, preferred: list[Scheme]) -> Counted:
    octets, variance = np.zeros((cuts.rows, cuts.columns)), None
    for ip_version in {version for _, version in ledger.layers}:
        layers = {scheme: layer for scheme in preferred if (layer := ledger.layers.get((scheme, ip_version)))}
        has = {scheme: np.asarray(layer.edges.any(axis=1)) for scheme, layer in layers.items()}
        schemes = np.sum(list(has.values()), axis=0)
        # Members that have one scheme each add up, even if theirs differ. Otherwise one scheme must serve for all.
        one_each = cuts.all_members((schemes <= 1) & np.all([sound[scheme] | ~has[scheme] for scheme in has], axis=0))
        chosen = one_each
        for scheme, layer in layers.items():
            serves = cuts.all_members(has[scheme] & sound[scheme] | (schemes == 0)) & ~chosen
            chosen, rows = chosen | serves, (one_each | serves)[cuts.cut_of_row, None]
            octets += layer.octets[:-1] * rows
            if layer.variance is not None:
                variance = layer.variance[:-1] * rows + (0 if variance is None else variance)
        whole = whole & chosen
    return Counted(octets, variance, whole)
