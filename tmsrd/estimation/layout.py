"""The network's shape as tensors: which pairs exist, and which row, column and block each one is in."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tmsrd.network import Network


class Layout(NamedTuple):
    """B is 1 for a single network, and broadcasts."""

    group: Tensor  # [B, N], each node's group
    block: Tensor  # [B, P], each pair's cell in the flattened LR matrix
    possible: Tensor  # [B, 1, P]
    blocks: int  # G * G

    @property
    def nodes(self) -> int:
        return self.group.shape[1]

    def split(self, coarse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[..., 2 * N + G * G] as row totals, column totals and blocks."""
        return coarse[..., : self.nodes], coarse[..., self.nodes : 2 * self.nodes], coarse[..., 2 * self.nodes :]

    def per_pair(self, coarse: Tensor) -> Tensor:
        """[B, K, 2 * N + G * G] to [B, K, 3, P]: the values of each pair's row, column and block."""
        pair = torch.arange(self.nodes**2, device=coarse.device).expand_as(self.block)
        index = torch.cat([pair // self.nodes, self.nodes + pair % self.nodes, 2 * self.nodes + self.block], 1)
        return coarse.gather(2, index[:, None].expand(*coarse.shape[:2], -1)).view(*coarse.shape[:2], 3, -1)

    def coarse(self, x: Tensor) -> Tensor:
        """[B, K, P] to [B, K, 2 * N + G * G]: the sums that the pairs give."""
        square = x.unflatten(2, (self.nodes, self.nodes))
        blocks = x.new_zeros(*x.shape[:2], self.blocks).scatter_add(2, self.block[:, None].expand_as(x), x)
        return torch.cat([square.sum(3), square.sum(2), blocks], 2)

    @property
    def groups(self) -> int:
        return math.isqrt(self.blocks)


def grouped(group: Tensor, possible: Tensor, groups: int) -> Layout:
    return Layout(group, (group[:, :, None] * groups + group[:, None]).flatten(1), possible, groups**2)


def layout_of(network: Network, device: torch.device) -> Layout:
    possible = torch.tensor(network.possible, device=device).view(1, 1, -1)
    return grouped(torch.tensor(network.group_of, device=device)[None], possible, len(network.groups))
