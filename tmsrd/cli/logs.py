"""Logging to stderr, for the commands and for the daemon's child processes."""

import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from numbers import Number
from typing import Any

REPEATS, QUIET_S = 5, 600
MAX_REMEMBERED = 10_000
PRIORITIES = {logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6, logging.NOTSET: 7}  # syslog's, as in sd-daemon(3)


class _Formatter(logging.Formatter):
    def __init__(self, *, tracebacks: bool) -> None:
        self._tracebacks = tracebacks
        stamp = "" if _is_journal() else "%(asctime)s %(levelname)s "  # the journal keeps both as fields
        super().__init__(stamp + "%(name)s: %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        self.converter = time.gmtime

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record) + getattr(record, "repeats", "")
        return with_priority(text, record.levelno)

    def formatException(self, ei: Any) -> str:
        return super().formatException(ei) if self._tracebacks else f"  {type(ei[1]).__name__}: {ei[1]}"


def with_priority(text: str, severity: int) -> str:
    """Under systemd, mark each line for the journal."""
    if not _is_journal():
        return text
    priority = next(number for level, number in PRIORITIES.items() if severity >= level)
    return "\n".join(f"<{priority}>{line}" for line in text.splitlines())


def _is_journal() -> bool:
    """The variable alone proves nothing, as a shell can inherit it (systemd.exec(5))."""
    if not (stream := os.environ.get("JOURNAL_STREAM")):
        return False
    stderr = os.fstat(2)
    return stream == f"{stderr.st_dev}:{stderr.st_ino}"


class RepeatLimit(logging.Filter):
    """Lets a warning or error through `REPEATS` times in `QUIET_S`. Lines that differ only in numbers are the same."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._since: dict[int, float] = {}
        self._times: Counter[int] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        words = (str(arg) for arg in record.args or () if not isinstance(arg, Number))
        line, now = hash((record.name, str(record.msg), *words)), self._clock()
        if len(self._since) >= MAX_REMEMBERED:
            self._since, self._times = {}, Counter()
        if now - self._since.setdefault(line, now) >= QUIET_S:
            self._since[line] = now
            if (left_out := self._times.pop(line, 0) - REPEATS) > 0:
                record.repeats = f" ({left_out} more like this were left out)"
        self._times[line] += 1
        if self._times[line] == REPEATS:
            record.repeats = f" (repeats are left out for up to {QUIET_S // 60} minutes)"
        return self._times[line] <= REPEATS


class _Stderr(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes to whatever stderr is now: progress bars replace it, to keep log lines above themselves."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


_handler = _Stderr()


def set_up_logging(*, debug: bool) -> None:
    """Log tmsrd's own news and libraries' warnings. Their debug output stays off: it can hold secrets."""
    _handler.setFormatter(_Formatter(tracebacks=debug))
    _handler.filters = [] if debug else [RepeatLimit()]
    logging.getLogger().addHandler(_handler)
    logging.getLogger("tmsrd").setLevel(logging.DEBUG if debug else logging.INFO)
