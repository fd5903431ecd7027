"""When each record's traffic ran, on the collector's clock."""

from dataclasses import dataclass

import numpy as np

from ..batch import Ints
from . import elements as ie
from .templates import Table

MAX_SKEW_MS = 5000  # a header's time is in whole seconds, and a datagram may wait in a queue
MAX_AGE_MS = 3_600_000
MAX_DURATION_MS = 2**31 - 1
NTP_TO_UNIX_S = 2_208_988_800


@dataclass(frozen=True)
class Clocks:
    """For each set of records."""

    export_ms: Ints
    arrival_ms: Ints
    uptime_ms: Ints  # at export; negative where it is unknown

    @property
    def skew_ms(self) -> Ints:
        """What to add to the exporter's times, where its clock is wrong."""
        behind = self.arrival_ms - self.export_ms
        return np.where(np.abs(behind) > MAX_SKEW_MS, behind, 0)


def spans(table: Table, clocks: Clocks, counts: Ints) -> tuple[Ints, Ints]:
    """The start and end of each record in Unix milliseconds. `counts` is the number of records in each set."""
    start, end = _ages(table, clocks, counts)
    if end is None:
        duration = table.ints(ie.DURATION_MS)
        if duration is None and (duration := table.ints(ie.DURATION_US)) is not None:
            duration //= 1000
        if start is not None and duration is not None:
            end = start - duration
        else:
            end = np.zeros(len(table), np.int64)
            start = duration if start is None else start
    duration = np.zeros(len(table), np.int64) if start is None else start - end
    if end.min() < -MAX_SKEW_MS or end.max() > MAX_AGE_MS:  # times that are unset or absurd
        end[(end < -MAX_SKEW_MS) | (end > MAX_AGE_MS)] = 0
    end_ms = np.repeat(clocks.export_ms + clocks.skew_ms, counts)
    end_ms -= end
    if duration.min() < 1 or duration.max() > MAX_DURATION_MS:
        moment = (duration < 1) | (duration > MAX_DURATION_MS)
        duration[moment] = 1
        end_ms += moment  # a moment on a boundary belongs to the interval that begins there
    return end_ms - duration, end_ms


def _ages(table: Table, clocks: Clocks, counts: Ints) -> tuple[Ints | None, Ints | None]:
    """How long before its export each record started and ended."""
    first = _absolute(table, ie.START_MS, ie.START_S, ie.START_US, ie.START_NS)
    last = _absolute(table, ie.END_MS, ie.END_S, ie.END_US, ie.END_NS)
    if last is None and (by_uptime := _ages_by_uptime(table, clocks, counts)):
        return by_uptime
    if last is None and (end := table.ints(ie.END_AGO_US)) is not None:
        start = table.ints(ie.START_AGO_US)
        return None if start is None else start // 1000, end // 1000
    if last is None and not table.has(ie.DURATION_MS, ie.DURATION_US):
        last = _absolute(table, ie.OBSERVED_MS, ie.OBSERVED_S)
    export = np.repeat(clocks.export_ms, counts)
    return None if first is None else export - first, None if last is None else export - last


def _absolute(table: Table, milliseconds: int, seconds: int, *ntp: int) -> Ints | None:
    if (time := table.ints(milliseconds)) is not None:
        return time
    if (time := table.ints(*ntp)) is not None:  # RFC 7011, section 6.1.9. Its seconds wrap in 2036.
        return np.asarray(
            ((time >> 32) - NTP_TO_UNIX_S) % 2**32 * 1000 + np.rint((time & 0xFFFFFFFF) / 2**32 * 1000), int
        )
    return None if (time := table.ints(seconds)) is None else time * 1000


def _ages_by_uptime(table: Table, clocks: Clocks, counts: Ints) -> tuple[Ints | None, Ints] | None:
    """Uptimes wrap after 49.7 days, so their differences are signed 32-bit numbers."""
    first, last = table.unsigned(ie.START_UPTIME), table.unsigned(ie.END_UPTIME)
    if last is None:
        return None
    now = last = last.astype(np.int32)
    if (boot := table.ints(ie.BOOT_MS)) is not None:
        now = (np.repeat(clocks.export_ms, counts) - boot).astype(np.int32)
    elif (known := clocks.uptime_ms >= 0).any():
        now = np.repeat(clocks.uptime_ms.astype(np.int32), counts)
        now = now if known.all() else np.where(np.repeat(known, counts), now, last)
    return None if first is None else now - first.astype(np.int32), now - last
