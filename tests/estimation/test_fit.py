import numpy as np
import pytest
import torch
from simulated import STEP, sums_of

from tmsrd.estimation import sums as sums_module
from tmsrd.estimation.evidence import FAMILIES, gather, span
from tmsrd.estimation.fit import Effort, fit, residuals
from tmsrd.estimation.history import History
from tmsrd.estimation.operators import Grouped
from tmsrd.network import Network
from tmsrd.readings import Readings
from tmsrd.simulator.traffic import simulate

NETWORK, TM = simulate(5, 10, 1)
TRUTH = TM[0].astype(float)
N = len(TRUTH)


def observed(readings, network=NETWORK):
    return History(network, STEP, torch.device("cpu")).query([gather(readings, network)]).seen


def fitted(readings, prior=None, network=NETWORK):
    """The matrix in bit/s, and the residual."""
    seen = observed(readings, network)
    x = fit(seen.open.float() if prior is None else torch.tensor(prior).float().view(1, 1, -1) / seen.level, seen)
    return (x * seen.level).view(network.possible.shape).double().numpy(), residuals(x, seen)[0].item()


def test_even_proportions_fitted_to_totals_are_the_gravity_model():
    x, _ = fitted(sums_of(NETWORK, 0, TRUTH, ["totals"]))
    np.testing.assert_allclose(x, np.outer(TRUTH.sum(1), TRUTH.sum(0)) / TRUTH.sum(), rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES, ids="-to-".join)
def test_every_family_of_sums_is_met(family):
    src, dst = (np.arange(len(NETWORK.ends))[span(NETWORK, scope)] for scope in family)

    def sums(matrix):
        return np.array([[matrix[np.ix_(NETWORK.members(a), NETWORK.members(b))].sum() for b in dst] for a in src])

    x, residual = fitted(Readings.of(0, src[:, None], dst, sums(TRUTH)))
    np.testing.assert_allclose(sums(x), sums(TRUTH), rtol=1e-4)
    assert residual < 1e-4


@pytest.mark.parametrize("inputs", ["groups,totals", "links", "totals,links", "groups,totals,links"])
def test_dense_and_sparse_operators_give_one_fit(inputs, monkeypatch):
    readings = sums_of(NETWORK, 0, TRUTH, inputs.split(","))
    dense, residual = fitted(readings)
    monkeypatch.setattr(sums_module, "MAX_DENSE_ENTRIES", 0)
    twin = Network(NETWORK.nodes, NETWORK.group_names, links=NETWORK.links)  # operators are cached by network
    assert isinstance(observed(readings, twin).sums.whole, Grouped)
    sparse, sparse_residual = fitted(readings, network=twin)
    assert max(residual, sparse_residual) < 2e-3
    assert np.abs(dense - sparse).sum() < 0.02 * TRUTH.sum()


def test_a_prior_that_already_fits_is_left_alone():
    x, _ = fitted(sums_of(NETWORK, 0, TRUTH, ["groups", "totals", "links"]), prior=TRUTH)
    assert np.abs(x - TRUTH).sum() < 1e-3 * TRUTH.sum()


def test_a_prior_of_zeros_still_takes_traffic():
    prior = TRUTH.copy()
    prior[0] = 0
    x, _ = fitted(sums_of(NETWORK, 0, TRUTH), prior)
    assert x[0].sum() == pytest.approx(TRUTH[0].sum(), rel=1e-3)


def test_a_sum_of_zero_silences_its_pairs():
    truth = TRUTH.copy()
    truth[3] = 0
    x, _ = fitted(sums_of(NETWORK, 0, truth))
    assert (x[3] == 0).all()


def test_exact_pairs_keep_their_value_and_the_rest_make_up_the_sums():
    x, residual = fitted(sums_of(NETWORK, 0, TRUTH, rows=[1, 4]))
    np.testing.assert_allclose(x[[1, 4]], TRUTH[[1, 4]], rtol=1e-5)
    assert residual < 1e-3


def test_sampled_pairs_are_blended_by_their_errors():
    total = Readings.of(0, len(NETWORK.ends) - 1, len(NETWORK.ends) - 1, [100.0 * N * N])
    moves = [fitted(Readings.join([total, Readings.of(0, 0, 1, [150.0], error=e)]))[0][0, 1] for e in (1, 45, 2000)]
    assert moves == pytest.approx([150, 125, 100], abs=2)


def test_a_pair_below_detection_is_small_but_not_zero():
    x, _ = fitted(Readings.join([sums_of(NETWORK, 0, np.full((N, N), 100.0)), Readings.of(0, 0, 1, [0.0], error=10)]))
    assert 0 < x[0, 1] < 10


def test_an_uncertain_sum_gives_way_to_exact_ones():
    totals = sums_of(NETWORK, 0, TRUTH, ["totals"])
    cells = sums_of(NETWORK, 0, TRUTH * 1.2, ["groups"])
    cells.rows["error"] = 0.3 * cells.rows["bps"]
    x, residual = fitted(Readings.join([totals, cells]))
    assert np.abs(x.sum(1) - TRUTH.sum(1)).sum() < 0.01 * TRUTH.sum()
    assert 0.04 < residual < 0.08


def test_sums_that_disagree_meet_in_between_and_the_rest_is_reported():
    readings = sums_of(NETWORK, 0, TRUTH, ["totals"])
    readings.rows["bps"][:N] *= 1.1
    x, residual = fitted(readings)
    assert 1.02 < x.sum() / TRUTH.sum() < 1.08
    assert residual == pytest.approx(0.1 / 2.1, rel=0.2)


def test_gradients_match_finite_differences():
    seen = observed(sums_of(NETWORK, 0, TRUTH, ["totals", "links"]))
    torch.manual_seed(0)
    prior = torch.tensor(TRUTH, dtype=torch.float32).view(1, 1, -1) / seen.level + 0.05
    weights, direction = torch.randn(1, 1, N * N), torch.randn(2, 1, N * N)

    def outcome(step):
        x = fit(prior * (step * direction[:1]).exp(), seen, (step * direction[1:]).exp(), Effort(0, 0, 3))
        return (x * weights).sum()

    step = torch.zeros((), requires_grad=True)
    outcome(step).backward()
    assert step.grad.item() == pytest.approx((outcome(0.01) - outcome(-0.01)).item() / 0.02, rel=0.05)
