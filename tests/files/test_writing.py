import csv
from dataclasses import fields, replace

import numpy as np
import pytest
from small_site import NETWORK, NOON, SITE

from tmsrd.errors import TmsrdError
from tmsrd.estimate import Estimate
from tmsrd.files import read_inputs
from tmsrd.files.formats import BY_ENDING, writing
from tmsrd.files.matrix import Matrix
from tmsrd.files.output import replacing


def estimate(index):
    tm = np.random.default_rng(index).lognormal(15, 8, (4, 4)).astype(np.float32).T
    values = {
        "start": NOON + 300 * index,
        "interval_s": 300,
        "nodes": NETWORK.nodes,
        "tm": tm,
        "low": tm / 2,
        "high": tm * 2,
        "measured": np.tri(4, dtype=bool),
        "row_error": np.array([0.25, np.nan, np.nan, 0.5], np.float32),
        "row_sample_age_s": np.array([0, np.nan, 300, 600]),
    }
    return Estimate(**{field.name: values.get(field.name) for field in fields(Estimate)})


ESTIMATES = [estimate(index) for index in range(3)]


def write(path, estimates):
    with writing(path, BY_ENDING[path.suffix], keep=()) as write:
        write(map(Matrix.of, estimates))
    return path


def csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_npz_holds_every_array(tmp_path):
    with np.load(write(tmp_path / "e.npz", ESTIMATES)) as got:
        assert got["nodes"].tolist() == list(NETWORK.nodes)
        assert got["time"].tolist() == [NOON, NOON + 300, NOON + 600]
        assert got["validated"].tolist() == [[True, False, True, True]] * 3
        for name in ("tm", "low", "high", "measured", "row_error"):
            np.testing.assert_array_equal(got[name], np.stack([getattr(e, name) for e in ESTIMATES]), strict=True)


def test_csv_has_a_row_for_each_pair_and_loses_no_digit(tmp_path):
    rows = csv_rows(write(tmp_path / "e.csv", ESTIMATES))
    for column, name in (("bps", "tm"), ("low", "low"), ("high", "high")):
        expected = np.ravel([getattr(e, name) for e in ESTIMATES])
        np.testing.assert_array_equal(np.array([row[column] for row in rows], np.float32), expected)
    facts = [[row[name] for name in ("time", "src", "dst", "measured", "validated", "row_error")] for row in rows]
    assert facts[1] == ["2026-03-14T12:00:00Z", "ams", "Zürich", "false", "true", "0.25"]
    assert facts[20] == ["2026-03-14T12:05:00Z", "Zürich", "ams", "true", "false", ""]


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    hostile = replace(ESTIMATES[0], nodes=("=1+1", '@a,"b"', "-2", "null 100%b"))
    rows = csv_rows(write(tmp_path / "e.csv", [hostile]))
    assert [row["dst"] for row in rows[:4]] == [row["src"] for row in rows[::4]]
    assert [row["dst"] for row in rows[:4]] == ["'=1+1", '\'@a,"b"', "'-2", "null 100%b"]


@pytest.mark.parametrize("name", ["e.npz", "e.csv"])
def test_estimates_are_not_read_back_as_measurements(tmp_path, name):
    with pytest.raises(TmsrdError, match="holds estimates"):
        read_inputs([write(tmp_path / name, ESTIMATES)], SITE)


@pytest.mark.parametrize("name", ["e.npz", "e.csv"])
def test_a_failure_keeps_the_old_file_and_leaves_nothing_else(tmp_path, name):
    def interrupted():
        yield ESTIMATES[0]
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / name, interrupted())
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}


def test_replacing_keeps_a_link_and_the_permissions(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.touch(0o600)
    link.symlink_to(real)
    write(link, ESTIMATES)
    assert link.is_symlink()
    assert (len(csv_rows(real)), real.stat().st_mode & 0o777) == (48, 0o600)


PATHS = {
    "no such folder": ("none/e.csv", "there is no folder"),
    "a folder": ("folder", "is a folder"),
    "below a file": ("r.csv/e.csv", "cannot be written"),
    "an input": ("folder/../r.csv", "is also an input"),
}


@pytest.mark.parametrize(("name", "message"), PATHS.values(), ids=PATHS)
def test_a_bad_path_is_refused_before_the_work(tmp_path, name, message):
    (tmp_path / "folder").mkdir()
    (tmp_path / "r.csv").touch()
    with pytest.raises(TmsrdError, match=message), replacing(tmp_path / name, keep=[tmp_path / "r.csv"]):
        pytest.fail("the work began")
