"""Where a CSV file's header is, and on which line each row stands."""

import csv
import difflib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from tmsrd.errors import TmsrdError

DELIMITERS = ",;\t|"
MAX_LINES_ABOVE_HEADER = 100
MAX_HEADER_LENGTH = 65536


@dataclass(frozen=True)
class Layout:
    path: Path
    header_line: int
    delimiter: str
    names: tuple[str, ...]  # every cell of the header, in lower case
    columns: dict[str, int]  # the positions of those that are wanted

    def fault(self, line: int, message: str) -> TmsrdError:
        return TmsrdError(f"{self.path}:{line}: {message}")

    def rows(self, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The line and the cells of each row that has a wanted cell. Slow: it serves only to locate a fault."""
        with _open(self.path) as file:
            body = islice(file, self.header_line, None)
            reader = csv.reader(body, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
            line = self.header_line + 1
            try:
                for cells in reader:
                    if any(cells[index].strip(" ") for index in self.columns.values() if index < len(cells)):
                        yield line, cells
                    line = self.header_line + reader.line_num + 1
            except csv.Error as error:
                message = f"not valid CSV: {error}. Close every quote, and double those inside a cell."
                raise self.fault(line, message) from None


def find_layout(path: Path, required: Collection[str], optional: Collection[str]) -> Layout:
    """The header is the first line that names the required columns, and what parts them is the delimiter."""
    with _open(path) as file:
        lines = [file.readline(MAX_HEADER_LENGTH) for _ in range(MAX_LINES_ABOVE_HEADER + 1)]
    splits = ((number, mark, _names(line, mark)) for number, line in enumerate(lines, 1) for mark in DELIMITERS)
    number, delimiter, names = max(splits, key=lambda split: sum(name in split[2] for name in required))
    wanted = [*required, *optional]
    layout = Layout(path, number, delimiter, names, {name: names.index(name) for name in wanted if name in names})
    if missing := [name for name in required if name not in names]:
        cause = f"the header has no column {missing[0]!r}" if layout.columns else "found no header"
        cause = cause if any(lines) else "the file is empty"
        raise layout.fault(number, f"{cause}. It must be UTF-8 text with the columns {', '.join(required)}.")
    for name in names:
        if name in wanted and names.count(name) > 1:
            raise layout.fault(number, f"the header has the column {name!r} twice. Remove one.")
        # Other columns are ignored, but ignoring a misspelt one would change what the rows mean.
        if name not in wanted and (meant := difflib.get_close_matches(name, set(optional) - set(names), 1, 0.75)):
            raise layout.fault(number, f"unknown column {name!r}. Rename it to {meant[0]!r}, or remove it.")
    return layout


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace", newline="")


def _names(line: str, delimiter: str) -> tuple[str, ...]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return tuple(cell.strip().casefold() for cell in cells)
