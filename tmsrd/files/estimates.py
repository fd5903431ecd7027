"""Writes estimates as a series .npz or a long CSV, holding one in memory at a time."""

import shutil
import zipfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tmsrd.errors import TmsrdError
from tmsrd.estimate import Estimate
from tmsrd.files.csv_layout import spreadsheet_cell
from tmsrd.files.times import format_time

CSV_HEADER = b"time,src,dst,bps,low,high,measured,validated,row_error\n"


def write_npz(path: Path, estimates: Iterable[Estimate]) -> None:
    """The members of a zip file are written one after another, so each array waits in a file of its own."""
    estimates = iter(estimates)
    first = next(estimates)
    with ExitStack() as stack:
        spools = {name: stack.enter_context(TemporaryFile(dir=path.parent)) for name in _arrays(first)}
        for estimate in chain([first], estimates):
            for name, array in _arrays(estimate).items():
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


def _arrays(estimate: Estimate) -> dict[str, NDArray[Any]]:
    return {
        "time": np.asarray(estimate.start, np.int64),
        "tm": np.asarray(estimate.tm, np.float32),
        "low": np.asarray(estimate.low, np.float32),
        "high": np.asarray(estimate.high, np.float32),
        "measured": np.asarray(estimate.measured, bool),
        "validated": ~np.isnan(estimate.row_sample_age_s),
        "row_error": np.asarray(estimate.row_error, np.float32),
    }


def write_csv(path: Path, estimates: Iterable[Estimate]) -> None:
    """One row for each interval and pair."""
    with path.open("wb") as file:
        file.write(CSV_HEADER)
        names: list[bytes] = []
        for estimate in estimates:
            names = names or [spreadsheet_cell(name).encode() for name in estimate.nodes]
            file.writelines(_csv_rows(estimate, names))


def _csv_rows(estimate: Estimate, names: list[bytes]) -> Iterable[bytes]:
    arrays, time = _arrays(estimate), format_time(estimate.start).encode()
    rates = np.stack([arrays["tm"], arrays["low"], arrays["high"]], -1)
    errors, words = _number_cells(arrays["row_error"][:, None]), (b"false", b"true")
    for index, src in enumerate(names):
        head, validated = b"%b,%b" % (time, src), words[bool(arrays["validated"][index])]
        tails = [b"%b,%b,%b\n" % (measured, validated, errors[index]) for measured in words]
        pairs = zip(names, _number_cells(rates[index]), arrays["measured"][index].tolist(), strict=True)
        yield b"".join([b",".join((head, dst, numbers, tails[measured])) for dst, numbers, measured in pairs])


def _number_cells(table: NDArray[np.float32]) -> list[bytes]:
    """Each row as CSV cells, with NaN empty. orjson prints the shortest exact digits, far faster than Python does."""
    text = orjson.dumps(np.ascontiguousarray(table), option=orjson.OPT_SERIALIZE_NUMPY)
    return text[2:-2].replace(b"null", b"").split(b"],[")


WRITERS = {".npz": write_npz, ".csv": write_csv}


def writer_for(path: Path) -> Callable[[Path, Iterable[Estimate]], None]:
    """The writer that the name asks for. It takes one estimate or more."""
    if path.suffix.lower() not in WRITERS:
        raise TmsrdError(f"{path}: unknown kind of output. The name must end in {' or '.join(WRITERS)}.")
    return WRITERS[path.suffix.lower()]
