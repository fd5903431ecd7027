import csv
import io
import re
import shutil
import sqlite3
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from small_site import CONFIG, NETWORK, NOON, SITE

from tmsrd.cli import main
from tmsrd.config import load_config
from tmsrd.estimate import Estimate, Summary
from tmsrd.files import read_inputs
from tmsrd.files.times import format_time
from tmsrd.network import Network
from tmsrd.readings import Origin, Readings
from tmsrd.store import Store, blobs, imports

STEPS = np.delete(np.arange(150), [30, *range(100, 110)])  # intervals after noon
TM = np.random.default_rng(0).lognormal(15, 1, (len(STEPS), 4, 4)).astype(np.float32)
TM[45:57] *= 3


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text(CONFIG + "state_dir: state\nestimator: {use: shares, device: cpu}\n", "utf-8")
    save("h.npz", TM, STEPS)


def save(name, tm, steps, nodes=NETWORK.nodes):
    np.savez(name, tm=tm, time=NOON + 300 * np.array(steps), nodes=nodes)


def tmsrd(line, code=0):
    result = CliRunner().invoke(main, [*line.split(), "-c", "c.yaml"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def exported(line=""):
    tmsrd(f"export {line} -o e.npz")
    with np.load("e.npz") as arrays:
        return dict(arrays)


def rows_of(name):
    return list(csv.reader(io.StringIO(Path(name).read_text("utf-8"))))


def dump():
    with sqlite3.connect("state/store.sqlite") as db:
        return list(db.iterdump())


def store_estimates(steps, tms, site=SITE, validated=True):
    nodes, size = site.network.nodes, len(site.network.nodes)
    summary = Summary(0, "shares", None, None, None, None, 0, False, None, 0, None, False)
    age_s = np.where(np.broadcast_to(validated, size), 0, np.nan)
    with Store(Path("state"), site) as store:
        for step, tm in zip(steps, tms, strict=True):
            coarse = np.zeros((len(site.network.groups),) * 2)
            arrays = coarse, tm, tm / 2, tm * 2, tm < 0, age_s + 0.25, age_s
            store.add_estimate(Estimate(NOON + 300 * step, 300, nodes, site.network.groups, summary, *arrays))


def test_what_is_imported_comes_out_again_with_its_gaps():
    assert "Imported 139 interval(s) from 2026-03-14T12:00:00Z to 2026-03-15T00:30:00Z" in tmsrd("import h.npz")
    said = tmsrd("export -o e.csv")
    assert "139 of the 150 intervals" in said
    assert "Missing, and left out: 2026-03-14T14:30:00Z to 2026-03-14T14:35:00Z, 2026-03-14T20:20" in said
    arrays = exported()
    np.testing.assert_array_equal(arrays["tm"], TM)
    assert arrays["time"].tolist() == (NOON + 300 * STEPS).tolist()
    assert arrays["measured"].all()
    assert arrays["validated"].all()
    part = exported(f"--since {NOON + 1} --until 2026-03-14T12:15")
    assert part["time"].tolist() == [NOON + 300, NOON + 600]


def test_importing_twice_changes_nothing_and_an_overlap_adds_only_what_is_new():
    tmsrd("import h.npz")
    before = dump()
    assert "Nothing changed" in tmsrd("import h.npz h.npz")
    assert dump() == before
    changed = TM[-3:].copy()
    changed[1, 0, 0] = 7
    save("more.npz", changed, [147, 148, 150])
    assert "17 new readings, of which 1 replace imported ones. It had 1 of them" in tmsrd("import more.npz")
    np.testing.assert_array_equal(exported()["tm"][-4:], [*changed[:2], TM[-1], TM[-1]])
    assert "Removed the latest import: 2 interval(s)" in tmsrd("import --undo")
    assert dump() == before
    tmsrd("import --undo")
    assert "holds no import" in tmsrd("import --undo", 1)


def test_a_bad_file_imports_nothing():
    Path("bad.csv").write_text(f"time,src,dst,bps\n{NOON},ams,NO,1\n{NOON},ams,nowhere,1\n")
    assert "bad.csv:3" in tmsrd("import h.npz bad.csv", 1)
    Path("later.csv").write_text("time,src,dst,bps\n2226-01-01T00:00Z,ams,NO,1\n")
    assert "in the future" in tmsrd("import h.npz later.csv", 1)
    assert not Path("state").exists()


def test_an_import_that_stops_is_never_seen_and_leaves_nothing(monkeypatch):
    monkeypatch.setattr(imports, "ROWS_AT_ONCE", 10)
    history = read_inputs([Path("h.npz")], SITE)

    def interrupted():
        yield from history[:50]
        with Store(Path("state"), SITE) as daemons:  # which can write meanwhile
            daemons.add_readings(Readings.of(NOON, [0], -1 % len(NETWORK.ends), 1))
            assert (len(daemons.readings(NOON)), daemons.starts(), daemons.finished_imports()) == (1, [NOON], [])
        shutil.copytree("state", "killed")
        raise KeyboardInterrupt

    with Store(Path("state"), SITE) as store, pytest.raises(KeyboardInterrupt):
        imports.add_import(store, interrupted(), 10**9)
    assert sum('INTO "readings"' in line for line in dump()) == 1
    shutil.rmtree("state")
    Path("killed").rename("state")
    assert sum('INTO "readings"' in line for line in dump()) == 51
    tmsrd("import h.npz")
    assert sum('INTO "readings"' in line for line in dump()) == 1 + len(STEPS)


def test_an_import_past_half_of_the_stores_limit_is_refused():
    with Store(Path("state"), SITE) as store:
        with pytest.raises(imports.TmsrdError, match=r"retention\.max_size"):
            imports.add_import(store, read_inputs([Path("h.npz")], SITE), 5000)
        assert store.starts() == []


BATCHES = {
    "whole": (Readings.of_matrix(0, TM[0]).rows, 8 + 4 * 16),
    "all digits": (Readings.of_matrix(0, TM[0].astype(float) / 7).rows, 8 + 8 * 16),
    "no diagonal": (Readings.of_matrix(0, np.where(np.eye(4), np.nan, TM[0])).rows, 8 + 4 * 16),
    "flows": (Readings.of(0, [0, 0, 1], [0, 1, 0], 1, origin=Origin.FLOW).rows, 8 + 4 * 4),
    "another order": (Readings.of_matrix(0, TM[0]).rows[::-1], 18 * 16),
    "two origins": (Readings.of(0, [0, 0, 1], [0, 1, 0], 1, origin=[0, 1, 1]).rows, 18 * 3),
    "errors": (Readings.of(0, [0, 0, 1], [0, 1, 0], 1, error=0.5).rows, 18 * 3),
    "links": (Readings.of(0, [0, 0, 1], [0, 1, 0], 1, kind=1).rows, 18 * 3),
    "none": (Readings.of(0, [], [], []).rows, 0),
}


@pytest.mark.parametrize(("rows", "size"), BATCHES.values(), ids=BATCHES)
def test_a_batch_comes_back_as_it_was_and_a_matrix_takes_less_room(rows, size):
    batch = blobs.pack_readings(rows)
    assert (len(batch), blobs.unpack_readings(batch).tolist()) == (size, rows.tolist())


@pytest.mark.parametrize("count", [1, 19, 20, 21, 139])
def test_p95_is_of_the_intervals_that_are_there(count):
    tmsrd("import h.npz")
    arrays = exported(f"p95 --until {NOON + 300 * (STEPS[count - 1] + 1)}")
    np.testing.assert_array_equal(arrays["tm"], np.percentile(TM[:count], [95], axis=0, method="inverted_cdf"))
    np.testing.assert_allclose(arrays["coverage"], count / (STEPS[count - 1] + 1))


def test_the_busy_hour_is_no_shorter_time():
    tmsrd("import h.npz")
    save("spike.npz", TM[:1] * 15, [104])
    tmsrd("import spike.npz")
    arrays = exported("busy-hour")
    assert (arrays["time"].tolist(), arrays["end"].tolist()) == ([NOON + 300 * 46], [NOON + 300 * 58])
    np.testing.assert_allclose(arrays["tm"][0], TM[45:57].mean(0), rtol=1e-6)
    assert "only 75% of it is there" in tmsrd(f"export busy-hour --until {NOON + 2700} -o e.csv")
    assert "no hour has more than 6 of its 12" in tmsrd(f"export busy-hour --until {NOON + 1800} -o e.csv", 1)


def test_a_gap_in_the_busy_hour_does_not_hand_it_to_the_night():
    steps = [*range(12), *(step for step in range(100, 112) if step != 105)]
    save("h.npz", np.ones((23, 4, 4)) * np.repeat([1, 10], [12, 11])[:, None, None], steps)
    tmsrd("import h.npz")
    arrays = exported("busy-hour")
    assert (arrays["time"].tolist(), arrays["tm"].mean()) == ([NOON + 300 * 100], 10)
    np.testing.assert_allclose(arrays["coverage"], 11 / 12)


def test_a_surge_is_kept_and_the_user_says_whether_it_makes_the_busy_hour():
    tm = TM.copy()
    tm[5] *= 500
    save("h.npz", tm, STEPS)
    tmsrd("import h.npz")
    assert "and included: 2026-03-14T12:25:00Z." in tmsrd("export p95 -o e.csv")
    np.testing.assert_array_equal(exported()["tm"], tm)
    said = tmsrd("export busy-hour -o b.csv", 1)
    assert "would rest on 2026-03-14T12:25:00Z" in said
    assert not Path("b.csv").exists()
    real, corrupt = re.findall(r"--max-total [\w.+]*\w", said)
    assert exported(f"busy-hour {real}")["time"][0] <= NOON + 300 * 5
    assert exported(f"busy-hour {corrupt}")["time"].tolist() == [NOON + 300 * 46]
    assert "Raise --max-total" in tmsrd("export --max-total 1 -o e.csv", 1)


def test_a_new_node_takes_no_sample_away_and_gets_no_traffic_before_it_came():
    old = replace(SITE, network=Network(NETWORK.nodes[:3], NETWORK.group_names[:3]))
    with Store(Path("state"), old) as store:
        store.add_readings(Readings.of_matrix(NOON, TM[0, :3, :3]))
        store.add_readings(Readings.of_matrix(NOON + 300, TM[1, :3, :3]), imported=1)
    assert "2 are measured, and 0 estimated.\n" in (said := tmsrd("export -o e.csv"))
    assert "Not validated" not in said
    np.testing.assert_array_equal(
        exported()["tm"], np.pad(TM[:2, :3, :3], [(0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    )
    for name in ("e.csv", "e.npz"):
        assert [len(readings) for readings in read_inputs([Path(name)], SITE)] == [9, 9]
    with Store(Path("state"), old) as store:
        store.add_readings(Readings.of(NOON + 600, [3], 4, 1e6), imported=1)
    assert np.isnan(exported()["tm"][2]).sum(axis=1).tolist() == [1, 1, 1, 4]


def test_estimates_keep_their_bands_and_marks_in_every_format():
    store_estimates(range(2), TM[:2], validated=[True, False, True, True])
    assert "the traffic from Zürich" in tmsrd("export -o e.csv")
    row = rows_of("e.csv")[5]
    assert row[:3] + row[6:] == ["2026-03-14T12:00:00Z", "Zürich", "ams", "false", "false", ""]
    assert np.array(row[3:6], np.float32).tolist() == (TM[0, 1, 0] * np.array([1, 0.5, 2])).tolist()
    tmsrd("export p95 -o p.csv")
    header, row = rows_of("p.csv")[:2]
    expected = {"coverage": "1.0", "measured": "false", "validated": "true", "row_error": "0.25", "low": ""}
    assert dict(zip(header, row, strict=True)).items() >= (expected | {"end": "2026-03-14T12:10:00Z"}).items()
    tmsrd("export p95 --format square -o s.csv")
    header, *rows = rows_of("s.csv")
    assert header == ["time", "src", *NETWORK.nodes, "validated", "row_error"]
    assert [row[-2] for row in rows] == ["true", "false", "true", "true"]
    np.testing.assert_array_equal(np.array([row[2:6] for row in rows], np.float32), TM[:2].max(0))
    tmsrd("export p95 -o p.xml")
    assert "Not validated, from: Zürich" in ElementTree.parse("p.xml").findtext("{*}meta/{*}origin")
    assert Path("p.xml").read_text("utf-8").count("<!-- not validated -->") == 4
    exported("p95")
    for name in ("e.csv", "p.csv", "p.xml", "e.npz"):
        assert "not measurements" in tmsrd(f"import {name}", 1)


def test_an_imported_sample_replaces_an_estimate_and_a_new_node_is_unknown_before_it_came():
    old = replace(SITE, network=Network(("NO", "ams", "gone", "Zürich"), ("a",) * 4))
    store_estimates(range(3), TM[:3], old)
    save("one.npz", TM[5:6], [2])
    tmsrd("import one.npz")
    tm, before = exported()["tm"], TM[:2][:, [1, 3, 0]][:, :, [1, 3, 0]]
    np.testing.assert_array_equal(tm, [*np.pad(before, [(0, 0), (0, 1), (0, 1)], constant_values=np.nan), TM[5]])
    p95 = exported("p95")
    np.testing.assert_array_equal(p95["tm"][0], np.nanmax(tm, axis=0))
    np.testing.assert_allclose(p95["coverage"][0, 0], [1, 1, 1, 1 / 3])
    tmsrd(f"export --until {NOON + 300} -o e.xml")
    assert [node.get("id") for node in ElementTree.parse("e.xml").iterfind(".//{*}node")] == list(NETWORK.nodes[:3])


def test_sampled_flows_have_a_band():
    with Store(Path("state"), SITE) as store:
        store.add_readings(Readings.of(NOON, np.c_[:4], np.r_[:4], 1000, origin=Origin.FLOW, error=100))
        store.add_readings(Readings.of(NOON + 300, [0], [0], 1000))
    arrays = exported()
    assert [arrays[name][:, 0, 1].tolist() for name in ("low", "tm", "high")] == [[835.5], [1000], [1164.5]]


def test_imported_sums_are_estimated_as_the_estimate_command_does():
    save("samples.npz", TM[[1, 70]], [1, 70])
    rows = [f"{NOON + 300 * t},{node},*,{TM[t, i].sum()}\n" for t in range(80) for i, node in enumerate(NETWORK.nodes)]
    Path("totals.csv").write_text("time,src,dst,bps\n" + "".join(rows), "utf-8")
    tmsrd("import samples.npz totals.csv")
    tmsrd("estimate samples.npz totals.csv -o direct.npz")
    assert "2 are measured, and 78 estimated" in tmsrd("export -o e.csv")
    with np.load("direct.npz") as direct:
        np.testing.assert_allclose(exported()["tm"], direct["tm"], rtol=1e-4)
        np.testing.assert_allclose(exported(f"--since {NOON + 300 * 75}")["tm"], direct["tm"][75:], rtol=1e-4)
        np.testing.assert_array_equal(exported()["validated"], direct["validated"])


HOSTILE = ("=1+1", "'=a", '-a,"b";c', "<script>&é/+#")


@pytest.mark.parametrize("output", ["-o e.csv", "-o e.npz", "--format sndlib -o e"])
def test_names_stay_text_and_a_measurement_reads_back(output):
    nodes = "".join(f"    '{name}':\n" for name in (name.replace("'", "''") for name in HOSTILE))
    Path("c.yaml").write_text(f"interval: 5m\nstate_dir: state\nnetwork:\n  nodes:\n{nodes}", "utf-8")
    save("h.npz", TM[:3], range(3), HOSTILE)
    tmsrd("import h.npz")
    tmsrd(f"export {output}")
    history = read_inputs([Path(output.split()[-1])], load_config(Path("c.yaml")).site)
    assert history.starts.tolist() == [NOON, NOON + 300, NOON + 600]
    np.testing.assert_array_equal(np.float32([r.rows["bps"] for r in history]), TM[:3].reshape(3, -1))
    for name in ("long", "square"):
        tmsrd(f"export --format {name} -o e.csv")
        assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows_of("e.csv") for cell in row)


def test_with_no_output_it_prints_csv():
    tmsrd("import h.npz")
    assert tmsrd("export p95").startswith(
        f"time,src,dst,bps,low,high,coverage,measured,validated,row_error,end\n{format_time(NOON)},ams"
    )


MISTAKES = {
    "no input": ("import", 2, "Give either INPUT or --undo"),
    "unknown ending": ("export -o e.xlsx", 2, "ends in .csv, .npz or .xml"),
    "another format's ending": ("export --format square -o e.npz", 2, "does not fit the ending"),
    "a year is no second of 1970": ("export p95 --since 2026 -o e.csv", 2, "like 2026-01-01"),
    "backwards": ("export --since 2026-03-15 --until 2026-03-14", 2, "must be before"),
    "another time": ("export --since 2026-04-01 -o e.csv", 1, "It runs from 2026-03-14T12:00:00Z"),
    "many matrices in one XML": ("export -o e.xml", 1, "one matrix a file"),
    "a folder in use": ("export --format sndlib -o state", 1, "a new or an empty folder"),
    "over the store": ("export --format long -o state/store.sqlite", 1, "would be lost"),
}


@pytest.mark.parametrize(("line", "code", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_and_writes_nothing(line, code, message):
    tmsrd("import h.npz")
    assert message in tmsrd(line, code)
    assert sorted(path.name for path in Path().iterdir()) == ["c.yaml", "h.npz", "state"]


def test_export_needs_a_store():
    assert "there is no store" in tmsrd("export", 1)
