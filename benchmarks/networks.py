"""Simulated networks of any size, and their readings."""

import numpy as np
import torch

from tmsrd.components import Site
from tmsrd.estimation.evidence import gather
from tmsrd.readings import Readings
from tmsrd.simulator.topology import random_network
from tmsrd.simulator.traffic import MEAN_PAIR_BPS, Traffic
from tmsrd.withholding import sums_from

INTERVAL_S, START = 900, 1_800_000_000


def simulated(seed: int, nodes: int, intervals: int, links: int | None = None) -> tuple[Site, np.ndarray]:
    """Groups of about four nodes, and traffic [T, N, N] in bit/s."""
    rng = np.random.default_rng(seed)
    network = random_network(rng, nodes, nodes // 4, links=links)
    traffic = Traffic(rng, network, intervals, torch.device("cpu"), day=96, datacenter=False)
    return Site("bench", INTERVAL_S, network), (traffic.series() * MEAN_PAIR_BPS).numpy()


def readings(site: Site, index: int, tm: np.ndarray, inputs: tuple[str, ...], sampled: bool) -> Readings:
    pairs = Readings.of_matrix(START + index * INTERVAL_S, tm.astype(float))
    sums = sums_from(gather(pairs, site.network), inputs)
    return Readings.join([sums, pairs]) if sampled else sums
