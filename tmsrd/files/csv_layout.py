"""Where a CSV file's header is, and on which line each row stands."""

import csv
import difflib
import io
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, TextIO

from tmsrd.errors import TmsrdError

DELIMITERS = ",;\t|"
MAX_HEADER_END = 65536  # characters from the start of the file


@dataclass(frozen=True)
class Layout:
    path: Path
    delimiter: str
    header_line: int
    names: tuple[str, ...]  # every cell of the header, in lower case
    columns: dict[str, int]  # the positions of those that are wanted

    def fault(self, line: int, message: str) -> TmsrdError:
        return TmsrdError(f"{self.path}:{line}: {message}")

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line and the cells of each row that has a wanted cell. Slow: it serves only to locate a fault."""
        for line, cells in self._body():
            if any(cells[index].strip(" ") for index in self.columns.values() if index < len(cells)):
                yield line, cells

    def check_quotes(self) -> bool:
        """Refuse a quote left open, which would swallow the rows after it. True if every row is one line."""
        with self.path.open("rb") as file:
            if not any(b'"' in block for block in iter(lambda: file.read(2**20), b"")):
                return True
        last = deque(enumerate(self._body(), self.header_line + 1), maxlen=1)
        return all(row == line and "\n" not in "".join(cells) for row, (line, cells) in last)

    @contextmanager
    def untitled(self) -> Iterator[IO[Any]]:
        """An open file that has one line above the rows. DuckDB miscounts the lines of an untidy title."""
        if self.header_line == 1:
            with self.path.open("rb") as file:
                yield file
            return
        with self.path.open(encoding="latin-1") as file, TemporaryFile("w+", encoding="latin-1") as copy:
            copy.write("header\n")  # Latin-1 passes every byte through
            copy.writelines(islice(file, self.header_line, None))
            copy.seek(0)
            yield copy

    def _body(self) -> Iterator[tuple[int, list[str]]]:
        with _open(self.path) as file:
            lines = islice(file, self.header_line, None)
            reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            line = first = self.header_line + 1
            try:
                for cells in reader:
                    yield line, cells
                    line = first + reader.line_num
            except csv.Error as error:
                message = f"not valid CSV: {error}. Close every quote, and double those inside a cell."
                raise self.fault(line, message) from None


def find_layout(path: Path, required: Collection[str], optional: Collection[str]) -> Layout:
    """The header is the first row that names the required columns, and what parts them is the delimiter."""
    with _open(path) as file:
        lines = list(io.StringIO(file.read(MAX_HEADER_END), newline=""))
    if not lines:
        raise TmsrdError(f"{path}:1: the file is empty. It needs the columns {', '.join(required)}.")
    delimiter, line, names = max(_first_rows(lines), key=lambda row: sum(name in row[-1] for name in required))
    wanted = [*required, *optional]
    layout = Layout(path, delimiter, line, names, {name: names.index(name) for name in wanted if name in names})
    if missing := [name for name in required if name not in names]:
        cause = f"the header has no column {missing[0]!r}" if layout.columns else "found no header"
        raise layout.fault(line, f"{cause}. The file must be UTF-8 text with the columns {', '.join(required)}.")
    for name in names:
        if name in wanted and names.count(name) > 1:
            raise layout.fault(line, f"the header has the column {name!r} twice. Remove one.")
        # Other columns are ignored, but ignoring a misspelt one would change what the rows mean.
        if name not in wanted and (meant := difflib.get_close_matches(name, set(optional) - set(names), 1, 0.75)):
            raise layout.fault(line, f"unknown column {name!r}. Rename it to {meant[0]!r}, or remove it.")
    return layout


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace", newline="")


def _first_rows(lines: list[str]) -> Iterator[tuple[str, int, tuple[str, ...]]]:
    """Under each delimiter, the last line and the cells of each row."""
    for delimiter in DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            yield delimiter, reader.line_num, tuple(cell.strip().casefold() for cell in cells)
