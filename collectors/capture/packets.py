"""Packets, captured by dumpcap and dissected by tshark through pyshark."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from ipaddress import ip_address
from typing import IO, Any, NamedTuple

from tmsrd.errors import TmsrdError

from .config import CaptureSection

SNAP_OCTETS, BUFFER_MB = 256, 64
BUFFERED_FRAMES = 100_000  # the kernel's buffer holds at least this many
SESSION_FRAMES = 1_000_000  # tshark remembers every connection until its session is reset


class Packet(NamedTuple):
    time_ms: int
    frame: int  # counting those that the display filter leaves out
    src: bytes  # empty if it is not IP
    dst: bytes
    octets: int


def check_tools() -> None:
    if not find_spec("pyshark"):
        raise TmsrdError("capture needs pyshark, on Python 3.11 to 3.13. Install it with: pip install 'tmsrd[capture]'")
    if not (shutil.which("tshark") and shutil.which("dumpcap")):
        raise TmsrdError("capture needs tshark and dumpcap. Install the system's `tshark` package.")


@contextmanager
def capturing(interface: str, capture_filter: str | None) -> Iterator[subprocess.Popen[bytes]]:
    """dumpcap, once it is writing packets to its stdout.

    pyshark's LiveCapture spools to a file without bound. Through a pipe, a backlog ends in the kernel's buffer.
    """
    command = ["dumpcap", "-q", "-i", interface, "-s", str(SNAP_OCTETS), "-B", str(BUFFER_MB), "-w", "-"]
    command += ["-f", capture_filter] if capture_filter else []
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as dumpcap:
        try:
            assert dumpcap.stderr
            said = []
            while not (line := dumpcap.stderr.readline()).startswith(b"File:"):
                said.append(line.decode(errors="replace").strip())
                if not line:
                    raise TmsrdError(
                        f"cannot capture on {interface}. Check `interface` and `capture_filter`, and that the daemon "
                        f"has CAP_NET_RAW. dumpcap says: {' '.join(said).strip()}"
                    )
            yield dumpcap
        finally:
            dumpcap.kill()


def dissect(stream: IO[bytes], config: CaptureSection) -> Generator[Packet, None, None]:
    """The packets in a pcap or pcapng stream that pass the display filter."""
    from .tshark import Tshark  # pyshark is an extra

    loop = asyncio.new_event_loop()
    capture = Tshark(
        os.dup(stream.fileno()),
        display_filter=config.display_filter,
        override_prefs={"ip.defragment": "FALSE", "ipv6.defragment": "FALSE"},
        custom_parameters=["-J", "frame ip ipv6", "-M", str(SESSION_FRAMES)],
        eventloop=loop,
    )
    frame = 0
    with closing(loop), capture, closing(iter(capture)) as packets:
        for packet in packets:
            frame += (int(packet.number) - frame) % SESSION_FRAMES
            yield _packet(packet, frame, config)
    if capture.failed:
        check = f"tshark -r FILE -Y {config.display_filter!r}" if config.display_filter else "tshark -r FILE"
        raise TmsrdError(
            f"tshark failed: the packets are damaged, or `display_filter` is wrong. To see why, run: {check}"
        )


def _packet(packet: Any, frame: int, config: CaptureSection) -> Packet:
    time_ms = int(float(packet.sniff_timestamp) * 1000)
    # A tunnel's headers are layers of their own, in order. The header that an ICMP error quotes is not.
    layers = [layer for layer in packet.layers if layer.layer_name in ("ip", "ipv6")]
    for layer in layers[:: -1 if config.addresses == "inner" else 1]:
        name, (length, header_octets) = layer.layer_name, ("len", 0) if layer.layer_name == "ip" else ("plen", 40)
        src, dst, octets = (layer.get_field(f"{name}.{field}") for field in ("src", "dst", length))
        if src and dst and octets:
            return Packet(
                time_ms,
                frame,
                ip_address(src.show).packed,
                ip_address(dst.show).packed,
                int(octets.show) + header_octets,
            )
    return Packet(time_ms, frame, b"", b"", 0)
