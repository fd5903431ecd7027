"""Names as people type them."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MAX_NAMES_SHOWN = 8


def match_names(names: Iterable[str], known: Mapping[str, int]) -> "NDArray[np.int32]":
    """The number of each name, or -1. Letter case and the encoding of accents may differ, if only one name fits."""
    import numpy as np  # `tmsrd status` lists names too, and must start quickly

    fits = Counter(map(folded, known))
    loosely = {folded(name): number for name, number in known.items() if fits[folded(name)] == 1}
    return np.array([known.get(name, loosely.get(folded(name), -1)) for name in names], np.int32)


def folded(name: str) -> str:
    """The same for names that differ only in letter case, or in how accents and wide letters are encoded."""
    return unicodedata.normalize("NFKC", name).casefold()


def first_few(names: Sequence[str]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def printable(text: str) -> str:
    """A device's own text may hold a line end, or a code that a terminal obeys."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
