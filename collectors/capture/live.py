"""Capturing from an interface, where tshark may fall behind."""

import queue
import threading
import time
from collections import deque
from contextlib import closing
from typing import IO

from tmsrd.components import Channel
from tmsrd.errors import TmsrdError

from ..flow.cuts import Cuts
from ..flow.report import CAPTURE_FAULTS, FaultReport
from .config import CaptureSection
from .packets import BUFFERED_FRAMES, Packet, capturing, dissect
from .tally import Tally

Packets = queue.Queue[Packet | TmsrdError]


class Backlog:
    """Tells when the kernel may have dropped packets, which dumpcap says only as it exits."""

    def __init__(self) -> None:
        self._read: deque[tuple[int, int]] = deque([(0, 0)])  # by when each frame had been read

    def overflowed(self, packet: Packet, now_ms: int) -> bool:
        """Whether the buffer may have been full when this packet came."""
        while len(self._read) > 1 and self._read[1][0] <= packet.time_ms:
            self._read.popleft()
        self._read.append((now_ms, packet.frame))
        return packet.frame - self._read[0][1] > BUFFERED_FRAMES


def run_live(
    interface: str, config: CaptureSection, cuts: Cuts, interval_s: int, wait_s: float, channel: Channel
) -> None:
    """An interval whose packets have not all been read `wait_s` after its end is missing."""
    with capturing(interface, config.capture_filter) as dumpcap:
        tally, packets, done = Tally(cuts, interval_s, time.time_ns() // 1_000_000), Packets(1000), threading.Event()
        reader = threading.Thread(target=_read, args=(dumpcap.stdout, config, packets, done), daemon=True)
        reader.start()
        channel.ready()
        try:
            _collect(packets, tally, FaultReport("capture on", CAPTURE_FAULTS, interval_s), wait_s, channel)
        finally:
            done.set()
            dumpcap.kill()
            while reader.is_alive():  # it may be waiting for room
                while not packets.empty():
                    packets.get()
                reader.join(0.05)


def _collect(packets: Packets, tally: Tally, report: FaultReport, wait_s: float, channel: Channel) -> None:
    backlog, reported_ms = Backlog(), tally.end_ms
    while not channel.stop.is_set():
        while time.time() > tally.end_ms / 1000 + wait_s:
            tally.give_up()
        if reported_ms != tally.end_ms:  # faults are found as an interval closes
            report.update(tally.faults, time.monotonic())
            reported_ms = tally.end_ms
        try:
            packet = packets.get(timeout=0.2)
        except queue.Empty:
            continue
        if isinstance(packet, TmsrdError):
            raise packet
        for readings in tally.add(packet, after_loss=backlog.overflowed(packet, time.time_ns() // 1_000_000)):
            channel.emit(readings)


def _read(stream: IO[bytes], config: CaptureSection, packets: Packets, done: threading.Event) -> None:
    ending = TmsrdError(f"the capture on {config.interface} has stopped. Check that the interface is up.")
    try:
        with closing(dissect(stream, config)) as dissected:
            for packet in dissected:
                if done.is_set():
                    break
                packets.put(packet)
    except TmsrdError as error:
        ending = error
    finally:
        packets.put(ending)
