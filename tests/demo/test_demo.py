import os
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from brokers import PATIENCE_S, wait_until
from processes import descendants, is_running

from tmsrd.demo import report
from tmsrd.demo.rig import Outcome
from tmsrd.demo.scenario import replayed
from tmsrd.errors import TmsrdError

DEMO = [sys.executable, "-m", "tmsrd", "demo"]


def test_the_replay_takes_geant_through_edtmsr(shared, tmp_path):
    command = [*DEMO, "--replay", shared / "data" / "geant.npz", "--intervals", "6"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, "")
    assert "geant.npz: 23 nodes in 6 groups" in result.stdout
    errors = [float(error) for error in re.findall(r"Gbit/s +edtmsr .* ([\d.]+)%", result.stdout)]
    assert 0 < np.median(errors) < 65  # gravity, which knows no history, is over 100 on these intervals
    assert not list(tmp_path.glob("tmsrd-*"))


def test_ctrl_c_leaves_nothing_behind(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*DEMO, "--intervals", "100"], cwd=tmp_path, env=environment, process_group=0, **pipes
    ) as demo:
        assert any("Gbit/s" in line for line in demo.stdout)
        children = descendants(demo.pid)
        os.killpg(demo.pid, signal.SIGINT)
        _, errors = demo.communicate(timeout=PATIENCE_S)
    assert (demo.returncode, errors.strip()) == (1, "Aborted!")
    wait_until(lambda: len(children) >= 3 and not any(map(is_running, children)))
    assert not list(tmp_path.glob("tmsrd-*"))


def test_the_table_shows_errors_and_labels_samples_and_gaps():
    def outcome(position, estimated, age_s):
        summary = {"total_bps": 4e9, "estimator": "shares", "sample_age_s": age_s}
        received = SimpleNamespace(summary=summary, tm=np.full((2, 2), estimated), measured=np.array(age_s == 0))
        return Outcome(position, np.ones((2, 2)), received)

    lines = report.table([outcome(0, 1.5, None), outcome(1, 1, 0), outcome(3, 0.9, 2), outcome(4, 9, 3)], 4)
    _, *rows, _, _, means = (" ".join(line.split()) for line in lines)
    assert rows == [
        "1 4.00 Gbit/s shares none yet 50.0% ##########",
        "2 4.00 Gbit/s - this one measured pair by pair, not estimated",
        "3 - - - no estimate: the readings did not arrive",
        "4 4.00 Gbit/s shares 2 s ago 10.0% ##",
    ]
    assert means == "Mean error: 50.0% before the first fine sample, and 10.0% after it."


def test_a_replay_plays_only_complete_matrices_that_follow_its_training(tmp_path):
    tm = np.arange(1.0, 61)[:, None, None] * (1 - np.eye(5))
    tm[42, 0, 1] = np.nan
    np.savez(tmp_path / "series.npz", tm=tm, time=np.arange(60) * 300, nodes=list("abcde"))
    scenario = replayed(tmp_path / "series.npz", 3)
    assert (scenario.past[-1, 0, 1], scenario.traffic[:, 0, 1].tolist()) == (41, [42, 44, 45])
    assert (scenario.network.group_of.tolist(), scenario.network.self_traffic) == ([0, 0, 0, 0, 1], False)
    with pytest.raises(TmsrdError, match="59 complete matrices are too few"):
        replayed(tmp_path / "series.npz", 30)
