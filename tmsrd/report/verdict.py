"""The findings in plain words: whether to trust the estimates, and what the backtest did not show."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tmsrd.health.facts import duration
from tmsrd.report.findings import Findings

# Rules of thumb, which the report states as such.
GOOD_ERROR, ROUGH_ERROR = 0.15, 0.35
ENOUGH_SAMPLES = 20
ENOUGH_PAIRS = 0.95
LOW_COVERAGE = 0.85
LOW_PEAKS = 0.9
WEEK_S = 7 * 86400

Tone = Literal["good", "warn", "bad"]


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    headline: str


def tone_of(error: float) -> Tone:
    return "good" if error <= GOOD_ERROR else "warn" if error <= ROUGH_ERROR else "bad"


def verdict_on(found: Findings) -> Verdict:
    """A good figure is a yes only if it rests on enough samples and pairs, and on sums that were really read."""
    tone, count = tone_of(found.metrics.nmae), len(found.starts)
    if count < ENOUGH_SAMPLES:
        return Verdict(
            "warn",
            f"Too early to say. It takes {ENOUGH_SAMPLES} checks, and the history gave {count}.",
        )
    if tone == "bad":
        return Verdict("bad", "No. The estimates are too far off to plan with, pair by pair.")
    if found.checked_pairs < ENOUGH_PAIRS * found.pairs:
        return Verdict(
            "warn", f"Not shown. Only {found.checked_pairs:,} of the {found.pairs:,} pairs could be checked."
        )
    if tone == "warn" or tone_of(found.sizes[0].error) != "good":
        return Verdict("warn", "Only as a rough guide. Measure a pair before a decision rests on it.")
    scope = "for planning" if all(tone_of(size.error) == "good" for size in found.sizes) else "for the larger pairs"
    if found.assumed_inputs:
        return Verdict("good", f"Probably, {scope}. Real counters have yet to confirm it.")
    return Verdict("good", f"Yes, {scope}.")


def cautions(found: Findings) -> Iterator[str]:
    """What was checked, and came out badly."""
    if (coverage := found.metrics.coverage) < LOW_COVERAGE:
        yield f"The 90% bands are too narrow: they held only {coverage:.0%} of the measurements."
    if found.peak_ratio < LOW_PEAKS:
        yield f"Peaks come out {1 - found.peak_ratio:.0%} too low. Add a margin when you plan for a pair's peak."


def limits(found: Findings) -> Iterator[str]:
    """What was not checked."""
    if unchecked := found.pairs - found.checked_pairs:
        yield (
            f"{unchecked:,} of the {found.pairs:,} pairs. No scored sample measured them, so no figure here applies "
            f"to them. They are sent by {listed(found.unchecked_rows)}."
        )
    if found.assumed_inputs:
        yield (
            f"Real counters. The history lacks {listed(found.assumed_inputs)}, so those were worked out exactly "
            "from the measurements. Real ones are noisy and sometimes missing, which adds to the error."
        )
    if (span_s := found.starts[-1] - found.starts[0]) < WEEK_S:
        span = duration(span_s) if span_s else "one interval"
        yield f"A whole week. The checks span {span}, so some of the weekly pattern is unseen."
    if found.trained:
        yield "A model with less to learn from. This one was trained on every sample before the scored ones."
    yield (
        f"Rarer measurements. The figures assume a pair-by-pair measurement every {period(found.sample_every_s)}. "
        "With fewer the error grows, and with none it is far larger."
    )
    yield (
        "The measurements themselves, and the future. A fault in the fine samples goes unseen here, "
        "and an outage or a new service can move traffic as this history never did."
    )


def listed(names: list[str], most: int = 12) -> str:
    *first, last = names if len(names) <= most else [*names[:most], f"{len(names) - most:,} more"]
    return f"{', '.join(first)} and {last}" if first else last


def period(seconds: int) -> str:
    """Exact, like 6 h 15 min."""
    parts = []
    for unit, size in {"d": 86400, "h": 3600, "min": 60, "s": 1}.items():
        count, seconds = divmod(seconds, size)
        parts += [f"{count} {unit}"] * bool(count)
    return " ".join(parts)
