"""Adds packets up into readings, by the same rules as flows."""

from collections.abc import Iterator

import numpy as np

from tmsrd.readings import Readings

from ..flow.cuts import Cuts
from ..flow.faults import Fault, Faults
from ..flow.flows import Flows, Scheme, Side
from ..flow.meter import Meter
from .packets import Packet

BATCH_PACKETS = 4096
DISORDER_MS = 100  # the packets of different receive queues are not quite in order


class Tally:
    def __init__(self, cuts: Cuts, interval_s: int, since_ms: int) -> None:
        self.faults, self._interval_ms = Faults(), interval_s * 1000
        self._meter = Meter(cuts, interval_s, 0, self.faults, since_ms)
        self._name = cuts.members[0].name
        self._pending: list[Packet] = []
        self._spoiled_until_ms = 0

    @property
    def end_ms(self) -> int:
        """Of the oldest open interval."""
        return self._meter.oldest_ms + self._interval_ms

    def add(self, packet: Packet, *, after_loss: bool = False) -> Iterator[Readings]:
        """A packet from after an interval's end shows that all of that interval has been read."""
        if after_loss:
            self._spoiled_until_ms = packet.time_ms
        while packet.time_ms >= self.end_ms + DISORDER_MS:
            yield from self._close()
        if packet.src and packet.time_ms >= self._meter.oldest_ms:
            self._pending.append(packet)
            if len(self._pending) >= BATCH_PACKETS:
                self._flush()

    def give_up(self) -> None:
        """Drop the oldest interval, whose end has not been seen in time."""
        self._spoiled_until_ms = max(self._spoiled_until_ms, self._meter.oldest_ms)
        list(self._close())

    def _close(self) -> Iterator[Readings]:
        self._flush()
        end_ms, spoiled = self.end_ms, self._spoiled_until_ms >= self._meter.oldest_ms
        readings = self._meter.close(np.zeros(1), end_ms)
        if spoiled:
            self.faults.count(Fault.TOO_MANY_PACKETS, self._name)
        self.faults.log(end_ms / 1000)
        self._meter.unmapped.log(end_ms / 1000)
        if readings and not spoiled:
            yield readings

    def _flush(self) -> None:
        for ip_version, width, wire, native in ((4, 4, ">u4", "u4"), (6, 16, "S16", "S16")):
            if packets := [packet for packet in self._pending if len(packet.src) == width]:
                times, _, sources, destinations, octets = zip(*packets, strict=True)
                src, dst = (
                    Side(np.frombuffer(b"".join(side), wire).astype(native)) for side in (sources, destinations)
                )
                time_ms, ones = np.array(times), np.ones(len(packets))
                flows = Flows(
                    Scheme.PACKETS,
                    ip_version,
                    exporter=np.zeros(len(packets), np.int64),
                    src=src,
                    dst=dst,
                    octets=np.array(octets, float),
                    sampling_rate=ones,
                    start_ms=time_ms,
                    end_ms=time_ms + 1,
                )
                self._meter.add(flows, int(time_ms[-1]))
        self._pending.clear()
