"""Puts tables into docs/paper.md, each between the two comments that name it."""

import re
from collections.abc import Iterator
from pathlib import Path

Table = Iterator[list[str]]  # the heading first
PAGE = Path(__file__).parents[2] / "docs" / "paper.md"


def show(name: str, table: Table, write: bool) -> None:
    head, *rows = table
    text = "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))
    print(f"\n{text}", flush=True)
    if write:
        between = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        PAGE.write_text(between.sub(lambda _: f"\n{text}\n", PAGE.read_text("utf-8"), count=1), "utf-8")
