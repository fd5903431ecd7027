"""Packets a second that the `capture` collector reads: small UDP packets, from a file."""

import tempfile
import time
from pathlib import Path

import dpkt

from benchmarks.rows import Row
from tmsrd.collectors.capture.config import CaptureSection
from tmsrd.collectors.capture.packets import dissect

PACKETS = 20_000


def rows():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "traffic.pcap"
        with path.open("wb") as file:
            writer = dpkt.pcap.Writer(file)
            for number in range(PACKETS):
                udp = dpkt.udp.UDP(sport=9, dport=9, ulen=108, data=bytes(100))
                packet = dpkt.ip.IP(src=(10 << 24 | number).to_bytes(4), dst=bytes([10, 1, 0, 1]), p=17, data=udp)
                writer.writepkt(dpkt.ethernet.Ethernet(data=packet), 1.8e9 + number / 1000)
        start = time.perf_counter()
        with path.open("rb") as stream:
            count = sum(1 for _ in dissect(stream, CaptureSection(covers="*")))
        yield Row("`capture` collector, small UDP packets", count / (time.perf_counter() - start), "packets/s")
