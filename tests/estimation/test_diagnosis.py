from dataclasses import replace

import numpy as np
import pytest
import torch
from simulated import STEP, series_of, sums_of

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.estimation.plus.estimator import PlusEstimator
from tmsrd.pipeline import Pipeline
from tmsrd.readings import Origin, Readings
from tmsrd.simulator.traffic import simulate

NETWORK, TM = simulate(7, 8, 24)


def pipeline():
    return Pipeline(Site("t", STEP, NETWORK), EstimatorSection(device="cpu"))


def failing(monkeypatch, error, calls):
    """Make those calls of the network raise."""
    real, count = PlusEstimator.__call__, iter(range(10**6))

    def call(self, query):
        if next(count) in calls:
            raise error
        return real(self, query)

    monkeypatch.setattr(PlusEstimator, "__call__", call)


def test_it_tells_the_scores_the_missing_readings_and_each_nodes_flow_ratio():
    running = pipeline()
    running.remember(series_of(NETWORK, TM[:21]))
    sums, everywhere = sums_of(NETWORK, 21, TM[21]), len(NETWORK.ends) - 1
    flows = Readings.of(sums.start, [2], everywhere, 0.8 * TM[21, 2].sum(), origin=Origin.FLOW)
    list(running.estimate([Readings.join([replace(sums, rows=sums.rows[:-1]), flows])]))
    found = running.diagnosis()
    assert (found.readings_expected, found.readings_present) == (len(sums), len(sums) - 1)
    assert found.flow_ratios == {NETWORK.nodes[2]: pytest.approx(0.8)}
    assert found.errors[found.leader] < found.errors["gravity"]
    assert (found.device, found.fell_back) == ("cpu", False)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("no room"), RuntimeError("CUDA error: launch failure\nhint")])
@pytest.mark.parametrize("call", [0, 3, 4], ids=["scoring", "scoring again", "after a sample is learnt"])
def test_a_gpu_fault_costs_no_estimate_and_is_reported(monkeypatch, caplog, error, call):
    intervals = series_of(NETWORK, TM)
    expected = list(pipeline().estimate(intervals))
    failing(monkeypatch, error, [call])
    running = pipeline()
    for one, other in zip(running.estimate(intervals), expected, strict=True):
        np.testing.assert_allclose(one.tm, other.tm, rtol=1e-4)
    assert running.diagnosis().fell_back
    assert "The GPU failed, so estimates run on the CPU" in caplog.text


def test_other_errors_are_not_blamed_on_the_gpu(monkeypatch):
    failing(monkeypatch, RuntimeError("shapes differ"), [0])
    with pytest.raises(RuntimeError, match="shapes differ"):
        list(pipeline().estimate(series_of(NETWORK, TM)))
