import os

import numpy as np
import pytest
from small_site import NETWORK, NOON, SITE, named

from tmsrd.components import Site
from tmsrd.errors import TmsrdError
from tmsrd.files import History, read_inputs
from tmsrd.files.outline import outline
from tmsrd.files.surges import is_surge
from tmsrd.files.times import parse_times
from tmsrd.network import Network
from tmsrd.readings import Readings


def write_csv(path, *rows):
    path.write_text("time,src,dst,bps\n" + "".join(f"{NOON + after},{rest}\n" for after, rest in rows))
    return path


def test_files_merge_in_time_order_and_the_later_file_wins(tmp_path):
    first = write_csv(tmp_path / "a.csv", (600, "ams,NO,1"), (0, "ams,NO,2"), (0, "NO,ams,3"))
    second = write_csv(tmp_path / "b.csv", (300, "ams,NO,4"), (0, "ams,NO,5"), (600, "ams,NO,"))
    assert [(row[0], row[5]) for row in named(read_inputs([first, second], SITE))] == [
        (0, 3),
        (0, 5),
        (300, 4),
        (600, 1),
    ]
    assert [(row[0], row[5]) for row in named(read_inputs([second, first], SITE))] == [
        (0, 2),
        (0, 3),
        (300, 4),
        (600, 1),
    ]


def test_occasional_samples_may_join_the_counters(tmp_path):
    np.savez(tmp_path / "s.npz", tm=np.ones((3, 4, 4)), time=NOON + 3600 * np.arange(3), nodes=NETWORK.nodes)
    counters = write_csv(tmp_path / "c.csv", (0, "ams,*,4"), (300, "ams,*,5"))
    assert [len(readings) for readings in read_inputs([tmp_path / "s.npz", counters], SITE)] == [17, 1, 16, 16]


def test_a_csv_at_a_coarser_step_is_pointed_out(tmp_path, caplog):
    path = write_csv(tmp_path / "c.csv", *((after, "ams,NO,1") for after in (0, 900, 1800)))
    assert len(read_inputs([path], SITE)) == 3
    assert "900 s apart" in caplog.text


def test_a_history_is_a_sequence():
    batches = [Readings.of(start, [0], 1, bps) for start, bps in [(600, 1), (0, 2), (300, np.nan), (900, 3), (0, 4)]]
    history = History.of(batches)
    for _ in range(2):
        assert [(r.start, r.rows["bps"].tolist()) for r in history] == [(0, [4]), (600, [1]), (900, [3])]
    assert (len(history), history[-1].start, history[1:].starts.tolist()) == (3, 900, [600, 900])
    assert (history.before(600).starts.tolist(), history.since(600).starts.tolist()) == ([0], [600, 900])


PATHS = {
    "missing": ("r.csv", lambda path: None, "No such file"),
    "empty folder": ("r.csv", os.mkdir, "the folder has no"),
    "pipe": ("r.csv", os.mkfifo, "not a regular file"),
    "other kind": ("r.xlsx", lambda path: path.touch(), "must end in one of .csv"),
}


@pytest.mark.parametrize(("name", "make", "message"), PATHS.values(), ids=PATHS)
def test_a_path_that_is_no_input(tmp_path, name, make, message):
    make(tmp_path / name)
    with pytest.raises(TmsrdError, match=message):
        read_inputs([tmp_path / name], SITE)


TIMES = {
    "2026-03-14": NOON - 43200,
    "20260314": NOON - 43200,
    "20260314T120000Z": NOON,
    "2026-03-14t12:00:00.000z": NOON,
    "2026-03-14 12:00:00 UTC": NOON,
    "2026-03-14 07:00:00 -0500": NOON,
    "2026/03/14 9:00": NOON - 10800,
    "March 14, 2026 12:00 AM": NOON - 43200,
    "14 October 2026, 1:00 pm": NOON + 214 * 86400 + 3600,
    "03/03/2026 12:00": NOON - 11 * 86400,
    f"{NOON}.0": NOON,
    "0": 0,
    "2026-03-14 12:00 CET": np.nan,
    "1.77349E+09": np.nan,
    "202603141200": np.nan,
    "12:00": np.nan,
    "-300": np.nan,
    "0001-01-01T00:00+01:00": np.nan,
    "03/04/2026": np.nan,
    "14/03/26": np.nan,
    "": np.nan,
}


@pytest.mark.parametrize(("text", "seconds"), TIMES.items())
def test_spellings_of_a_time(text, seconds):
    np.testing.assert_array_equal(parse_times([text])[0], [seconds])


def test_one_date_settles_the_order_of_the_others():
    assert parse_times(["03/04/2026 12:00", "14/03/2026 12:00"])[0].tolist() == [NOON + 20 * 86400, NOON]
    assert parse_times(["03/04/2026 12:00", "03/14/2026 12:00"])[0].tolist() == [NOON - 10 * 86400, NOON]


def test_finer_readings_are_averaged_where_they_cover_the_interval(tmp_path, caplog):
    rows = [f"{NOON + 100 * step},ams,NO,{step},4\n" for step in range(7)] + [f"{NOON},ams,*,5,\n"]
    (tmp_path / "a.csv").write_text("time,src,dst,bps,error\n" + "".join(rows[:2] + rows[7:]))
    (tmp_path / "b.csv").write_text("time,src,dst,bps,error\n" + "".join(rows[2:7]))
    error = pytest.approx(4 / 3**0.5)
    assert [(row[0], *row[5:]) for row in named(read_inputs([tmp_path], SITE))] == [(0, 1, error), (300, 4, error)]
    assert "In 2 interval(s)" in caplog.text


def write_matrices(path, levels, extra=()):
    if path.suffix == ".npz":
        tm = np.ones((4, 4)) * np.array(levels)[:, None, None]
        np.savez(path, tm=tm, time=NOON + 300 * np.arange(len(tm)), nodes=NETWORK.nodes)
        return path
    pairs = [f"{src},{dst}" for src in NETWORK.nodes for dst in NETWORK.nodes]
    return write_csv(path, *((300 * t, f"{pair},{bps}") for t, bps in enumerate(levels) for pair in pairs), *extra)


@pytest.mark.parametrize("name", ["m.npz", "m.csv"])
def test_an_empty_matrix_is_missing_and_a_surge_is_kept(tmp_path, name):
    history = read_inputs([write_matrices(tmp_path / name, [12_000, 1, 0, 1, 2, 500, 1])], SITE)
    assert [readings.rows["bps"][0] for readings in history] == [12_000, 1, 1, 2, 500, 1]


def test_an_empty_matrix_beside_sums_is_missing_too(tmp_path):
    path = write_matrices(tmp_path / "m.csv", [1, 0, 1], [(300, "ams,*,4")])
    assert [len(readings) for readings in read_inputs([path], SITE)] == [16, 1, 16]


def test_a_row_of_zeros_is_an_idle_node(tmp_path):
    nodes = tuple("abcdefgh")
    path = write_csv(tmp_path / "r.csv", *((300 * t, f"{nodes[t]},{dst},{t}") for t in range(3) for dst in nodes))
    assert len(read_inputs([path], Site("test", 300, Network(nodes, nodes)))) == 3


LEVELS = {
    "two surges": ([12_000, 1, 0, 1, 2, 500, 1], [0, 5]),
    "a busy day": ([1, 1, 15, 1], []),
    "a lasting rise": ([1] * 150 + [100] * 60, []),
    "a run": ([1] * 100 + [900] * 12 + [1] * 5, range(100, 112)),
    "nothing": ([], []),
}


@pytest.mark.parametrize(("totals", "surges"), LEVELS.values(), ids=LEVELS)
def test_what_is_a_surge(totals, surges):
    assert np.flatnonzero(is_surge(totals)).tolist() == list(surges)


def test_a_surge_has_no_say_in_an_outline(tmp_path):
    assert (outline([write_matrices(tmp_path / "m.npz", [1, 12_000, 3])]).mean == 2).all()


@pytest.mark.parametrize("ending", ["csv", "npz"])
def test_a_file_for_each_minute_is_averaged(tmp_path, ending):
    for minute in range(6):
        path, time = tmp_path / f"{minute}.{ending}", NOON + 60 * minute
        if ending == "csv":
            write_csv(path, (60 * minute, f"ams,ams,{minute + 1}"))
        else:
            np.savez(path, tm=[[[minute + 1]]], time=[time], nodes=["ams"])
    assert [(row[0], row[5]) for row in named(read_inputs([tmp_path], SITE))] == [(0, 3)]
    with pytest.raises(TmsrdError, match=rf"1\.{ending}: 2026-03-14T12:01:00Z is not the start"):
        read_inputs([tmp_path / f"1.{ending}"], SITE)


MINUTES = [(60 * minute, "ams,*,1") for minute in range(60)]
MIXED = {
    "older rows at the interval": [(-300 * step, "ams,*,1") for step in range(1, 9)],
    "samples at the interval": [(900 * step, "ams,NO,1") for step in range(4)],
}


@pytest.mark.parametrize("coarse", MIXED.values(), ids=MIXED)
def test_two_steps_in_one_file_are_refused_and_not_dropped(tmp_path, coarse):
    with pytest.raises(TmsrdError, match="put them in a file of their own"):
        read_inputs([write_csv(tmp_path / "a.csv", *MINUTES, *coarse)], SITE)
    paths = [write_csv(tmp_path / "a.csv", *MINUTES), write_csv(tmp_path / "b.csv", *coarse)]
    assert len(named(read_inputs(paths, SITE))) == 12 + len(coarse)


def test_a_repeated_row_is_pointed_out(tmp_path, caplog):
    """As local time does to an hour in autumn, and a spreadsheet that hides the seconds."""
    path = write_csv(tmp_path / "r.csv", (0, "ams,NO,1"), (300, "ams,NO,2"), (300, "ams,NO,3"))
    assert [row[5] for row in named(read_inputs([path], SITE))] == [1, 3]
    assert "has a reading twice at 2026-03-14T12:05:00Z" in caplog.text


def test_a_folder_stands_for_the_inputs_in_it(tmp_path):
    (tmp_path / "march").mkdir()
    write_csv(tmp_path / "march" / "a.CSV", (0, "ams,NO,1"))
    for name in ("README.txt", ".a.csv", "c.yaml"):
        (tmp_path / name).write_text("no input")
    assert len(read_inputs([tmp_path], SITE)) == 1
