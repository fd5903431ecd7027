"""Gives each interval of the store its matrix, and keeps count of what there was."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from tmsrd.config import Config
from tmsrd.config.model_path import model_path
from tmsrd.files.matrix import Matrix
from tmsrd.files.progress import Progress, counted
from tmsrd.files.surges import SURGE, is_surge
from tmsrd.files.times import format_time
from tmsrd.names import first_few
from tmsrd.store import Store
from tmsrd.store.matrices import Matrices

if TYPE_CHECKING:
    from tmsrd.pipeline import Pipeline

ESTIMATED_AT_ONCE = 64
LONGEST_CATCHING_UP = 2048  # intervals. After a longer stretch it is quicker to start from the store's history again.


class _Estimating:
    """Estimates imported intervals that have no whole sample, as the daemon would have."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._config = store, config
        self._pipeline: Pipeline | None = None
        self._until = 0  # the pipeline knows what starts before this

    def __call__(self, starts: list[int]) -> Iterator[Matrix]:
        """No interval between the first and the last may be left out, unless it has no readings."""
        if not starts or self._config.estimator.use == "none":
            return
        from tmsrd.estimation.model_file import load_model  # torch is slow to import, and seldom needed here
        from tmsrd.pipeline import Pipeline

        store, config = self._store, self._config
        if self._pipeline and len(between := store.starts(self._until, starts[0])) <= LONGEST_CATCHING_UP:
            self._pipeline.remember(map(store.readings, between))
        else:
            model_file = model_path(config)
            self._pipeline = Pipeline(config.site, config.estimator, load_model(model_file) if model_file else None)
            self._pipeline.remember(store.history(starts[0]))
        self._until = starts[-1] + 1
        yield from map(Matrix.of, self._pipeline.estimate(map(store.readings, starts)))


def every_matrix(
    store: Store, stored: Matrices, config: Config, progress: Progress, *, bands: bool
) -> Iterator[Matrix]:
    """In time order."""
    estimate, waiting = _Estimating(store, config), []
    for start in counted(stored.starts, "Exporting", len(stored.starts), progress):
        matrix = stored.at(start, bands=bands)
        if not matrix and start in stored.imported:
            waiting.append(start)
            if len(waiting) < ESTIMATED_AT_ONCE:
                continue
        yield from map(stored.without_later_nodes, estimate(waiting))
        waiting = []
        if matrix:
            yield matrix
    yield from map(stored.without_later_nodes, estimate(waiting))


@dataclass
class Coverage:
    """Of the intervals that start from `since` and before `until`, or else from the first matrix to the last."""

    interval_s: int
    since: int | None
    until: int | None
    starts: list[int] = field(default_factory=list)
    totals: list[float] = field(default_factory=list)
    measured: int = 0
    not_validated: set[str] = field(default_factory=set)

    def counting(self, matrices: Iterator[Matrix]) -> Iterator[Matrix]:
        for matrix in matrices:
            self.starts.append(matrix.start)
            self.totals.append(matrix.total_bps)
            self.measured += matrix.is_measured
            if not matrix.validated.all():
                doubtful = ~matrix.validated & ~np.isnan(matrix.tm).all(axis=1)
                self.not_validated.update(compress(matrix.nodes, doubtful))
            yield matrix

    def span(self) -> tuple[int, int]:
        since = self.starts[0] if self.since is None else self.since
        until = self.starts[-1] + self.interval_s if self.until is None else self.until
        return since + -since % self.interval_s, until + -until % self.interval_s

    def surges(self) -> dict[int, float]:
        """Their totals, by their starts."""
        return dict(compress(zip(self.starts, self.totals, strict=True), is_surge(self.totals)))

    def lines(self) -> Iterator[str]:
        since, until = self.span()
        found, expected = len(self.starts), (until - since) // self.interval_s
        yield (
            f"Coverage: {found:,} of the {expected:,} intervals from {format_time(since)} to "
            f"{format_time(until)} ({found * 1000 // expected / 10}%). "
            f"{self.measured:,} are measured, and {found - self.measured:,} estimated."
        )
        edges = np.array([since - self.interval_s, *self.starts, until])
        gaps = np.flatnonzero(np.diff(edges) > self.interval_s).tolist()
        if spans := [f"{format_time(edges[gap] + self.interval_s)} to {format_time(edges[gap + 1])}" for gap in gaps]:
            yield f"Missing, and left out: {first_few(spans)}."
        if surges := [format_time(start) for start in self.surges()]:
            yield f"Over {SURGE} times the usual total, so a surge or corrupt, and included: {first_few(surges)}."
        if self.not_validated:
            names = first_few(sorted(self.not_validated))
            yield f"Not validated in some or all of it, for lack of a fine sample: the traffic from {names}."
