"""The formats that `tmsrd export` and `tmsrd estimate` write."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

from tmsrd.errors import TmsrdError
from tmsrd.files.estimates import long_lines, square_lines, write_npz
from tmsrd.files.matrix import Matrix
from tmsrd.files.output import new_folder, replacing
from tmsrd.files.sndlib import file_name, sndlib_lines

Write = Callable[[Iterable[Matrix]], None]


def _one_sndlib(matrices: Iterable[Matrix]) -> Iterator[bytes]:
    first, *others = islice(matrices, 2)
    if others:
        raise TmsrdError("SNDlib XML holds one matrix a file. Give --format sndlib, and a new folder for -o.")
    return sndlib_lines(first)


LINES: dict[str, Callable[[Iterable[Matrix]], Iterator[bytes]]] = {
    "long": long_lines,
    "square": square_lines,
    "sndlib": _one_sndlib,
}
FORMATS = (*LINES, "npz")
BY_ENDING = {".csv": "long", ".npz": "npz", ".xml": "sndlib"}


@contextmanager
def writing(output: Path | None, name: str, keep: Iterable[Path]) -> Iterator[Write]:
    """Gives a function that writes one matrix or more in a format. With no `output` they go to standard output."""
    if output is None:
        yield lambda matrices: sys.stdout.buffer.writelines(LINES[name](matrices))
    elif name == "sndlib" and output.suffix.lower() != ".xml":
        with new_folder(output) as folder:
            yield partial(_write_each, folder)
    else:
        with replacing(output, keep=keep) as draft:
            yield partial(write_npz, draft) if name == "npz" else lambda matrices: _write(draft, LINES[name](matrices))


def _write_each(folder: Path, matrices: Iterable[Matrix]) -> None:
    for matrix in matrices:
        _write(folder / file_name(matrix), sndlib_lines(matrix))


def _write(path: Path, lines: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(lines)
