"""Takes the records of nfdump and pmacct through the same meter as the daemon's."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tmsrd.errors import TmsrdError
from tmsrd.readings import Readings

from .batch import Floats, Ints
from .config import FlowSection
from .cuts import Cuts
from .faults import Fault, Faults
from .flows import Flows
from .meter import MAX_LATE, Meter
from .tables import UNNAMED, Records

log = logging.getLogger(__name__)

STEPS = 10  # batches in an interval
LONGEST_INTERVALS = 2  # a longer flow, beyond `active_timeout`, says too little of when its traffic ran
MIN_COUNTS = 20  # so many different packet counts share no factor by chance
MIN_BREAK_MS, UNUSUAL = 60_000, 3  # collection broke off in a pause this long, and this many times the usual


@dataclass(frozen=True)
class _Run:
    """A stretch of unbroken collection."""

    first_ms: int  # when its first flow started, and its last one ended
    last_ms: int
    since_ms: int  # from this time until the next, none of the traffic is absent
    until_ms: int


def replay_records(records: Records, config: FlowSection, cuts: Cuts, interval_s: int) -> Iterator[Readings]:
    faults, interval_ms, lost = Faults(), interval_s * 1000, np.zeros(len(config.exporters))
    if parts := list(_configured(records, config, faults)):
        start_ms, end_ms = np.concatenate([p.start_ms for p in parts]), np.concatenate([p.end_ms for p in parts])
        longest_ms = int((end_ms - start_ms).max())
        wait_ms = max(round(config.active_timeout * 1000), min(longest_ms, LONGEST_INTERVALS * interval_ms))
        _check_lengths(parts, wait_ms)
        batches = _batches(parts, interval_ms // STEPS)

        def close(meter: Meter, since_ms: int, until_ms: int) -> Iterator[Readings]:
            while (end := meter.oldest_ms + interval_ms) <= until_ms:
                if (readings := meter.close(lost, end + wait_ms)) and readings.start * 1000 >= since_ms:
                    yield readings

        for run in _runs(start_ms, end_ms, min(wait_ms, longest_ms), binned=records.binned):
            meter = Meter(cuts, interval_s, wait_ms / 1000, faults, run.first_ms)
            while batches and batches[0][0] <= run.last_ms:
                now_ms, part, which = batches.popleft()
                yield from close(meter, run.since_ms, min(now_ms - wait_ms - 1, run.until_ms))
                meter.add(part.take(which), int(part.end_ms[which[-1]]))
            yield from close(meter, run.since_ms, run.until_ms)
            meter.unmapped.log(run.last_ms / 1000)
    faults.log(0)


def _check_lengths(parts: Sequence[Flows], wait_ms: int) -> None:
    too_long = sum(p.octets @ (p.sampling_rate * (p.end_ms - p.start_ms > wait_ms)) for p in parts)
    if too_long > MAX_LATE * sum(p.octets @ p.sampling_rate for p in parts):
        raise TmsrdError(
            f"much of the traffic is in flow records of over {wait_ms / 1000:g} s, which don't say when it ran. Print "
            "them with no aggregation over time, or set collectors.flow.active_timeout to the exporters'."
        )


def _batches(parts: Sequence[Flows], step_ms: int) -> deque[tuple[int, Flows, Ints]]:
    """Records that end at about the same time, and so were exported together; each batch with its first end."""
    batches = []
    for part in parts:
        order = np.argsort(part.end_ms, kind="stable")
        splits = np.flatnonzero(np.diff(part.end_ms[order] // step_ms)) + 1
        batches += [(int(part.end_ms[which[0]]), part, which) for which in np.split(order, splits)]
    return deque(sorted(batches, key=lambda batch: batch[0]))


def _runs(start_ms: Ints, end_ms: Ints, cached_ms: int, *, binned: bool) -> Iterator[_Run]:
    """Flows that ended before collection began are absent, as are those still in a router's cache when it stopped.

    Only where all flows at an edge share its time, as a cache that is emptied at once leaves them, is none absent.
    """
    order = np.argsort(end_ms, kind="stable")
    start_ms, end_ms = start_ms[order], end_ms[order]
    pauses = np.diff(end_ms)
    usual_ms = np.median(pauses[pauses > 0]) if pauses.any() else 0
    breaks = np.flatnonzero(pauses > (cached_ms if binned else max(cached_ms, MIN_BREAK_MS, UNUSUAL * usual_ms))) + 1
    for starts, ends in zip(np.split(start_ms, breaks), np.split(end_ms, breaks), strict=True):
        first, last = int(ends[0]), int(ends[-1])
        begins_at_once = not binned and np.ptp(starts[starts < first]) == 0
        ends_at_once = not binned and np.ptp(ends[ends > starts.max()]) == 0
        since_ms = int(starts.min()) if begins_at_once else first
        yield _Run(
            max(int(starts.min()), first - cached_ms),
            last,
            since_ms,
            last if ends_at_once else min(int(starts.max()), last - cached_ms),
        )


def _configured(records: Records, config: FlowSection, faults: Faults) -> Iterator[Flows]:
    """With the config's numbers for the exporters, and counts as they were before any scaling."""
    rates = {exporter.address: exporter.sampling_rate for exporter in config.exporters}
    numbers, scaled_by, rate_of = [], [], []
    for index, address in enumerate(records.exporters):
        if address == UNNAMED and len(rates) > 1:
            raise TmsrdError(
                "the flow records do not name their exporter, and the config has several. Print them again: "
                "in nfdump with no -A or with `router` in it, and in pmacct with peer_src_ip in `aggregate`."
            )
        address = next(iter(rates)) if address == UNNAMED else address
        numbers.append(list(rates).index(address) if address in rates else -1)
        factor, rate = _sampling(records, index, rates.get(address))
        if records.rate_unsaid and np.isnan(rate) and address in rates:
            log.warning(
                "The flows of %s are taken as unsampled, or as scaled up already. If not, set its `sampling_rate`.",
                address,
            )
        scaled_by.append(factor)
        rate_of.append(rate)
    for part in records.parts:
        number = np.array(numbers)[part.exporter]
        for stranger in np.unique(part.exporter[number < 0]).tolist():
            faults.count(Fault.STRANGER, str(records.exporters[stranger]), int((part.exporter == stranger).sum()))
        by, configured = np.array(scaled_by)[part.exporter], np.array(rate_of)[part.exporter]
        counts = {name: getattr(part, name) for name in ("octets", "packets", "reverse_octets", "reverse_packets")}
        unscaled: dict[str, Any] = {name: None if column is None else column / by for name, column in counts.items()}
        stated = np.where(np.isnan(configured), part.sampling_rate, configured)
        if len(known := replace(part, exporter=number, sampling_rate=stated, **unscaled).take(number >= 0)):
            yield known


def _sampling(records: Records, exporter: int, configured: float | None) -> tuple[float, float]:
    """What one exporter's counts have been scaled up by, and its rate, or NaN to go by the file.

    nfcapd scales by the rate that it knows, and pmacct if asked to. Every packet count is then a multiple of it.
    """
    own: list[Floats] = [p.packets[p.exporter == exporter] for p in records.parts if p.packets is not None]
    counts = np.unique(np.concatenate([[], *own])).astype(np.uint64)
    factor = float(np.gcd.reduce(counts))
    if any((p.sampling_rate[p.exporter == exporter] > 1).any() for p in records.parts):
        return 1, configured or np.nan
    if factor > 1 and len(counts) >= MIN_COUNTS:
        return factor, configured or factor
    if configured:
        return configured if factor and factor % configured == 0 else 1, configured
    return 1, np.nan
