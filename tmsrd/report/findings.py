"""The figures that the report states."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tmsrd.evaluation import Backtest, Comparison
from tmsrd.metrics import Metrics
from tmsrd.report.tally import Tally
from tmsrd.withholding import INPUTS

PLAIN_INPUTS = INPUTS | {"groups": "group-to-group sums"}
SIZES = {"Large": 0.5, "Medium": 0.9, "Small": 1.0}  # the share of the traffic up to which each class reaches


@dataclass(frozen=True)
class Share:
    """Some of the checked pairs."""

    name: str
    pairs: int
    traffic: float  # their share of all that was checked
    error: float  # as a share of their own traffic


@dataclass(frozen=True)
class Findings:
    """Of the estimator that the config asks for."""

    estimator: str
    metrics: Metrics
    starts: list[int]  # of the scored samples
    bad_error: float  # the NMAE that one sample in ten exceeds
    sizes: list[Share]
    rows: list[Share]  # by the node that sends, the worst first
    peak_ratio: float  # the pairs' highest estimates over their highest measurements
    pairs: int
    checked_pairs: int
    unchecked_rows: list[str]  # the nodes that have a pair that was never checked
    inputs: list[str]
    assumed_inputs: list[str]  # worked out from the samples, since the history has no such readings
    sample_every_s: int
    trained: bool  # on the samples before the scored ones


def findings_of(backtest: Backtest, comparison: Comparison, tally: Tally, *, trained: bool) -> Findings:
    network, scenario = backtest.site.network, backtest.scenario
    results = comparison.results[comparison.published]
    traffic, error = np.nan_to_num(tally.mean(tally.traffic)), np.nan_to_num(tally.mean(tally.error))
    checked = tally.count > 0
    rows = [
        Share(node, int(checked[row].sum()), traffic[row].sum() / traffic.sum(), error[row].sum() / traffic[row].sum())
        for row, node in enumerate(network.nodes)
        if traffic[row].any()
    ]
    return Findings(
        estimator=comparison.published,
        metrics=comparison.means[comparison.published],
        starts=list(results),
        bad_error=float(np.quantile([metrics.nmae for metrics in results.values()], 0.9)),
        sizes=list(_by_size(traffic[checked], error[checked])),
        rows=sorted(rows, key=lambda row: -row.error),
        peak_ratio=tally.estimated_peak.sum() / tally.peak.sum(),
        pairs=int(network.possible.sum()),
        checked_pairs=int(checked.sum()),
        unchecked_rows=[network.nodes[row] for row in np.flatnonzero((network.possible & ~checked).any(1))],
        inputs=[PLAIN_INPUTS[kind] for kind in scenario.inputs],
        assumed_inputs=[PLAIN_INPUTS[kind] for kind in scenario.inputs if kind not in backtest.found],
        sample_every_s=scenario.sample_every_s,
        trained=trained,
    )


def _by_size(traffic: np.ndarray, error: np.ndarray) -> Iterator[Share]:
    order = np.argsort(-traffic)
    shares, error = traffic[order] / traffic.sum(), error[order] / traffic.sum()
    classes = np.searchsorted(list(SIZES.values())[:-1], shares.cumsum() - shares, side="right")
    for index, name in enumerate(SIZES):
        if share := shares[among := classes == index].sum():
            yield Share(name, int(among.sum()), share, error[among].sum() / share)
