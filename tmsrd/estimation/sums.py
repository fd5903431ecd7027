"""The one operator that sums a network's pairs into its readings."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from tmsrd.estimation.evidence import Family, Scope
from tmsrd.estimation.operators import Dense, Grouped, Operator, Sparse, to_torch
from tmsrd.network import Network
from tmsrd.routing import distances, link_shares

MAX_DENSE_ENTRIES = 250_000  # about 30 nodes; past that a matrix-free operator and an iterative solve are quicker


class Sums(NamedTuple):
    """The rows of `whole` are those of each family in turn, and then the links."""

    whole: Operator
    families: tuple[Operator, ...]
    links: int

    def split(self, readings: Tensor) -> tuple[Tensor, ...]:
        """[..., M] as one part for each family, and a last one for the links."""
        return readings.split_with_sizes([*(family.size for family in self.families), self.links], dim=-1)


def family_rows(network: Network, family: Family) -> sparse.csr_array:
    """[readings, N * N] for one family, in row-major order of its sources and destinations."""
    count = len(network.nodes)

    def membership(scope: Scope) -> sparse.csr_array:
        end = {"node": np.arange(count), "group": network.group_of, "any": np.zeros(count, np.int64)}[scope]
        return sparse.csr_array((np.ones(count), (end, np.arange(count))))

    return sparse.csr_array(sparse.kron(membership(family[0]), membership(family[1]), format="csr"))


@lru_cache(maxsize=8)
@torch.inference_mode(False)  # training may find it in the cache
def build_sums(
    network: Network, families: tuple[Family, ...], down: tuple[int, ...] | None, device: torch.device
) -> Sums:
    """The operator for some families and, unless `down` is None, for the links when those in `down` have failed."""
    links = sparse.csr_array((0, network.possible.size)) if down is None else link_shares(network, down)
    grouped = partial(Grouped.of, group=torch.tensor(network.group_of, device=device), groups=len(network.groups))
    if (grouped(families).size + links.shape[0]) * network.possible.size > MAX_DENSE_ENTRIES:
        everything = grouped(families, links=None if down is None else Sparse.of(links, device))
        return Sums(everything, tuple(grouped((family,)) for family in families), links.shape[0])

    def dense(rows: sparse.csr_array) -> Tensor:
        return torch.tensor(rows.toarray(), dtype=torch.float32, device=device)

    parts = [family_rows(network, family) for family in families]
    whole = sparse.csr_array(sparse.vstack([*parts, links], format="csr"))
    products = to_torch(_products(whole), device) if device.type == "cpu" else None
    return Sums(Dense(dense(whole), products), tuple(Dense(dense(part)) for part in parts), links.shape[0])


def _products(rows: sparse.csr_array) -> sparse.csr_array:
    """Row i * M + j, for i <= j, is the product of rows i and j. A pair is in few readings, so most are empty."""
    first, second = np.divmod(np.arange(rows.shape[0] ** 2), max(1, rows.shape[0]))
    products = sparse.csr_array(rows[first].multiply(rows[second]).multiply((first <= second)[:, None]))
    products.eliminate_zeros()
    return products


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def reachable(network: Network, down: tuple[int, ...], device: torch.device) -> Tensor:
    """[P]: false for the pairs that have lost their last path to the links that are `down`."""
    cut_off = np.isinf(distances(network, down)) & np.isfinite(distances(network))
    return torch.tensor(~cut_off[np.ix_(network.router_of, network.router_of)].ravel(), device=device)
