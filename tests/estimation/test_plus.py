"""The bundled EDTMSR+ weights, on simulated networks that pre-training did not see."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from simulated import STEP, nmae, series_of, sums_of

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.estimation.device import Runtime
from tmsrd.estimation.plus import examples, pretrain
from tmsrd.estimation.plus.estimator import PRETRAINED
from tmsrd.network import Network
from tmsrd.pipeline import Pipeline
from tmsrd.readings import Kind, Readings
from tmsrd.routing import link_shares
from tmsrd.simulator.traffic import simulate

ALL = ("groups", "totals", "links")


def estimates(network, intervals, use="edtmsr-plus", context=0):
    pipeline = Pipeline(Site("t", STEP, network), EstimatorSection(use=use, device="cpu"))
    pipeline.remember(intervals[:context])
    return list(pipeline.estimate(intervals[context:]))


def test_the_weights_are_small():
    assert PRETRAINED.stat().st_size < 2_000_000


def test_permuting_the_nodes_permutes_the_answer():
    network, tm = simulate(11, 9, 25)
    order = np.random.default_rng(0).permutation(9)
    names, groups = (tuple(np.array(each)[order].tolist()) for each in (network.nodes, network.group_names))
    shuffled = Network(names, groups, links=network.links[::-1])
    one = estimates(network, series_of(network, tm, ALL), context=24)[0]
    other = estimates(shuffled, series_of(shuffled, tm[:, order][:, :, order], ALL), context=24)[0]
    for part in ("tm", "low", "high"):
        expected = getattr(one, part)[order][:, order]
        assert np.abs(getattr(other, part) - expected).sum() < 1e-3 * expected.sum()


def spoiled(intervals):
    """3% noise on every sum, and 5% of them lost."""
    rng = np.random.default_rng(0)
    for readings in intervals:
        rows = readings.rows.copy()
        is_sum = (rows["kind"] == Kind.LINK) | (np.maximum(rows["src"], rows["dst"]) >= 12)
        rows["bps"][is_sum] *= np.exp(0.03 * rng.normal(size=is_sum.sum()))
        yield Readings(readings.start, rows[~is_sum | (rng.random(len(rows)) > 0.05)])


REGIMES = {
    "the LR matrix": lambda network, tm: series_of(network, tm, ["groups"], every=20),
    "totals too": lambda network, tm: series_of(network, tm, every=20),
    "links too": lambda network, tm: series_of(network, tm, ALL, every=20),
    "no samples": lambda network, tm: series_of(network, tm, every=0),
    "one sample": lambda network, tm: series_of(network, tm, every=1000),
    "samples of some rows": lambda network, tm: series_of(network, tm, every=20, rows=slice(0, None, 2)),
    "noisy and missing readings": lambda network, tm: list(spoiled(series_of(network, tm, ALL, every=20))),
}


@pytest.mark.parametrize("regime", REGIMES)
def test_it_beats_shares(regime):
    ratios = []
    for seed in (101, 102, 103):
        network, tm = simulate(seed, 12, 200)
        intervals = REGIMES[regime](network, tm)
        plus, shares = (nmae(estimates(network, intervals, use, 160), tm) for use in ("edtmsr-plus", "shares"))
        ratios.append(plus / shares)
    assert np.mean(ratios) < 0.98


@pytest.mark.parametrize(("nodes", "groups"), [(2, 1), (2, 2), (7, 7), (7, 1), (60, 5)])
def test_it_takes_any_size_and_grouping(nodes, groups):
    tm = simulate(12, max(nodes, 4), 12)[1][:, :nodes, :nodes] * (1 - np.eye(nodes))
    network = Network(tuple(map(str, range(nodes))), tuple(f"g{node % groups}" for node in range(nodes)), False)
    for estimate in estimates(network, series_of(network, tm, every=5), context=9):
        assert estimate.summary.residual < 0.005
        assert (estimate.low >= 0).all()
        assert (estimate.low <= estimate.tm).all()
        assert (estimate.tm <= estimate.high).all()
        assert (estimate.high.diagonal() == 0).all()


def test_the_error_stays_within_1_3_times_when_the_busiest_link_fails():
    before, after = [], []
    for seed in (21, 22, 23, 24):
        network, tm = simulate(seed, 16, 240)
        loads = link_shares(network) @ tm.mean(0).ravel()
        for link in np.argsort(-loads):  # the busiest whose loss leaves the network connected
            down = (link, link ^ 1)
            routing = link_shares(network, down)
            if (routing.sum(0).reshape(16, 16) + np.eye(16)).all():
                break
        intervals = series_of(network, tm, ALL, every=20)
        for t in range(200, 240):
            rerouted = Readings.of(intervals[t].start, *network.link_ends.T, routing @ tm[t].ravel(), kind=Kind.LINK)
            intervals[t] = Readings.join([intervals[t], rerouted])
        results = estimates(network, intervals, "auto", context=160)
        assert not any(each.summary.links_ignored for each in results)
        assert max(each.summary.residual for each in results) < 0.005
        before.append(nmae(results[:40], tm))
        after.append(nmae(results[40:], tm))
    assert np.mean(after) <= 1.3 * np.mean(before)


def test_nodes_may_share_a_router_and_routers_may_be_transit():
    network, tm = simulate(31, 8, 1)
    network = replace(network, nodes=(*network.nodes[:7], "guest"), at={"guest": "n1"}, transit=("n8",))
    (estimate,) = estimates(network, [sums_of(network, 0, tm[0], ALL)])
    routing = link_shares(network)
    loads = routing @ tm[0].ravel()
    assert np.abs(routing @ estimate.tm.ravel() - loads).sum() < 0.005 * loads.sum()


def test_pre_training_is_seeded(monkeypatch):
    monkeypatch.setattr(examples, "LENGTH", 512)
    monkeypatch.setattr(pretrain, "CURRICULUM", ((8, 2, {examples.Mix(): 0.5, examples.Mix(True, True): 0.5}),))
    one, same, other = (pretrain.pretrain(Runtime(), 4, seed, pairs=256).draft[1].weight for seed in (0, 0, 1))
    assert one.isfinite().all()
    assert one.abs().sum() > 0
    assert torch.allclose(one, same, atol=1e-5)
    assert not torch.allclose(one, other, atol=1e-5)
