"""How much of each exporter's export was lost while an interval's records were coming in."""

from collections.abc import Collection

import numpy as np

from .batch import Floats
from .decode.exporter import Exporter


class Losses:
    def __init__(self, exporters: Collection[Exporter], interval_ms: int) -> None:
        self._exporters, self._interval_ms = exporters, interval_ms
        self._at_start: dict[int, Floats] = {}
        self.kernel_drops = 0  # datagrams, of no known exporter

    def _now(self) -> Floats:
        return np.array([(e.received, e.lost, e.upsets, self.kernel_drops) for e in self._exporters], float).T

    def begin(self, start_ms: int) -> None:
        self._at_start[start_ms] = self._now()

    def end(self, start_ms: int, now_ms: int) -> Floats:
        """For each exporter, the largest share of the interval's records that may be missing."""
        received, lost, upsets, kernel_drops = self._now() - self._at_start.pop(start_ms)
        lost += [sum(held.arrival_ms >= start_ms for held in exporter.held) for exporter in self._exporters]
        # The kernel's drops show as gaps only once a later datagram comes, which may be after the close.
        share = np.maximum(lost / np.maximum(received, 1), kernel_drops / max(received.sum(), 1))
        # At worst, all that was lost belonged to this interval.
        return np.where(upsets > 0, 1.0, share * (now_ms - start_ms) / self._interval_ms)
