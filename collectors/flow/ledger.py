"""What has been counted for one interval."""

from dataclasses import dataclass, field

import numpy as np

from .batch import Floats, Ints, Mask
from .coverage import TICKS
from .flows import Export

Form = tuple[Export, int]  # and the IP version


@dataclass
class Layer:
    """The records of one form."""

    octets: Floats  # [rows + 1, columns]
    edges: Ints  # [members, TICKS + 1]: flows that begin in each tick, less those that ended in the one before
    variance: Floats | None = None

    @property
    def active(self) -> Mask:
        return np.cumsum(self.edges[:, :-1], axis=1) > 0


@dataclass
class Ledger:
    start_ms: int
    end_ms: int
    members: int
    shape: tuple[int, int]
    layers: dict[Form, Layer] = field(default_factory=dict)

    def add(
        self,
        form: Form,
        member: Ints,
        cell: Ints,
        start_ms: Ints,
        end_ms: Ints,
        octets: Floats,
        variance: Floats | None,
    ) -> None:
        """Add the share of each record that lies in this interval."""
        if form not in self.layers:
            self.layers[form] = Layer(np.zeros(self.shape), np.zeros((self.members, TICKS + 1), np.int64))
        layer, length = self.layers[form], self.end_ms - self.start_ms
        first, after = start_ms - self.start_ms, end_ms - self.start_ms
        if first.min() < 0 or after.max() > length:
            first.clip(0, length, out=first)
            after.clip(0, length, out=after)
            share = (after - first) / (end_ms - start_ms)
            octets, variance = octets * share, None if variance is None else variance * share
        np.add.at(layer.octets.reshape(-1), cell, octets)
        if variance is not None:
            if layer.variance is None:
                layer.variance = np.zeros(self.shape)
            np.add.at(layer.variance.reshape(-1), cell, variance)
        tick_ms, row, edges = length // TICKS, member * (TICKS + 1), layer.edges.reshape(-1)
        after += tick_ms - 1
        for ms, sign in ((first, 1), (after, -1)):
            ms //= tick_ms
            ms += row
            edges += sign * np.bincount(ms, minlength=len(edges))

    def active(self) -> dict[Export, Mask]:
        """[members, TICKS] for each export."""
        active: dict[Export, Mask] = {}
        for (export, _), layer in self.layers.items():
            active[export] = layer.active | active.get(export, False)
        return active
