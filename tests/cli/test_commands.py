import csv
import os
import pty
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from small_site import CONFIG, NETWORK, NOON

from tmsrd.cli import main
from tmsrd.config.fields import Section

SAMPLE = np.arange(1.0, 17).reshape(4, 4) * 1e6


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A config, a fine sample at noon, and then totals that are twice and three times the sample's."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text(CONFIG + "estimator:\n  use: shares\n  device: cpu\n", "utf-8")
    np.savez("sample.npz", tm=SAMPLE[None], time=[NOON], nodes=NETWORK.nodes)
    rows = [
        f"{NOON + 300 * step},{node},*,{(step + 1) * total}\n"
        for step in (1, 2)
        for node, total in zip(NETWORK.nodes, SAMPLE.sum(1), strict=True)
    ]
    (tmp_path / "totals.csv").write_text("time,src,dst,bps\n" + "".join(rows), "utf-8")
    return tmp_path


def tmsrd(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def change_config(folder, old, new):
    (folder / "c.yaml").write_text((folder / "c.yaml").read_text("utf-8").replace(old, new), "utf-8")


@pytest.mark.parametrize("line", ["--help", "check -c c.yaml", "estimate --help"])
def test_quick_commands_never_import_torch(line):
    command = [sys.executable, "-X", "importtime", "-m", "tmsrd", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {entry.rpartition("|")[2].strip() for entry in done.stderr.splitlines()}
    assert "click" in imported
    assert "torch" not in imported


def test_version():
    assert tmsrd("--version").output == f"tmsrd {version('tmsrd')}\n"


ESTIMATE = "estimate totals.csv -c c.yaml"
FAILURES = {
    "unknown command": ("chek", 2, "Did you mean 'check'?"),
    "no output": (ESTIMATE, 2, "--output"),
    "no input": ("estimate -c c.yaml -o e.npz", 2, "INPUT"),
    "bad time": (f"{ESTIMATE} -o e.npz --since noon", 2, "'noon' is not a time"),
    "no config": ("check -c none.yaml", 78, "none.yaml: No such file or directory. Name the config file with -c."),
    "markup in a name": ("check -c [/red]:smile:.yaml", 78, "[/red]:smile:.yaml: "),
    "missing input": ("estimate none.csv -c c.yaml -o e.npz", 1, "none.csv: No such file"),
    "unknown output, before the input": ("estimate none.csv -c c.yaml -o e.xlsx", 1, "must end in .npz or .csv"),
    "no folder, before the input": ("estimate none.csv -c c.yaml -o none/e.npz", 1, "there is no folder"),
    "output is the input": (f"{ESTIMATE} -o totals.csv", 1, "is also an input"),
    "since too late": (f"{ESTIMATE} -o e.npz --since 2027-01-01", 1, "the readings end at 2026-03-14T12:10:00Z"),
    "missing model": (f"{ESTIMATE} -o e.npz --model none.safetensors", 1, "none.safetensors"),
    "not a model": (f"{ESTIMATE} -o e.npz --model totals.csv", 1, "totals.csv"),
}


@pytest.mark.parametrize(("line", "code", "message"), FAILURES.values(), ids=FAILURES)
def test_a_failure_is_one_message_and_changes_no_file(folder, line, code, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = tmsrd(line)
    assert (result.exit_code, result.output.count("Error: ")) == (code, 1)
    assert message in result.output
    assert "Traceback" not in result.output
    assert "unexpected" not in result.output
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(("line", "shown"), [("check", False), ("--debug check", True), ("check --debug", True)])
def test_only_debug_shows_a_traceback(monkeypatch, line, shown):
    monkeypatch.setattr("tmsrd.setup.facts.checked_config", lambda path: 1 / 0)
    result = tmsrd(line)
    assert (result.exit_code, "Traceback" in result.output) == (1, shown)
    assert "Error: unexpected ZeroDivisionError" in result.output


def test_check_sums_up_the_config_and_starts_nothing(folder, monkeypatch):
    class Noting:
        Config = Section

        def __init__(self, config, site):
            self.site = site

        def notes(self):
            return [f"[bold] sees {len(self.site.network.nodes)} nodes"]

    monkeypatch.setattr("tmsrd.config.load.installed", lambda section: {"own": SimpleNamespace(load=lambda: Noting)})
    change_config(folder, "estimator:", "collectors: {own: }\nestimator:")
    result = tmsrd("check -c c.yaml")
    assert result.exit_code == 0
    assert [" ".join(line.split()) for line in result.output.splitlines()] == [
        "c.yaml is valid.",
        "name default",
        "interval 300 s",
        "nodes 4: ams, Zürich, NO, 010",
        "groups 3",
        "west: ams, Zürich",
        "north: NO",
        "each a group of its own: 010",
        "links 1",
        "routers with no link, whose traffic is taken to cross none: Zürich, NO, 010",
        "collectors own",
        "own: [bold] sees 4 nodes",
        "plugins none: the daemon would store its estimates, and publish nothing",
        "estimator shares, on device cpu",
    ]


def test_check_runs_in_an_ascii_locale():
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run([sys.executable, "-m", "tmsrd", "check", "-c", "c.yaml"], env=env, capture_output=True)
    assert (done.returncode, "Zürich" in done.stdout.decode()) == (0, True)


@pytest.mark.parametrize("line", ["check -c c.yaml", f"{ESTIMATE} -o e.npz"])
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("use: edtmsr", "c.yaml:12: estimator.use: edtmsr needs"),
        ("model: m", "c.yaml:12: estimator.model: there is no"),
    ],
)
def test_a_model_that_is_not_there_is_a_config_error(folder, line, setting, message):
    change_config(folder, "use: shares", setting)
    result = tmsrd(line)
    assert result.exit_code == 78
    assert message in result.output


@pytest.mark.parametrize("since", [NOON + 1, NOON + 300, "2026-03-14T13:05:00+01:00", "2026-03-14T12:05"])
def test_estimate_learns_from_the_context(since):
    assert tmsrd(f"{ESTIMATE} sample.npz --since {since} -o e.npz").exit_code == 0
    with np.load("e.npz") as got:
        assert got["time"].tolist() == [NOON + 300, NOON + 600]
        np.testing.assert_allclose(got["tm"], [2 * SAMPLE, 3 * SAMPLE], rtol=0.02)
        assert got["validated"].all()
        assert not got["measured"].any()


def test_estimate_writes_csv_and_needs_no_secrets(folder):
    change_config(folder, "estimator:", "collectors: {snmp: {devices: [{community: {env: TEST_UNSET}}]}}\nestimator:")
    result = tmsrd(f"{ESTIMATE} sample.npz -o e.csv")
    assert result.output == "Wrote e.csv, from 2026-03-14T12:00:00Z on.\n"
    rows = list(csv.DictReader((folder / "e.csv").read_text("utf-8").splitlines()))
    assert [row["measured"] for row in rows] == ["true"] * 16 + ["false"] * 32
    np.testing.assert_allclose([float(row["bps"]) for row in rows[:16]], SAMPLE.ravel(), rtol=1e-6)


def test_progress_shows_on_a_terminal_only():
    script = "from tmsrd.cli.progress import progress_bars\nwith progress_bars() as report: report('[/a].csv', 1, 2)"
    command = [sys.executable, "-c", script]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"}):
        os.close(theirs)
        with suppress(OSError):  # Linux reports the closing of the other end as an error
            while block := os.read(ours, 4096):
                shown += block
    os.close(ours)
    assert b"[/a].csv" in shown
    assert b"50%" in shown
