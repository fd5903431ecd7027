"""Drains UDP sockets on a thread of its own, so that decoding and closing an interval cost no datagrams."""

import ctypes
import mmap
import queue
import select
import socket
import struct
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address

import numpy as np
from numpy.typing import NDArray

from tmsrd.errors import TmsrdError
from tmsrd.heap import keep_freed_memory

from .batch import SLACK_OCTETS, Batch, Ints
from .config import Address, Endpoint

RECEIVE_BUFFER_OCTETS = 32 << 20
MAX_QUEUED_OCTETS = 192 << 20
BATCH_OCTETS = 6 << 20  # large enough to spread numpy's overhead, and small enough for the processor's cache
SLOTS, SLOT_OCTETS, NAME_OCTETS = 512, 65536 + 1600, 28  # slots a power of two apart would share cache lines
SO_MEMINFO, SK_MEMINFO_DROPS = 55, 8  # from Linux's asm-generic/socket.h and sock_diag.h
# struct mmsghdr and struct iovec, from recvmmsg(2)
MSGHDR = [("name", "P"), ("namelen", "I"), ("iov", "P"), ("iovlen", "P"), ("control", "P"), ("controllen", "P")]
MMSGHDR = np.dtype([("header", np.dtype([*MSGHDR, ("flags", "i")], align=True)), ("length", "I")], align=True)


@dataclass(frozen=True)
class Chunk:
    """What one read gave."""

    payloads: NDArray[np.uint8]  # [datagrams, the longest]
    sizes: Ints
    names: list[bytes]  # struct sockaddr
    arrival_ms: int


@dataclass(frozen=True)
class Received:
    """All that came up to `until_ms`."""

    until_ms: int
    chunks: list[Chunk]

    def batch(self) -> tuple[Batch, list[tuple[Address, int]]]:
        chunks, numbers = self.chunks, dict[bytes, int]()
        source = np.array([numbers.setdefault(name, len(numbers)) for chunk in chunks for name in chunk.names])
        counts = [len(chunk.sizes) for chunk in chunks]
        widths = np.repeat([chunk.payloads.shape[1] for chunk in chunks], counts)
        data = np.concatenate([*(chunk.payloads.ravel() for chunk in chunks), np.zeros(SLACK_OCTETS, np.uint8)])
        start, sizes = np.cumsum(widths) - widths, np.concatenate([chunk.sizes for chunk in chunks])
        arrival_ms = np.repeat([chunk.arrival_ms for chunk in chunks], counts)
        return Batch(data, start, start + sizes, arrival_ms, source), [_sender(name) for name in numbers]


@lru_cache(maxsize=16384)
def _sender(name: bytes) -> tuple[Address, int]:
    is_v4 = int.from_bytes(name[:2], sys.byteorder) == socket.AF_INET
    address = IPv4Address(name[4:8]) if is_v4 else IPv6Address(name[8:24])
    return getattr(address, "ipv4_mapped", None) or address, int.from_bytes(name[2:4])


class Listener:
    def __init__(self, sockets: Sequence[socket.socket]) -> None:
        self._sockets = sockets
        self.buffer_octets = min(own.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) for own in sockets)
        self.received: queue.Queue[Received] = queue.Queue(MAX_QUEUED_OCTETS // BATCH_OCTETS)
        self._overflow = 0
        self._slots = np.frombuffer(mmap.mmap(-1, SLOTS * SLOT_OCTETS, mmap.MAP_PRIVATE), np.uint8).reshape(SLOTS, -1)
        self._names, self._messages = np.zeros((SLOTS, NAME_OCTETS), np.uint8), np.zeros(SLOTS, MMSGHDR)
        self._vectors = np.stack([_row_addresses(self._slots), np.full(SLOTS, SLOT_OCTETS, np.uintp)], axis=1)
        header = self._messages["header"]
        header["name"], header["iov"], header["iovlen"] = _row_addresses(self._names), _row_addresses(self._vectors), 1
        self._recvmmsg = ctypes.CDLL(None).recvmmsg if sys.platform == "linux" else None

    def drops(self) -> int:
        """How many datagrams this host has dropped. Only Linux tells of those that the kernel drops."""
        counts = [own.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 64) for own in self._sockets if self._recvmmsg]
        return self._overflow + sum(struct.unpack_from("I", info, 4 * SK_MEMINFO_DROPS)[0] for info in counts)

    def run(self, batch_s: float, stop: threading.Event) -> None:
        pause_s = min(0.02, self.buffer_octets / 6e8)  # in which 250,000 datagrams a second would fill the buffer
        while not stop.is_set():
            # Handing over at round times means that no batch runs past the close of an interval.
            chunks, octets, deadline = list[Chunk](), 0, time.monotonic() + batch_s - time.time() % batch_s
            while octets < BATCH_OCTETS and (left_s := deadline - time.monotonic()) > 0:
                ready = [self._read(own) for own in select.select(self._sockets, [], [], left_s)[0]]
                chunks += [chunk for chunk in ready if chunk.names]
                octets += sum(chunk.payloads.size + 64 * len(chunk.names) for chunk in ready)
                if ready and all(len(chunk.names) < SLOTS for chunk in ready):
                    time.sleep(min(pause_s, left_s))  # waking for every datagram would cost more than decoding it
            try:
                self.received.put_nowait(Received(time.time_ns() // 1_000_000, chunks))
            except queue.Full:
                self._overflow += sum(len(chunk.names) for chunk in chunks)

    def _read(self, own: socket.socket) -> Chunk:
        self._names[:] = 0
        self._messages["header"]["namelen"] = NAME_OCTETS
        if self._recvmmsg:
            count = max(self._recvmmsg(own.fileno(), ctypes.c_void_p(self._messages.ctypes.data), SLOTS, 0, None), 0)
        else:
            count = self._read_singly(own)
        sizes = self._messages["length"][:count].astype(np.int64)
        names = self._names[:count].view(f"V{NAME_OCTETS}")[:, 0].tolist()
        return Chunk(self._slots[:count, : sizes.max(initial=0)].copy(), sizes, names, time.time_ns() // 1_000_000)

    def _read_singly(self, own: socket.socket) -> int:
        """What recvmmsg does, for systems that lack it."""
        for slot in range(SLOTS):
            try:
                self._messages["length"][slot], (host, port, *_) = own.recvfrom_into(self._slots[slot].data)
            except BlockingIOError:
                return slot
            address = bytes(4 * (own.family == socket.AF_INET6)) + socket.inet_pton(own.family, host.partition("%")[0])
            name = own.family.to_bytes(2, sys.byteorder) + port.to_bytes(2) + address
            self._names[slot, : len(name)] = list(name)
        return SLOTS


def _row_addresses(array: NDArray[np.generic]) -> NDArray[np.uintp]:
    return array.ctypes.data + np.arange(len(array), dtype=np.uintp) * array.strides[0]


@contextmanager
def listening(endpoints: Sequence[Endpoint], batch_s: float) -> Iterator[Listener]:
    """What is received is handed over at least every `batch_s`."""
    keep_freed_memory()
    with ExitStack() as stack:
        listener = Listener([stack.enter_context(_open(endpoint, endpoints)) for endpoint in endpoints])
        stop = threading.Event()
        thread = threading.Thread(target=listener.run, args=(batch_s, stop), name="flow-listener", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        yield listener


class KeptListener:
    """Listens for as long as it is referred to, so that a reload can hand it on and drop no datagram."""

    def __init__(self, endpoints: Sequence[Endpoint], batch_s: float) -> None:
        self.settings, stack = (endpoints, batch_s), ExitStack()
        self.listener = stack.enter_context(listening(endpoints, batch_s))
        self.close = weakref.finalize(self, stack.close)


def _open(endpoint: Endpoint, others: Sequence[Endpoint]) -> socket.socket:
    own = socket.socket(socket.AF_INET6 if endpoint.address.version == 6 else socket.AF_INET, socket.SOCK_DGRAM)
    try:
        if endpoint.address.version == 6:  # [::] takes IPv4 too, unless that has an entry of its own
            apart = any(other.address.version == 4 and other.port == endpoint.port for other in others)
            own.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, apart)
        # Linux caps a size that is too large, and the BSDs refuse it.
        own.setsockopt(
            socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_OCTETS if sys.platform == "linux" else 1 << 20
        )
        own.setblocking(False)
        own.bind((str(endpoint.address), endpoint.port))
    except OSError as error:
        own.close()
        raise TmsrdError(
            f"cannot listen for flows on {endpoint}: {error.strerror}. "
            "Stop the program that has the port, or change collectors.flow.listen."
        ) from None
    return own
