"""Readings over many intervals."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np
from numpy.typing import NDArray

from tmsrd.readings import Readings


@dataclass(frozen=True, eq=False)
class History(Sequence[Readings]):
    """One Readings for each interval that has any, in time order. Each is built when it is asked for."""

    starts: NDArray[np.int64]
    at: Callable[[int], Readings]  # given one of `starts`

    @classmethod
    def of(cls, batches: Iterable[Readings]) -> "History":
        """From batches in their order of arrival, of any intervals."""
        parts = defaultdict(list)
        for batch in batches:
            if len(batch):
                parts[batch.start].append(batch)
        return cls(np.array(sorted(parts), np.int64), lambda start: latest(Readings.join(parts[start])))

    @classmethod
    def merge(cls, histories: Sequence["History"]) -> "History":
        """All their readings. Where two have the same interval, key and origin, the later history's is kept."""
        holders = defaultdict(list)
        for history in histories:
            for start in history.starts.tolist():
                holders[start].append(history)

        def at(start: int) -> Readings:
            parts = [history.at(start) for history in holders[start]]
            return parts[0] if len(parts) == 1 else latest(Readings.join(parts))

        return cls(np.array(sorted(holders), np.int64), at)

    def before(self, time: int) -> "History":
        return History(self.starts[self.starts < time], self.at)

    def since(self, time: int) -> "History":
        return History(self.starts[self.starts >= time], self.at)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Readings]:
        return map(self.at, self.starts.tolist())

    @overload
    def __getitem__(self, index: int) -> Readings: ...
    @overload
    def __getitem__(self, index: slice) -> "History": ...
    def __getitem__(self, index: int | slice) -> "Readings | History":
        return History(self.starts[index], self.at) if isinstance(index, slice) else self.at(int(self.starts[index]))


def keys_of(rows: NDArray[np.void]) -> NDArray[np.int64]:
    """One number for each key and origin, which rises through a matrix in row order."""
    return np.ravel_multi_index([rows[name] for name in ("kind", "origin", "src", "dst")], (2**8, 2**8, 2**16, 2**16))


def latest(readings: Readings) -> Readings:
    """Without the rows that a later one replaces."""
    rows, keys = readings.rows, keys_of(readings.rows)
    if (keys[1:] > keys[:-1]).all():
        return readings
    _, from_end = np.unique(keys[::-1], return_index=True)
    return readings if len(from_end) == len(rows) else Readings(readings.start, rows[np.sort(len(rows) - 1 - from_end)])
