"""The LR matrix that the pipeline builds from real datagrams is the simulator's truth, up to the rounding of counters.

The clocks are the test's own, so that no jitter in timing hides a wrong octet.
"""

import numpy as np
import pytest
from flow_datagrams import NOW
from flow_rig import INTERVAL_S, Rig
from snmp_rig import T0, SteppedClock, collect

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection
from tmsrd.network import Network
from tmsrd.pipeline import Pipeline
from tmsrd.simulator.flow import FlowExporter
from tmsrd.simulator.snmp_routers import SimulatedRouters

INTERVALS = 3


def matrix_at(start):
    """Slow enough that float32 resolves one octet in an interval."""
    return np.random.default_rng(start).uniform(100, 10_000, (5, 5))


def assert_lr_is_the_truth(intervals, network, first, octets):
    estimates = list(Pipeline(Site("test", INTERVAL_S, network), EstimatorSection(use="gravity")).estimate(intervals))
    assert [estimate.start for estimate in estimates] == [first + number * INTERVAL_S for number in range(INTERVALS)]
    member = np.eye(len(network.groups))[network.group_of]
    for estimate in estimates:
        truth = member.T @ matrix_at(estimate.start) @ member
        np.testing.assert_allclose(estimate.coarse, truth, rtol=0, atol=octets * 8 / INTERVAL_S)


def test_from_snmp_cells():
    network = Network(tuple("abcde"), ("west", "east", "west", "east", "south"))
    clock, emitted = SteppedClock(), []
    with SimulatedRouters(network, INTERVAL_S, matrix_at, clock.wall) as routers:
        collect(routers.config(), network, clock, INTERVALS, INTERVAL_S, emitted)
    assert_lr_is_the_truth(emitted, network, T0, octets=2)  # a cell has two counters, each rounded at both ends


@pytest.mark.parametrize("fine", [False, True], ids=["aggregates", "pairs"])
def test_from_ipfix(fine, tmp_path):
    rig, starts = Rig(tmp_path), range(0, INTERVALS * INTERVAL_S, INTERVAL_S)
    with FlowExporter(rig.network, ("127.0.0.1", 0)) as exporter:
        for start in range(-INTERVAL_S, starts.stop + INTERVAL_S, INTERVAL_S):
            begin, end = NOW + start, NOW + start + INTERVAL_S
            rig.send(end - NOW, *exporter.datagrams(matrix_at(begin), begin, end, fine=fine, now=end))
    intervals = [rig.readings[start] for start in starts]
    assert_lr_is_the_truth(intervals, rig.network, NOW, octets=2)  # a cell has four pairs, each rounded once
