"""Times as files and command lines spell them. One that names no zone is in UTC."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, date, datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

MAX_TIME = 10**10  # the year 2286: a larger number is in some other unit than seconds
HINT = "Write it like 2026-03-04T12:00:00Z, or in Unix seconds."

# 20260304 is an ISO date, and not a second in 1970.
_UNIX = re.compile(r"(?!(19|20)\d{6}$)\d{1,10}(\.\d*)?", re.ASCII)
_DATE_AND_CLOCK = re.compile(
    r"(?P<date>[^:]{6,30}?)"
    r"(?:[T, ]+(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[AP]M)?"
    r" ?(?:Z|UTC|GMT)? ?(?P<offset>[+-]\d\d(?::?\d\d)?)?)?"
)
_DATE_ORDERS = [
    order.replace("Y", year).replace("m", month)
    for order in ("%Y %m %d", "%d %m %Y", "%m %d %Y")
    for year in "Yy"
    for month in "mbB"
]


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def parse_times(texts: Sequence[str]) -> tuple[NDArray[np.float64], str]:
    """Unix seconds, with NaN for the texts that are at fault, and then what is wrong with those.

    The texts share one order of day, month and year, so 14/03/2026 settles what 03/04/2026 is.
    """
    times = np.array([_standard(text) for text in texts], float)
    spelled = {index: _by_order(texts[index]) for index in np.flatnonzero(np.isnan(times)).tolist()}
    if not all(spelled.values()):
        times[[index for index, meanings in spelled.items() if meanings]] = 0
        return times, f"is not a time. {HINT}"
    fitting = Counter(order for meanings in spelled.values() for order in meanings)
    most = max(fitting.values(), default=0)
    orders = [order for order, count in fitting.items() if count == most]
    for index, meanings in spelled.items():
        possible = {meanings.get(order, np.nan) for order in orders}
        times[index] = possible.pop() if len(possible) == 1 else np.nan
    if most < len(spelled):
        return times, f"has its day, month and year in another order than other dates. {HINT}"
    return times, f"is ambiguous: nothing shows which part is the day, the month or the year. {HINT}"


def _standard(text: str) -> float | None:
    """From Unix seconds or ISO 8601."""
    if _UNIX.fullmatch(text):
        return float(text)
    if text.isdigit() and len(text) > 8:
        return None  # fromisoformat would make a date of some counts of milliseconds
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        return None
    seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return seconds if 0 <= seconds < MAX_TIME else None


def _by_order(text: str) -> dict[str, float]:
    """What the text means under each order of day, month and year that fits it."""
    if not (match := _DATE_AND_CLOCK.fullmatch(" ".join(text.upper().split()))):
        return {}
    hour = int(match["hour"] or 0)
    if match["half"] and hour <= 12:
        hour = hour % 12 + (12 if match["half"] == "PM" else 0)
    clock = f"T{hour:02}{match['rest'] or ''}{match['offset'] or ''}"
    times = {order: _standard(f"{day}{clock}") for order, day in _dates(match["date"]).items()}
    return {order: time for order, time in times.items() if time is not None}


@lru_cache(maxsize=4096)
def _dates(text: str) -> dict[str, date]:
    words, dates = re.sub(r"[-/., ]+", " ", text).strip(), {}
    for order in _DATE_ORDERS:
        try:
            dates[order] = datetime.strptime(words, order).replace(tzinfo=UTC).date()
        except ValueError:
            continue
    return dates
