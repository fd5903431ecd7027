"""Runs each benchmark in a process of its own, prints one table, and writes it to benchmarks/results.json."""

import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import click

from benchmarks.rows import Row, measure
from tmsrd.cli import tune_torch

PARTS = (
    "estimate",
    "replay",
    "large_networks",
    "tuned_path",
    "daemon",
    "startup",
    "files",
    "mqtt",
    "web",
    "health",
    "federation",
    "flow",
    "snmp",
    "capture",
)
RESULTS = Path(__file__).with_name("results.json")


def figure(value: float, unit: str) -> str:
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number}{'' if unit in ('x', '%') else ' '}{unit}".strip()


def line(row: Row) -> str:
    target = "" if row.target is None else f"{'≥' if row.at_most is None else '≤'} {figure(row.target, row.unit)}"
    met = {True: "yes", False: "**no**", None: ""}[row.met]
    return f"| {row.name:84} | {figure(row.value, row.unit):>20} | {target:>20} | {met:6} |"


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(parts: tuple[str, ...]) -> None:
    tune_torch()
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}\n")
    print(
        f"| {'What':84} | {'Measured':>20} | {'Target':>20} | Met    |\n|{'-' * 86}|{2 * ('-' * 21 + ':|')}{'-' * 8}|"
    )
    rows, failures = [], []
    for part in parts or PARTS:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            try:
                measured = process.submit(measure, part).result()
            except (Exception, SystemExit) as error:
                failures.append(f"{part} was not measured: {type(error).__name__}: {error}")
                continue
        print(*map(line, measured), sep="\n", flush=True)
        rows += measured
    keys = ("name", "value", "unit", "target", "met")
    RESULTS.write_text(json.dumps([{key: getattr(row, key) for key in keys} for row in rows], indent=1, default=float))
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
