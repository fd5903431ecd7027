"""Estimates with arbitrary numbers, for testing what stores and publishes them."""

import numpy as np

from tmsrd.components import Site
from tmsrd.estimate import Estimate, Summary
from tmsrd.network import Network


def site_of(nodes=("ams", "par", "vie"), groups=("west", "west", "east"), interval_s=60, name="core", **network):
    return Site(name, interval_s, Network(tuple(nodes), tuple(groups), **network))


def estimate_of(site, start=1_800_000_000):
    """Its last row was never sampled, and its first coarse cell is unknown."""
    network, random = site.network, np.random.default_rng(start)
    count = len(network.nodes)
    tm = (10 ** random.uniform(-6, 13, (count, count))).astype(np.float32)
    coarse = random.uniform(0, 1e9, (len(network.groups),) * 2).astype(np.float32)
    row_error, age_s = random.uniform(0, 1, count).astype(np.float32), np.full(count, 600.0)
    coarse[0, 0] = row_error[-1] = age_s[-1] = np.nan
    summary = Summary(
        total_bps=float(tm.sum()),
        estimator="shares",
        model_id=None,
        recent_error=0.25,
        sample_age_s=600,
        sample_wanted="stale",
        validated_share=0.5,
        bands_calibrated=False,
        readings_share=1.0,
        residual=1e-7,
        flow_ratio=None,
        links_ignored=False,
    )
    return Estimate(
        start=start,
        interval_s=site.interval_s,
        nodes=network.nodes,
        groups=network.groups,
        summary=summary,
        coarse=coarse,
        tm=tm,
        low=tm / 2,
        high=tm * 2,
        measured=random.random((count, count)) < 0.1,
        row_error=row_error,
        row_sample_age_s=age_s,
    )
