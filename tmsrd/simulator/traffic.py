"""Simulated traffic. Each network draws its own settings from wide ranges, so that together they span real ones."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tmsrd.network import Network
from tmsrd.simulator.topology import random_network

MEAN_PAIR_BPS = 1e8


def simulate(seed: int, nodes: int, intervals: int) -> tuple[Network, NDArray[np.float32]]:
    """A backbone with groups of about four nodes, and its traffic [T, N, N] in bit/s at 96 intervals a day."""
    rng = np.random.default_rng(seed)
    network = random_network(rng, nodes, max(1, round(nodes / 4)))
    traffic = Traffic(rng, network, max(intervals, 256), torch.device("cpu"), day=96, datacenter=False)
    return network, (traffic.series()[:intervals] * MEAN_PAIR_BPS).numpy()


class Traffic:
    """One network's traffic. Inside, time is the last axis."""

    def __init__(
        self, rng: np.random.Generator, network: Network, length: int, device: torch.device, day: int, datacenter: bool
    ) -> None:
        self.rng, self.network, self.length, self.device = rng, network, length, device
        self.day, self.datacenter, self.nodes = day, datacenter, len(network.nodes)
        self.unrest = self._between(0.35, 1.15)  # scales every kind of change
        self.generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))

    def series(self) -> Tensor:
        """[T, N, N], with a mean pair of about one."""
        size = self._sizes()
        x = size[..., None] * (self._cycles() + self._noise(size) + self._shifts(size)).clamp_max(5).exp()
        x = x + self._mice(size)
        x = self._exit_changes(x + self._bursts(size)) * self._outages()
        if self.rng.random() < 0.4:  # the smallest rates go unseen, as with packet sampling
            x = x * (x > self._between(1e-5, 1e-2))
        x = x * torch.tensor(self.network.possible, device=self.device)[..., None]
        return (x / x.mean((0, 1)).median().clamp_min(1e-9)).permute(2, 0, 1).contiguous()

    def _between(self, low: float, high: float) -> float:
        """Uniform in logs."""
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def _mirrored(self, draw: Tensor) -> Tensor:
        """Correlate each pair with its reverse, keeping the variance."""
        mix = self.rng.uniform(0, 0.6)
        return (draw + mix * draw.transpose(0, 1)) / math.sqrt(1 + mix**2)

    def _sizes(self) -> Tensor:
        """[N, N]: gravity times an affinity, with some pairs silent."""
        rng, nodes = self.rng, self.nodes
        skew, affinity = rng.uniform(0.3, 1.9), rng.uniform(0.25, 1.9)
        if self.datacenter:
            skew, affinity = rng.uniform(0.1, 1.0), self._between(0.1, 1.0)
        sends, alike = self._normal(nodes), rng.uniform(0.3, 1)
        receives = alike * sends + math.sqrt(1 - alike**2) * self._normal(nodes)
        logs = skew * (sends[:, None].clamp_max(1.8) + rng.uniform(0.6, 1.1) * receives.clamp_max(1.8))
        taste = self._mirrored(self._normal(nodes, nodes))
        calm = torch.exp(-rng.uniform(0, 0.3) * logs / skew).clamp(0.4, 1.6)  # large nodes are closer to gravity
        logs = logs + affinity * calm * (taste - rng.uniform(0, 0.25) * taste.square())
        group = torch.tensor(self.network.group_of, device=self.device)
        logs = logs + affinity * rng.normal(0.15, 0.4) * (group[:, None] == group)
        logs = logs + rng.normal(-0.5, 1.5) * torch.eye(nodes, device=self.device)
        size = logs.exp()
        if not self.datacenter and rng.random() < 0.6:
            odds = logs + 2 * self._normal(nodes, nodes)
            size = size * (odds > odds.quantile(rng.uniform(0, 0.3)))
        return size / (size * torch.tensor(self.network.possible, device=self.device)).mean().clamp_min(1e-9)

    def _cycles(self) -> Tensor:
        """[N, N, T] in logs: days and weekends, stronger and earlier for some nodes and pairs than for others."""
        rng, nodes = self.rng, self.nodes

        def per_pair(scale: float) -> Tensor:
            return scale * (self._normal(nodes, 1, 1) + self._normal(1, nodes, 1) + self._normal(nodes, nodes, 1))

        days = torch.arange(self.length, device=self.device) / self.day + rng.uniform(0, 7)
        angle = 2 * math.pi * days + per_pair(rng.uniform(0.05, 0.6))
        weekend = torch.sigmoid(8 * (torch.cos(2 * math.pi * days / 7) - 0.62))
        shape = angle.sin() + rng.uniform(0, 0.35) * (2 * angle + 1).sin() - rng.uniform(0, 1.5) * weekend
        swing = self._between(0.01, 0.4) if self.datacenter else rng.uniform(0.05, 0.6)
        return swing * (1 + per_pair(rng.uniform(0.05, 0.5))) * shape

    def _wander(self, strength: list[Tensor], memory: list[float], *shape: int) -> Tensor:
        """[*shape, T]: a sum of AR(1) processes with those deviations and time constants, drawn as one spectrum."""
        cosine = torch.cos(2 * math.pi * torch.fft.rfftfreq(self.length, device=self.device, dtype=torch.float64))
        power = torch.zeros(1, device=self.device)
        for deviation, constant in zip(strength, memory, strict=True):
            keep = math.exp(-1 / constant)
            density = (1 - keep**2) / (1 - 2 * keep * cosine + keep**2)
            power = power + deviation.square() * (density / density.mean()).float()
        return torch.fft.irfft(torch.fft.rfft(self._normal(*shape, self.length)) * power.sqrt(), self.length)  # type: ignore[no-any-return]

    def _noise(self, size: Tensor) -> Tensor:
        """[N, N, T] in logs: noise at four time scales, on pairs, rows and columns, and stronger for small pairs."""
        rng, nodes = self.rng, self.nodes
        memory = [self._between(0.2, 1), self._between(2, 15), self._between(25, 200), self._between(600, 5000)]
        scales = [
            self._between(0.04, 0.3),
            self._between(0.05, 0.35),
            self._between(0.05, 0.4),
            self._between(0.05, 0.6),
        ]
        if self.datacenter:
            slow = self._between(0.005, 0.3)
            scales = [self._between(0.08, 0.6), *(slow * self._between(0.3, 1) for _ in range(3))]
        small = self.unrest * (size + 1e-3).pow(-rng.uniform(0.05, 0.38)).clamp_max(6)[..., None]
        vary = rng.uniform(0.05, 0.3) if self.datacenter else rng.uniform(0.1, 0.6)
        temper = small * (vary * self._normal(nodes, nodes, 1)).exp()
        strength = [(s * temper * (0.7 * vary * self._normal(nodes, nodes, 1)).exp()).clamp_max(1.3) for s in scales]
        noise = self._wander(strength, memory, nodes, nodes)
        mix = rng.uniform(0, 0.5) * torch.minimum(temper / temper.transpose(0, 1), torch.ones_like(temper))
        noise = noise + mix * noise.transpose(0, 1)
        # Calm and restless spells, and rises that are sharper than falls.
        mood = self._wander([torch.full_like(temper, rng.uniform(0, 0.5))], [self._between(10, 1000)], nodes, nodes)
        fast = self._wander(strength[:2], memory[:2], nodes, nodes) * mood.exp()
        noise = noise + 0.6 * (fast + rng.uniform(0, 0.5) * fast.abs()).clamp(-3, 3)
        for shape in ((nodes, 1), (1, nodes)):
            shared = self.unrest * self._between(0.03, 1.2) * (0.5 * self._normal(*shape, 1)).exp()
            drift = self._wander([s * shared * self._between(0.5, 1.5) for s in scales], memory, *shape)
            noise = noise + drift + rng.uniform(0, 0.5) * drift.transpose(0, 1)  # a busy node is busy both ways
        return noise

    def _mice(self, size: Tensor) -> Tensor:
        """[N, N, T]: single short flows, which are lost in a large pair and make a small one jump."""
        flows = (self.rng.uniform(0.8, 1.8) * self._normal(*size.shape, self.length)).exp()
        return self._between(0.002, 0.05) * size.sqrt()[..., None] * flows

    def _pulses(self, odds: Tensor, count: float, height: Callable[[Tensor], Tensor], lasting: Tensor) -> Tensor:
        """[*odds.shape, T]: about `count` pulses, on series picked by `odds`, of typical length `lasting`."""
        number = int(self.rng.poisson(count))
        steps = torch.zeros(odds.numel(), self.length + 1, device=self.device, dtype=torch.float64)
        if number:
            series = torch.multinomial(odds.flatten() + 1e-12, number, replacement=True, generator=self.generator)
            start = (self._uniform(number) * self.length).long().clamp_max(self.length - 1)
            length = lasting.expand_as(odds).flatten()[series] * (1.2 * self._normal(number)).exp()
            rise = height(series).double() * length.clamp_max(1)  # a short pulse is averaged over its interval
            steps.index_put_((series, start), rise, accumulate=True)
            steps.index_put_((series, (start + length.ceil().long()).clamp_max(self.length)), -rise, accumulate=True)
        return steps.cumsum(1)[:, :-1].float().view(*odds.shape, -1)

    def _bursts(self, size: Tensor) -> Tensor:
        """[N, N, T]: bulk transfers. Each pair has its own habit of them, and its own usual rate and length."""
        rng, nodes = self.rng, self.nodes
        total = torch.zeros(1, 1, 1, device=self.device)
        for typical in (self._between(0.7, 4), self._between(4, 150)):
            if rng.random() < (0.6 if self.datacenter else 0.1):
                continue
            odds = size.pow(rng.uniform(0.1, 0.6)) * (rng.uniform(0.7, 2.2) * self._normal(nodes, nodes)).exp()
            rate = (size + 1e-3).pow(rng.uniform(0.1, 0.7)) * (0.8 * self._normal(nodes, nodes)).exp()
            rate, vary = rate.flatten() * self._between(0.4, 4), rng.uniform(0.3, 1.3)
            busy = self.unrest * self._between(0.002, 0.06)  # the share of pairs that are in a burst at a time
            pulses = self._pulses(
                odds,
                busy * nodes**2 * self.length / (2 * typical),
                lambda series, rate=rate, vary=vary: rate[series] * (vary * self._normal(len(series))).exp(),  # type: ignore[misc]
                typical * (0.7 * self._normal(nodes, nodes)).exp(),
            )
            total = total + pulses.clamp(0, 0.5 * nodes**2)
        flutter = self._wander([torch.tensor(rng.uniform(0.05, 0.5))], [self._between(0.5, 10)], nodes, nodes)
        total = total * flutter.exp()
        return total + 0.025 * total.transpose(0, 1) * (size > 0)[..., None]  # acknowledgements

    def _shifts(self, size: Tensor) -> Tensor:
        """[N, N, T] in logs: lasting changes of level, of pairs, rows and columns."""
        total = torch.zeros(1, 1, 1, device=self.device)
        for shape, jump in ((size.shape, 1.0), ((self.nodes, 1), 0.5), ((1, self.nodes), 0.5)):
            odds, deviation = self._normal(*shape).exp(), jump * self._between(0.3, 1.2) / (1 + self.datacenter)
            lasting = self._between(50, 3000)
            total = total + self._pulses(
                odds,
                odds.numel() * self.length / lasting * self._between(0.01, 0.3) / (1 + 3 * self.datacenter),
                lambda series, deviation=deviation: deviation * self._normal(len(series)),  # type: ignore[misc]
                torch.full_like(odds, lasting),
            )
        return total.clamp(-4, 2.5)

    def _exit_changes(self, x: Tensor) -> Tensor:
        """Routing changes that move part of a node's traffic, in or out, to another node for a while."""
        for _ in range(0 if self.datacenter else self.rng.poisson(self.length / 1500)):
            side = x if self.rng.random() < 0.5 else x.transpose(0, 1)
            (old, new), start = self.rng.choice(self.nodes, 2, replace=False), self.rng.integers(self.length)
            spell = slice(start, start + round(self._between(5, 4000)))
            moved = side[old, :, spell] * (self.rng.uniform(0.2, 1.5) * self._uniform(self.nodes, 1)).clamp_max(1)
            side[new, :, spell] += moved
            side[old, :, spell] -= moved
        return x

    def _outages(self) -> Tensor:
        """[N, N, T]: zero while a node sends nothing."""
        odds = self._normal(self.nodes, 1).exp()
        count = self.nodes * self.length * self._between(1e-6, 1e-4)
        return self._pulses(odds, count, torch.ones_like, torch.full_like(odds, 10)) < 0.5
