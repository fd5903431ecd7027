"""The bundled weights, which were trained on small networks, against `shares` on large simulated ones."""

from collections.abc import Iterator

import numpy as np

from benchmarks.networks import readings, simulated
from benchmarks.rows import Row
from tmsrd.config.estimator import EstimatorSection
from tmsrd.estimation.model_file import Model
from tmsrd.pipeline import Pipeline

# By nodes: the networks' seeds, the intervals of context, and how many of those go to a sample.
CASES = {256: ((101, 102, 103), 100, 10), 1024: ((104,), 30, 5)}
SCORED = 3  # the last of the intervals that would come before the next sample


def errors(seed: int, nodes: int, context: int, every: int) -> list[float]:
    """The NMAE of edtmsr-plus and of shares, from groups and totals."""
    site, tm = simulated(seed, nodes, context + every)
    intervals = [readings(site, t, tm[t], ("groups", "totals"), t % every == 0) for t in range(len(tm))]
    found = []
    for use in ("edtmsr-plus", "shares"):
        pipeline = Pipeline(site, EstimatorSection(use=use), Model({}, trained_until=2**62))
        pipeline.remember(intervals[:-SCORED])
        scored = zip(pipeline.estimate(intervals[-SCORED:]), tm[-SCORED:], strict=True)
        found.append(float(np.mean([np.abs(estimate.tm - truth).sum() / truth.sum() for estimate, truth in scored])))
    return found


def rows() -> Iterator[Row]:
    for nodes, (seeds, context, every) in CASES.items():
        plus, shares = np.mean([errors(seed, nodes, context, every) for seed in seeds], 0)
        yield Row(f"NMAE of edtmsr-plus, {nodes:,} simulated nodes; the target is that of `shares`", plus, "", shares)
