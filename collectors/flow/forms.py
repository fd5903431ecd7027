"""Chooses among an interval's layers, so that a router that exports in two forms at once is counted once."""

from dataclasses import dataclass, replace
from itertools import compress, product

import numpy as np

from .batch import Floats, Mask
from .cuts import Cuts
from .flows import Export, Scheme
from .ledger import Layer, Ledger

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


def count_once(cuts: Cuts, ledger: Ledger, sound: dict[Export, Mask], whole: Mask) -> list[Counted]:
    """One count, or where some cut has a choice of exports two: by the coarsest, and then by the finest.

    `sound` says for which members each export can be relied on, and `whole` which cuts have only such members.
    """
    choices = _choices(list(sound))
    coarse = _count(cuts, ledger, sound, whole, choices)
    if len(sound) < 2:
        return [coarse]
    fine = _count(cuts, ledger, sound, whole, choices[::-1])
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
    most = {key: np.zeros(len(cuts.ends)) for key in product((True, False), (4, 6))}
    for (export, ip_version), layer in ledger.layers.items():
        key = (export.scheme == Scheme.AS, ip_version)
        most[key] = np.maximum(most[key], _by_cut(cuts, layer.octets))
    as_v4, as_v6, v4, v6 = most.values()
    return np.maximum(as_v4 + as_v6, v4 + v6), (as_v4 > 0) & (as_v6 == 0) & (v4 > 0) & (v6 > 0)


def _choices(exports: list[Export]) -> list[set[Export]]:
    """What a cut may be counted by, coarsest first: one scheme, in any set of its protocols."""
    choices = []
    for scheme in sorted({export.scheme for export in exports}):
        alike = sorted((export for export in exports if export.scheme == scheme), reverse=True)
        choices += [set(compress(alike, picks)) for picks in product((False, True), repeat=len(alike)) if any(picks)]
    return choices


def _count(cuts: Cuts, ledger: Ledger, sound: dict[Export, Mask], whole: Mask, choices: list[set[Export]]) -> Counted:
    """By the first choice that holds exactly one export of each member. If each has only one, they all add up."""
    octets, variance = np.zeros((cuts.rows, cuts.columns)), None
    for ip_version in {version for _, version in ledger.layers}:
        layers = {export: layer for (export, version), layer in ledger.layers.items() if version == ip_version}
        has = {export: np.asarray(layer.edges.any(axis=1)) for export, layer in layers.items()}
        idle, chosen = ~np.any(list(has.values()), axis=0), np.zeros(len(cuts.ends), bool)
        counts_in = dict.fromkeys(layers, chosen)
        for choice in [set(layers), *(choice for choice in choices if choice <= layers.keys())]:
            once = np.sum([has[export] for export in choice], axis=0) == 1
            reliable = np.any([has[export] & sound[export] for export in choice], axis=0)
            serves = cuts.all_members(once & reliable | idle) & ~chosen
            counts_in |= {export: counts_in[export] | serves for export in choice}
            chosen = chosen | serves
        for export, layer in layers.items():
            rows = counts_in[export][cuts.cut_of_row, None]
            octets += layer.octets[:-1] * rows
            if layer.variance is not None:
                variance = layer.variance[:-1] * rows + (0 if variance is None else variance)
        whole = whole & chosen & ~_leaves_out_traffic(cuts, layers, counts_in)
    return Counted(octets, variance, whole)


def _leaves_out_traffic(cuts: Cuts, layers: dict[Export, Layer], counts_in: dict[Export, Mask]) -> Mask:
    """The cuts in which a protocol that is not counted has traffic, cell by cell, that the counted ones lack."""
    found = np.zeros(len(cuts.ends), bool)
    for export, layer in layers.items():
        alike = [other for other in layers if other.scheme == export.scheme]
        passed_over = np.any([counts_in[other] for other in alike], axis=0) & ~counts_in[export]
        if passed_over.any():
            counted = np.sum([layers[o].octets[:-1] * counts_in[o][cuts.cut_of_row, None] for o in alike], axis=0)
            error = np.sqrt(sum(own[:-1] for other in alike if (own := layers[other].variance) is not None))
            excess = np.maximum(layer.octets[:-1] - counted - STANDARD_ERRORS * error, 0)
            found |= passed_over & (_by_cut(cuts, excess) > MAX_SHORTFALL * _by_cut(cuts, counted))
    return found
