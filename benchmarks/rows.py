"""What a benchmark reports."""

import logging
from dataclasses import dataclass
from importlib import import_module


@dataclass(frozen=True)
class Row:
    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def target(self) -> float | None:
        return self.at_least if self.at_most is None else self.at_most

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return bool(self.value <= self.at_most)
        return None if self.at_least is None else bool(self.value >= self.at_least)


def measure(part: str) -> list[Row]:
    logging.disable(logging.WARNING)  # some parts meet faults on purpose
    return list(import_module(f"benchmarks.{part}").rows())
