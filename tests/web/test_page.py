"""The page, in Chromium."""

import time
from dataclasses import replace

import numpy as np
import pytest
from browser import HOSTILE, chromium, expect
from made_up_estimates import estimate_of, site_of
from prometheus_client.core import GaugeMetricFamily
from web_rig import serving

from tmsrd import health

HOUR = 3600
SITE = site_of(HOSTILE, ["<i>a</i>", "%{z}"] * 4, interval_s=HOUR, name="<h2>&lt;")
BY_GROUP = HOSTILE[::2] + HOSTILE[1::2]


def estimate_at(start, sampled=False):
    """The pair from node 0 to node 3 is the largest, and the last row is not validated."""
    tm = np.arange(64, dtype=np.float32).reshape(8, 8) * 1e6
    tm[0, 3] = 2e9
    return replace(estimate_of(SITE, start), tm=tm, low=tm / 2, high=tm * 2, measured=(tm == 2e9) & sampled)


@pytest.fixture
def daemon_metrics(monkeypatch):
    def gauge(name, value, **labels):
        family = GaugeMetricFamily(name, "", labels=list(labels))
        family.add_metric(list(labels.values()), value)
        return family

    metrics = [
        gauge("tmsrd_ready_time_seconds", time.time()),
        gauge("tmsrd_estimator_error", 0.125, estimator="shares"),
        gauge("tmsrd_estimator_leader", 1, estimator="shares"),
        gauge("tmsrd_snmp_device_up", 0, device=HOSTILE[0]),
        gauge("tmsrd_federation_peers", 3),
        gauge("tmsrd_federation_peers_online", 2),
        gauge(health.FLAGS, 0, stage="collect", subject=HOSTILE[7], message=HOSTILE[1]),
    ]
    monkeypatch.setattr(health, "everything", lambda: metrics)


def test_the_page_follows_the_daemon_from_start_to_stop(program, tmp_path, daemon_metrics):
    last = int(time.time()) // HOUR * HOUR - HOUR
    with serving(SITE, tmp_path) as web, chromium(program("chromium")) as tab:
        page, state = tab.page, tab.page.locator("#state")
        page.goto(web.url)
        expect(state).to_have_text("Waiting")
        expect(page.locator("#name")).to_have_text(SITE.name)
        expect(page.locator("#scoreboard")).to_contain_text("shares leads12.5%")
        expect(page.locator("#problems")).to_have_text(f"{HOSTILE[7]}: {HOSTILE[1]}")
        expect(page.locator("#health")).to_contain_text(f"{HOSTILE[0]} is downPeers2 of 3 online")

        for start in (last - 9 * HOUR, last - 8 * HOUR):
            web.store.add_estimate(estimate_at(start))
        page.wait_for_selector(f"body[data-start='{start}']")
        expect(state).to_have_text("Stale")
        expect(page.locator("#alarm")).to_contain_text("This is not current")

        web.store.add_estimate(estimate_at(last, sampled=True))
        page.wait_for_selector(f"body[data-start='{last}']")
        expect(state).to_have_text("Live, with problems")
        expect(page.locator("#alarm")).to_be_hidden()
        check_matrices(tab)
        check_history(tab)
        tab.check_themes("matrix")
        tab.check_harmless()

        web.plugin.stop()
        expect(state).to_have_text("No connection")
        expect(page.locator("#alarm")).to_be_in_viewport()
        web.plugin.start()
        expect(state).to_have_text("Live, with problems")
    assert [url for url in tab.requests if not url.startswith((web.url, "data:"))] == []


def check_matrices(tab):
    tip = tab.page.locator(".tip")
    assert tab.labels("matrix") == [name if len(name) <= 14 else f"{name[:13]}…" for name in BY_GROUP]
    assert tab.labels("coarse") == ["<i>a</i>", "%{z}"]
    assert tab.shapes("coarse") == {"unknown": 1}
    assert tab.shapes("matrix") == {"measured": 1, "not validated": 1, "chosen": 1}
    for chart, row, column, text in (
        ("coarse", 0, 0, "<i>a</i> → <i>a</i>unknown"),
        ("matrix", 0, 0, f"{HOSTILE[0]} → {HOSTILE[0]}0 bit/sEstimated"),
        ("matrix", 0, 5, f"{HOSTILE[0]} → {HOSTILE[3]}2 Gbit/s90% band: 1 Gbit/s to 4 Gbit/sMeasured"),
        ("matrix", 7, 3, f"{HOSTILE[7]} → {HOSTILE[6]}62 Mbit/s90% band: 31 Mbit/s to 124 Mbit/sEstimated, and not"),
    ):
        tab.point_at(chart, row, column)
        expect(tip).to_contain_text(text)
    expect(tab.page.locator("#top td").first).to_have_text(f"{HOSTILE[0]} → {HOSTILE[3]}measured")


def check_history(tab):
    def drawn(name):
        return tab.page.evaluate("(name) => part('history').data.find((trace) => trace.name === name).y", name)

    assert drawn("estimate") == [2e9] * 4 + [None] + [2e9] * 2 + [None]  # two steps, a gap, and one more
    assert (drawn("samples"), max(filter(None, drawn("band")))) == ([2e9, None], 4e9)
    tab.click("matrix", 7, 5)
    tab.page.wait_for_function("() => part('history').data[2].y.includes(59e6)")
    assert (drawn("estimate"), tab.page.locator("#dst").input_value()) == ([], HOSTILE[3])


def test_a_large_network_zooms_from_blocks_to_a_pair(program, tmp_path):
    site = site_of([f"n{node}" for node in range(300)], [f"g{node // 10}" for node in range(300)], interval_s=HOUR)
    with serving(site, tmp_path) as web, chromium(program("chromium")) as tab:
        estimate = estimate_of(site, int(time.time()) // HOUR * HOUR - HOUR)
        web.store.add_estimate(replace(estimate, measured=np.eye(300, dtype=bool)))
        page, first_row = tab.page, tab.page.locator("#matrix .yaxislayer-above .ytick text").first
        page.goto(f"{web.url}#src=n5&dst=n299")
        page.wait_for_selector("body[data-start]")
        expect(page.locator("#dst")).to_have_value("n299")
        expect(page.locator("#matrix-note")).to_contain_text("the largest of 3")
        tab.click("matrix", 50, 99)
        expect(first_row).to_have_text("n139")
        tab.click("matrix", 1, 23)
        expect(page.locator("#src")).to_have_value("n140")
        tab.click("coarse", 2, 0)
        expect(first_row).to_have_text("n20")
        page.get_by_text("Show all").click()
        expect(first_row).to_have_text("g0")
        tab.check_harmless()
