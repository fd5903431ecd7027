"""Logging to stderr, for the commands and for the daemon's child processes."""

import logging
import os
import sys
import time
from typing import Any


class _Formatter(logging.Formatter):
    def __init__(self, *, tracebacks: bool) -> None:
        # systemd sets this variable when stderr goes to the journal, which adds the time itself.
        stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
        super().__init__(stamp + "%(levelname)s %(name)s: %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        self.converter = time.gmtime
        self._tracebacks = tracebacks

    def formatException(self, ei: Any) -> str:
        return super().formatException(ei) if self._tracebacks else f"  {type(ei[1]).__name__}: {ei[1]}"


class _Stderr(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes to whatever stderr is now: progress bars replace it, to keep log lines above themselves."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr
        super().emit(record)


_handler = _Stderr()


def set_up_logging(*, debug: bool) -> None:
    """Log tmsrd's own news and libraries' warnings. Their debug output stays off: it can hold secrets."""
    _handler.setFormatter(_Formatter(tracebacks=debug))
    logging.getLogger().addHandler(_handler)
    logging.getLogger("tmsrd").setLevel(logging.DEBUG if debug else logging.INFO)
