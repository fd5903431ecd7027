import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from direct_grid import Calls

from tmsrd.errors import TmsrdError
from tmsrd.federation.strategy import Rule, capped, run_round
from tmsrd.federation.update import SCORES, Update

BASE = {"b": torch.tensor([10.0]), "a": torch.zeros(400)}  # not sorted


def moving(by, samples=10, **faults):
    def fit(tensors, round):
        moved = {"b": tensors["b"] + by, "a": tensors["a"]}
        return replace(Update(moved, samples, dict.fromkeys(SCORES, float(round))), **faults)

    return fit


def failing(tensors, round):
    raise TmsrdError("node ams has no samples")


RULES = {
    "weighted by count": (Rule(), [moving(1, 40), moving(2, 40), moving(3, 20)], 1.8),
    "equation 6": (Rule(server_rate=0.5), [moving(1, 40), moving(2, 40), moving(3, 20)], 0.9),
    "a huge count gets half": (Rule(), [moving(1), moving(1), moving(2, 10**12)], 1.5),
    "median": (Rule("median"), [moving(1), moving(2), moving(-1e6)], 1),
    "trimming three peers": (Rule("trimmed-mean"), [moving(1), moving(2), moving(2.5)], 2),
    "clipping": (Rule(clip_norm=2), [moving(1), moving(5)], 1.5),
    "an outlier is clipped by default": (Rule(), [moving(1), moving(1), moving(1e6)], 5 / 3),
    "an outlier that overflows counts as no change": (Rule(), [moving(1), moving(1), moving(3e38)], 2 / 3),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(("rule", "peers", "change"), RULES.values(), ids=RULES)
def test_rules(rule, peers, change):
    update = run_round(Calls(*peers), BASE, 7, rule)
    assert update.tensors["b"].item() == pytest.approx(10 + change)
    assert torch.equal(update.tensors["a"], BASE["a"])
    assert update.scores == pytest.approx(dict.fromkeys(SCORES, 7))


UNSOUND = {
    "an error": failing,
    "NaN": moving(torch.nan),
    "a wrong shape": moving(1, tensors={"b": torch.ones(2), "a": torch.zeros(400)}),
    "a missing tensor": moving(1, tensors={"b": torch.ones(1)}),
    "integers": moving(1, tensors={"b": torch.tensor([1]), "a": torch.zeros(400)}),
    "no change": moving(0),
    "a negative count": moving(5, -20),
    "other scores": moving(5, scores={"mine": 1.0}),
    "a NaN score": moving(5, scores=dict.fromkeys(SCORES, torch.nan)),
}


@pytest.mark.parametrize("peer", UNSOUND.values(), ids=UNSOUND)
def test_an_unsound_reply_is_left_out_and_makes_no_quorum(peer):
    grid = Calls(moving(1), peer, moving(2))
    update = run_round(grid, BASE, 1, Rule(clip_norm=100))
    assert (update.tensors["b"].item(), update.samples) == (11.5, 20)
    assert run_round(grid, BASE, 1, quorum=3) is None


def test_the_noise_is_sized_for_the_peers_that_answered():
    update = run_round(Calls(moving(1), moving(1), failing, failing), BASE, 1, Rule(clip_norm=2, noise_multiplier=0.5))
    assert update.tensors["a"].std().item() == pytest.approx(0.5 * 2 / 2, rel=0.25)


def test_a_round_does_not_wait_for_a_peer_that_leaves():
    class Dwindling(Calls):
        online = 4

        def get_node_ids(self):
            self.online -= 1
            return range(self.online)

    grid = Dwindling(moving(1), moving(1), moving(1))
    assert [bool(run_round(grid, BASE, 1)) for _ in range(3)] == [True, True, False]


def test_the_cause_of_an_error_stays_at_its_site():
    class Overheard(Calls):
        def send_and_receive(self, messages, *, timeout=None):
            self.replies = super().send_and_receive(messages)
            return self.replies

    run_round(grid := Overheard(failing), BASE, 1, quorum=1)
    assert grid.replies[0].has_error()
    assert "ams" not in grid.replies[0].error.reason


@pytest.mark.parametrize(
    ("counts", "share", "expected"),
    [
        ([30, 40, 50], 0.5, [30, 40, 50]),
        ([900, 10, 20], 0.5, [30, 10, 20]),
        ([900, 800, 10, 10], 0.4, [40, 40, 10, 10]),
        ([900, 10], 0.3, [1, 1]),
        ([900, 10], 1, [900, 10]),
    ],
)
def test_no_peer_weighs_more_than_its_share(counts, share, expected):
    assert capped(counts, share) == expected


def test_flower_is_told_not_to_call_home_whatever_the_environment_says():
    code = "import tmsrd.federation.flower, flwr.supercore.telemetry as t; print(t.FLWR_TELEMETRY_ENABLED)"
    done = subprocess.run([sys.executable, "-c", code], env={"FLWR_TELEMETRY_ENABLED": "1"}, capture_output=True)
    assert done.stdout.strip() == b"0"
