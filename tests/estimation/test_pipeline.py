from dataclasses import replace

import numpy as np
import pytest
from simulated import START, STEP, nmae, series_of, sums_of

from tmsrd.components import Site
from tmsrd.config.estimator import EstimatorSection, SamplesSection
from tmsrd.estimation.model_file import Holdout, Model
from tmsrd.pipeline import Pipeline
from tmsrd.readings import Kind, Readings
from tmsrd.routing import link_loads
from tmsrd.simulator.traffic import simulate

NETWORK, TM = simulate(7, 10, 400)
ALL = ("groups", "totals", "links")


def pipeline(use="auto", model=None, network=NETWORK, **samples):
    settings = EstimatorSection(use=use, device="cpu", samples=SamplesSection(**samples))
    return Pipeline(Site("t", STEP, network), settings, model)


def run(intervals, **options):
    return list(pipeline(**options).estimate(intervals))


def assert_same(ones, others):
    assert len(ones) == len(others) > 0
    for one, other in zip(ones, others, strict=True):
        assert one.summary.estimator == other.summary.estimator
        for part in ("tm", "low", "high"):
            assert np.abs(getattr(one, part) - getattr(other, part)).sum() <= 1e-4 * getattr(one, part).sum()


def test_an_estimate_depends_on_nothing_later():
    other_future = np.concatenate([TM[:35], TM[200:225] * 3])
    assert_same(run(series_of(NETWORK, TM[:60], ALL))[:35], run(series_of(NETWORK, other_future, ALL))[:35])


def test_batches_single_intervals_and_context_give_the_same_numbers():
    intervals = series_of(NETWORK, TM[:50], ALL)
    del intervals[23:27]
    together, singly, resumed = run(intervals), pipeline(), pipeline()
    assert_same(together, [estimate for readings in intervals for estimate in singly.estimate([readings])])
    resumed.remember(intervals[:33])
    assert_same(together[33:], list(resumed.estimate(intervals[33:])))


@pytest.mark.parametrize("use", ["edtmsr-plus", "shares", "gravity"])
def test_any_reading_yields_a_full_matrix_and_none_yields_none(use):
    one_total = Readings.of(START, 0, len(NETWORK.ends) - 1, [5e6])
    (estimate,) = run([one_total, Readings.of(START + STEP, 0, 1, [np.nan])], use=use)
    assert (estimate.tm > 0).all()
    assert estimate.tm[0].sum() == pytest.approx(5e6, rel=1e-3)
    assert np.isnan(estimate.coarse).all()


def test_an_idle_network_is_estimated_as_idle():
    estimate = run([sums_of(NETWORK, 0, TM[0], rows=True), sums_of(NETWORK, 1, 0 * TM[0], ALL)])[-1]
    assert (estimate.high == 0).all()


def test_measured_pairs_are_published_as_they_were_read():
    (estimate,) = run([sums_of(NETWORK, 0, TM[0], rows=[2])])
    assert estimate.measured.sum(1).tolist() == [0, 0, 10, 0, 0, 0, 0, 0, 0, 0]
    for part in (estimate.tm, estimate.low, estimate.high):
        np.testing.assert_array_equal(part[2], TM[0, 2])


def test_rows_never_sampled_are_not_validated_and_raise_the_stated_error():
    results = run(series_of(NETWORK, TM[:105], every=5, rows=slice(4)))
    last = results[-1]
    assert np.isnan(last.row_error).tolist() == np.isnan(last.row_sample_age_s).tolist() == [False] * 4 + [True] * 6
    assert last.row_sample_age_s[0] == last.summary.sample_age_s == 4 * STEP
    assert last.summary.validated_share == pytest.approx(TM[104, :4].sum() / TM[104].sum(), rel=1e-2)
    assert last.summary.recent_error > 1.3 * np.average(last.row_error[:4], weights=TM[104, :4].sum(1))


def test_a_row_with_an_unsampled_pair_is_not_validated():
    tm = TM[0].copy()
    tm[0, 1] = np.nan
    (estimate,) = run([Readings.of_matrix(START, tm)])
    assert np.isnan(estimate.row_sample_age_s).tolist() == [True] + [False] * 9


def test_with_no_samples_nothing_is_claimed():
    summary = run(series_of(NETWORK, TM[:2], every=0))[-1].summary
    assert (summary.estimator, summary.recent_error, summary.sample_age_s) == ("edtmsr-plus", None, None)
    assert (summary.validated_share, summary.bands_calibrated, summary.sample_wanted) == (0, False, "never")


@pytest.mark.parametrize("use", ["auto", "shares"])
def test_the_bands_and_the_stated_error_are_honest(use):
    results = [each for each in run(series_of(NETWORK, TM), use=use)[150:] if not each.measured.any()]
    truth = TM[[(each.start - START) // STEP for each in results]]
    low, high = (np.array([getattr(each, end) for each in results]) for end in ("low", "high"))
    assert 0.86 < ((low <= truth) & (truth <= high))[truth > 0].mean() < 0.94
    assert all(each.summary.bands_calibrated for each in results)
    stated = np.mean([each.summary.recent_error for each in results])
    # Samples score the estimators when the last one is at its oldest, so the stated error is that of such intervals.
    assert stated == pytest.approx(nmae([e for e in results if e.summary.sample_age_s == 9 * STEP], TM), rel=0.25)
    assert stated > nmae(results, TM)


def test_a_sample_is_scored_before_it_is_learnt():
    tm = np.array([TM[0], TM[0], TM[0].T])
    errors = [each.summary.recent_error for each in run(series_of(NETWORK, tm, every=1), use="shares")]
    assert errors[0] > 0.1
    assert errors[1] < 0.002
    assert errors[2] > 0.05


def held_out(**errors):
    return {name.replace("_", "-"): Holdout(error, {"n1": error}, 1.0, 10) for name, error in errors.items()}


def test_hold_out_errors_choose_the_leader_until_samples_say_otherwise():
    model = Model({}, START + 20 * STEP, held_out(edtmsr_plus=0.3, shares=0.3, gravity=0.2))
    results = run(series_of(NETWORK, TM[:100]), model=model)
    assert {(each.summary.estimator, each.summary.recent_error) for each in results[:30]} == {("gravity", 0.2)}
    assert results[29].row_error[0] == pytest.approx(0.2)
    leaders = [each.summary.estimator for each in results]
    assert leaders[-1] != "gravity"
    assert np.count_nonzero(np.array(leaders[1:]) != leaders[:-1]) <= 2


@pytest.mark.parametrize("at", [0, 100], ids=["first", "later"])
def test_one_absurd_frame_spoils_nothing(at):
    corrupt = TM[:200].copy()
    corrupt[at, 1, 2] = 12_000 * TM[at].sum()
    clean, spoilt = (run(series_of(NETWORK, tm))[111:] for tm in (TM[:200], corrupt))
    assert nmae(spoilt, TM) < 1.05 * nmae(clean, TM)
    assert spoilt[-1].summary.recent_error < 1.15 * clean[-1].summary.recent_error


def test_it_asks_for_a_sample_when_they_go_stale_or_the_error_jumps():
    tm = np.concatenate([TM[:95], TM[95:130, ::-1]])
    intervals = series_of(NETWORK, tm[:101]) + series_of(NETWORK, tm, every=0)[101:]
    wanted = [each.summary.sample_wanted for each in run(intervals, stale_after=20 * STEP)]
    assert wanted == [None] * 100 + ["error_jump"] * 21 + ["stale"] * 9
    assert {each.summary.sample_wanted for each in run(intervals[95:], stale_after=STEP, expected=False)} == {None}


def test_the_share_of_readings_present_falls_when_some_go_missing():
    first, second = series_of(NETWORK, TM[:2], ["totals"], every=0)
    results = run([first, Readings(second.start, second.rows[5:])])
    assert [each.summary.readings_share for each in results] == [1, 0.75]


def test_link_readings_that_cannot_be_fitted_are_left_out_for_that_interval():
    intervals = series_of(NETWORK, TM[:4], ALL, every=0)
    loads = intervals[2].rows["bps"][-len(NETWORK.links) :]
    loads[:] = np.roll(loads, 7) * 3
    results = run(intervals)
    assert [each.summary.links_ignored for each in results] == [False, False, True, False]
    assert results[2].summary.residual < 0.005


def test_a_sample_that_contradicts_the_configured_metrics_sets_the_links_aside():
    rng = np.random.default_rng(0)
    stale = replace(NETWORK, links=tuple(replace(link, metric=rng.integers(1, 99)) for link in NETWORK.links))
    results = run(series_of(NETWORK, TM[:5], ALL), network=stale)
    assert all(each.summary.links_ignored for each in results)


def test_one_bad_link_counter_in_a_sample_does_not():
    intervals = series_of(NETWORK, TM[:3], ALL)
    intervals[0].rows["bps"][np.flatnonzero(intervals[0].rows["kind"])[0]] *= 1000
    assert not run(intervals)[-1].summary.links_ignored


def test_a_node_that_failed_links_cut_off_gets_no_traffic():
    down = tuple(index for index, link in enumerate(NETWORK.links) if "n1" in (link.src, link.dst))
    tm = TM[0].astype(float)
    tm[0, 1:] = tm[1:, 0] = 0
    loads = Readings.of(START, *NETWORK.link_ends.T, link_loads(NETWORK, tm.ravel(), down), kind=Kind.LINK)
    (estimate,) = run([loads])
    assert estimate.high[0, 1:].sum() + estimate.high[1:, 0].sum() == 0


def test_samples_that_come_in_place_of_the_usual_sums_still_score():
    usual = series_of(NETWORK, TM[:45], ["groups"])
    bare = [Readings(r.start, r.rows[r.is_pair(NETWORK)]) if r.is_pair(NETWORK).any() else r for r in usual]
    one, other = (run(intervals)[-1].summary for intervals in (usual, bare))
    assert other.recent_error == pytest.approx(one.recent_error, rel=1e-3)
    assert other.bands_calibrated


@pytest.mark.parametrize("factor", [0, 50])
def test_a_sample_that_contradicts_its_own_sums_is_not_learnt(factor):
    intervals = series_of(NETWORK, TM[:32])
    intervals[30].rows["bps"][intervals[30].is_pair(NETWORK)] *= factor
    assert run(intervals)[-1].summary.sample_age_s == 11 * STEP


def test_a_pair_that_is_measured_all_the_time_does_not_speak_for_the_rest():
    def with_one_pair(intervals):
        return [Readings.join([r, Readings.of(r.start, 0, 1, [TM[t, 0, 1]])]) for t, r in enumerate(intervals)]

    alone = run(with_one_pair(series_of(NETWORK, TM[:5], every=0)))[-1].summary
    assert (alone.sample_wanted, alone.validated_share) == ("never", 0)
    last = run(with_one_pair(series_of(NETWORK, TM[:40], every=1000)))[-1]
    assert last.summary.recent_error > np.abs(last.tm - TM[39]).sum() / TM[39].sum()


def test_the_stated_error_lapses_with_old_samples_or_few_readings():
    intervals = series_of(NETWORK, TM[:51]) + series_of(NETWORK, TM[:95], every=0)[51:]
    intervals[55] = Readings(intervals[55].start, intervals[55].rows[:3])
    summaries = [each.summary for each in run(intervals)[50:]]
    lapsed = [age for age, summary in enumerate(summaries) if summary.recent_error is None]
    assert lapsed == [5, 41, 42, 43, 44]
    assert lapsed == [age for age, summary in enumerate(summaries) if not summary.bands_calibrated]
