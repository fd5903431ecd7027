"""Spreads flows over intervals, and closes each interval into the readings that are whole."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from tmsrd.readings import Readings

from .batch import Floats, Ints, Mask
from .coverage import PAST_INTERVALS, TICKS, ran_throughout
from .cuts import Cuts, Placed
from .faults import Fault, Faults
from .flows import Export, Flows, Scheme
from .forms import Counted, count_once
from .ledger import Ledger
from .sums import Sums
from .unmapped import Unmapped

MAX_LOSS = 0.01  # of flows or samples. One aggregate may be the whole of a cell, so none of those may be lost.
MAX_LATE = 0.02
LARGEST_PACKET_OCTETS = 1500  # assumed where records don't count packets
ARRIVAL_JITTER_MS = 2000


@dataclass
class Pulse:
    """How each member's records of one export have been arriving, since the last close."""

    heard_ms: Ints
    longest_pause_ms: Ints
    longest_flow_ms: Ints


class Meter:
    def __init__(self, cuts: Cuts, interval_s: int, timeout_s: float, faults: Faults, since_ms: int) -> None:
        """Nothing was heard before `since_ms`, so the interval in which that lies is not counted."""
        self._cuts, self._faults, self._sums = cuts, faults, Sums(cuts, interval_s)
        self._interval_ms, self._timeout_ms = interval_s * 1000, round(timeout_s * 1000)
        self._members = len(cuts.members)
        self._since_ms = since_ms
        self.oldest_ms = since_ms - since_ms % self._interval_ms  # the start of the next interval to close
        self._open: dict[int, Ledger] = {}
        self._past: deque[dict[Export, Mask]] = deque([{}] * PAST_INTERVALS, PAST_INTERVALS)
        self._pulses: dict[Export, Pulse] = {}
        self._late_octets = np.zeros(len(cuts.ends))
        self.unmapped = Unmapped()

    def add(self, flows: Flows, now_ms: int) -> None:
        for placed in self._cuts.place(flows):
            self._add(placed, now_ms)

    def _add(self, placed: Placed, now_ms: int) -> None:
        flows, cuts, interval_ms = placed.flows, self._cuts, self._interval_ms
        rate, start_ms, end_ms = flows.sampling_rate, flows.start_ms, flows.end_ms
        octets, variance = flows.octets * rate, None
        if rate.max() > 1:  # of an estimate from packets that were each sampled with probability 1 / rate
            packets = flows.octets / LARGEST_PACKET_OCTETS if flows.packets is None else flows.packets
            variance = octets * (octets - flows.octets) / np.maximum(packets, 1)
        unmapped = np.flatnonzero(placed.column == cuts.map.unmapped)
        if len(unmapped := unmapped[placed.row[unmapped] < cuts.rows]):
            self.unmapped.add(placed, unmapped, octets)
        earliest, latest = int(start_ms.min()), int(end_ms.max())
        if not flows.replayed:
            self._feel_pulse(placed, now_ms)
            self._count_late(placed, octets, earliest, now_ms)
        cell = placed.row * cuts.columns + placed.column
        for start in range(max(earliest - earliest % interval_ms, self.oldest_ms), latest, interval_ms):
            end, columns = start + interval_ms, [placed.member, cell, start_ms, end_ms, octets, variance]
            if earliest < start or latest > end:
                if not (inside := (start_ms < end) & (end_ms > start)).any():
                    continue
                if np.count_nonzero(inside) < len(inside) / 2:  # else picking them out costs more than it saves
                    which = np.flatnonzero(inside)
                    columns = [None if column is None else column.take(which) for column in columns]
            if start not in self._open:
                self._open[start] = Ledger(start, end, self._members, (cuts.rows + 1, cuts.columns))
            self._open[start].add((flows.export, flows.ip_version), *columns)  # type: ignore[arg-type]

    def _feel_pulse(self, placed: Placed, now_ms: int) -> None:
        flows = placed.flows
        if flows.export not in self._pulses:
            self._pulses[flows.export] = Pulse(*np.zeros((3, self._members), np.int64))
        pulse, longest = self._pulses[flows.export], np.zeros(self._members, np.int64)
        np.maximum.at(longest, placed.member, flows.end_ms - flows.start_ms)
        heard, pause = longest > 0, now_ms - pulse.heard_ms
        usual = heard & (pause <= self._timeout_ms + ARRIVAL_JITTER_MS)
        np.maximum(pulse.longest_pause_ms, pause, out=pulse.longest_pause_ms, where=usual)
        np.maximum(pulse.longest_flow_ms, longest, out=pulse.longest_flow_ms)
        pulse.heard_ms[heard] = now_ms

    def _count_late(self, placed: Placed, octets: Floats, earliest_ms: int, now_ms: int) -> None:
        """Records that come after their interval has closed show that the next one will be short too."""
        closed_ms = min(self.oldest_ms, now_ms - self._timeout_ms)
        if earliest_ms < closed_ms:
            flows, cut = placed.flows, self._cuts.cut_of_member[placed.member]
            late = np.clip((closed_ms - flows.start_ms) / (flows.end_ms - flows.start_ms), 0, 1)
            self._late_octets += np.bincount(cut, octets * late, len(self._late_octets))

    def close(self, lost: Floats, now_ms: int) -> Readings | None:
        """Close the oldest interval. `lost` is the share of its records that each exporter may have lost."""
        start_ms = self.oldest_ms
        self.oldest_ms += self._interval_ms
        ledger = self._open.pop(start_ms, None) or Ledger(start_ms, self.oldest_ms, self._members, (0, 0))
        active = ledger.active()
        readings = None if start_ms < self._since_ms else self._readings(ledger, active, lost, now_ms)
        self._past.append(active)
        self._late_octets[:] = 0
        for pulse in self._pulses.values():
            pulse.longest_pause_ms //= 2
            pulse.longest_flow_ms //= 2
        return readings

    def _readings(self, ledger: Ledger, active: dict[Export, Mask], lost: Floats, now_ms: int) -> Readings | None:
        lost = lost[[member.exporter for member in self._cuts.members]]
        ran = {export: self._ran(export, ticks, now_ms) for export, ticks in active.items()}
        sound = {export: ran[export] & (lost <= MAX_LOSS * (export.scheme >= Scheme.PACKETS)) for export in ran}
        self._blame_members(active, ran, sound)
        cuts = self._cuts
        whole = cuts.all_members(np.any([np.zeros(self._members, bool), *sound.values()], axis=0)) & ~cuts.partial
        if not whole.any():
            return None
        counts = count_once(cuts, ledger, sound, whole)
        self._blame_cuts(Fault.MIXED, whole & ~counts[-1].whole)
        parts = [self._sum(ledger.start_ms // 1000, counted) for counted in counts if counted.whole.any()]
        return readings if parts and len(readings := Readings.join(parts)) else None

    def _ran(self, export: Export, active: Mask, now_ms: int) -> Mask:
        """Which members kept up an export throughout the interval, and long enough after to empty their caches."""
        idle = np.zeros_like(active)
        later = [self._open.get(self.oldest_ms + step * self._interval_ms) for step in range(2)]
        after = [ledger.active().get(export, idle) if ledger else idle for ledger in later]
        ticks = np.hstack([*(past.get(export, idle) for past in self._past), active, *after])
        ran = np.array([ran_throughout(own) for own in ticks])
        if pulse := self._pulses.get(export):
            silent = now_ms - pulse.heard_ms > 2 * pulse.longest_pause_ms + ARRIVAL_JITTER_MS
            flushed = pulse.heard_ms >= self.oldest_ms + np.minimum(pulse.longest_flow_ms, self._timeout_ms)
            ran &= ~silent | flushed | ~after[0][:, : TICKS // 2].any(axis=1)
        return ran

    def _sum(self, start: int, counted: Counted) -> Readings:
        late = counted.whole & (self._late_octets > MAX_LATE * counted.totals(self._cuts)[0])
        readings, unmapped = self._sums.readings(start, counted.octets, counted.variance, counted.whole & ~late)
        self._blame_cuts(Fault.LATE, late)
        self._blame_cuts(Fault.UNMAPPED, unmapped)
        return readings

    def _blame_members(self, active: dict[Export, Mask], ran: dict[Export, Mask], sound: dict[Export, Mask]) -> None:
        for index, member in enumerate(self._cuts.members):
            if not any(ticks[index].any() for ticks in active.values()):
                self._faults.count(Fault.SILENT, member.name)
            elif not any(members[index] for members in ran.values()):
                self._faults.count(Fault.PARTIAL, member.name)
            elif not any(members[index] for members in sound.values()):
                self._faults.count(Fault.INCOMPLETE, member.name)

    def _blame_cuts(self, fault: Fault, which: Mask) -> None:
        for cut in np.flatnonzero(which).tolist():
            self._faults.count(fault, self._cuts.network.ends[self._cuts.ends[cut]])
