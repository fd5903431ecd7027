"""Reports how far a loop has come."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Progress = Callable[[str, int, int], None]  # a task, and how much of how much is done
T = TypeVar("T")


def unreported(task: str, done: int, total: int) -> None:
    """For when nobody is watching."""


def counted(items: Iterable[T], task: str, total: int, progress: Progress) -> Iterator[T]:
    progress(task, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        progress(task, done, total)
    progress(task, total, total)
