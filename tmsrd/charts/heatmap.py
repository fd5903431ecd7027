"""Cuts a matrix down to what a heat map can show. heatmap.js draws the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tmsrd.network import Network

MAX_CELLS = 128  # along a side: finer cells would be under four pixels wide


@dataclass(frozen=True, eq=False)
class Side:
    """The rows or the columns of a heat map."""

    indexes: NDArray[np.int64]  # into the matrix, in the order shown
    names: Sequence[str]
    groups: Sequence[str]
    offset: int = 0  # of the first one shown, among all

    @classmethod
    def of_nodes(cls, network: Network, shown: slice = slice(None)) -> Self:
        """Ordered by group."""
        order = np.argsort(network.group_of, kind="stable")[shown]
        names, groups = ([among[node] for node in order] for among in (network.nodes, network.group_names))
        return cls(order, names, groups, shown.start or 0)

    @classmethod
    def of_groups(cls, network: Network) -> Self:
        return cls(np.arange(len(network.groups)), network.groups, network.groups)

    @property
    def step(self) -> int:
        """How many names share a cell."""
        return -(-len(self.indexes) // MAX_CELLS)

    def merged(self, how: np.ufunc, values: NDArray[Any], axis: int = 0) -> NDArray[Any]:
        """The values along `axis`, in this order, with those that share a cell reduced to one."""
        cells = how.reduceat(values.take(self.indexes, axis), np.arange(0, len(self.indexes), self.step), axis)
        return np.ascontiguousarray(cells)

    def described(self) -> dict[str, Any]:
        return {"names": self.names, "groups": self.groups, "offset": self.offset, "step": self.step}


def heat_map(
    src: Side,
    dst: Side,
    bps: NDArray[np.floating],
    *,
    measured: NDArray[np.bool_] | None = None,
    validated: NDArray[np.bool_] | None = None,
    details: Mapping[str, NDArray[np.floating]] | None = None,
) -> dict[str, Any]:
    """A cell that stands for several pairs shows the largest, and is unknown, measured or not validated if any is.

    The `details` are further matrices, which are given only where each cell is one pair.
    """

    def cells(how: np.ufunc, matrix: NDArray[Any]) -> NDArray[Any]:
        return dst.merged(how, src.merged(how, matrix), axis=1)

    chart = {"src": src.described(), "dst": dst.described()}
    layers = {"bps": cells(np.fmax, bps), "unknown": cells(np.logical_or, np.isnan(bps))}
    if measured is not None:
        layers["measured"] = cells(np.logical_or, measured)
    if validated is not None:
        layers["validated"] = src.merged(np.logical_and, validated)
    if details and src.step == dst.step == 1:
        layers |= {name: cells(np.fmax, matrix) for name, matrix in details.items()}
    return {**chart, **layers}
