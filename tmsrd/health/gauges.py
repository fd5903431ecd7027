"""Reads metrics by name, for those who judge them."""

import math
from collections import defaultdict
from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.samples import Sample


class Gauges:
    def __init__(self, families: Iterable[Metric]) -> None:
        self.samples: defaultdict[str, list[Sample]] = defaultdict(list)
        for family in families:
            for sample in family.samples:
                self.samples[sample.name].append(sample)

    def value(self, name: str) -> float:
        """The sum of a metric's series. NaN if it has none, so that any comparison with it is false."""
        return sum(sample.value for sample in samples) if (samples := self.samples[name]) else math.nan

    def by(self, label: str, name: str) -> dict[str, float]:
        sums: defaultdict[str, float] = defaultdict(float)
        for sample in self.samples[name]:
            sums[sample.labels[label]] += sample.value
        return dict(sums)
