"""Many datagrams in one buffer, so that numpy can read a field from all of them at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

# Decoders read a header first and check afterwards that it was all there. This keeps such reads inside the buffer.
SLACK_OCTETS = 256


@dataclass(frozen=True)
class Batch:
    data: NDArray[np.uint8]
    start: Ints  # where each datagram lies in `data`
    stop: Ints
    arrival_ms: Ints  # Unix time
    source: Ints  # who sent each: the listener's or the decoder's own numbering

    @classmethod
    def of(cls, payloads: Sequence[bytes], arrival_ms: Sequence[int], source: Sequence[int]) -> Self:
        sizes = np.array([len(payload) for payload in payloads], np.int64)
        data = np.frombuffer(b"".join([*payloads, bytes(SLACK_OCTETS)]), np.uint8)
        stop = np.cumsum(sizes)
        return cls(data, stop - sizes, stop, np.array(arrival_ms, np.int64), np.array(source, np.int64))

    def __len__(self) -> int:
        return len(self.start)

    def take(self, which: Ints | Mask) -> Self:
        if which.dtype == bool and which.all():
            return self
        columns = ("start", "stop", "arrival_ms", "source")
        return replace(self, **{name: getattr(self, name)[which] for name in columns})

    def gather(self, dtype: str, at: Ints) -> NDArray[Any]:
        """The value at each of the positions `at`."""
        count = len(self.data) - np.dtype(dtype).itemsize + 1
        return np.ndarray((count,), dtype, self.data, strides=(1,))[at]

    def u8(self, at: Ints) -> Ints:
        return self.data[at].astype(np.int64)

    def u16(self, at: Ints) -> Ints:
        return self.gather(">u2", at).astype(np.int64)

    def u32(self, at: Ints) -> Ints:
        return self.gather(">u4", at).astype(np.int64)

    def words(self, at: Ints, count: int) -> Ints:
        """[count, positions]: the 32-bit numbers from each position on. This costs little more than reading one."""
        return self.gather(f"V{4 * count}", at).view(">u4").reshape(-1, count).T.astype(np.int64, order="C")

    def octets(self, start: int, stop: int) -> bytes:
        return self.data[start:stop].tobytes()
