"""What the estimators know of the past."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tmsrd.estimation.attendance import Attendance, Turnout
from tmsrd.estimation.device import CPU
from tmsrd.estimation.evidence import Evidence
from tmsrd.estimation.fit import observe
from tmsrd.estimation.layout import layout_of
from tmsrd.estimation.memory import Samples, add_sample, no_samples
from tmsrd.estimation.query import WINDOW, Memory, Query, estimate_level
from tmsrd.estimation.screening import ABSURD, contradicts_its_sums, routing_holds
from tmsrd.estimation.sums import Sums, build_sums, reachable
from tmsrd.network import Network


@dataclass(frozen=True, eq=False)
class Sample:
    """A fine sample that is fit to learn from."""

    evidence: Evidence
    level: float  # its interval's mean pair in bit/s

    @property
    def start(self) -> int:
        return self.evidence.start

    @property
    def bps(self) -> NDArray[np.float64]:
        """[P], NaN where not measured."""
        return np.asarray(self.evidence.pairs[0])


class History:
    """Takes in intervals in time order, and frames queries that use nothing later than their own intervals."""

    def __init__(self, network: Network, interval_s: int, device: torch.device) -> None:
        self.network, self.interval_s, self.device = network, interval_s, device
        self.layout = layout_of(network, device)
        self.memory = Memory(no_samples(network.possible.size, device))
        self.routing_holds = True
        self._attendance = Attendance(network, interval_s)
        self._coarse: dict[int, NDArray[np.float32]] = {}
        self._sample_levels: deque[float] = deque(maxlen=7)
        self._backup = Memory(no_samples(network.possible.size, CPU)), self._sample_levels.copy()

    def query(self, batch: Sequence[Evidence], memory: Memory | None = None) -> Query:
        """`batch` has one kind of evidence, and each interval before its last must have been noted."""
        memory = memory or self.memory
        sums, readings, pairs, possible, level = self._tensors(batch, memory)
        starts = np.array([evidence.start for evidence in batch])
        coarse = self._tensor(np.concatenate([sums for evidence in batch for sums in self._window(evidence)]))
        coarse = coarse.view(len(batch), 1 + WINDOW, -1) / level
        elapsed = (starts - (starts if memory.newest is None else memory.newest)) // self.interval_s
        seen = observe(sums, readings, pairs, possible, level)
        return Query(self.layout, seen, coarse, memory, self._tensor(elapsed).view(-1, 1, 1), self.interval_s)

    def note(self, batch: Sequence[Evidence]) -> list[Turnout]:
        """Keep these intervals' sums for later queries."""
        self._coarse.update((evidence.start, evidence.coarse) for evidence in batch)
        while (oldest := next(iter(self._coarse))) < batch[0].start - WINDOW * self.interval_s:
            del self._coarse[oldest]
        return [self._attendance.take(evidence) for evidence in batch]

    def replay(self, intervals: Iterable[Evidence]) -> Iterator[Sample]:
        """Take intervals in. Each usable sample is yielded, and learnt only when the caller resumes."""
        for evidence in intervals:
            self.note([evidence])
            yield from self.learn_from(evidence)

    def learn_from(self, evidence: Evidence) -> Iterator[Sample]:
        """As `replay`, for one interval that has been noted."""
        if evidence.has_pairs and (sample := self._admit(evidence)):
            if (holds := routing_holds(evidence)) is not None:
                self.routing_holds = holds
            yield sample
            self._learn(sample)

    def as_unsampled(self, sample: Sample, assumed: NDArray[np.bool_] | None = None) -> Evidence:
        """The sample's interval with no pairs, and with the sums that other intervals have, or else the `assumed`."""
        sums = sample.evidence.without_pairs(self._attendance.expected(sample.start))
        return sums if sums.has_sums or assumed is None else sample.evidence.without_pairs(assumed)

    def back_up(self) -> None:
        """Keep a copy of the samples on the CPU, since a GPU that has failed can't be read."""
        memory = self._backup[0]
        if memory.newest != self.memory.newest:
            memory = replace(self.memory, samples=Samples(*(part.cpu() for part in self.memory.samples)))
        self._backup = memory, self._sample_levels.copy()

    def restore_on_cpu(self) -> None:
        self.device, (self.memory, self._sample_levels) = CPU, self._backup
        self.layout = layout_of(self.network, CPU)

    def _window(self, evidence: Evidence) -> list[NDArray[np.float32]]:
        """The coarse sums of an interval, and then of those before it."""
        earlier = range(
            evidence.start - self.interval_s, evidence.start - (WINDOW + 1) * self.interval_s, -self.interval_s
        )
        return [evidence.coarse, *map(self._coarse.get, earlier, repeat(np.full_like(evidence.coarse, np.nan)))]

    def _admit(self, evidence: Evidence) -> Sample | None:
        """None for a sample that is empty or corrupt."""
        pairs = evidence.pairs[0][self.network.possible.ravel()]
        is_whole = not np.isnan(pairs).any()
        level = float(pairs.mean() if is_whole else self._tensors([evidence], self.memory)[-1])
        if level <= 1e-6 or (np.nansum(pairs) == 0 and not evidence.has_sums) or contradicts_its_sums(evidence):
            return None
        if len(self._sample_levels) == 1 and self.memory.level > ABSURD * level:
            # The very first sample had nothing to be checked against.
            self.memory = Memory(no_samples(self.network.possible.size, self.device))
        usual = np.median(self._sample_levels) if self._sample_levels else np.inf
        self._sample_levels.append(level)  # a lasting rise soon becomes the median, and is then accepted
        return Sample(evidence, level) if level <= ABSURD * usual else None

    def _learn(self, sample: Sample) -> None:
        share, coarse = (self._tensor(part / sample.level) for part in (sample.bps, sample.evidence.coarse))
        elapsed = 0 if self.memory.newest is None else (sample.start - self.memory.newest) // self.interval_s
        samples = add_sample(self.memory.samples, share, coarse, self.layout, elapsed, self.interval_s)
        self.memory = Memory(samples, sample.start, sample.level)

    def _tensors(self, batch: Sequence[Evidence], memory: Memory) -> tuple[Sums, Tensor, Tensor | None, Tensor, Tensor]:
        first, possible = batch[0], self.layout.possible
        sums = build_sums(self.network, *first.kinds, self.device)
        if first.down:
            possible = possible & reachable(self.network, first.down, self.device)
        readings = self._tensor([evidence.sums() for evidence in batch])
        pairs = self._tensor([evidence.pairs for evidence in batch]) if first.has_pairs else None
        level = estimate_level(sums, readings, pairs, memory.proportions, possible, self._tensor([memory.level]))
        return sums, readings, pairs, possible, level

    def _tensor(self, values: object) -> Tensor:
        return torch.from_numpy(np.asarray(values, np.float32)).to(self.device)
