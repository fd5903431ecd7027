from types import SimpleNamespace

import numpy as np
import pytest

from tmsrd.metrics import measure

TRUTH = np.array([[np.nan, 10.0], [0.0, 30.0]])


def estimate(tm):
    tm = np.array(tm, np.float32)
    return SimpleNamespace(tm=tm, low=0.8 * tm, high=1.2 * tm)


def test_a_perfect_estimate():
    metrics = measure(estimate([[99, 10], [0, 30]]), TRUTH)
    assert (metrics.nmae, metrics.coverage, metrics.psnr_db) == (0, 1, 100)
    assert metrics.ssim == pytest.approx(1)


def test_figures_worked_by_hand():
    metrics = measure(estimate([[99, 16], [3, 27]]), TRUTH)
    assert (metrics.nmae, metrics.mae_bps, metrics.largest_nmae, metrics.coverage) == (12 / 40, 4, 0.1, 0.5)
    assert metrics.mae == pytest.approx(4 / 30)
    assert metrics.psnr_db == pytest.approx(10 * np.log10(900 / 18))
    assert metrics.ssim == pytest.approx(0.9903 * 0.9446, abs=1e-3)
