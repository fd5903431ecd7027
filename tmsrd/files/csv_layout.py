"""Where a CSV file's header is, and on which line each row stands."""

import csv
import difflib
import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, TextIO

import numpy as np

from tmsrd.errors import TmsrdError

DELIMITERS = ",;\t|"
UNIT_SEPARATOR = "\x1f"
FORMULA_STARTS = ("=", "+", "-", "@")
BLOCK_CHARACTERS = 1 << 18
MAX_HEADER_END = 65536  # characters from the start of the file


@dataclass(frozen=True)
class Layout:
    path: Path
    delimiter: str
    header_line: int
    names: tuple[str, ...]  # every cell of the header, in lower case
    columns: dict[str, int]  # the positions of those that are wanted
    aside: str = ""  # a pattern for the first cell of the rows that hold no data, such as a program's summary

    def fault(self, line: int, message: str) -> TmsrdError:
        return TmsrdError(f"{self.path}:{line}: {message}")

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line and the cells of each row that has a wanted cell. Slow: for small files, and to locate a fault."""
        with self._reader() as reader:
            line = first = self.header_line + 1
            try:
                for cells in reader:
                    is_filled = any(cells[index].strip(" ") for index in self.columns.values() if index < len(cells))
                    if is_filled and not (self.aside and re.fullmatch(self.aside, cells[0])):
                        yield line, cells
                    line = first + reader.line_num
            except csv.Error as error:
                message = f"not valid CSV: {error}. Close every quote, and double those inside a cell."
                raise self.fault(line, message) from None

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """As `rows`, with the wanted cells by column and checked."""
        named = max(index for index, name in enumerate(self.names) if name) + 1
        for line, cells in self.rows():
            if re.search("[\udc80-\udcff]", "".join(cells)):  # how Python keeps bytes that it cannot decode
                raise self.fault(line, "this line is not UTF-8 text. Save the file as CSV UTF-8.")
            if "".join(cells[named:]).strip():
                raise self.fault(line, self.misfit)
            cells += [""] * len(self.names)
            yield line, {name: cell_text(cells[index]) for name, index in self.columns.items()}

    @property
    def misfit(self) -> str:
        return (
            f"this row's cells don't match the header's {len(self.names)} columns. "
            f"Give one for each, and put quotes around any that holds {self.delimiter!r} or a quote."
        )

    @contextmanager
    def plain(self) -> Iterator[tuple[IO[Any], str, str]]:
        """An open file with one line above the rows, one kind of line end and tidy quotes; its delimiter and quote.

        DuckDB silently loses rows or characters after an untidy title, mixed line ends or a quote left open, so any
        other file is copied first. A quote left open raises csv.Error.
        """
        with _open(self.path) as file:
            lines_above = list(islice(file, self.header_line))
            is_tidy = all(_has_tidy_quotes(block, self.delimiter) for block in _blocks(file))
            if is_tidy and len(lines_above) == 1 and '"' not in lines_above[0] and file.newlines in ("\n", "\r\n"):
                file.seek(0)
                yield file, self.delimiter, '"'
                return
        with TemporaryFile("w+", encoding="utf-8", errors="surrogateescape") as copy:
            copy.write("header\n")
            copy.writelines(self._tidy_blocks() if is_tidy else self._unquoted_lines())
            copy.seek(0)
            yield (copy, self.delimiter, '"') if is_tidy else (copy, UNIT_SEPARATOR, "")

    def _tidy_blocks(self) -> Iterator[str]:
        with _open(self.path, newline=None) as file:
            list(islice(file, self.header_line))
            yield from _blocks(file)

    def _unquoted_lines(self) -> Iterator[str]:
        with self._reader() as reader:
            yield from (row.replace("\r", " ").replace("\n", " ") + "\n" for row in map(UNIT_SEPARATOR.join, reader))

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        with _open(self.path) as file:
            lines = islice(file, self.header_line, None)
            yield csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)


def find_layout(path: Path, required: Collection[str], optional: Collection[str]) -> Layout:
    """The header is the first row that names the required columns, and what parts them is the delimiter."""
    if not (lines := _first_lines(path)):
        raise TmsrdError(f"{path}:1: the file is empty. It needs the columns {', '.join(required)}.")
    delimiter, line, names = _header(lines, required) or max(
        _first_rows(lines), key=lambda row: sum(name in row[-1] for name in required)
    )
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


def header_has(path: Path, columns: Collection[str]) -> bool:
    return _header(_first_lines(path), columns) is not None


def spreadsheet_cell(text: str) -> str:
    """The text as a CSV cell that no spreadsheet runs as a formula."""
    if text.lstrip("'").startswith(FORMULA_STARTS):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in DELIMITERS + '"') else text


def cell_text(cell: str) -> str:
    """Without the spaces around it, or the mark that `spreadsheet_cell` puts before a formula."""
    cell = cell.strip()
    return cell.removeprefix("'") if cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def _first_lines(path: Path) -> list[str]:
    try:
        with _open(path) as file:
            return list(io.StringIO(file.read(MAX_HEADER_END), newline=""))
    except OSError as error:
        raise TmsrdError(f"{path}: {error.strerror}.") from error


def _open(path: Path, newline: str | None = "") -> TextIO:
    return path.open(encoding="utf-8-sig", errors="surrogateescape", newline=newline)


def _blocks(file: TextIO) -> Iterator[str]:
    """Of whole lines."""
    return iter(lambda: file.read(BLOCK_CHARACTERS) + file.readline(), "")


def _has_tidy_quotes(lines: str, delimiter: str) -> bool:
    """Whether each pair of quotes encloses a whole cell, or a part up to a doubled quote, within one line."""
    if '"' not in lines:
        return True
    octets = np.frombuffer(f"\n{lines}\n".encode(errors="surrogateescape"), np.uint8)
    quotes, is_edge = np.flatnonzero(octets == ord('"')), np.zeros(256, bool)
    is_edge[list(f'{delimiter}"\r\n'.encode())] = True
    line_ends = np.flatnonzero((octets == ord("\n")) | (octets == ord("\r")))
    closed = not (np.searchsorted(quotes, line_ends) % 2).any()
    return bool(closed and is_edge.take(octets.take(np.append(quotes[::2] - 1, quotes[1::2] + 1))).all())


def _header(lines: list[str], columns: Collection[str]) -> tuple[str, int, tuple[str, ...]] | None:
    text = "".join(lines).casefold()
    if not all(name in text for name in columns):  # far quicker than parsing, where a folder has thousands of files
        return None
    return next((row for row in _first_rows(lines) if set(columns) <= set(row[-1])), None)


def _first_rows(lines: list[str]) -> Iterator[tuple[str, int, tuple[str, ...]]]:
    """Under each delimiter, the last line and the cells of each row."""
    for delimiter in DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            yield delimiter, reader.line_num, tuple(cell.strip().casefold() for cell in cells)
