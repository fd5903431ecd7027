"""A batch of exact pairs as a square matrix: 4 or 8 bytes a pair, where a reading takes 18."""

import struct

import numpy as np
from numpy.typing import NDArray

from tmsrd.readings import Kind, Readings

MARK = b"\xff\xff"  # where a batch of records has its first source, which is never this high
HEADER = struct.Struct("<2sHBBxx")  # the mark, the matrix's side, the origin, and the bytes in a rate


def pack(rows: NDArray[np.void]) -> bytes | None:
    """None unless they fill most of a matrix in row order, so that they come back exactly as they were."""
    src, dst, origin, bps = rows["src"].astype(np.int64), rows["dst"], rows["origin"], rows["bps"]
    side = int(max(src.max(initial=0), dst.max(initial=0))) + 1
    if len(rows) <= side**2 / 2 or rows["error"].any() or (rows["kind"] != Kind.DEMAND).any():
        return None
    cells = src * side + dst
    if (cells[1:] <= cells[:-1]).any() or (origin != origin[0]).any() or not (np.abs(bps) < 1e38).all():
        return None
    matrix = np.full(side**2, np.nan, "<f4" if (bps.astype(np.float32) == bps).all() else "<f8")
    matrix[cells] = bps
    return HEADER.pack(MARK, side, origin[0], matrix.itemsize) + matrix.tobytes()


def matrix_in(batch: bytes) -> NDArray[np.floating] | None:
    """With NaN for the pairs that it lacks. None for a batch of records."""
    if not batch.startswith(MARK):
        return None
    _, side, _, width = HEADER.unpack_from(batch)
    return np.frombuffer(batch, f"<f{width}", offset=HEADER.size).reshape(side, side)


def unpack(batch: bytes) -> NDArray[np.void] | None:
    if (matrix := matrix_in(batch)) is None:
        return None
    ends = np.arange(len(matrix))
    return Readings.of(0, ends[:, None], ends, matrix, origin=HEADER.unpack_from(batch)[2]).rows
