"""What the estimators know of the past, and the batches of intervals that they are asked about."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tmsrd.estimation.evidence import Evidence
from tmsrd.estimation.fit import TINY, Observed, observe
from tmsrd.estimation.layout import Layout, layout_of
from tmsrd.estimation.memory import Samples, add_sample, no_samples, proportions, spread
from tmsrd.estimation.sums import Sums, build_sums
from tmsrd.network import Network

WINDOW = 96  # past intervals whose coarse sums an estimator sees
MISROUTED = 0.15  # of the link loads; framing overhead and counter noise stay well below this
ABSURD = 20  # a sample this many times above the recent level is taken for a corrupt frame


@dataclass(frozen=True, eq=False)
class Memory:
    """The samples up to some moment. It never changes, so what follows from it is worked out once."""

    samples: Samples
    newest: int | None = None  # the start of the last sample
    level: float = 0.0  # its mean pair in bit/s

    @cached_property
    def proportions(self) -> Tensor:
        return proportions(self.samples)

    @cached_property
    def spread(self) -> Tensor:
        return spread(self.samples)

    @cached_property
    def sampled(self) -> NDArray[np.bool_]:
        """[P]: the pairs that have a sample."""
        return ~np.isnan(self.age)

    @cached_property
    def age(self) -> NDArray[np.float64]:
        """[P]: how many intervals each pair's last sample came before the newest."""
        return self.samples.age[0, 0].double().cpu().numpy()

    def without(self, pairs: Tensor) -> "Memory":
        """As if those `pairs` [P] had never been sampled."""
        return replace(self, samples=Samples(*(part.masked_fill(pairs, torch.nan) for part in self.samples)))


@dataclass(frozen=True, eq=False)
class Query:
    """B intervals to estimate."""

    layout: Layout
    seen: Observed
    coarse: (
        Tensor  # [B, 1 + WINDOW, 2 * N + G * G] in levels: this interval's sums, then the earlier ones; NaN is unknown
    )
    memory: Memory
    elapsed: Tensor  # [B, 1, 1], intervals since the newest sample
    interval_s: int


@dataclass(frozen=True)
class Prediction:
    """Fitted matrices in levels, and how far their 90% bands reach before calibration, in logs. All are [B, 1, P]."""

    x: Tensor
    below: Tensor
    above: Tensor


class Estimator(Protocol):
    def __call__(self, query: Query) -> Prediction: ...


def estimate_level(
    sums: Sums, readings: Tensor, pairs: Tensor | None, shares: Tensor, possible: Tensor, before: Tensor
) -> Tensor:
    """[B, 1, 1]: the mean pair that the readings imply, given the known `shares` and the level `before`, if above 0."""

    def total(x: Tensor) -> Tensor:
        return x.nansum(-1, keepdim=True)

    shares = (shares.nan_to_num(1.0) + 1e-3) * possible
    shares = shares * total(possible) / total(shares)
    present = ~readings[:, :1].isnan()
    read, expected = total(readings[:, :1]), total(sums.whole.add(shares) * present)
    covered = sums.whole.spread(present.float()) > 0
    if pairs is not None:
        measured = ~pairs[:, :1].isnan()
        read, expected, covered = read + total(pairs[:, :1]), expected + total(shares * measured), covered | measured
    # Readings of a small part of the traffic say little about the rest.
    part = total(shares * covered) / total(shares)
    trust = torch.where(before > 0, part / (part + 0.1 * (1 - part)), 1)
    return (trust * read / (expected + TINY) + (1 - trust) * before).clamp_min(1e-6)


class History:
    """Takes in intervals in time order, and frames queries that use nothing later than their own intervals."""

    def __init__(self, network: Network, interval_s: int, device: torch.device) -> None:
        self.network, self.interval_s, self.device = network, interval_s, device
        self.layout = layout_of(network, device)
        self.memory = Memory(no_samples(len(network.nodes) ** 2, device))
        self.routing_holds = True
        self._coarse: dict[int, NDArray[np.float32]] = {}
        self._sample_levels: deque[float] = deque(maxlen=7)

    def query(self, batch: Sequence[Evidence], memory: Memory | None = None) -> Query:
        """`batch` has one kind of evidence, and each interval before its last must have been noted."""
        memory = memory or self.memory
        sums, readings, pairs, level = self._tensors(batch, memory)
        starts = np.array([evidence.start for evidence in batch])
        wanted, slots = np.unique(starts[:, None] - self.interval_s * np.arange(1, WINDOW + 1), return_inverse=True)
        unknown = np.full_like(batch[0].coarse, np.nan)
        table = [*(evidence.coarse for evidence in batch), *(self._coarse.get(at, unknown) for at in wanted.tolist())]
        index = np.column_stack([np.arange(len(batch)), len(batch) + slots.reshape(len(batch), -1)])
        coarse = self._tensor(table)[torch.from_numpy(index).to(self.device)] / level
        elapsed = (starts - (starts if memory.newest is None else memory.newest)) // self.interval_s
        seen = observe(sums, readings, pairs, self.layout.possible, level)
        return Query(self.layout, seen, coarse, memory, self._tensor(elapsed).view(-1, 1, 1), self.interval_s)

    def note(self, batch: Sequence[Evidence]) -> None:
        """Keep the coarse sums of these intervals, and forget those that no query from here on can see."""
        self._coarse.update((evidence.start, evidence.coarse) for evidence in batch)
        while (oldest := next(iter(self._coarse))) < batch[0].start - WINDOW * self.interval_s:
            del self._coarse[oldest]

    def replay(self, intervals: Iterable[Evidence]) -> Iterator[tuple[Evidence, float]]:
        """Take intervals in. Each usable sample is yielded with its level, and learnt only when the caller resumes."""
        for evidence in intervals:
            self.note([evidence])
            if evidence.has_pairs and (level := self._admit(evidence)):
                self._check_routing(evidence)
                yield evidence, level
                self._learn(evidence, level)

    def _check_routing(self, sample: Evidence) -> None:
        """A whole sample shows what each link should carry, and so whether the configured routing is the real one."""
        pairs, read = sample.pairs[0][self.network.possible.ravel()], ~np.isnan(sample.link[0])
        if read.any() and not np.isnan(pairs).any():
            links = build_sums(self.network, (), sample.down, self.device).whole
            routed = links.add(self._tensor(np.nan_to_num(sample.pairs[None, :1]))).cpu().numpy()[0, 0, read]
            loads = sample.link[0, read]
            self.routing_holds = bool(np.abs(routed - loads).sum() <= MISROUTED * loads.sum())

    def _admit(self, evidence: Evidence) -> float | None:
        """The level of an interval's fine sample, or None if it is empty or absurd and should teach nothing."""
        level = float(self._tensors([evidence], self.memory)[3])
        if level <= 1e-6 or (np.nansum(evidence.pairs[0]) == 0 and not evidence.has_sums):
            return None
        usual = np.median(self._sample_levels) if len(self._sample_levels) > 1 else np.inf
        self._sample_levels.append(level)  # a lasting rise soon becomes the median, and is then accepted
        return level if level <= ABSURD * usual else None

    def _learn(self, evidence: Evidence, level: float) -> None:
        share, coarse = self._tensor(evidence.pairs[0] / level), self._tensor(evidence.coarse / level)
        elapsed = 0 if self.memory.newest is None else (evidence.start - self.memory.newest) // self.interval_s
        samples = add_sample(self.memory.samples, share, coarse, self.layout, elapsed, self.interval_s)
        self.memory = Memory(samples, evidence.start, level)

    def _tensors(self, batch: Sequence[Evidence], memory: Memory) -> tuple[Sums, Tensor, Tensor | None, Tensor]:
        first = batch[0]
        sums = build_sums(self.network, *first.kinds, self.device)
        readings = self._tensor([evidence.sums() for evidence in batch])
        pairs = self._tensor([evidence.pairs for evidence in batch]) if first.has_pairs else None
        before = self._tensor([memory.level])
        return (
            sums,
            readings,
            pairs,
            estimate_level(sums, readings, pairs, memory.proportions, self.layout.possible, before),
        )

    def _tensor(self, values: object) -> Tensor:
        return torch.from_numpy(np.asarray(values, np.float32)).to(self.device)
