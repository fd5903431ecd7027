from dataclasses import replace

import numpy as np
import pytest
import torch
from simulated import STEP, nmae, series_of, sums_of
from torch import nn

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.errors import TmsrdError
from tmsrd.estimation.device import Runtime
from tmsrd.estimation.edtmsr.grid import Grid
from tmsrd.estimation.edtmsr.network import Edtmsr
from tmsrd.estimation.edtmsr.training import Images
from tmsrd.estimation.loop import Schedule
from tmsrd.estimation.loop import train as run_loop
from tmsrd.estimation.model_file import Holdout
from tmsrd.network import Network
from tmsrd.pipeline import Pipeline
from tmsrd.readings import Readings
from tmsrd.simulator.traffic import simulate
from tmsrd.training import train

CPU = torch.device("cpu")
NETWORK = Network(tuple("abcdefgh"), tuple("xyxzyxyx"))  # groups of 4, 3 and 1
TM = simulate(4, 8, 240)[1]
EDTMSR = EstimatorSection(use="edtmsr", device="cpu")


@pytest.fixture(scope="module")
def trained():
    tasks = []
    history = [Readings.of_matrix(t * STEP, TM[t]) for t in range(200)]
    return train(history, Site("t", STEP, NETWORK), EDTMSR, 240, lambda task, *_: tasks.append(task)), tasks


def estimates(model, intervals, network=NETWORK, settings=EDTMSR):
    return list(Pipeline(Site("t", STEP, network), settings, model).estimate(intervals))


def test_the_network_is_the_papers():
    network = Edtmsr(scale=4)
    assert len(network.blocks) == 4
    for block in network.blocks:
        assert [type(layer) for layer in block] == [nn.Conv2d, nn.BatchNorm2d, nn.PReLU, nn.Conv2d, nn.BatchNorm2d]
        assert block[0].weight.shape == block[3].weight.shape == (64, 64, 3, 3)
    assert network(torch.ones(2, 1, 6, 6)).shape == (2, 1, 24, 24)


def test_a_higher_scale_starts_from_the_trunk_of_x2():
    x2, x4 = Edtmsr(2), Edtmsr(4)
    x4.start_from(x2)
    assert torch.equal(x4.blocks[3][3].weight, x2.blocks[3][3].weight)


def test_unequal_groups_are_padded_and_the_padding_is_masked():
    grid, pairs = Grid([[2, 0], [1]], CPU), torch.arange(9.0)[None]
    assert grid.low_resolution(pairs).flatten().tolist() == [0 + 2 + 6 + 8, 1 + 7, 3 + 5, 4]
    assert torch.equal(grid.pairs(grid.image(pairs)), pairs)
    images = Images(grid, pairs, pairs != 4)
    wild_elsewhere = torch.where(images.mask, images.fine, 99)
    assert images.mask.sum() == 8
    assert images.loss(lambda low: wild_elsewhere, Runtime(), torch.tensor([0])) == 0


def test_groups_too_uneven_to_pad_are_refused():
    with pytest.raises(TmsrdError, match="limit of 4096"):
        Grid([list(range(100)), *([node] for node in range(100, 200))], CPU)


def test_training_stops_early_and_keeps_the_best_weights():
    model, steps = nn.Linear(1, 1, bias=False), []
    nn.init.zeros_(model.weight)

    def loss():
        steps.append(None)
        return -model.weight.sum()

    schedule = Schedule(1000, rate=0.1, check_every=1, patience=3)
    run_loop(model, loss, iter(tuple, None), schedule, Runtime(), lambda: abs(model.weight.item() - 0.5))
    assert len(steps) == 8
    assert model.weight.item() == pytest.approx(0.5, abs=0.01)


def test_it_learns_the_proportions_within_blocks(trained):
    model, tasks = trained
    later = series_of(NETWORK, TM, ["groups"], every=0)[200:]
    results = estimates(model, later)
    assert nmae(results, TM) < 0.6 * nmae(estimates(None, later, settings=EstimatorSection(use="gravity")), TM)
    assert max(each.summary.residual for each in results) < 1e-4
    assert [task for task in dict.fromkeys(tasks) if "edtmsr" in task] == ["Training edtmsr x2", "Training edtmsr x4"]


def test_missing_cells_come_from_shares(trained):
    whole = sums_of(NETWORK, 201, TM[200], ["groups"])
    history = [sums_of(NETWORK, 200, TM[200], rows=True)]
    full, holed = (estimates(trained[0], [*history, r])[-1] for r in (whole, Readings(whole.start, whole.rows[1:])))
    assert np.isnan(holed.coarse[0, 0])
    assert np.abs(holed.tm - full.tm).sum() < 0.02 * full.tm.sum()


def test_the_model_follows_node_names_and_not_their_order(trained):
    backwards = Network(NETWORK.nodes[::-1], NETWORK.group_names[::-1])
    (one,) = estimates(trained[0], [sums_of(NETWORK, 0, TM[210])])
    (other,) = estimates(trained[0], [sums_of(backwards, 0, TM[210, ::-1, ::-1])], backwards)
    np.testing.assert_allclose(other.tm[::-1, ::-1], one.tm, rtol=1e-3)


def test_a_model_for_other_groups_is_refused_or_under_auto_left_out(trained, caplog):
    regrouped = replace(NETWORK, group_names=tuple("xxxxyyyy"))
    readings = [sums_of(regrouped, 0, TM[0])]
    with pytest.raises(TmsrdError, match="other nodes or groups"):
        estimates(trained[0], readings, regrouped)
    assert estimates(trained[0], readings, regrouped, EstimatorSection())[0].summary.estimator != "edtmsr"
    assert "left out" in caplog.text


def test_once_the_samples_are_too_old_to_rank_the_two_networks_auto_publishes_their_mean(trained):
    errors = {"edtmsr-plus": 0.1, "edtmsr": 0.2, "shares": 0.3, "gravity": 0.4}
    model = replace(trained[0], holdout={name: Holdout(error, {}, 1, 8) for name, error in errors.items()})
    intervals = series_of(NETWORK, TM[:36], ["groups"], every=100)
    auto, plus, paper = (
        estimates(model, intervals, settings=EstimatorSection(use=use, device="cpu"))
        for use in ("auto", "edtmsr-plus", "edtmsr")
    )
    assert [each.summary.estimator for each in auto] == ["edtmsr-plus"] * 33 + ["edtmsr-plus+edtmsr"] * 3
    assert np.abs(auto[-1].tm - (plus[-1].tm + paper[-1].tm) / 2).sum() < 1e-4 * auto[-1].tm.sum()
