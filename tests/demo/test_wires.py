"""One run of the daemon against the simulated network, held against the truth and against `tmsrd estimate`."""

import csv
import subprocess
import sys

import numpy as np
import pytest
from brokers import mosquitto

from tmsrd.config import load_config
from tmsrd.demo import rig
from tmsrd.demo.ports import free_port
from tmsrd.demo.scenario import simulated
from tmsrd.readings import Origin, Readings
from tmsrd.store import Store

INTERVALS = 7


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("wires")


@pytest.fixture(scope="module")
def outcomes(program, folder):
    """Up to the first interval, from the last of the scenario on, that follows a fine sample."""
    port, taken = free_port(), []
    with (
        mosquitto(program, folder, port),
        rig.playing(simulated(INTERVALS), {"use": "auto"}, port, free_port(), folder) as arriving,
    ):
        for outcome in arriving:
            taken.append(outcome)
            if outcome.position >= INTERVALS - 1 and outcome.received.summary["sample_age_s"]:
                return taken
            assert outcome.position < 100


@pytest.fixture(scope="module")
def network(outcomes, folder):
    return load_config(folder / "tmsrd.yaml").site.network


@pytest.fixture(scope="module")
def stored(outcomes, folder):
    with Store(folder / "state", load_config(folder / "tmsrd.yaml").site, read_only=True) as store:
        return {start: store.readings(start) for start in store.starts()}


def test_the_flows_that_the_daemon_stores_are_the_truth_up_to_whole_octets(outcomes, stored, network):
    member = np.eye(len(network.groups))[network.group_of]  # [N, G]
    in_group = np.vstack([member, np.eye(len(network.groups))])  # for each end
    rounding_bps = member.T @ np.full(network.possible.shape, 0.5 * 8 / rig.INTERVAL_S) @ member
    checked = 0
    for outcome in outcomes:
        readings = stored[outcome.received.summary["start"]]
        flows = Readings(readings.start, readings.rows[readings.rows["origin"] == Origin.FLOW])
        rows = flows.rows[flows.is_pair(network)] if flows.is_pair(network).any() else flows.rows
        if len(rows):
            wire = (in_group[rows["src"]].T * rows["bps"]) @ in_group[rows["dst"]]
            assert (np.abs(wire - member.T @ outcome.truth.astype(float) @ member) <= rounding_bps).all()
            checked += 1
    assert checked >= 3


def test_only_fine_samples_are_marked_measured(outcomes, stored, network):
    for outcome in outcomes:
        is_sample = stored[outcome.received.summary["start"]].is_pair(network).any()
        np.testing.assert_array_equal(outcome.received.measured, network.possible & is_sample)


def test_the_daemon_and_tmsrd_estimate_give_the_same_numbers(outcomes, stored, network, folder):
    with (folder / "readings.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time", "src", "dst", "origin", "bps", "error"])
        for start, readings in stored.items():
            for src, dst, _, origin, bps, error in readings.rows.tolist():
                writer.writerow([start, network.ends[src], network.ends[dst], Origin(origin).name.lower(), bps, error])
    command = [sys.executable, "-m", "tmsrd", "estimate", "readings.csv", "-c", "tmsrd.yaml", "-o", "offline.npz"]
    subprocess.run(command, cwd=folder, check=True)
    with np.load(folder / "offline.npz") as offline:
        by_start = dict(zip(offline["time"].tolist(), offline["tm"], strict=True))
    for outcome in outcomes:
        np.testing.assert_allclose(outcome.received.tm, by_start[outcome.received.summary["start"]], rtol=1e-4, atol=1)
