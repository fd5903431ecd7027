"""The network's shape as tensors: which pairs exist, and which row, column and block each one is in."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tmsrd.network import Network

# A CPU works through a large matrix in squares of at most this many nodes, whose tensors fit its cache.
TILE_NODES = 128


class Tile(NamedTuple):
    """A rectangle of p pairs. Its cells index the coarse sums: [2 * N + G * G] row totals, column totals and blocks."""

    rows: range
    columns: range
    nodes: int
    cells: Tensor  # [B, 3, p]: each pair's row, column and block
    touched: Tensor  # [U]: the cells that it has
    order: Tensor  # [B, 3 * p]: sorts the flattened `cells`
    starts: Tensor  # [B, U]: where each touched cell begins in that order

    def of(self, x: Tensor) -> Tensor:
        """[..., P] to [..., p]."""
        if len(self.rows) == self.nodes:
            return x
        rows, columns = (slice(side.start, side.stop) for side in (self.rows, self.columns))
        return torch.unflatten(x, -1, (self.nodes, -1))[..., rows, columns].flatten(-2)

    def per_pair(self, coarse: Tensor) -> Tensor:
        """[B, K, 2 * N + G * G] to [B, K, 3, p]: the values of each pair's row, column and block."""
        batch, depth, _ = coarse.shape
        index = self.cells.view(len(self.cells), 1, -1).expand(batch, depth, -1)
        return coarse.gather(2, index).view(batch, depth, 3, -1)


class Layout(NamedTuple):
    """B is 1 for a single network, and broadcasts."""

    group: Tensor  # [B, N], each node's group
    block: Tensor  # [B, P], each pair's cell in the flattened LR matrix
    possible: Tensor  # [B, 1, P]
    groups: int
    tiles: tuple[Tile, ...]  # a square of them, row by row

    @property
    def nodes(self) -> int:
        return self.group.shape[1]

    @property
    def sizes(self) -> list[int]:
        return [self.nodes, self.nodes, self.groups**2]

    def split(self, coarse: Tensor) -> tuple[Tensor, ...]:
        """[..., 2 * N + G * G] as row totals, column totals and blocks."""
        return coarse.split_with_sizes(self.sizes, -1)

    def per_pair(self, coarse: Tensor) -> Tensor:
        return self.join([tile.per_pair(coarse) for tile in self.tiles])

    def coarse(self, x: Tensor) -> Tensor:
        """[B, K, P] to [B, K, 2 * N + G * G]: the sums that the pairs give."""
        square = x.unflatten(2, (self.nodes, self.nodes))
        blocks = x.new_zeros(*x.shape[:2], self.groups**2).scatter_add_(2, self.block[:, None].expand_as(x), x)
        return torch.cat([square.sum(3), square.sum(2), blocks], 2)

    def mirror(self, index: int) -> int:
        """The tile that holds the reverses of this one's pairs."""
        row, column = divmod(index, side := math.isqrt(len(self.tiles)))
        return column * side + row

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """[..., p] for each tile, to [..., P]."""
        if len(parts) == 1:
            return parts[0]
        squares = [part.unflatten(-1, (len(tile.rows), -1)) for tile, part in zip(self.tiles, parts, strict=True)]
        side = math.isqrt(len(parts))
        return torch.cat([torch.cat(squares[at : at + side], -1) for at in range(0, len(parts), side)], -2).flatten(-2)


def grouped(group: Tensor, possible: Tensor, groups: int) -> Layout:
    nodes = group.shape[1]
    block, node = group[:, :, None] * groups + group[:, None], torch.arange(nodes, device=group.device)
    cells = torch.stack(torch.broadcast_tensors(node[:, None], nodes + node, 2 * nodes + block), 1)
    count = 1 if group.is_cuda else math.ceil(nodes / TILE_NODES)
    sides = [range(nodes * at // count, nodes * (at + 1) // count) for at in range(count)]

    def tile(rows: range, columns: range) -> Tile:
        own = cells[:, :, rows.start : rows.stop, columns.start : columns.stop].flatten(2).contiguous()
        ordered, order = own.flatten(1).sort(stable=True)
        # `unique` has a size that depends on values, which a CUDA graph cannot hold.
        touched = torch.arange(2 * nodes + groups**2, device=group.device) if count == 1 else own.unique()
        starts = torch.searchsorted(ordered, touched.repeat(len(own), 1))
        return Tile(rows, columns, nodes, own, touched, order, starts)

    return Layout(group, block.flatten(1), possible, groups, tuple(tile(a, b) for a in sides for b in sides))


def layout_of(network: Network, device: torch.device) -> Layout:
    possible = torch.tensor(network.possible, device=device).view(1, 1, -1)
    return grouped(torch.tensor(network.group_of, device=device)[None], possible, len(network.groups))
