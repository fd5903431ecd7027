"""Progress bars on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """Gives a function of (task, done, total), which keeps one bar for each task. Only a terminal shows them."""
    if not sys.stderr.isatty():
        yield lambda task, done, total: None
        return
    name = TextColumn("{task.description}", markup=False)
    columns = (name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console, redirect_stdout=sys.stdout.isatty(), refresh_per_second=4) as bars:

        def report(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, total=total)
            bars.update(tasks[task], completed=done, total=total)

        yield report
