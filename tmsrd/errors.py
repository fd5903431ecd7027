"""Errors that are shown to the user as one message, with no traceback."""

import difflib
from collections.abc import Iterable

Key = tuple[str | int, ...]


class TmsrdError(Exception):
    """A failure whose message names the cause and the next step."""

    exit_code = 1


class ConfigError(TmsrdError):
    """A fault in the config. The loader adds the file and line of `key`, a path within the raiser's section."""

    exit_code = 78  # EX_CONFIG in sysexits.h

    def __init__(self, message: str, key: Key = ()) -> None:
        super().__init__(message)
        self.key = key


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest of `known`, or else lists the first few."""
    by_folded = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    names = list(by_folded.values())
    if not names:
        return "None is defined."
    return f"Choose from: {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"
