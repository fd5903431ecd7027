"""One estimate with its bands, under `auto`, as the daemon asks for it: one interval at a time, readings in."""

import resource
import statistics
import time
from collections.abc import Iterator

import torch

from benchmarks.networks import readings, simulated
from benchmarks.rows import Row
from tmsrd.config.estimator import EstimatorSection
from tmsrd.estimation.memory import DEPTH, MIN_DEPTH
from tmsrd.estimation.model_file import Model
from tmsrd.estimation.query import WINDOW
from tmsrd.pipeline import Pipeline

SEED = 77
FRAMES = 12  # simulated, and then repeated: the time depends on their spread, not on their order
USUAL = ("groups", "totals")


def seconds(nodes: int, inputs: tuple[str, ...] = USUAL, device: str = "cpu", links: int | None = None) -> float:
    """The median, with as many samples and past sums as an estimate ever uses."""
    site, tm = simulated(SEED, nodes, FRAMES, links)
    samples, timed = DEPTH if nodes <= 512 else MIN_DEPTH, 200 if nodes < 100 else 9 if nodes < 500 else 3
    # A model that claims to have seen the samples spares the wait for their scores.
    pipeline = Pipeline(site, EstimatorSection(device=device), Model({}, trained_until=2**62))
    pipeline.remember(readings(site, t, tm[t % FRAMES], inputs, sampled=t < samples) for t in range(WINDOW))
    times = []
    for t in range(WINDOW, WINDOW + 2 + timed):
        interval = readings(site, t, tm[t % FRAMES], inputs, sampled=False)
        began = time.perf_counter()
        (estimate,) = pipeline.estimate([interval])
        times.append(time.perf_counter() - began)
        assert estimate.summary.estimator == "edtmsr-plus"
        assert not estimate.summary.links_ignored
    return statistics.median(times[2:])


def rows() -> Iterator[Row]:
    took = {nodes: seconds(nodes) for nodes in (24, 128, 256)}
    yield Row("One estimate with bands, 24 nodes", 1000 * took[24], "ms", at_most=5)
    yield Row("One estimate with bands, 256 nodes", took[256], "s", at_most=0.35)
    with_links = seconds(256, (*USUAL, "links"), links=1000)
    took[1024] = seconds(1024)
    yield Row("One estimate with bands, 1,024 nodes", took[1024], "s", at_most=6)
    yield Row("Peak memory of those estimates", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, "GB")
    yield Row("Time per pair, 1,024 nodes over 128", took[1024] / 64 / took[128], "x", at_most=1.5)
    yield Row("Time with 1,000 links over time without, 256 nodes", with_links / took[256], "x", at_most=3)
    if torch.cuda.is_available():
        yield Row("One estimate with bands, 1,024 nodes, GPU", 1000 * seconds(1024, device="cuda"), "ms", at_most=100)
