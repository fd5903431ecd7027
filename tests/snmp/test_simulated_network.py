"""The collector against the simulator's routers, over real UDP."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from snmp_rig import T0, SteppedClock, build, collect

from tmsrd.network import Link, Network
from tmsrd.simulator.snmp_routers import SimulatedRouters

CHAIN = Network(
    nodes=("a", "b", "c", "d", "e"),
    group_names=("west", "west", "east", "east", "east"),
    links=tuple(Link(*ends) for pair in ("ab", "bc", "cd", "de") for ends in (pair, pair[::-1])),
)


def matrix_at(start):
    return np.random.default_rng(start).lognormal(19, 2, (5, 5))


def truth(start):
    tm, members = matrix_at(start), {"west": slice(0, 2), "east": slice(2, 5)}
    sums = {f"{src}>{dst}": tm[members[src], members[dst]].sum() for src in members for dst in members}
    for node, name in enumerate(CHAIN.nodes):
        sums |= {f"{name}>*": tm[node].sum(), f"*>{name}": tm[:, node].sum()}
    for cut, (left, right) in enumerate(("ab", "bc", "cd", "de"), 1):
        sums |= {f"{left}={right}": tm[:cut, cut:].sum(), f"{right}={left}": tm[cut:, :cut].sum()}
    return sums


@pytest.mark.parametrize("interval_s", [1, 300])
def test_cells_totals_and_links_equal_the_truth_up_to_the_rounding_of_counters(interval_s):
    clock = SteppedClock(start=-0.5)
    with SimulatedRouters(CHAIN, interval_s, matrix_at, clock.wall) as routers:
        got = collect(routers.config(links=True), CHAIN, clock, 4, interval_s)
    three_octets_bps = 3 * 8 / interval_s
    assert got == [pytest.approx(truth(T0 + n * interval_s), rel=0, abs=three_octets_bps) for n in range(4)]


def test_a_device_that_does_not_answer_gives_missing_readings_and_never_zeros(caplog):
    def silence(silent):
        return lambda: setattr(routers.devices["a"], "silent", silent)

    clock = SteppedClock(events={90: silence(True), 150: silence(False)})
    with SimulatedRouters(CHAIN, 60, matrix_at, clock.wall) as routers:
        section = routers.config(links=True)
        section["devices"][0] |= {"timeout": 1, "retries": 1}
        got = collect(section, CHAIN, clock, 4)
    lost = {"a>*", "*>a", "west>west", "west>east"}  # the link is still read at its other end
    for number, readings in enumerate(got):
        expected = {k: v for k, v in truth(T0 + number * 60).items() if k not in lost or number in (0, 3)}
        assert readings == pytest.approx(expected, abs=1)
    assert caplog.text.count("doesn't answer within 1 s") == 1


def test_the_collector_is_built_and_pickled_without_pysnmp_or_torch():
    device = {"host": "127.0.0.1", "community": "hush", "counters": [{"interface": "e0", "edge_of": "a"}]}
    script = "import pickle, sys; pickle.load(sys.stdin.buffer); print({'pysnmp', 'torch'} & set(sys.modules))"
    pickled = pickle.dumps(build({"devices": [device]}, CHAIN))
    assert subprocess.check_output([sys.executable, "-c", script], input=pickled).strip() == b"set()"
