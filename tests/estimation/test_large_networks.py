"""The forms that large networks take give the numbers of the plain ones."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from simulated import STEP, series_of

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.estimation import layout
from tmsrd.estimation.evidence import FAMILIES
from tmsrd.estimation.operators import Grouped
from tmsrd.estimation.sums import family_rows
from tmsrd.pipeline import Pipeline
from tmsrd.simulator.traffic import simulate

NETWORK, TM = simulate(3, 11, 130)


def pipeline():
    return Pipeline(Site("t", STEP, replace(NETWORK)), EstimatorSection(device="cpu"))


def assert_same(ones, others):
    for one, other in zip(ones, others, strict=True):
        assert one.summary.recent_error == pytest.approx(other.summary.recent_error, rel=1e-4)
        for part in ("tm", "low", "high"):
            assert np.abs(getattr(one, part) - getattr(other, part)).sum() < 1e-4 * getattr(one, part).sum()


def test_uneven_tiles_give_the_estimates_of_one_tile(monkeypatch):
    intervals = series_of(NETWORK, TM[:14], every=5, rows=[0, 1, 2, 7])
    whole = list(pipeline().estimate(intervals))
    monkeypatch.setattr(layout, "TILE_NODES", 4)
    assert len(layout.layout_of(NETWORK, torch.device("cpu")).tiles) == 9
    assert_same(whole, pipeline().estimate(intervals))


@pytest.mark.parametrize("families", [*((family,) for family in FAMILIES), FAMILIES], ids=str)
def test_the_matrix_free_operator_is_the_matrix(families):
    matrix = torch.tensor(np.vstack([family_rows(NETWORK, family).toarray() for family in families])).float()
    operator = Grouped.of(families, torch.tensor(NETWORK.group_of), len(NETWORK.groups))
    readings, pairs = (torch.rand(2, 3, size) for size in matrix.shape)
    torch.testing.assert_close(operator.add(pairs), pairs @ matrix.T)
    torch.testing.assert_close(operator.spread(readings), readings @ matrix)


def test_context_that_is_passed_over_changes_no_estimate():
    intervals = series_of(NETWORK, TM, every=125)
    everything, resumed = list(pipeline().estimate(intervals)), pipeline()
    resumed.remember(intervals[:120])
    assert_same(everything[120:], resumed.estimate(intervals[120:]))
