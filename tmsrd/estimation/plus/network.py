"""The EDTMSR+ network. Its weights don't depend on the number of nodes, their order or their groups.

It keeps EDTMSR's trunk of four residual blocks of 64 features. Neighbouring cells of a traffic matrix have nothing
to do with each other, so in place of a 3x3 window each pair sees its reverse, and its row, column and block.
"""

from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from tmsrd.estimation.fit import DISPERSION, Effort, fit
from tmsrd.estimation.memory import asinh, log
from tmsrd.estimation.plus.features import FEATURES, PRIORS, Inputs
from tmsrd.estimation.plus.pools import Pools

WIDTH = 64
FIRST_FIT = Effort(sweeps=0, steps=2, link_steps=2)
LAST_FIT = Effort(sweeps=0, steps=2, link_steps=4)
BAND = 0.9


class Output(NamedTuple):
    """All are [B, 1, P]."""

    draft: Tensor
    x: Tensor
    below: Tensor
    above: Tensor


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.cell = nn.Linear(WIDTH, WIDTH)
        self.mirror, self.row, self.column, self.block, self.matrix = (
            nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(5)
        )
        self.activation = nn.PReLU()
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, h: list[Tensor], pools: Pools) -> None:
        """Replaces each tile of `h`, which is [B * p, WIDTH]."""
        z = [self.norm(tile) for tile in h]
        rows, columns, blocks = pools.means(z).split_with_sizes(pools.layout.sizes, 1)
        everywhere = linear(pools.row_shares @ rows, self.matrix.weight, self.cell.bias)
        shared = torch.cat([self.row(rows) + everywhere, self.column(columns), self.block(blocks)], 1)
        # Autocast leaves products in place alone.
        cell, mirror, *z = (part.to(shared.dtype) for part in (self.cell.weight.T, self.mirror.weight.T, *z))
        for tile, own in enumerate(z):
            mixed = pools.spread(shared, tile).addmm_(own, cell).addmm_(pools.reversed(z, tile), mirror)
            h[tile] = h[tile] + self.out(self.activation(mixed))


class EdtmsrPlus(nn.Module):
    """Two blocks make a draft and a variance for each pair, and the fit moves each pair by its variance.

    Two more blocks see what the fit did, correct the draft, and the result is fitted again.
    """

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(FEATURES, WIDTH), nn.PReLU(), nn.Linear(WIDTH, WIDTH))
        self.blocks = nn.ModuleList(Block() for _ in range(4))
        self.draft = _head(PRIORS + 2)
        self.feedback = nn.Linear(4, WIDTH)
        self.final = _head(3)
        self.band = nn.Sequential(nn.Linear(WIDTH + 4, 32), nn.PReLU(), nn.Linear(32, 2))

    def forward(self, inputs: Inputs, bf16: bool = False) -> Output:
        layout, seen, base, features = inputs
        pools, batch = Pools(layout, len(base)), len(base)
        trunk = torch.autocast(base.device.type, torch.bfloat16, cache_enabled=False) if bf16 else nullcontext()

        def through(blocks: list[nn.Module], x: Tensor) -> None:
            pools.weigh_by(x)
            with trunk:
                for block in blocks:
                    block(h, pools)

        def read(head: nn.Module, tile: Tensor) -> Tensor:
            return head(tile.view(batch, -1, tile.shape[1])).mT  # type: ignore[no-any-return]

        with trunk:
            h = [self.embed(tile.mT).float().view(-1, WIDTH) for tile in features]
        through(list(self.blocks)[:2], base)
        drafts = [_mixed(read(self.draft, tile), priors) for tile, priors in zip(h, features, strict=True)]
        step, first_variance = layout.join(drafts).split(1, 1)
        guess = (log(base) + step).exp()
        draft = fit(guess, seen, DISPERSION * _bounded(first_variance).exp(), FIRST_FIT)

        changes = _changes(draft, guess, base)
        for index, tile in enumerate(layout.tiles):
            h[index] = h[index] + self.feedback(tile.of(changes).mT).view(-1, WIDTH)
        through(list(self.blocks)[2:], draft)
        undo, correction, variance = layout.join([read(self.final, tile) for tile in h]).split(1, 1)
        guess = (log(draft).lerp(log(guess), undo.tanh()) + _bounded(correction)).exp()
        x = fit(guess, seen, DISPERSION * _bounded(first_variance + variance).exp(), LAST_FIT)

        changes = _changes(x, guess, base).detach()
        with_changes = (
            torch.cat([own, tile.of(changes).mT.flatten(0, 1)], 1) for own, tile in zip(h, layout.tiles, strict=True)
        )
        reach = _bounded(layout.join([read(self.band, tile) for tile in with_changes])).exp()
        return Output(draft, x, reach[:, :1], reach[:, 1:])


def _mixed(outputs: Tensor, features: Tensor) -> Tensor:
    """[B, 2, p]: the draft's step from the base in logs, which is a corrected mix of the priors, and its variance."""
    mix, correction, variance = outputs.contiguous().split_with_sizes([PRIORS, 1, 1], 1)
    chosen = (mix.softmax(1) * features[:, :PRIORS]).sum(1, keepdim=True)
    return torch.cat([chosen + _bounded(correction), variance], 1)


def _head(outputs: int) -> nn.Sequential:
    """It starts at zero, so that training starts from the even mix of the priors."""
    last = nn.Linear(WIDTH, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.LayerNorm(WIDTH), last)


def _bounded(logs: Tensor) -> Tensor:
    return 5 * (logs / 5).tanh()


def _changes(x: Tensor, guess: Tensor, base: Tensor) -> Tensor:
    """[B, 4, P]: what a fit did."""
    logs = log(x)
    moved, from_base = asinh(torch.cat([4 * (logs - log(guess)), logs - log(base)], 1)).split(1, 1)
    return torch.cat([moved, moved.abs(), from_base, logs / 3], 1)


def loss(output: Output, truth: Tensor, scored: Tensor) -> Tensor:
    """NMAE on the `scored` pairs, with a little weight on small pairs and on the bands. Both are [B, 1, P]."""
    total, count = (truth * scored).sum(2) + 1e-6, scored.sum(2).clamp_min(1)

    def error(x: Tensor) -> Tensor:
        nmae = ((x - truth).abs() * scored).sum(2) / total
        in_logs = ((log(x) - log(truth)).abs() * scored).sum(2) / count
        return (nmae + 0.02 * in_logs + 0.02).log()  # so that easy and hard examples weigh alike

    miss = log(truth) - log(output.x.detach())
    # The pinball loss, whose minimum lies at the band's two quantiles.
    pinball = sum(
        (1 - BAND) / 2 * reach + (side * miss - reach).relu() for side, reach in ((-1, output.below), (1, output.above))
    )
    carrying = scored & (truth > 0)
    bands = ((pinball * carrying).sum(2) / carrying.sum(2).clamp_min(1) + 0.01).log()
    return (error(output.x) + 0.2 * error(output.draft) + 0.1 * bands).mean()
