"""`tmsrd evaluate -o report.html`: its figures, its verdict, and the file in Chromium."""

import json
from dataclasses import replace

import numpy as np
import pytest
from browser import HOSTILE, chromium, expect
from click.testing import CliRunner
from made_up_estimates import estimate_of, site_of

from tmsrd.cli import main
from tmsrd.evaluation import Backtest, Comparison
from tmsrd.metrics import Metrics, measure
from tmsrd.readings import Readings
from tmsrd.report.findings import Findings, Share, findings_of
from tmsrd.report.tally import Tally
from tmsrd.report.verdict import cautions, limits, verdict_on

T0 = 1_700_000_100
DAY = 86400


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """On 16 samples that never measure the last node's row, with every node's total."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    tm = 1e7 * random.lognormal(size=(8, 8)) * random.uniform(0.9, 1.1, (16, 8, 8))
    quoted = ['"' + name.replace('"', '""') + '"' for name in HOSTILE]
    rows = [f"{T0 + 900 * t},{quoted[i]},{quoted[j]},{bps}" for (t, i, j), bps in np.ndenumerate(tm[:, :7])]
    rows += [f"{T0 + 900 * t},{quoted[i]},*,{bps}" for (t, i), bps in np.ndenumerate(tm.sum(2))]
    (tmp_path / "history.csv").write_text("\n".join(["time,src,dst,bps", *rows]), "utf-8")
    network = {"nodes": {node: {"group": f"g{at // 4}"} for at, node in enumerate(HOSTILE)}}
    config = {"name": "</title><i>", "interval": 900, "network": network, "estimator": {"use": "shares"}}
    (tmp_path / "c.yaml").write_text(json.dumps(config, ensure_ascii=False), "utf-8")
    return lambda *options: CliRunner().invoke(main, ["evaluate", "history.csv", "-c", "c.yaml", *options])


def test_the_report_stands_alone_and_says_what_was_not_checked(evaluate, program, tmp_path):
    result = evaluate("-o", "report.html")
    assert result.exit_code == 0, result.output
    (printed,) = (float(line.split()[1]) for line in result.output.splitlines() if line.split()[:1] == ["shares"])
    with chromium(program("chromium")) as tab:
        page, url = tab.page, (tmp_path / "report.html").as_uri()
        page.goto(url)
        page.wait_for_selector("body[data-drawn]")
        expect(page.locator("h1")).to_have_text("Can the traffic estimates for </title><i> be trusted?")
        expect(page.locator("h2").first).to_contain_text("Too early to say")
        expect(page.locator(".tiles strong").first).to_have_text(f"{printed:.1%}")  # of the configured estimator
        expect(page.locator("#limits li").first).to_contain_text("8 of the 64 pairs")
        expect(page.locator("#limits li").first).to_contain_text(f"sent by {HOSTILE[7]}.")
        assert set(page.locator("#rows td:first-child").all_text_contents()) == set(HOSTILE[:7])
        assert page.locator(".js-plotly-plot").count() == 8
        assert (tab.labels("error")[4], tab.shapes("error")) == (HOSTILE[4], {"unknown": 8})
        tab.point_at("traffic", 7, 6)
        expect(page.locator(".tip")).to_have_text(f"{HOSTILE[7]} → {HOSTILE[6]}unknown")
        tab.check_themes("errors")
        tab.check_harmless()
    assert [other for other in tab.requests if not other.startswith("data:")] == [url]


REFUSALS = {
    "another format": (["-o", "report.pdf"], 2, "name it like report.html"),
    "no such folder": (["-o", "nowhere/report.html"], 1, "there is no folder"),
    "a backtest that fails": (["-o", "report.html", "--inputs", "links"], 1, "link loads need"),
}


@pytest.mark.parametrize(("options", "code", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_leaves_the_old_report(evaluate, tmp_path, options, code, message):
    (tmp_path / "report.html").write_text("old")
    result = evaluate(*options)
    assert (result.exit_code, message in result.output) == (code, True), result.output
    assert (tmp_path / "report.html").read_text() == "old"


def test_the_findings_of_a_case_worked_by_hand():
    site = site_of(("a", "b"), ("g", "g"), interval_s=900)
    truth, guess = np.array([[60.0, 32], [8, np.nan]]), np.array([[54, 40], [4, 1000]], np.float32)
    backtest = Backtest([Readings.of_matrix(T0 + 900 * t, truth) for t in range(4)], site, None, None)
    estimate, tally = replace(estimate_of(site, T0), tm=guess), Tally(site.network, [truth])
    tally.add(estimate, truth)
    found = findings_of(
        backtest, Comparison("auto", {"auto": {T0: measure(estimate, truth)}}, {}), tally, trained=False
    )
    assert [(size.name, size.pairs) for size in found.sizes] == [("Large", 1), ("Medium", 1), ("Small", 1)]
    assert [size.error for size in found.sizes] == pytest.approx([6 / 60, 8 / 32, 4 / 8])
    assert {row.name: row.error for row in found.rows} == pytest.approx({"b": 4 / 8, "a": 14 / 92})
    assert (found.peak_ratio, found.checked_pairs, found.unchecked_rows) == (pytest.approx(0.98), 3, ["b"])
    assert found.assumed_inputs == ["group-to-group sums", "node totals"]


def scoring(nmae=0.1, coverage=0.9):
    return Metrics(nmae, 0, 0, coverage, 0, 0, 0)


def sized(*errors):
    return [Share("", 1, 0.5, error) for error in errors]


SOUND = Findings(
    estimator="auto",
    metrics=scoring(),
    starts=list(range(0, 30 * DAY, DAY)),
    bad_error=0.2,
    sizes=sized(0.05, 0.14),
    rows=[],
    peak_ratio=1,
    pairs=100,
    checked_pairs=100,
    unchecked_rows=[],
    inputs=["node totals"],
    assumed_inputs=[],
    sample_every_s=22500,
    trained=False,
)
VERDICTS = {
    "sound": ({}, "good", "Yes, for planning.", "every 6 h 15 min"),
    "rough small pairs": ({"sizes": sized(0.05, 0.5)}, "good", "Yes, for the larger pairs.", ""),
    "rough large pairs": ({"sizes": sized(0.2, 0.01)}, "warn", "Only as a rough guide", ""),
    "rough": ({"metrics": scoring(0.25)}, "warn", "Only as a rough guide", ""),
    "far off": ({"metrics": scoring(0.5)}, "bad", "No.", ""),
    "few samples": ({"starts": [0, 3 * DAY]}, "warn", "Too early to say", "span 3 d"),
    "one bad sample": ({"starts": [0], "metrics": scoring(0.5)}, "warn", "Too early to say", "span one interval"),
    "few pairs": ({"checked_pairs": 10, "unchecked_rows": ["x", "y"]}, "warn", "Not shown", "sent by x and y."),
    "no real sums": ({"assumed_inputs": ["node totals"]}, "good", "Probably", "The history lacks node totals"),
    "narrow bands": ({"metrics": scoring(coverage=0.6)}, "good", "Yes", "held only 60%"),
    "low peaks": ({"peak_ratio": 0.7}, "good", "Yes", "30% too low"),
}


@pytest.mark.parametrize(("changes", "tone", "headline", "remark"), VERDICTS.values(), ids=VERDICTS)
def test_verdicts(changes, tone, headline, remark):
    found = replace(SOUND, **changes)
    verdict = verdict_on(found)
    assert (verdict.tone, verdict.headline[: len(headline)]) == (tone, headline)
    assert remark in " ".join([*cautions(found), *limits(found)])


def row_sample(t, row, bps):
    return Readings.of(T0 + 900 * t, row, range(4), bps)


def matrix_sample(t, bps):
    return Readings.of_matrix(T0 + 900 * t, np.full((4, 4), bps))


SCORED = {
    "all but a surge": ([matrix_sample(t, 1e4 if t == 8 else 1) for t in range(11)], [7, 9, 10]),
    "a lasting rise": ([matrix_sample(t, 1 if t < 140 else 100) for t in range(200)], range(140, 200)),
    "a large row among small ones": ([row_sample(t, t % 4, 1 if t % 4 else 100) for t in range(20)], range(14, 20)),
}


@pytest.mark.parametrize(("samples", "scored"), SCORED.values(), ids=SCORED)
def test_which_samples_are_scored(samples, scored):
    backtest = Backtest(samples, site_of(tuple("abcd"), "gghh"), None, None)
    assert ((backtest.scored - T0) // 900).tolist() == list(scored)
