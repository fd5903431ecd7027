"""What every kind of input must obey, and the words for when it doesn't."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmsrd.files.times import format_time

MAX_BPS = 1e18  # far above any network, and low enough that sums stay finite in fp32
RATE_RULE = f"A rate is from 0 to {MAX_BPS:g} bit/s"
SELF_TRAFFIC = (
    "sends traffic to itself, but the config has `self_traffic: false`. Set that to true, or make this rate 0."
)
ESTIMATES = (
    "holds estimates (it has `low` and `high`), which are not measurements. Give the readings that they came from."
)


def is_bad_rate(bps: NDArray[Any]) -> NDArray[np.bool_]:
    """NaN is unknown, and so no fault."""
    return (bps < 0) | (bps > MAX_BPS)


def off_grid(time: float, interval_s: int) -> str:
    return (
        f"{format_time(time)} is not the start of an interval. Intervals start at multiples of {interval_s} s, "
        f"such as {format_time(time // interval_s * interval_s)}. Correct the times, or `interval` in the config."
    )


def match_names(names: Iterable[str], known: Mapping[str, int]) -> NDArray[np.int32]:
    """The number of each name, or -1. Letter case and the encoding of accents may differ, if only one name fits."""
    fits = Counter(map(_folded, known))
    loosely = {_folded(name): number for name, number in known.items() if fits[_folded(name)] == 1}
    return np.array([known.get(name, loosely.get(_folded(name), -1)) for name in names], np.int32)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
