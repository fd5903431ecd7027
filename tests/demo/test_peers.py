import os
import re
import subprocess
import sys

import numpy as np
import pytest

from tmsrd.demo.scenario import PEER_PAST, PEER_PLAYED, for_peers
from tmsrd.errors import TmsrdError

SHORTENED = """
from tmsrd.cli import main
from tmsrd.demo import federating, scenario
federating.ROUNDS, federating.SETTINGS["steps"], scenario.PEER_PAST = 1, 2, 96
main()
"""


def test_peers_federate_and_each_shows_its_error_before_and_after(tmp_path):
    pytest.importorskip("flwr")
    command = [sys.executable, "-c", SHORTENED, "demo", "--peers", "2", "--intervals", "2"]
    # In a session of their own, the training processes don't yield to every other test.
    settings = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}, "start_new_session": True}
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, **settings)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"^bravo +The global model \w+ has an NMAE of", result.stdout, re.MULTILINE)
    rows = re.findall(r"^(\w+) +\d+ +([\d.]+)% +([\d.]+)% +(.*)", result.stdout, re.MULTILINE)
    assert [name for name, *_ in rows] == ["alpha", "bravo"]
    for _, before, after, weights in rows:
        assert 0 < float(after) < 100
        assert weights == "the federation's" or float(after) == pytest.approx(float(before), abs=0.11)
    assert not list(tmp_path.glob("tmsrd-*"))


def test_each_peer_replays_a_stretch_of_its_own(tmp_path):
    length = PEER_PAST + PEER_PLAYED
    tm = np.arange(1, 2 * length + 1)[:, None, None] * np.ones((4, 4))
    np.savez(tmp_path / "series.npz", tm=tm, time=np.arange(len(tm)) * 300, nodes=list("abcd"))
    stretches = [(each.past[0, 0, 0], each.traffic[-1, 0, 0]) for each in for_peers(2, tmp_path / "series.npz")]
    assert stretches == [(1, length), (length + 1, 2 * length)]
    with pytest.raises(TmsrdError, match="fewer --peers"):
        for_peers(3, tmp_path / "series.npz")
