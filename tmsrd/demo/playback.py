"""Plays a series of matrices in real time, one for each interval."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

import numpy as np
from numpy.typing import NDArray

from tmsrd.simulator.flow import FlowExporter

FIRST_SAMPLE, SAMPLE_EVERY = 2, 8  # intervals


class Playback:
    """The first matrix runs until the playback begins, and the last runs on after its end."""

    def __init__(self, traffic: NDArray[np.floating], interval_s: int, *, samples: bool = True) -> None:
        self._traffic, self._interval_s, self._samples = traffic, interval_s, samples
        self._first: int | None = None

    def position(self, start: int) -> int:
        """Which interval of the playback starts then. It is negative before the first."""
        return -1 if self._first is None else (start - self._first) // self._interval_s

    def matrix_at(self, start: int) -> NDArray[np.floating]:
        return np.asarray(self._traffic[min(max(self.position(start), 0), len(self._traffic) - 1)])

    @contextmanager
    def exporting(self, exporter: FlowExporter) -> Iterator[None]:
        """Begin at the next boundary. Export each interval as it ends: by group, and now and then pair by pair."""
        first = self._first = math.ceil(time.time() / self._interval_s) * self._interval_s
        done = Event()

        def export() -> None:
            start = first
            while not done.wait((end := start + self._interval_s) - time.time()):
                is_sample = self._samples and self.position(start) % SAMPLE_EVERY == FIRST_SAMPLE
                exporter.send(self.matrix_at(start), start, end, fine=is_sample)
                start = end

        thread = Thread(target=export, name="exporter", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
