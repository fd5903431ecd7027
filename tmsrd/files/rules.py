"""What every kind of input must obey, and the words for when it doesn't."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmsrd.files.times import format_time

MAX_BPS = 1e18  # far above any network, and low enough that sums stay finite in fp32
RATE_RULE = f"A rate is from 0 to {MAX_BPS:g} bit/s"
SELF_TRAFFIC = (
    "sends traffic to itself, but the config has `self_traffic: false`. Set that to true, or make this rate 0."
)
ESTIMATES = "holds estimates or statistics, which are not measurements. Give the readings that they came from."


def is_bad_rate(bps: NDArray[Any]) -> NDArray[np.bool_]:
    """NaN is unknown, and so no fault."""
    return (bps < 0) | (bps > MAX_BPS)


def off_grid(time: float, interval_s: int) -> str:
    return (
        f"{format_time(time)} is not the start of an interval. Intervals start at multiples of {interval_s} s, "
        f"such as {format_time(time // interval_s * interval_s)}. Correct the times, or `interval` in the config."
    )


def uneven_step(step_s: int, interval_s: int) -> str:
    return (
        f"the times are {step_s} s apart, which does not go evenly into the config's `interval` of {interval_s} s. "
        "Set `interval` to a multiple of that step."
    )


def names_of(paths: Sequence[Path | str]) -> str:
    return ", ".join(map(str, paths)) if len(paths) <= 3 else f"{paths[0]} and {len(paths) - 1} more files"
