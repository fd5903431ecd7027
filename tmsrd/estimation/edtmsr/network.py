"""The network of Pappone, Sacco and Esposito, section IV-A."""

import torch
from torch import Tensor, nn

FEATURES = 64
BLOCKS = 4


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel_size=3, padding=1)


def _normalised() -> list[nn.Module]:
    return [nn.Conv2d(FEATURES, FEATURES, kernel_size=3, padding=1, bias=False), nn.BatchNorm2d(FEATURES)]


class Edtmsr(nn.Module):
    def __init__(self, scale: int, blocks: int = BLOCKS) -> None:
        super().__init__()
        self.scale = scale
        self.head = nn.Sequential(_convolution(1, FEATURES), nn.PReLU())
        self.blocks = nn.ModuleList(nn.Sequential(*_normalised(), nn.PReLU(), *_normalised()) for _ in range(blocks))
        self.merge = nn.Sequential(*_normalised())
        self.upsample = nn.Sequential(_convolution(FEATURES, scale**2), nn.PixelShuffle(scale))

    def forward(self, low: Tensor) -> Tensor:
        """[B, 1, G, G] to [B, 1, G * scale, G * scale]."""
        h = first = self.head(low)
        for block in self.blocks:
            h = h + block(h)
        return self.upsample(first + self.merge(h))  # type: ignore[no-any-return]

    @torch.no_grad()
    def start_from(self, other: "Edtmsr") -> None:
        """Take all but the upsampling layer from a network of another scale."""
        trunk = {name: tensor for name, tensor in other.state_dict().items() if not name.startswith("upsample")}
        self.load_state_dict(trunk, strict=False)
