"""Turns an estimator's answer into estimates in bit/s, with their bands and how far to trust them."""

import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tmsrd.config.estimator import SamplesSection
from tmsrd.estimate import Estimate, Summary
from tmsrd.estimation.attendance import Turnout
from tmsrd.estimation.bands import band
from tmsrd.estimation.history import History
from tmsrd.estimation.panel import Answer
from tmsrd.estimation.query import Memory
from tmsrd.estimation.standings import Trust

log = logging.getLogger(__name__)

MIN_READINGS_SHARE = 0.5


class Source(NamedTuple):
    """The estimator that gave the answer."""

    name: str
    model_id: str | None
    trust: Trust


def describe(
    run: Answer, source: Source, history: History, samples: SamplesSection, turnouts: Mapping[int, Turnout]
) -> Iterator[Estimate]:
    network, interval_s, memory = history.network, history.interval_s, history.memory
    trust, square, seen = source.trust, network.possible.shape, run.query.seen
    ends = torch.cat([run.prediction.x, *band(run.prediction, trust.band_scale, seen)], 1) * seen.level
    # A row is validated only when every one of its pairs has been sampled.
    row_lag_s = np.where(network.possible, memory.age.reshape(square), 0).max(1) * interval_s
    validated = ~np.isnan(row_lag_s)
    row_error = np.where(validated, trust.row_error, np.nan).astype(np.float32)
    for evidence, matrices, residual in zip(run.batch, ends.cpu().numpy(), run.residual.tolist(), strict=True):
        if not np.isfinite(matrices).all():
            log.error("The readings of interval %d give no finite estimate, so it has none.", evidence.start)
            continue
        value, error = evidence.pairs
        tm, low, high = np.where(error == 0, value.astype(np.float32), matrices).reshape(3, *square)
        age_s = None if memory.newest is None else evidence.start - memory.newest
        row_age_s, rows = row_lag_s + (age_s or 0), tm.sum(1, dtype=np.float64)
        # The record was earned with the usual readings, and with samples of the usual age.
        share = turnouts[evidence.start].share
        record_holds = (age_s or 0) <= trust.holds_for_s and (share is None or share >= MIN_READINGS_SHARE)
        summary = Summary(
            total_bps=float(rows.sum()),
            estimator=source.name,
            model_id=source.model_id,
            recent_error=trust.error if record_holds else None,
            sample_age_s=age_s,
            sample_wanted=_sample_wanted(samples, memory, age_s, row_age_s, trust),
            validated_share=float(rows[validated].sum() / rows.sum() if rows.any() else validated.mean()),
            bands_calibrated=trust.calibrated and record_holds,
            readings_share=share,
            residual=residual,
            flow_ratio=evidence.flow_ratio.overall if evidence.flow_ratio else None,
            links_ignored=run.links_ignored,
        )
        yield Estimate(
            start=evidence.start,
            interval_s=interval_s,
            nodes=network.nodes,
            groups=network.groups,
            summary=summary,
            coarse=evidence.low_resolution,
            tm=tm,
            low=low,
            high=high,
            measured=~np.isnan(value).reshape(square),
            row_error=row_error,
            row_sample_age_s=row_age_s,
        )


def _sample_wanted(
    samples: SamplesSection, memory: Memory, age_s: int | None, row_age_s: NDArray[np.float64], trust: Trust
) -> str | None:
    if not samples.expected:
        return None
    if age_s is None or (np.isnan(row_age_s).all() and memory.sampled.mean() < 0.5):
        return "never"
    if age_s > samples.stale_after or (row_age_s > samples.stale_after).any():
        return "stale"
    return "error_jump" if trust.error_jumped else None
