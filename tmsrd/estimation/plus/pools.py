"""Carries features from pairs to their row, column and block, and back.

`embedding_bag` does either in one pass, as a sum of picked rows with no copy of them.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tmsrd.estimation.layout import Layout


class Pools:
    """Features of pairs are [B * p, W] for each tile, and those of the coarse cells are [B, 2 * N + G * G, W]."""

    def __init__(self, layout: Layout, batch: int) -> None:
        self.layout, self.batch, self._cells = layout, batch, sum(layout.sizes)
        example = torch.arange(batch, device=layout.group.device)[:, None]
        self._members, self._starts, self._homes = [], [], []
        for tile in layout.tiles:
            pairs = tile.cells.shape[2]
            self._members.append((tile.order.int() % pairs + pairs * example.int()).flatten())
            self._starts.append((tile.starts + 3 * pairs * example).flatten().int())
            self._homes.append((tile.cells + self._cells * example[:, None]).mT.reshape(-1, 3).contiguous().int())

    def weigh_by(self, x: Tensor) -> None:
        """From now on, weight the means by this traffic [B, 1, P]."""
        x = x.detach() + 1e-3
        sums = self.layout.coarse(x)
        rows = self.layout.split(sums)[0]
        self.row_shares = rows / rows.sum(2, keepdim=True)  # [B, 1, N]
        self._weights = [
            (tile.of(x) / tile.per_pair(sums)[:, 0]).flatten(1).gather(1, tile.order.expand(self.batch, -1)).flatten()
            for tile in self.layout.tiles
        ]

    def means(self, z: list[Tensor]) -> Tensor:
        parts = (
            embedding_bag(members, own, starts, mode="sum", per_sample_weights=weights).view(
                self.batch, -1, own.shape[1]
            )
            for own, members, starts, weights in zip(z, self._members, self._starts, self._weights, strict=True)
        )
        if len(z) == 1:
            return next(parts)
        means = z[0].new_zeros(self.batch, self._cells, z[0].shape[1])
        for tile, part in zip(self.layout.tiles, parts, strict=True):
            for mean, own in zip(means, part, strict=True):
                mean.index_add_(0, tile.touched, own)
        return means

    def spread(self, cells: Tensor, tile: int) -> Tensor:
        """For each pair of a tile, the sum of its row's, its column's and its block's features."""
        return embedding_bag(self._homes[tile], cells.flatten(0, 1), mode="sum")

    def reversed(self, z: list[Tensor], tile: int) -> Tensor:
        """For each pair of a tile, the features of its reverse."""
        own = z[self.layout.mirror(tile)]
        square = own.view(self.batch, len(self.layout.tiles[tile].columns), -1, own.shape[1])
        return square.transpose(1, 2).reshape(own.shape)
