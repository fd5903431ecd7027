"""Readings: the mean rates, over one interval, of sums of pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmsrd.network import Network


class Kind(IntEnum):
    DEMAND = 0  # src and dst index Network.ends
    LINK = 1  # src and dst index Network.routers


class Origin(IntEnum):
    COUNTER = 0
    FLOW = 1


# `error` is the standard error in bit/s, and zero for an exact reading.
READING = np.dtype([("src", "<u2"), ("dst", "<u2"), ("kind", "u1"), ("origin", "u1"), ("bps", "<f8"), ("error", "<f4")])


@dataclass(frozen=True, eq=False)
class Readings:
    """Readings of one interval. Each is a complete sum, and one that is absent is unknown."""

    start: int  # Unix seconds, a multiple of the interval
    rows: NDArray[np.void]  # of dtype READING; a later row replaces an earlier one with the same key and origin

    @classmethod
    def of(
        cls,
        start: int,
        src: ArrayLike,
        dst: ArrayLike,
        bps: ArrayLike,
        *,
        kind: ArrayLike = Kind.DEMAND,
        origin: ArrayLike = Origin.COUNTER,
        error: ArrayLike = 0.0,
    ) -> Self:
        """Readings from arrays that broadcast together. A rate of NaN is unknown and is left out."""
        columns = {"src": src, "dst": dst, "kind": kind, "origin": origin, "bps": bps, "error": error}
        rows = np.empty(np.broadcast_shapes(*map(np.shape, columns.values())), READING)
        for name, column in columns.items():
            rows[name] = column
        return cls(start, rows[~np.isnan(rows["bps"])])

    @classmethod
    def of_matrix(cls, start: int, tm: NDArray[np.floating]) -> Self:
        """A fine sample from an [N, N] matrix, with NaN for the pairs that were not measured."""
        nodes = np.arange(len(tm))
        return cls.of(start, nodes[:, None], nodes, tm)

    @classmethod
    def join(cls, parts: Sequence["Readings"]) -> Self:
        """Several batches of one interval, in their order of arrival."""
        return cls(parts[0].start, np.concatenate([part.rows for part in parts]))

    def __len__(self) -> int:
        return len(self.rows)

    def is_pair(self, network: Network) -> NDArray[np.bool_]:
        """Which rows measure a single pair, and so belong to the interval's fine sample."""
        rows, count = self.rows, len(network.nodes)
        return np.asarray((rows["kind"] == Kind.DEMAND) & (rows["src"] < count) & (rows["dst"] < count))
