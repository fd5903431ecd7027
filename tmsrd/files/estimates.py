"""Writes matrices as a series .npz, a long CSV or a square CSV, holding one in memory at a time."""

import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tmsrd.files.csv_layout import spreadsheet_cell
from tmsrd.files.matrix import Matrix
from tmsrd.files.times import format_time

_WORDS = (b"false", b"true")


def write_npz(path: Path, matrices: Iterable[Matrix]) -> None:
    """The members of a zip file are written one after another, so each array waits in a file of its own."""
    rest = iter(matrices)
    first = next(rest)
    with ExitStack() as stack:
        spools = {name: stack.enter_context(TemporaryFile(dir=path.parent)) for name in _arrays(first)}
        for matrix in chain([first], rest):
            for name, array in _arrays(matrix).items():
                spools[name].write(array.tobytes())
        archive = stack.enter_context(zipfile.ZipFile(path, "w"))
        with archive.open("nodes.npy", "w") as member:
            np.save(member, np.array(first.nodes))
        for name, array in _arrays(first).items():
            with spools[name] as spool, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                shape = (spool.tell() // array.nbytes, *array.shape)
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                spool.seek(0)
                shutil.copyfileobj(spool, member)


def _arrays(matrix: Matrix) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {
        "time": np.asarray(matrix.start, np.int64),
        **{name: np.asarray(getattr(matrix, name), np.float32) for name in ("tm", "low", "high", "row_error")},
        "measured": np.asarray(matrix.measured, bool),
        "validated": matrix.validated,
    }
    return arrays if matrix.coverage is None else arrays | {"coverage": matrix.coverage, "end": np.asarray(matrix.end)}


def long_lines(matrices: Iterable[Matrix]) -> Iterator[bytes]:
    """One row for each matrix and pair. A statistic also has its coverage and its end."""
    names: list[bytes] = []
    for matrix in matrices:
        extra = [] if matrix.coverage is None else [matrix.coverage]
        if not names:
            names = _name_cells(matrix)
            yield b"time,src,dst,bps,low,high,%bmeasured,validated,row_error%b\n" % (
                (b"coverage,", b",end") if extra else (b"", b"")
            )
        time, end = format_time(matrix.start).encode(), b"," + format_time(matrix.end).encode() if extra else b""
        numbers = np.stack([matrix.tm, matrix.low, matrix.high, *extra], -1)
        for src, rates, measured, marks in zip(names, numbers, matrix.measured.tolist(), _marks(matrix), strict=True):
            head, tails = b"%b,%b" % (time, src), [b"%b,%b%b\n" % (word, marks, end) for word in _WORDS]
            pairs = zip(names, _number_cells(rates), measured, strict=True)
            yield b"".join([b",".join((head, dst, cells, tails[is_measured])) for dst, cells, is_measured in pairs])


def square_lines(matrices: Iterable[Matrix]) -> Iterator[bytes]:
    """One row for each matrix and source, with a column for each destination."""
    names: list[bytes] = []
    for matrix in matrices:
        if not names:
            names = _name_cells(matrix)
            yield b"time,src,%b,validated,row_error\n" % b",".join(names)
        time = format_time(matrix.start).encode()
        rows = zip(names, _number_cells(matrix.tm), _marks(matrix), strict=True)
        yield b"".join(b"%b,%b,%b,%b\n" % (time, *row) for row in rows)


def _name_cells(matrix: Matrix) -> list[bytes]:
    return [spreadsheet_cell(name).encode() for name in matrix.nodes]


def _marks(matrix: Matrix) -> list[bytes]:
    """For each row, the cells `validated` and `row_error`."""
    errors = _number_cells(matrix.row_error[:, None])
    return [
        _WORDS[validated] + b"," + error for validated, error in zip(matrix.validated.tolist(), errors, strict=True)
    ]


def _number_cells(table: NDArray[np.float32]) -> list[bytes]:
    """Each row as CSV cells, with NaN empty. orjson prints the shortest exact digits, far faster than Python does."""
    text = orjson.dumps(np.ascontiguousarray(table, np.float32), option=orjson.OPT_SERIALIZE_NUMPY)
    return text[2:-2].replace(b"null", b"").split(b"],[")
