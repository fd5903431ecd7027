"""Turns counters and start times that run on for the life of a flow into what each record adds, and since when."""

from collections import Counter, OrderedDict
from dataclasses import replace

import numpy as np

from ..flows import Flows
from . import elements as ie
from .records import ADDRESSES
from .templates import Table

MAX_FLOWS, MAX_LONG_FLOWS = 500_000, 100_000
MIN_RENEWALS, MIN_RENEWED_SHARE = 2, 0.1
DELETED = 2  # a firewallEvent
CONNECTION = (ie.FLOW_ID, *ADDRESSES, ie.SRC_PORT, ie.DST_PORT, ie.PROTOCOL)
BEGINNING = (ie.START_MS, ie.START_S, ie.START_US, ie.START_NS, ie.START_UPTIME, ie.INGRESS_INTERFACE, ie.DIRECTION)


class Starts:
    """At an active timeout most routers begin a flow anew. Some send the new octets with the flow's first start.

    Such a record looks like one from a router with a long timeout, until the same flow comes again with that start.
    """

    def __init__(self, timeout_ms: int) -> None:
        self._timeout_ms, self._overdue_ms = max(timeout_ms, 1), timeout_ms * 3 // 2 + 2000
        self._end_ms: OrderedDict[bytes, int] = OrderedDict()
        self._overdue: Counter[int] = Counter()  # records, by exporter, as is the next
        self._renewed: Counter[int] = Counter()
        self._keepers: set[int] = set()  # the exporters that keep the first start

    def renew(self, table: Table, flows: Flows) -> Flows:
        duration_ms = flows.end_ms - flows.start_ms
        if duration_ms.max() <= self._timeout_ms:
            return flows
        keeps = np.isin(flows.exporter, list(self._keepers))
        if len(overdue := np.flatnonzero((duration_ms > self._overdue_ms) & ~keeps)):
            late = flows.take(overdue)
            keys = _keys(Table(table.template, table.rows[overdue]), late, (*CONNECTION, *BEGINNING))
            for record in zip(keys, late.exporter.tolist(), late.end_ms.tolist(), strict=True):
                self._watch(*record)
        return replace(flows, start_ms=flows.start_ms + keeps * np.maximum(duration_ms - self._timeout_ms, 0))

    def _watch(self, key: bytes, exporter: int, end_ms: int) -> None:
        self._overdue[exporter] += 1
        if 1000 < end_ms - self._end_ms.pop(key, end_ms) <= self._overdue_ms:
            self._renewed[exporter] += 1
            if self._renewed[exporter] >= max(MIN_RENEWALS, MIN_RENEWED_SHARE * self._overdue[exporter]):
                self._keepers.add(exporter)
        self._end_ms[key] = end_ms
        if len(self._end_ms) > MAX_LONG_FLOWS:
            self._end_ms.popitem(last=False)


class Totals:
    def __init__(self, timeout_ms: int) -> None:
        self._starts = Starts(timeout_ms)
        self._counted: OrderedDict[bytes, tuple[float, float, int]] = OrderedDict()  # both ways, and until when

    def deltas(self, table: Table, flows: Flows) -> Flows:
        events = table.ints(ie.FIREWALL_EVENT, ie.ASA_FIREWALL_EVENT)
        running = table.has(ie.TOTAL_OCTETS)
        if table.has(ie.OCTETS) or not (running or (events is not None and table.has(ie.INITIATOR_OCTETS))):
            return self._starts.renew(table, flows)
        ended = np.zeros(len(flows), bool) if events is None else events == DELETED
        reverse = np.zeros(len(flows)) if flows.reverse_octets is None else flows.reverse_octets
        columns = (flows.octets, reverse, flows.start_ms, flows.end_ms, ended)
        keys = _keys(table, flows, CONNECTION if table.has(ie.FLOW_ID) else (*CONNECTION, *BEGINNING))
        rows = zip(keys, *(column.tolist() for column in columns), strict=True)
        octets, back, start_ms = np.array([self._add(running, *row) for row in rows]).T
        return replace(
            flows,
            octets=octets,
            reverse_octets=None if flows.reverse_octets is None else back,
            packets=None if flows.packets is None else flows.packets * octets / np.maximum(flows.octets, 1),
            reverse_packets=None,
            start_ms=start_ms.astype(np.int64),
        )

    def _add(
        self, running: bool, key: bytes, octets: float, back: float, start_ms: int, end_ms: int, ended: bool
    ) -> tuple[float, float, int]:
        counted, counted_back, until_ms = self._counted.pop(key, (0.0, 0.0, start_ms))
        if running and (octets < counted or back < counted_back):  # a new flow that looks like the old one
            counted, counted_back, until_ms = 0.0, 0.0, start_ms
        if running or ended:  # an ASA's updates are deltas, and its teardown repeats them
            octets, back = max(octets - counted, 0.0), max(back - counted_back, 0.0)
        if not ended:
            self._counted[key] = (counted + octets, counted_back + back, end_ms)
            if len(self._counted) > MAX_FLOWS:
                self._counted.popitem(last=False)
        return octets, back, min(until_ms, end_ms - 1)


def _keys(table: Table, flows: Flows, elements: tuple[int, ...]) -> list[bytes]:
    parts = [part for element in elements if (part := table.raw(element, widths=range(1, 17))) is not None]
    sender = flows.exporter << 8 | flows.protocol
    keys = np.hstack([sender.astype(np.uint32)[:, None].view(np.uint8), *parts])
    return list(np.ascontiguousarray(keys).view(f"V{keys.shape[1]}")[:, 0].tolist())
