"""Turns counters that run on for the life of a flow, as firewalls send them, into what each record adds."""

from collections import OrderedDict
from dataclasses import replace

import numpy as np

from ..flows import Flows
from . import elements as ie
from .records import ADDRESSES
from .templates import Table

MAX_FLOWS = 500_000
DELETED = 2  # a firewallEvent
CONNECTION = (ie.FLOW_ID, *ADDRESSES, ie.SRC_PORT, ie.DST_PORT, ie.PROTOCOL)
BEGINNING = (ie.START_MS, ie.START_S, ie.START_US, ie.START_NS, ie.START_UPTIME, ie.INGRESS_INTERFACE, ie.DIRECTION)


class Totals:
    def __init__(self) -> None:
        self._counted: OrderedDict[bytes, tuple[float, float, int]] = OrderedDict()  # both ways, and until when

    def deltas(self, table: Table, flows: Flows) -> Flows:
        events = table.ints(ie.FIREWALL_EVENT, ie.ASA_FIREWALL_EVENT)
        running = table.has(ie.TOTAL_OCTETS)
        if table.has(ie.OCTETS) or not (running or (events is not None and table.has(ie.INITIATOR_OCTETS))):
            return flows
        ended = np.zeros(len(flows), bool) if events is None else events == DELETED
        reverse = np.zeros(len(flows)) if flows.reverse_octets is None else flows.reverse_octets
        columns = (flows.octets, reverse, flows.start_ms, flows.end_ms, ended)
        rows = zip(_keys(table, flows), *(column.tolist() for column in columns), strict=True)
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


def _keys(table: Table, flows: Flows) -> list[bytes]:
    elements = CONNECTION if table.has(ie.FLOW_ID) else (*CONNECTION, *BEGINNING)
    parts = [part for element in elements if (part := table.raw(element, widths=range(1, 17))) is not None]
    keys = np.hstack([flows.exporter.astype(np.uint32)[:, None].view(np.uint8), *parts])
    return list(np.ascontiguousarray(keys).view(f"V{keys.shape[1]}")[:, 0].tolist())
