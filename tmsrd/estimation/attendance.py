"""Which sums an interval ought to have had."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tmsrd.estimation.evidence import Evidence
from tmsrd.estimation.query import WINDOW
from tmsrd.network import Network


class Turnout(NamedTuple):
    """How many sums an interval ought to have had, and how many of those it has, read or added up."""

    expected: int
    present: int

    @property
    def share(self) -> float | None:
        return self.present / self.expected if self.expected else None


class Attendance:
    """Expects the sums that any of the recent intervals had."""

    def __init__(self, network: Network, interval_s: int) -> None:
        self._window_s = WINDOW * interval_s
        self._is_sum = np.ones((len(network.ends),) * 2, bool)
        self._is_sum[: len(network.nodes), : len(network.nodes)] = False
        self._demands = int(self._is_sum.sum())
        self._last_read = np.full(self._demands + len(network.links), -np.inf)

    def take(self, evidence: Evidence) -> Turnout:
        read, known = (
            ~np.isnan(np.concatenate([table[self._is_sum], evidence.link[0]]))
            for table in (evidence.demand[0], evidence.added_up)
        )
        self._last_read[read] = evidence.start
        expected = self._last_read >= evidence.start - self._window_s
        return Turnout(int(np.count_nonzero(expected)), int(np.count_nonzero(known & expected)))

    def expected(self, start: int) -> NDArray[np.bool_]:
        """[E, E]: the demands to expect then."""
        table = np.zeros_like(self._is_sum)
        table[self._is_sum] = self._last_read[: self._demands] >= start - self._window_s
        return table
