"""Lays a matrix out as an image in which every group is a square of one size."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tmsrd.errors import TmsrdError

MAX_SIDE = 4096


class Grid:
    """Each group gets `scale` rows and columns, at least the size of the largest. Smaller groups leave padding."""

    def __init__(self, members: Sequence[Sequence[int]], device: torch.device, scale: int = 1) -> None:
        self.groups, self.scale = len(members), max(scale, *map(len, members))
        self.side = self.groups * self.scale
        if self.side > MAX_SIDE:
            raise TmsrdError(
                f"edtmsr pads every group to the largest, and {self.groups} groups of {self.scale} pass its limit of "
                f"{MAX_SIDE} rows. Make the groups more even, or use edtmsr-plus."
            )
        place = np.empty(sum(map(len, members)), np.int64)
        for group, nodes in enumerate(members):
            place[list(nodes)] = group * self.scale + np.arange(len(nodes))
        self.pixel = torch.tensor((place[:, None] * self.side + place).ravel(), device=device)  # of each pair

    def image(self, pairs: Tensor) -> Tensor:
        """[B, P] to [B, 1, side, side], with NaN as padding."""
        image = pairs.new_full((len(pairs), self.side**2), torch.nan).index_copy_(1, self.pixel, pairs)
        return image.view(-1, 1, self.side, self.side)

    def pairs(self, image: Tensor) -> Tensor:
        """[B, 1, side, side] to [B, P]."""
        return image.flatten(1)[:, self.pixel]

    def low_resolution(self, pairs: Tensor) -> Tensor:
        """[B, P] to [B, 1, G, G]: the paper's equation 7."""
        return self.image(pairs).view(-1, 1, self.groups, self.scale, self.groups, self.scale).nansum((3, 5))
