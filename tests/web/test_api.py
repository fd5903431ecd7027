"""The JSON API, over HTTP."""

import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from made_up_estimates import estimate_of, site_of
from web_rig import serving

from tmsrd.plugins.web import WebPlugin
from tmsrd.store import Store
from tmsrd.store.views import pair_history

SITE = site_of(nodes=("ams", "vie", "par"), groups=("west", "east", "west"))  # so that the order by group differs
T0 = 1_700_000_040


@pytest.fixture
def web(tmp_path):
    with serving(SITE, tmp_path) as served:
        yield served


def large_site(count):
    return site_of([f"n{node}" for node in range(count)], [f"g{node // 10}" for node in range(count)])


def test_the_matrices_are_the_newest_estimate_ordered_by_group(web):
    for start in (T0, T0 + 60):
        web.store.add_estimate(estimate := estimate_of(SITE, start))
        matrix, by_group = web.api("matrix"), np.ix_([0, 2, 1], [0, 2, 1])
        assert (matrix["start"], matrix["src"]["names"]) == (start, ["ams", "par", "vie"])
        for key, array in {"bps": estimate.tm, "high": estimate.high, "measured": estimate.measured}.items():
            np.testing.assert_array_equal(np.array(matrix[key], array.dtype), array[by_group])
    assert matrix["validated"] == [True, False, True]
    coarse = web.api("coarse")
    assert (coarse["bps"][0][0], coarse["unknown"]) == (None, [[True, False], [False, False]])


def test_a_large_matrix_comes_in_blocks_that_hide_no_pair_and_a_window_comes_whole(tmp_path):
    site = large_site(301)
    estimate = replace(estimate_of(site), tm=np.ones((301, 301), np.float32), measured=np.zeros((301, 301), bool))
    estimate.tm[7, 300], estimate.measured[4, 0] = 5, True
    with serving(site, tmp_path) as web:
        web.store.add_estimate(estimate)
        whole, window = web.api("matrix"), web.api("matrix", src_from=6, src_to=8, dst_from=299)
    assert (whole["src"]["step"], np.shape(whole["bps"]), "low" in whole) == (3, (101, 101), False)
    assert np.argwhere(np.array(whole["bps"]) == 5).tolist() == [[2, 100]]
    assert np.argwhere(whole["measured"]).tolist() == [[1, 0]]
    assert whole["validated"] == [True] * 100 + [False]
    assert (window["bps"], window["dst"]["names"], window["dst"]["offset"]) == ([[1, 1], [1, 5]], ["n299", "n300"], 299)


def test_top_pairs_and_changes(web):
    def add(start, rates):
        tm = np.array(rates, np.float32)
        web.store.add_estimate(replace(estimate_of(SITE, start), tm=tm, low=tm * 0.8, high=tm * 1.25))

    add(T0, [[0, 100, 0], [0, 0, 50], [7, 0, 0]])
    assert (web.api("top")["changes"], len(web.api("top")["pairs"])) == ([], 3)
    add(T0 + 180, [[0, 110, 0], [0, 0, 5], [7, 0, 0]])
    top = web.api("top", count=2)
    assert [(p["src"], p["dst"], p["bps"], p["validated"]) for p in top["pairs"]] == [
        ("ams", "vie", 110, True),
        ("par", "ams", 7, False),
    ]
    assert [(p["src"], p["previous_bps"], p["clear"]) for p in top["changes"]] == [
        ("vie", 50, True),
        ("ams", 100, False),
    ]
    assert top["previous_start"] == T0


def test_a_history_follows_the_pair_through_changes_of_the_network(tmp_path):
    reordered, without = site_of(("par", "x", "y", "ams"), "abcd"), site_of(("ams", "vie"), "ab")
    for site, start in ((reordered, T0), (without, T0 + 60)):
        with Store(tmp_path, site) as store:
            store.add_estimate(estimate_of(site, start))
    with serving(SITE, tmp_path) as web:
        assert web.api("status")["estimate"] is None  # another network's matrix is never shown under these names
        web.store.add_estimate(now := estimate_of(SITE, T0 + 180))
        pair, latest = web.api("pair", src="par", dst="ams"), web.api("pair", src="par", dst="ams", intervals=3)
    assert (pair["start"], pair["validated"], latest["start"]) == ([T0, T0 + 180], [True, False], [T0 + 180])
    assert pair["bps"] == [estimate_of(reordered, T0).tm[0, 3], now.tm[2, 0]]
    assert (pair["low"][1], pair["high"][1], pair["measured"][1]) == (now.low[2, 0], now.high[2, 0], now.measured[2, 0])


def test_a_history_loads_no_matrix(tmp_path):
    site = large_site(400)
    with Store(tmp_path, site) as store:
        store.add_estimate(estimate := estimate_of(site, T0))
        store.network_of(store.layout)
        tracemalloc.start()
        (point,) = pair_history(store, "n399", "n398", T0, T0 + 60)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert point.bps == estimate.tm[399, 398]
    assert peak < estimate.tm.nbytes / 4


@pytest.mark.parametrize(("age_s", "stale"), [(-86400, True), (0, False), (86400, True)])
def test_an_estimate_is_stale_by_its_own_time(tmp_path, age_s, stale):
    site = site_of(interval_s=3600)
    with serving(site, tmp_path) as web:
        web.store.add_estimate(estimate_of(site, int(time.time() - age_s) // 3600 * 3600 - 3600))
        assert web.api("status")["estimate"]["stale"] is stale


REFUSALS = {
    "no estimate yet": ("/api/matrix", 404, "no estimate yet"),
    "no ranking yet": ("/api/top", 404, "no estimate yet"),
    "an unknown node": ("/api/pair?src=amz&dst=par", 404, "Did you mean 'ams'"),
    "a missing node": ("/api/pair?src=ams", 400, "`dst` is missing"),
    "too long a history": ("/api/pair?src=ams&dst=par&intervals=99999", 400, "from 1 to 2016"),
    "no number": ("/api/top?count=ten", 400, "whole number"),
    "an empty window": ("/api/matrix?src_from=2&src_to=2", 400, "from 3 to 3"),
    "the plugin's source": ("/api.py", 404, "Not Found"),
}


def test_refusals(web):
    for case, (path, status, message) in REFUSALS.items():
        code, _, body = web.request(path)
        assert (code, message in body.decode()) == (status, True), case


def test_it_is_read_only_and_keeps_to_itself(web):
    assert str(WebPlugin.Config().listen) == "127.0.0.1:9878"
    assert web.request("/api/status", "POST")[0] == 405
    assert web.request("/api/status", Host="rebound.example")[0] == 421
    for path in ("/", "/plotly.min.js", "/api/status"):
        status, headers, _ = web.request(path, "HEAD")
        assert status == 200
        assert "default-src 'none'; script-src 'self';" in headers["Content-Security-Policy"]
        assert "Access-Control-Allow-Origin" not in headers
