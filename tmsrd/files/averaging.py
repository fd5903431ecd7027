"""Joins the histories of several files, and averages those that have a finer step than the interval."""

import logging
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tmsrd.errors import TmsrdError
from tmsrd.files import rules
from tmsrd.files.history import History, keys_of
from tmsrd.files.times import format_time
from tmsrd.readings import Readings

log = logging.getLogger(__name__)

MIN_COARSE = 3  # intervals. Fewer that have only their first step may be the ends of stretches.


class Part(NamedTuple):
    """What one file gives, or several that are read together."""

    name: str
    history: History
    step_s: int | None  # at most the interval. A file of one time has none of its own.


def usual_step_s(starts: NDArray[np.int64]) -> int | None:
    """The commonest, so that one wrong time does not make all the others look incomplete."""
    steps, count = np.unique(np.diff(starts), return_counts=True)
    return int(steps[len(count) - 1 - count[::-1].argmax()]) if len(steps) else None


def joined(parts: Sequence[Part], interval_s: int) -> History:
    """Files of one step are averaged together, since an interval may run on from one into the next."""
    between_s = _step_between([part for part in parts if not part.step_s], interval_s)
    by_step: dict[int, list[Part]] = {}
    for part in parts:
        step_s = part.step_s or between_s
        by_step[step_s] = by_step.pop(step_s, [])  # so that the latest file's step comes last
        by_step[step_s].append(part)
    histories = []
    for step_s, own in by_step.items():
        history = History.merge([part.history for part in own])
        name = rules.names_of([part.name for part in own])
        histories.append(history if step_s == interval_s else History.of(_means(name, history, step_s, interval_s)))
    return History.merge(histories)


def _step_between(parts: Sequence[Part], interval_s: int) -> int:
    """Of files that hold one time each."""
    names = {start: part.name for part in parts for start in part.history.starts.tolist()}
    step_s = usual_step_s(np.array(sorted(names), np.int64)) or interval_s
    step_s = interval_s if interval_s % step_s else step_s
    if off := [start for start in names if start % step_s]:
        raise TmsrdError(f"{names[off[0]]}: {rules.off_grid(off[0], step_s)}")
    return step_s


def _means(name: str, history: History, step_s: int, interval_s: int) -> Iterator[Readings]:
    """A rate that is known for only part of an interval is no reading of it."""
    steps, partial, coarse = interval_s // step_s, [], []
    for start, group in groupby(history, lambda readings: readings.start - readings.start % interval_s):
        own = list(group)
        rows = Readings.join(own).rows
        _, first, key, count = np.unique(keys_of(rows), return_index=True, return_inverse=True, return_counts=True)
        means = rows[first]
        means["bps"] = np.bincount(key, rows["bps"]) / steps
        means["error"] = np.sqrt(np.bincount(key, rows["error"].astype(float) ** 2)) / steps
        if (short := count < steps).any():
            partial.append(start)
            if own[0].start == start and ((count == 1) & (first < len(own[0])))[short].all():
                coarse.append(start)
        yield Readings(start, means[~short])
    # Gaps fall on any step. With only two steps, they can't be told from a mix.
    if steps > 2 and len(coarse) >= max(MIN_COARSE, len(partial) / 2):
        raise TmsrdError(
            f"{name}: the times are {step_s} s apart, but in {len(coarse)} intervals some rates are given only at the "
            f"start, as at {format_time(coarse[0])}. If those are means over {interval_s} s, put them in a file of "
            "their own. If not, remove them."
        )
    if partial:
        log.warning(
            "In %d interval(s), the first at %s, rates that lack any of their %d steps of %d s are left out.",
            *(len(partial), format_time(partial[0]), steps, step_s),
        )
