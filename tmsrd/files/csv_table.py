"""Reads the columns of a CSV file into arrays, through DuckDB.

Text columns hold few distinct values. One pass collects those, and a second gives each row's position among them,
so that no Python object is made for a row.
"""

import csv
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from tmsrd.errors import TmsrdError
from tmsrd.files.csv_layout import Layout, cell_text

MAX_CELL_SHOWN = 250
_NO_NUMBER = "is not a number. Write it like 1234567.5, with no unit and no thousands separator, or leave it empty."
_AMBIGUOUS = (
    "is ambiguous: its mark could start decimals or part thousands. "
    "Save the numbers with no thousands separator, and with more or fewer than three decimals."
)
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",  # or DuckDB may spill into the working directory
}


class _Form(IntEnum):
    """How a number is written. In the two ambiguous forms the mark may also part thousands."""

    NO_MARK = 0
    POINT = 1
    COMMA = 2
    AMBIGUOUS_POINT = 3  # 1.234
    AMBIGUOUS_COMMA = 4  # 1,234
    NO_NUMBER = 5


_MACROS = rf"""
    CREATE MACRO bare(cell) AS trim(cell, ' ' || chr(9) || chr(160));
    CREATE MACRO number(cell) AS try_cast(replace(cell, ',', '.') AS DOUBLE);
    CREATE MACRO form(cell, value) AS CASE
        WHEN value IS NULL THEN if(lower(bare(cell)) NOT IN ('', 'na', 'n/a', '#n/a', 'null'), {_Form.NO_NUMBER}, 0)
        WHEN value < 1000 AND regexp_full_match(cell, '\s*\+?[1-9]\d*[.,]\d\d\d\s*')
            THEN if(contains(cell, ','), {_Form.AMBIGUOUS_COMMA}, {_Form.AMBIGUOUS_POINT})
        WHEN contains(cell, ',') THEN {_Form.COMMA}
        WHEN contains(cell, '.') THEN {_Form.POINT}
        ELSE {_Form.NO_MARK} END::UTINYINT;
"""


@dataclass(frozen=True)
class TextColumn:
    values: list[str]  # stripped of spaces
    codes: NDArray[np.uint32]  # for each row, its position in `values`; narrower where that is enough


@dataclass(frozen=True)
class Table:
    """The rows that are not blank. A column that the file lacks reads as empty cells. An empty number is NaN."""

    layout: Layout
    texts: dict[str, TextColumn]
    numbers: dict[str, NDArray[np.float64]]

    def refuse(self, rows: NDArray[np.bool_], explain: Callable[[dict[str, str]], str]) -> None:
        """If any of the rows is marked, raise at the line of the first. `explain` is given its cells by column."""
        if rows.any():
            line, cells = next(islice(self.layout.rows(), int(rows.argmax()), None))
            cells += [""] * len(self.layout.names)
            by_name = {name: cells[index].strip()[:MAX_CELL_SHOWN] for name, index in self.layout.columns.items()}
            raise self.layout.fault(line, explain(by_name))

    def refuse_cell(self, rows: NDArray[np.bool_], name: str, problem: str) -> None:
        """As `refuse`, quoting the row's cell in the named column."""
        self.refuse(rows, lambda row: f"{name} {row[name]!r} {problem}")


def read_table(
    layout: Layout, texts: Collection[str], numbers: Collection[str], decimal: Collection[str] = ()
) -> Table:
    """The wanted columns. The first of `numbers` must be one that the layout requires.

    In the columns named in `decimal`, a mark is known to start decimals.
    """
    try:
        values, arrays = _scan(layout, texts, numbers)
    except (csv.Error, duckdb.InvalidInputException, duckdb.ConversionException) as error:
        raise _unreadable(layout) from error
    count = len(arrays["misfit"])
    table = Table(
        layout,
        {name: TextColumn(values.get(name, [""]), arrays.get(name, np.zeros(count, np.uint8))) for name in texts},
        {name: arrays.get(name, np.broadcast_to(np.nan, count)) for name in numbers},
    )
    table.refuse(arrays["misfit"], lambda _: layout.misfit)
    _check_forms(table, {name: arrays[f"{name}_form"] for name in numbers if name in layout.columns}, decimal)
    return table


def _scan(
    layout: Layout, texts: Collection[str], numbers: Collection[str]
) -> tuple[dict[str, list[str]], dict[str, NDArray[Any]]]:
    """The distinct values of each text column, and the arrays. No text from the file or its name enters the SQL."""
    texts = [name for name in texts if name in layout.columns]
    numbers = [name for name in numbers if name in layout.columns]
    rows = _rows_query(layout, numbers)
    with layout.plain() as (file, delimiter, quote), duckdb.connect(config=_SETTINGS) as db:
        parameters = {
            "file": f"/dev/fd/{file.fileno()}",  # DuckDB would take the name for a glob or a URL
            "delimiter": delimiter,
            "quote": quote,
            "aside": layout.aside,
            "columns": {f"c{index}": "VARCHAR" for index in range(len(layout.names) + 1)},
        }
        db.execute("SET enable_progress_bar = false;" + _MACROS)
        distinct = ", ".join(f"list(DISTINCT {name}_cell) AS {name}_cells" for name in texts)
        db.execute(f"CREATE TABLE seen AS SELECT {distinct} FROM ({rows})", parameters)
        values, outputs = {}, ["misfit"]
        for name in texts:
            db.execute(f"CREATE TYPE {name}_text AS ENUM (SELECT unnest({name}_cells) FROM seen)")
            values[name] = [cell_text(text) for (text,) in db.sql(f"SELECT unnest({name}_cells) FROM seen").fetchall()]
            outputs.append(f'enum_code({name}_cell::{name}_text) AS "{name}"')
        for name in numbers:
            outputs.append(f"coalesce({name}_value, 'nan') AS \"{name}\"")
            outputs.append(f"form({name}_cell, {name}_value) AS {name}_form")
        return values, dict(db.execute(f"SELECT {', '.join(outputs)} FROM ({rows})", parameters).fetchnumpy())


def _rows_query(layout: Layout, numbers: Sequence[str]) -> str:
    """The rows that are not blank, with each wanted cell, its value if it is a number, and whether the row is a misfit.

    DuckDB's lenient mode takes empty cells past the last column, but drops full ones too: a spare column catches those.
    No cell equals the null string, so NULL marks a cell that a short row lacks.
    """
    cell = {name: f"c{index}" for name, index in layout.columns.items()}
    named = max(index for index, name in enumerate(layout.names) if name) + 1
    surplus = [f"bare(c{index}) <> ''" for index in range(named, len(layout.names) + 1)]
    # The comparison is a quick way to the same answer as the trimming, for all but odd cells.
    filled = [f"WHEN {column} > '!' THEN true WHEN ltrim({column}, ' ') <> '' THEN true" for column in cell.values()]
    return f"""
        SELECT {", ".join(f"coalesce({column}, '') AS {name}_cell" for name, column in cell.items())},
            {", ".join(f"number({cell[name]}) AS {name}_value" for name in numbers)},
            coalesce({cell[numbers[0]]} IS NULL OR {" OR ".join(surplus)}, false) AS misfit
        FROM read_csv($file, auto_detect = false, header = false, skip = 1, delim = $delimiter, columns = $columns,
            quote = $quote, escape = $quote, strict_mode = false, null_padding = true, nullstr = chr(10),
            buffer_size = 4194304)
        WHERE CASE WHEN $aside <> '' AND regexp_full_match(c0, $aside) THEN false {" ".join(filled)} END"""


def _unreadable(layout: Layout) -> TmsrdError:
    """Going through the rows raises at the line of the fault."""
    for _ in layout.records():
        pass
    return TmsrdError(f"{layout.path}: not valid CSV, or it changed while it was read. Save it again as CSV UTF-8.")


def _check_forms(table: Table, forms: dict[str, NDArray[np.uint8]], decimal: Collection[str]) -> None:
    """Refuse what is no number, and 1,234 or 1.234 unless the rest of the file shows what its mark means."""
    found = {form for form in _Form for column in forms.values() if (column == form).any()}
    unclear = []
    if _Form.COMMA not in found or _Form.POINT in found:
        unclear.append(_Form.AMBIGUOUS_COMMA)
    if _Form.COMMA in found or (_Form.POINT not in found and table.layout.delimiter == ";"):
        unclear.append(_Form.AMBIGUOUS_POINT)

    for name, column in forms.items():
        table.refuse_cell(column == _Form.NO_NUMBER, name, _NO_NUMBER)
        for form in () if name in decimal else unclear:
            table.refuse_cell(column == form, name, _AMBIGUOUS)
