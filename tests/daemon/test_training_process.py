"""The supervision of the training process."""

import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
from brokers import wait_until
from scripted_trainers import failing

from tmsrd import health
from tmsrd.daemon import backoff, training_process
from tmsrd.daemon.training_job import Pulse, Tuned
from tmsrd.daemon.training_process import BUSY_S, TrainingProcess

WON, STUCK = pickle.dumps(Tuned("won")), pickle.dumps(Pulse([], BUSY_S + 1))
CASES = {
    "a crash and a hang": (["crash", STUCK, WON], ["killed by signal 9", "hung", "again in 0.02 s"], "won"),
    "crashes without end": (["crash"] * 3, ["Tuning failed: its process was killed"], "failed"),
    "a failure that it explains": ([pickle.dumps(Tuned("failed", "no room."))], ["Tuning failed: no room."], "failed"),
}


def tunings(outcome):
    return health.REGISTRY.get_sample_value("tmsrd_tunings_total", {"outcome": outcome}) or 0


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_S", 0.01)
    monkeypatch.setattr(os, "setpriority", lambda *_: None)  # or else other tests starve it
    started = []

    def start(script):
        started.append(TrainingProcess(SimpleNamespace(federation=None, folder=tmp_path, script=script), failing))
        started[0].tick(tune_until=1)
        return started[0]

    yield start
    started[0].stop()
    health.unflag("train", "tuning")


@pytest.mark.parametrize(("script", "logged", "outcome"), CASES.values(), ids=CASES)
def test_tuning_is_tried_again_with_back_off_and_then_left(start, tmp_path, caplog, script, logged, outcome):
    before, process = tunings(outcome), start(script)
    wait_until(lambda: not process.is_tuning and process.pid is None)
    assert (tunings(outcome) - before, (tmp_path / "lives").stat().st_size) == (1, len(script))
    assert [words for words in logged if words not in caplog.text] == []
    flagged = [sample.labels["subject"] for sample in health.own()[-1].samples if sample.labels["stage"] == "train"]
    assert ("tuning" in flagged) == (outcome == "failed")


def test_a_silent_process_is_ended(start, caplog, monkeypatch):
    monkeypatch.setattr(training_process, "SILENT_S", 0.3)
    monkeypatch.setattr(training_process, "Tick", lambda _: bytes(100_000))  # so that a few would fill the pipe
    monkeypatch.setattr(training_process, "POLL_S", 0.01)
    process = start(["silence"] * 3)
    wait_until(lambda: process.tick(None) or (not process.is_tuning and process.pid is None))
    assert "gave no sign of life" in caplog.text


def test_the_process_ends_when_one_of_its_threads_fails():
    script = """
import multiprocessing, threading, time
from tmsrd.daemon import training_child
training_child._work = lambda *_: (threading.Thread(target=lambda: 1 / 0).start(), time.sleep(600))
ours, theirs = multiprocessing.Pipe()
training_child.run(None, theirs, False)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert result.returncode == 1
    assert "unexpected ZeroDivisionError" in result.stderr
