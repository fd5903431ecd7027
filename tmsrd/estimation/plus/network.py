"""The EDTMSR+ network. Its weights don't depend on the number of nodes, their order or their groups.

It keeps EDTMSR's trunk of four residual blocks of 64 features. Neighbouring cells of a traffic matrix have nothing
to do with each other, so in place of a 3x3 window each pair sees its reverse, and its row, column and block.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tmsrd.estimation.fit import DISPERSION, Effort, fit
from tmsrd.estimation.layout import Layout
from tmsrd.estimation.memory import log
from tmsrd.estimation.plus.features import FEATURES, PRIORS, Inputs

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


class Pools(NamedTuple):
    """Each pair's part in the traffic-weighted means of its row, column, block and matrix."""

    row: Tensor  # [B, N, 1, N]
    column: Tensor  # [B, N, N, 1]
    block: Tensor  # [B * P, 1]
    matrix: Tensor  # [B, 1, N], each row's part
    block_index: Tensor  # [B * P]
    blocks: int


def pools(layout: Layout, x: Tensor) -> Pools:
    batch, nodes, x = len(x), layout.nodes, x.detach() + 1e-3
    sums = layout.coarse(x)
    row, column, block = (x / layout.per_pair(sums)[:, 0]).unbind(1)
    index = layout.block + layout.blocks * torch.arange(batch, device=x.device)[:, None]
    rows = layout.split(sums)[0]
    return Pools(
        row.view(batch, nodes, 1, nodes),
        column.view(batch, nodes, nodes, 1),
        block.reshape(-1, 1),
        rows / rows.sum(2, keepdim=True),
        index.flatten(),
        batch * layout.blocks,
    )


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

    def forward(self, h: Tensor, part: Pools) -> Tensor:
        """[B, N, N, WIDTH] to the same."""
        z = self.norm(h)
        flat = z.view(-1, WIDTH)
        rows = part.row @ z  # [B, N, 1, WIDTH]
        columns = (part.column * z).sum(1, keepdim=True)
        blocks = flat.new_zeros(part.blocks, WIDTH).index_add_(0, part.block_index, part.block * flat)
        mixed = self.cell(z)
        mixed += self.mirror(z).transpose(1, 2)
        mixed += self.row(rows) + self.matrix(part.matrix @ rows[:, :, 0])[:, None]
        mixed += self.column(columns)
        mixed += self.block(blocks).index_select(0, part.block_index).view_as(z)
        return h + self.out(self.activation(mixed))  # type: ignore[no-any-return]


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
        square = (len(base), layout.nodes, layout.nodes, -1)
        trunk = torch.autocast(base.device.type, torch.bfloat16, enabled=bf16, cache_enabled=False)

        def through(blocks: nn.Module, h: Tensor, x: Tensor) -> Tensor:
            part, h = pools(layout, x), h.view(square)
            with trunk:
                for block in blocks.children():
                    h = block(h, part)
            return h.flatten(1, 2)

        with trunk:
            h = self.embed(features.mT)
        h = through(self.blocks[:2], h.float(), base)
        mix, correction, first_variance = self.draft(h).mT.split([PRIORS, 1, 1], 1)
        chosen = (mix.softmax(1) * features[:, :PRIORS]).sum(1, keepdim=True)
        guess = (log(base) + chosen + _bounded(correction)).exp()
        draft = fit(guess, seen, DISPERSION * _bounded(first_variance).exp(), FIRST_FIT)

        h = through(self.blocks[2:], h + self.feedback(_changes(draft, guess, base)), draft)
        undo, correction, variance = self.final(h).mT.split(1, 1)
        guess = (log(draft) + undo.tanh() * (log(guess) - log(draft)) + _bounded(correction)).exp()
        x = fit(guess, seen, DISPERSION * _bounded(first_variance + variance).exp(), LAST_FIT)

        reach = _bounded(self.band(torch.cat([h, _changes(x, guess, base).detach()], 2)).mT).exp()
        return Output(draft, x, reach[:, :1], reach[:, 1:])


def _head(outputs: int) -> nn.Sequential:
    """It starts at zero, so that training starts from the even mix of the priors."""
    last = nn.Linear(WIDTH, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.LayerNorm(WIDTH), last)


def _bounded(logs: Tensor) -> Tensor:
    return 5 * (logs / 5).tanh()


def _changes(x: Tensor, guess: Tensor, base: Tensor) -> Tensor:
    """[B, P, 4]: what a fit did."""
    moved = (4 * (log(x) - log(guess))).asinh()
    return torch.cat([moved, moved.abs(), (log(x) - log(base)).asinh(), log(x) / 3], 1).mT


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
