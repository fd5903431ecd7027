"""Pre-training examples, drawn on the device from simulated networks.

Each example has its own mix of readings, and its own history of samples: none, few, stale, partial or noisy.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tmsrd.estimation.evidence import Family
from tmsrd.estimation.fit import observe
from tmsrd.estimation.layout import Layout, grouped
from tmsrd.estimation.memory import DEPTH, Samples, log, proportions
from tmsrd.estimation.operators import Dense
from tmsrd.estimation.plus.digest import digest
from tmsrd.estimation.plus.features import Inputs, prepare
from tmsrd.estimation.query import WINDOW, estimate_level
from tmsrd.estimation.sums import Sums, family_rows
from tmsrd.routing import link_shares
from tmsrd.simulator.topology import random_network
from tmsrd.simulator.traffic import Traffic

LENGTH = 8192  # intervals simulated for each network


class Mix(NamedTuple):
    """The kinds of reading that a batch may have, beyond totals and the LR matrix."""

    links: bool = False
    fine: bool = False  # node-to-group readings, and measured pairs


class Pool:
    """Simulated networks of one size. Their groups and links are padded to one shape."""

    def __init__(self, rng: np.random.Generator, nodes: int, count: int, device: torch.device) -> None:
        self.nodes, self.groups, self.device = nodes, nodes if nodes <= 8 else nodes // 4 + 2, device
        self.tm = torch.empty(count, LENGTH, nodes**2, device=device)
        networks, days = [], rng.choice([24, 96, 96, 96, 288, 288, 288, 1440], count)
        for index in range(count):
            datacenter = rng.random() < 0.25
            groups = int(np.clip(round(nodes / rng.lognormal(math.log(4), 0.45)), 2, self.groups))
            groups = nodes if nodes == self.groups and rng.random() < 0.1 else groups
            networks.append(random_network(rng, nodes, groups, self_traffic=rng.random() < 0.5))
            days[index] = rng.choice([1440, 8640]) if datacenter else days[index]
            self.tm[index] = Traffic(rng, networks[-1], LENGTH, device, days[index], datacenter).series().flatten(1)

        def stack(arrays: list[np.ndarray], dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(np.stack(arrays), dtype=dtype, device=device)

        def padded(rows: np.ndarray, *shape: int) -> np.ndarray:
            widths = [(0, wanted - size) for wanted, size in zip(shape, rows.shape, strict=False)]
            return np.pad(rows.astype(np.float32), [*widths, (0, 0)]).reshape(-1, nodes**2)

        def family(kind: Family) -> Tensor:
            def sizes(groups: int) -> list[int]:
                return [{"any": 1, "node": nodes, "group": groups}[scope] for scope in kind]

            rows = [family_rows(each, kind).toarray().reshape(*sizes(len(each.groups)), -1) for each in networks]
            return stack([padded(each, *sizes(self.groups)) for each in rows])

        self.day = stack(list(days))
        self.group = stack([network.group_of for network in networks], torch.int64)
        self.possible = stack([network.possible.reshape(1, -1) for network in networks], torch.bool)
        # In the order of FAMILIES, so that the fit sweeps them as it does in use.
        self.families = [
            family(kind) for kind in (("any", "node"), ("group", "group"), ("node", "any"), ("node", "group"))
        ]
        self.links = stack([padded(link_shares(network).toarray(), 4 * nodes) for network in networks])
        self.coarse = grouped(self.group, self.possible, self.groups).coarse(self.tm)
        self.level = (self.tm.sum(2) / self.possible.sum(2)).clamp_min(1e-6)


def _counted(mean: Tensor) -> Tensor:
    """About a Poisson draw, and several times quicker."""
    return (mean + mean.sqrt() * torch.randn_like(mean) + torch.rand_like(mean)).floor().clamp_min(0)


class Draw:
    """One batch. It uses no value from the device, so that a CUDA graph can hold it."""

    def __init__(self, pool: Pool, batch: int, mix: Mix) -> None:
        self.pool, self.batch, self.mix = pool, batch, mix
        self.which = torch.randint(len(pool.tm), (batch, 1, 1), device=pool.device)
        self.time = torch.randint(LENGTH // 4, LENGTH, (batch, 1, 1), device=pool.device)
        self.layout: Layout = grouped(self._pick(pool.group), self._pick(pool.possible), pool.groups)

    def example(self) -> tuple[Inputs, Tensor]:
        """The network's inputs, and the true matrices [B, 1, P] in levels."""
        truth = self.pool.tm[self.which[:, 0], self.time[:, 0]]
        samples, elapsed = self._samples()
        coarse = self._coarse()
        sums, readings = self._readings(truth, coarse[:, :1])
        pairs = self._pairs(truth) if self.mix.fine else None
        before = (
            self.pool.level[self.which, self.time - elapsed] * (~samples.share.isnan()).flatten(1).any(1)[:, None, None]
        )
        level = estimate_level(sums, readings, pairs, proportions(samples), self.layout.possible, before)
        seen = observe(sums, readings, pairs, self.layout.possible, level)
        day = self.pool.day[self.which]
        return prepare(
            self.layout, seen, coarse / level, digest(samples, self.layout), elapsed.float(), day
        ), truth / level

    def _pick(self, table: Tensor) -> Tensor:
        return table[self.which.flatten()]

    def _uniform(self, rows: int = 1, columns: int = 1) -> Tensor:
        return torch.rand(self.batch, rows, columns, device=self.pool.device)

    def _chance(self, odds: float) -> Tensor:
        return self._uniform() < odds

    def _between(self, low: float, high: float) -> Tensor:
        return low * (math.log(high / low) * self._uniform()).exp()

    def _samples(self) -> tuple[Samples, Tensor]:
        pool, nodes = self.pool, self.pool.nodes
        slot = torch.arange(DEPTH, device=pool.device)[:, None]
        spacing = torch.where(self._chance(0.6), self._between(10, 70), self._between(0.7, 400)).round()
        stale = torch.where(self._chance(0.5), self._between(30, LENGTH), self._uniform() * LENGTH)
        elapsed = torch.where(self._chance(0.3), stale, self._uniform() * spacing).ceil()
        elapsed = torch.minimum(elapsed.clamp_min(1), (0.85 * self.time).floor()).long()
        thinned = torch.maximum(spacing, 7 * pool.day[self.which] / (DEPTH // 2) * self._chance(0.4)).round()
        gaps = torch.where(slot < DEPTH // 2, spacing, thinned)
        gaps = torch.where(self._chance(0.2), (gaps * 2 * self._uniform(DEPTH)).ceil(), gaps)
        in_turn = (self._uniform(1, nodes) * spacing).floor() * self._chance(0.1)
        age = gaps.cumsum(1) - gaps[:, :1] + in_turn  # [B, K, N], for each row
        count = torch.where(self._chance(0.2), self._between(0.7, 24).round(), DEPTH) * ~self._chance(0.17)
        unsampled = self._uniform(1, nodes) < 0.9 * self._uniform() * self._chance(0.1)
        when = self.time - elapsed - age.long()
        absent = ((when < 0) | (slot >= count) | unsampled).repeat_interleave(nodes, 2)
        inside = self.layout.block[:, None] % (pool.groups + 1) == 0
        absent = absent | (inside & self._chance(0.03)) | ~self.layout.possible
        when = when.clamp_min(0).repeat_interleave(nodes, 2)
        level = pool.level[self.which, when]
        share = pool.tm[self.which, when, torch.arange(nodes**2, device=pool.device)] / level
        packet = self._between(1e-4, 0.05)
        share = torch.where(self._chance(0.12), _counted(share / packet) * packet, share)
        cell = self.layout.per_pair(torch.arange(pool.coarse.shape[2], device=pool.device).expand(self.batch, 1, -1))
        context = log(pool.coarse[self.which[..., None], when[:, :, None], cell] / level[:, :, None])
        age = age.repeat_interleave(nodes, 2)
        return Samples(share.masked_fill(absent, torch.nan), age.masked_fill(absent, torch.nan), context), elapsed

    def _coarse(self) -> Tensor:
        """[B, 1 + WINDOW, 2 * N + G * G], as read."""
        lag = torch.arange(1 + WINDOW, device=self.pool.device)
        exact = self.pool.coarse[self.which[:, 0], self.time[:, 0] - lag]
        self.noise = self._between(0.004, 0.08) * self._chance(0.2)
        self.lost = self._between(0.01, 0.3) * self._chance(0.2)
        kind, width = self._uniform(), exact.shape[2]
        no_totals, no_blocks = (0.1, 0.55) if self.mix.links else (0.27, 0.85)
        column = torch.arange(width, device=self.pool.device)
        absent = torch.where(column < 2 * self.pool.nodes, kind < no_totals, kind > no_blocks)
        absent = absent | ((column >= 2 * self.pool.nodes) & self._chance(0.04 * self.mix.links))
        absent = absent | (self._uniform(1, width) < 0.6 * self._uniform() * self._chance(0.06))
        started = torch.where(self._chance(0.1), self._between(0.5, WINDOW), WINDOW)
        return self._as_read(exact).masked_fill(absent | (lag[:, None] > started), torch.nan)

    def _as_read(self, exact: Tensor) -> Tensor:
        noisy = exact * (self.noise * torch.randn_like(exact)).exp()
        return noisy.masked_fill(torch.rand_like(exact) < self.lost, torch.nan)

    def _readings(self, truth: Tensor, coarse: Tensor) -> tuple[Sums, Tensor]:
        rows, columns, blocks = self.layout.split(coarse)
        families = [Dense(self._pick(table)) for table in self.pool.families[: 3 + self.mix.fine]]
        parts, matrices = [columns, blocks, rows], list(families)
        if self.mix.fine:
            unread = self._uniform(1, self.pool.nodes) < 1.5 * self._uniform() - 0.25
            read = self._as_read(families[3].add(truth))
            parts.append(read.masked_fill(unread.repeat_interleave(self.pool.groups, 2), torch.nan))
        if self.mix.links:
            matrices.append(Dense(self._pick(self.pool.links)))
            unread = self._uniform(1, self.pool.links.shape[1]) < self._uniform() * self._chance(0.1)
            parts.append(self._as_read(matrices[-1].add(truth)).masked_fill(unread, torch.nan))
        whole, values = Dense(torch.cat([matrix.entries for matrix in matrices], 1)), torch.cat(parts, 2)
        values = values.masked_fill(whole.entries.sum(2)[:, None] == 0, torch.nan)  # the padding
        sums = Sums(whole, tuple(families), self.pool.links.shape[1] * self.mix.links)
        return sums, torch.cat([values, torch.zeros_like(values)], 1)

    def _pairs(self, truth: Tensor) -> Tensor:
        nodes = self.pool.nodes
        rows = (self._uniform(1, nodes) < 0.7 * self._uniform() * self._chance(0.4)).repeat_interleave(nodes, 2)
        measured = rows | (self._uniform(1, nodes**2) < self._between(0.01, 0.3) * self._chance(0.2))
        packet = self._between(1e-4, 0.05) * self.pool.level[self.which, self.time]
        packets = _counted(truth / packet)
        sampled = torch.cat([packets, packets.clamp_min(1).sqrt()], 1) * packet
        pairs = torch.where(self._chance(0.5), sampled, torch.cat([truth, torch.zeros_like(truth)], 1))
        return pairs.masked_fill(~(measured & self.layout.possible), torch.nan)
