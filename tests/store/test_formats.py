"""A store and a model of each released format, which every later release must open. Never make them again.

The model's weights are a repeating pattern, so that it is small when compressed.
"""

import gzip
from pathlib import Path

import numpy as np
import pytest
from made_up_estimates import site_of

from tmsrd.components import Gap
from tmsrd.config.estimator import EstimatorSection
from tmsrd.errors import TmsrdError
from tmsrd.estimation.model_file import Holdout, load_model
from tmsrd.network import Link
from tmsrd.pipeline import Pipeline
from tmsrd.readings import Readings
from tmsrd.store import Store, closings

SITE = site_of(links=(Link("ams", "hub", 10), Link("hub", "ams", 10)), transit=("hub",), at={"par": "ams"})
TM = np.arange(9).reshape(3, 3)


def unpacked(name, path):
    path.write_bytes(gzip.decompress(Path(__file__).with_name(name).read_bytes()))
    return path


def test_a_store_of_format_1_opens(tmp_path):
    unpacked("store_1.sqlite.gz", tmp_path / "store.sqlite")
    with Store(tmp_path, SITE) as store:
        imported, collected = store.history(120)
        estimate, cursor = closings.after(store, closings.cursor_of(store, "mqtt"))
        gap, cursor = closings.after(store, cursor)
        forwarded, cursor = closings.after(store, cursor)
        assert (store.saved_state("flow"), closings.closed_until(store)) == (b"templates", 360)
    assert imported.rows.tolist() == Readings.of_matrix(0, TM).rows.tolist()
    assert collected.rows.tolist() == [(3, 4, 0, 0, 7, 0), (0, 2, 1, 0, 9, 0), (0, 1, 0, 1, 1, 0.5)]
    assert (gap, forwarded.rows["bps"].tolist()) == (Gap(120, 300, 60, "no_readings"), [5])
    assert (estimate.start, estimate.nodes, estimate.summary.total_bps) == (60, ("ams", "par", "vie"), 36)
    arrays = estimate.tm, estimate.low, estimate.high, estimate.measured
    np.testing.assert_equal(arrays, (TM, TM / 2, TM * 2, TM == 1))
    np.testing.assert_equal((estimate.coarse, estimate.row_error), ([[np.nan, 7], [13, 8]], [0.5, 0.25, np.nan]))


@pytest.mark.parametrize("use", ["edtmsr", "edtmsr-plus"])
def test_a_model_of_format_1_estimates(tmp_path, use):
    model = load_model(unpacked("model_1.safetensors.gz", tmp_path / "model"))
    assert (model.trained_until, model.holdout) == (0, {"edtmsr": Holdout(0.25, {"ams": 0.5}, 1.5, 3)})
    sums = Readings.of(60, [[3], [4]], [3, 4], [[4e6, 2e6], [3e6, 1e6]])
    (estimate,) = Pipeline(SITE, EstimatorSection(use=use), model).estimate([sums])
    assert estimate.summary.model_id == model.weights[use].id
    assert estimate.tm[:2, 2].sum() == pytest.approx(2e6, rel=1e-3)


def test_a_model_of_a_later_format_is_refused(tmp_path):
    path = unpacked("model_1.safetensors.gz", tmp_path / "model")
    path.write_bytes(path.read_bytes().replace(rb"\"format\": 1", rb"\"format\": 9"))
    with pytest.raises(TmsrdError, match=r"format 9 is newer.*Upgrade"):
        load_model(path)
