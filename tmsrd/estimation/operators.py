"""Three forms of one linear map from pairs to readings, each the quickest for some networks."""

import warnings
from typing import NamedTuple, Protocol, Self

import torch
from scipy import sparse
from torch import Tensor

from tmsrd.estimation.evidence import Family, Scope


class Operator(Protocol):
    """A matrix [M, P]: the share of each pair in each reading."""

    @property
    def size(self) -> int:
        """M"""

    def add(self, pairs: Tensor) -> Tensor:
        """[B, K, P] to [B, K, M]: the readings that the pairs would give."""

    def spread(self, readings: Tensor) -> Tensor:
        """[B, K, M] to [B, K, P]: for each pair, the sum over the readings that it is part of."""


class Dense(NamedTuple):
    entries: Tensor  # [M, P], or [B, M, P] with a network for each example
    products: Tensor | None = None  # [M * M, P], sparse: speeds up `gram` for one network on a CPU

    @property
    def size(self) -> int:
        return self.entries.shape[-2]

    def add(self, pairs: Tensor) -> Tensor:
        return pairs @ self.entries.mT

    def spread(self, readings: Tensor) -> Tensor:
        return readings @ self.entries

    def gram(self, v: Tensor) -> Tensor:
        """[B, K, P] to [B, K, M, M]: A diag(v) A', of which only the lower triangle may be read."""
        if self.products is not None:
            return _sparse_product(self.products, v).view(*v.shape[:-1], self.size, self.size).mT
        rows = self.entries.unsqueeze(-3)
        return (rows * v.unsqueeze(-2)) @ (rows if rows.dim() == 4 else self.entries).mT


class Sparse(NamedTuple):
    entries: Tensor
    transposed: Tensor

    @classmethod
    def of(cls, rows: sparse.csr_array, device: torch.device) -> Self:
        return cls(to_torch(rows, device), to_torch(rows.T.tocsr(), device))

    @property
    def size(self) -> int:
        return self.entries.shape[0]

    def add(self, pairs: Tensor) -> Tensor:
        return _sparse_product(self.entries, pairs)

    def spread(self, readings: Tensor) -> Tensor:
        return _sparse_product(self.transposed, readings)


class Grouped(NamedTuple):
    """Families of sums, and then any links. The families need no matrix: they add up rows and columns by group."""

    families: tuple[Family, ...]
    shapes: tuple[tuple[int, int], ...]  # how many sources and destinations each family has
    group: Tensor  # [N]
    groups: int
    links: Sparse | None

    @classmethod
    def of(cls, families: tuple[Family, ...], group: Tensor, groups: int, links: Sparse | None = None) -> Self:
        count = {"node": len(group), "group": groups, "any": 1}
        return cls(families, tuple((count[src], count[dst]) for src, dst in families), group, groups, links)

    @property
    def size(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes) + (self.links.size if self.links else 0)

    def add(self, pairs: Tensor) -> Tensor:
        (batch, depth, _), (nodes,) = pairs.shape, self.group.shape
        sent = {"node": pairs.unflatten(2, (nodes, nodes))}
        if any(src != "node" for src, _ in self.families):
            sent["group"] = pairs.new_zeros(batch, depth, self.groups, nodes).index_add_(2, self.group, sent["node"])
            sent["any"] = sent["group"].sum(2, keepdim=True)
        parts = [self._narrowed(sent[src], dst).flatten(2) for src, dst in self.families]
        return torch.cat([*parts, self.links.add(pairs) if self.links else pairs[..., :0]], 2)

    def spread(self, readings: Tensor) -> Tensor:
        (batch, depth, _), (nodes,) = readings.shape, self.group.shape
        by_group, by_node, start = readings.new_zeros(batch, depth, self.groups, nodes), [], 0
        for (src, dst), (rows, columns) in zip(self.families, self.shapes, strict=True):
            table = readings.narrow(2, start, rows * columns).unflatten(2, (rows, columns))
            start += rows * columns
            if dst == "group":
                table = table.gather(3, self.group.expand(batch, depth, rows, nodes))
            if src == "node":
                by_node.append(table)
            else:
                by_group += table
        pairs = by_group.index_select(2, self.group)
        for table in by_node:
            pairs += table
        return pairs.flatten(2).add_(self.links.spread(readings[..., start:])) if self.links else pairs.flatten(2)

    def _narrowed(self, table: Tensor, dst: Scope) -> Tensor:
        if dst == "group":
            return table.new_zeros(*table.shape[:-1], self.groups).scatter_add_(-1, self.group.expand_as(table), table)
        return table.sum(-1, keepdim=True) if dst == "any" else table


def to_torch(rows: sparse.csr_array, device: torch.device) -> Tensor:
    rows.sort_indices()
    starts, columns = (torch.tensor(index, dtype=torch.int32) for index in (rows.indptr, rows.indices))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")  # torch announces that CSR is in beta
        values = torch.tensor(rows.data, dtype=torch.float32)
        return torch.sparse_csr_tensor(starts, columns, values, rows.shape, check_invariants=True).to(device)


def _sparse_product(matrix: Tensor, vectors: Tensor) -> Tensor:
    flat = vectors.flatten(0, -2)
    product = torch.mv(matrix, flat[0]) if flat.shape[0] == 1 else (matrix @ flat.T).T
    return product.contiguous().view(*vectors.shape[:-1], matrix.shape[0])
