"""What counts as wrong, and how `tmsrd status` says it."""

import json
import math
import socket

import click
import pytest
from click.testing import CliRunner
from prometheus_client import Metric

from tmsrd import health
from tmsrd.cli import main
from tmsrd.cli.status import screen
from tmsrd.health import line
from tmsrd.health.verdict import Problem, Verdict, judge

NOW = 1_800_000_000
WELL = {
    "start_time_seconds": NOW - 3 * 86400,
    "ready_time_seconds": NOW - 3 * 86400,
    "interval_seconds": 300,
    "close_delay_seconds": 75,
    "last_close_time_seconds": NOW - 40,
    "last_estimate_time_seconds": NOW - 40,
    "readings_expected": 20,
    "readings_present": 19,
    "recent_error": 0.123,
    "sample_age_seconds": 7200,
    "store_bytes": 1.5e9,
    "estimator_leader": ("estimator", {"shares": 0, "edtmsr-plus": 1}),
    "snmp_device_up": ("device", {"r1": 1, "r2": 1}),
    "flow_counter_ratio": ("node", {"ams": 0.96}),
    "outbox_waiting": ("plugin", {"mqtt": 0}),
}
CASES = {  # what differs from WELL, the state, and words of the first problem
    "well": ({}, "ok", None),
    "loading": ({"ready_time_seconds": 0, "last_estimate_time_seconds": 0}, "starting", None),
    "waiting for the first estimate": ({"ready_time_seconds": NOW - 900, "last_estimate_time_seconds": 0}, "ok", None),
    "no first estimate": ({"ready_time_seconds": NOW - 999, "last_estimate_time_seconds": 0}, "failing", "17 min"),
    "closing without estimates": ({"last_estimate_time_seconds": NOW - 1000}, "failing", "check --probe"),
    "not closing": (
        {"last_estimate_time_seconds": NOW - 1000, "last_close_time_seconds": NOW - 1000},
        "failing",
        "no interval is closing",
    ),
    "readings missing": ({"readings_present": 12}, "degraded", "12 of the usual 20"),
    "too few flows": ({"flow_counter_ratio": ("node", {"ams": 0.6})}, "degraded", "60% of its counters"),
    "too many flows": ({"flow_counter_ratio": ("node", {"ams": 2})}, "degraded", "`edge_interfaces`"),
    "an unknown ratio": ({"flow_counter_ratio": ("node", {"ams": math.nan})}, "ok", None),
    "a backlog": ({"outbox_waiting": ("plugin", {"mqtt": 40})}, "degraded", "40 estimates wait"),
    "the GPU failed": ({"gpu_fell_back": 1}, "degraded", "on the CPU"),
}


def metrics(**changes):
    for name, value in (WELL | changes).items():
        family = Metric(f"tmsrd_{name}", "", "gauge")
        label, series = value if isinstance(value, tuple) else (None, {None: value})
        for key, number in series.items():
            family.add_sample(family.name, {label: key} if label else {}, number)
        yield family


@pytest.fixture(autouse=True)
def _no_flags():
    health.unflag_all()
    yield
    health.unflag_all()


@pytest.mark.parametrize("name", CASES)
def test_states(name):
    changes, state, words = CASES[name]
    verdict = judge(metrics(**changes), NOW)
    assert verdict.state == state
    assert [words in problem.message for problem in verdict.problems] == ([True] if words else [])


def test_flags_come_from_children_and_the_failing_one_leads():
    health.flag("collect", "device r1", "silent.")
    from_child = [family for family in health.own() if family.name == health.FLAGS]
    health.unflag("collect", "device r1")
    health.flag("store", "the disk", "full.", failing=True)
    health.adopt("child", from_child)
    verdict = judge()
    health.adopt("child", [])
    assert verdict.headline == "failing: the disk: full."
    assert Problem("collect", "device r1", "silent.") in verdict.problems
    assert "device r1" not in [problem.subject for problem in judge().problems]


def test_the_screen_of_a_healthy_daemon():
    assert click.unstyle(screen(judge(metrics(), NOW), 80)).splitlines() == [
        "tmsrd is ok",
        "",
        "Running   for 3 d; intervals of 5 min",
        "Collect   2 of 2 devices answer",
        "Estimate  40 s ago; by edtmsr-plus; from 19 of 20 readings",
        "Accuracy  recent error 12.3%; the last fine sample is 2 h old",
        "Store     1,500.0 MB",
        "Publish   mqtt is up to date",
        "",
        "Nothing is wrong.",
    ]


def test_a_thousand_problems_fit_one_screen_and_cannot_steer_the_terminal():
    problems = [Problem("collect", f"r{n}", "doesn't answer.\x1b]0;title\x07") for n in range(900)]
    problems += [Problem("collect", f"s{n}", f"has no port {n}.") for n in range(100)]
    verdict = Verdict("degraded", "", tuple(problems), judge(metrics(), NOW).facts)
    text = click.unstyle(screen(verdict, 80))
    assert len(text.splitlines()) < 24
    assert max(map(len, text.splitlines())) <= 80
    assert "and 892 more" in text
    assert text.endswith("more: tmsrd status --all")
    assert "\x1b" not in text
    assert "r899: " in screen(verdict, 80, show_all=True)


def status(*arguments):
    return CliRunner().invoke(main, ["status", *map(str, arguments)])


def test_status_needs_no_secret_no_valid_config_and_no_short_path(tmp_path):
    folder = tmp_path / ("long" * 40)
    folder.mkdir()
    config = tmp_path / "tmsrd.yaml"
    config.write_text(f"state_dir: {folder.name}\nintervall: 5m\nplugins: {{mqtt: {{password: {{file: absent}}}}}}")
    health.flag("store", "the disk", "is full. Free some.", failing=True)
    with line.answering(folder):
        assert (folder / line.NAME).stat().st_mode & 0o777 == 0o600
        result, as_json = status("-c", config), status("--state-dir", folder, "--json")
    assert (result.exit_code, "FAILING   the disk: is full. Free some." in result.output) == (1, True)
    assert json.loads(as_json.output)["problems"][0]["subject"] == "the disk"
    assert not list(folder.iterdir())


@pytest.mark.parametrize(("text", "words"), [("- a", "no tmsrd is running"), ("a: [", "give --state-dir")])
def test_status_with_a_spoilt_config(tmp_path, monkeypatch, text, words):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    (tmp_path / "tmsrd.yaml").write_text(text)
    assert words in status("-c", tmp_path / "tmsrd.yaml").output


@pytest.mark.parametrize("daemon", ["never ran", "was killed", "is stuck"])
def test_status_without_an_answer(tmp_path, monkeypatch, daemon):
    monkeypatch.setattr(line, "ANSWER_S", 0.1)
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as left:
        if daemon != "never ran":
            left.bind(line.NAME)
        if daemon == "is stuck":
            left.listen()
        result = status("--state-dir", tmp_path)
    assert result.exit_code == 1
    assert ("gave no answer" if daemon == "is stuck" else "no tmsrd is running") in result.output
    monkeypatch.undo()
    with line.answering(tmp_path):
        assert line.ask(tmp_path).state
