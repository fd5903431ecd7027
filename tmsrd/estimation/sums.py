"""The one operator that sums pairs into readings."""

import warnings
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from tmsrd.estimation.evidence import Family, Scope
from tmsrd.network import Network
from tmsrd.routing import distances, link_shares

MAX_DENSE_ENTRIES = 250_000  # about 30 nodes; past that a sparse operator and an iterative solve are quicker


class Matrix(NamedTuple):
    """[M, P]: the share of each pair in each reading. Dense ones may also be [B, M, P], a network for each example."""

    entries: Tensor
    transposed: Tensor | None = None  # kept only where the entries are sparse
    products: Tensor | None = None  # [M * M, P], sparse: speeds up `gram` for one network on a CPU

    def add(self, pairs: Tensor) -> Tensor:
        """[B, K, P] to [B, K, M]: the readings that the pairs would give."""
        return pairs @ self.entries.mT if self.transposed is None else _sparse_product(self.entries, pairs)

    def spread(self, readings: Tensor) -> Tensor:
        """[B, K, M] to [B, K, P]: for each pair, the sum over the readings that it is part of."""
        return readings @ self.entries if self.transposed is None else _sparse_product(self.transposed, readings)

    def gram(self, v: Tensor) -> Tensor:
        """[B, K, P] to [B, K, M, M]: A diag(v) A', of which only the lower triangle may be read."""
        if self.products is not None:
            return _sparse_product(self.products, v).view(*v.shape[:-1], *2 * self.entries.shape[:1]).mT
        rows = self.entries.unsqueeze(-3)
        return (rows * v.unsqueeze(-2)) @ (rows if rows.dim() == 4 else self.entries).mT


class Sums(NamedTuple):
    """The rows of `whole` are those of each family in turn, and then the links."""

    whole: Matrix
    families: tuple[Matrix, ...]
    links: int

    def split(self, readings: Tensor) -> tuple[Tensor, ...]:
        """[..., M] as one part for each family, and a last one for the links."""
        return readings.split_with_sizes([*(family.entries.shape[-2] for family in self.families), self.links], dim=-1)


def _sparse_product(matrix: Tensor, vectors: Tensor) -> Tensor:
    flat = vectors.flatten(0, -2)
    product = torch.mv(matrix, flat[0]) if len(flat) == 1 else (matrix @ flat.T).T
    return product.contiguous().view(*vectors.shape[:-1], len(matrix))


def family_rows(network: Network, family: Family) -> sparse.csr_array:
    """[readings, N * N] for one family, in row-major order of its sources and destinations."""
    count = len(network.nodes)

    def membership(scope: Scope) -> sparse.csr_array:
        end = {"node": np.arange(count), "group": network.group_of, "any": np.zeros(count, np.int64)}[scope]
        return sparse.csr_array((np.ones(count), (end, np.arange(count))))

    return sparse.csr_array(sparse.kron(membership(family[0]), membership(family[1]), format="csr"))


@lru_cache(maxsize=8)
def build_sums(
    network: Network, families: tuple[Family, ...], down: tuple[int, ...] | None, device: torch.device
) -> Sums:
    """The operator for some families and, unless `down` is None, for the links when those in `down` have failed."""
    parts = [family_rows(network, family) for family in families]
    links = sparse.csr_array((0, len(network.nodes) ** 2)) if down is None else link_shares(network, down)
    whole = sparse.csr_array(sparse.vstack([*parts, links], format="csr"))

    def matrix(rows: sparse.csr_array) -> Matrix:
        if whole.shape[0] * whole.shape[1] <= MAX_DENSE_ENTRIES:
            return Matrix(torch.tensor(rows.toarray(), dtype=torch.float32, device=device))
        return Matrix(_to_torch(rows, device), _to_torch(rows.T.tocsr(), device))

    everything = matrix(whole)
    if everything.transposed is None and device.type == "cpu":
        everything = everything._replace(products=_to_torch(_products(whole), device))
    return Sums(everything, tuple(map(matrix, parts)), links.shape[0])


def _products(rows: sparse.csr_array) -> sparse.csr_array:
    """Row i * M + j, for i <= j, is the product of rows i and j. A pair is in few readings, so most are empty."""
    first, second = np.divmod(np.arange(rows.shape[0] ** 2), max(1, rows.shape[0]))
    products = sparse.csr_array(rows[first].multiply(rows[second]).multiply((first <= second)[:, None]))
    products.eliminate_zeros()
    return products


@lru_cache(maxsize=8)
def reachable(network: Network, down: tuple[int, ...], device: torch.device) -> Tensor:
    """[P]: false for the pairs that have lost their last path to the links that are `down`."""
    cut_off = np.isinf(distances(network, down)) & np.isfinite(distances(network))
    return torch.tensor(~cut_off[np.ix_(network.router_of, network.router_of)].ravel(), device=device)


def _to_torch(rows: sparse.csr_array, device: torch.device) -> Tensor:
    rows.sort_indices()
    starts, columns = (torch.tensor(index, dtype=torch.int32) for index in (rows.indptr, rows.indices))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")  # torch announces that CSR is in beta
        values = torch.tensor(rows.data, dtype=torch.float32)
        return torch.sparse_csr_tensor(starts, columns, values, rows.shape, check_invariants=True).to(device)
