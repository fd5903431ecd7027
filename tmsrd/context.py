"""Picks from a long history the intervals that later estimates depend on."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tmsrd.estimation.query import WINDOW
from tmsrd.network import Network
from tmsrd.readings import Readings

SCORED_PAIRS = 2**22  # how much of the context is scored: the scoreboard would have forgotten more anyway
HELD_READINGS = 2**23  # 150 MB


def worth_remembering(
    intervals: Iterable[Readings], network: Network, is_unseen: Callable[[int], bool]
) -> Iterator[tuple[Readings, bool]]:
    """Every sample, and whether to score it. Sums count only within WINDOW intervals of a scored one, or of the end."""
    scored = np.clip(SCORED_PAIRS // network.possible.size, 4, 96)
    # Only the last samples are scored, so intervals wait until enough later samples have come.
    waiting: deque[tuple[Readings, bool, bool]] = deque()
    window: deque[tuple[Readings, bool]] = deque()
    scorable = held = 0
    for readings in intervals:
        is_sample = bool(readings.is_pair(network).any())
        waiting.append((readings, is_sample, is_sample and is_unseen(readings.start)))
        scorable += waiting[-1][2]
        while waiting and (scorable > scored or not waiting[0][2]):
            oldest, is_sample, was_scorable = waiting.popleft()
            window.append((oldest, is_sample))
            scorable, held = scorable - was_scorable, held + len(oldest)
            while len(window) > WINDOW or held > HELD_READINGS:
                oldest, is_sample = window.popleft()
                held -= len(oldest)
                if is_sample or len(window) < WINDOW:
                    yield oldest, False
    yield from ((readings, False) for readings, _ in window)
    yield from ((readings, is_scorable) for readings, _, is_scorable in waiting)
