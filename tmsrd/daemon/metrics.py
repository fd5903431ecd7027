"""The metrics of the daemon's own process. docs/monitoring.md lists them with the others."""

import math
from collections.abc import Mapping

from prometheus_client import Counter, Gauge, Summary

from tmsrd.estimate import Diagnosis
from tmsrd.estimate import Summary as EstimateSummary
from tmsrd.health import REGISTRY


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"tmsrd_{name}", meaning, labels, registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"tmsrd_{name}", meaning, labels, registry=REGISTRY)


START_TIME = _gauge("start_time_seconds", "When the daemon started.")
READY_TIME = _gauge("ready_time_seconds", "When the daemon became ready, or 0 while it starts.")
INTERVAL = _gauge("interval_seconds", "The length of an interval.")
CLOSE_DELAY = _gauge("close_delay_seconds", "How long after its end an interval closes.")
RELOADS = _counter("reloads_total", "Reloads of the config.", "outcome")
CLOCK_STEPS = _counter("clock_steps_total", "Steps of the host's clock.")

COLLECTOR_UP = _gauge("collector_up", "Whether the collector is running and ready.", "collector")
COLLECTOR_RESTARTS = _counter("collector_restarts_total", "Times that the collector ended or hung.", "collector")
READINGS = _counter("readings_total", "Readings that were stored.", "collector")
DROPPED = _counter("readings_dropped_total", "Readings that were not stored.", "collector", "reason")

STAGE = Summary("tmsrd_stage_seconds", "Time spent in each stage of an interval.", ["stage"], registry=REGISTRY)
INTERVALS = _counter("intervals_total", "Closed intervals, by what became of them.", "outcome")
LAST_CLOSE = _gauge("last_close_time_seconds", "When an interval last closed, with or without an estimate.")
LAST_ESTIMATE = _gauge("last_estimate_time_seconds", "When the last estimate was stored, or 0.")

STORE_BYTES = _gauge("store_bytes", "The size of the store's files.")
STORE_LIMIT = _gauge("store_limit_bytes", "retention.max_size, or less where the disk is nearly full.")
STORE_ERRORS = _counter("store_errors_total", "Times that the store could not be read or written.")
SET_ASIDE = _counter("store_set_aside_total", "Damaged stores that were set aside.")

OUTBOX_WAITING = _gauge("outbox_waiting", "Estimates and gaps that the plugin has yet to deliver.", "plugin")
OUTBOX_EXPIRED = _counter("outbox_expired_total", "Intervals that left the store before they were delivered.", "plugin")
PLUGIN_FAILURES = _counter("plugin_failures_total", "Calls to the plugin that failed or timed out.", "plugin", "reason")

_OF_SUMMARY = {
    "total_bps": _gauge("total_bps", "The last estimate's total traffic."),
    "recent_error": _gauge("recent_error", "NMAE on the recent fine samples, or NaN."),
    "sample_age_s": _gauge("sample_age_seconds", "The age of the last fine sample, or NaN."),
    "validated_share": _gauge("validated_share", "The share of the traffic in rows that a fine sample has covered."),
    "residual": _gauge("residual", "How far the last estimate is from its readings, as a share of them."),
    "links_ignored": _gauge("links_ignored", "Whether link readings contradict the routing, and are left out."),
}
_SAMPLE_WANTED = _gauge("sample_wanted", "Whether it is time for a new fine sample.")
_EXPECTED = _gauge("readings_expected", "The sums that recent intervals had.")
_PRESENT = _gauge("readings_present", "Of the expected sums, those that the last interval had.")
_FELL_BACK = _gauge("gpu_fell_back", "Whether the GPU failed, so that estimates run on the CPU.")
_ERROR = _gauge("estimator_error", "Each estimator's NMAE on the recent fine samples.", "estimator")
_LEADER = _gauge("estimator_leader", "1 for the estimator that is published.", "estimator")
_FLOW_RATIO = _gauge("flow_counter_ratio", "Flow bytes over counter bytes, by the node that sends them.", "node")


def show_estimate(summary: EstimateSummary, diagnosis: Diagnosis) -> None:
    for name, gauge in _OF_SUMMARY.items():
        gauge.set(math.nan if (value := getattr(summary, name)) is None else value)
    _SAMPLE_WANTED.set(summary.sample_wanted is not None)
    _EXPECTED.set(diagnosis.readings_expected)
    _PRESENT.set(diagnosis.readings_present)
    _FELL_BACK.set(diagnosis.fell_back)
    _replace(_ERROR, diagnosis.errors)
    _replace(_LEADER, dict.fromkeys(diagnosis.errors, 0) | {diagnosis.leader: 1})
    _replace(_FLOW_RATIO, diagnosis.flow_ratios)


def show_no_estimate() -> None:
    """Unknown is not zero."""
    for gauge in (*_OF_SUMMARY.values(), _EXPECTED, _PRESENT):
        gauge.set(math.nan)
    for gauge in (_SAMPLE_WANTED, _FELL_BACK):
        gauge.set(0)
    for gauge in (_ERROR, _LEADER, _FLOW_RATIO):
        gauge.clear()


def show_gap() -> None:
    """Time that was not observed has no total. What is known of the estimators still holds."""
    _OF_SUMMARY["total_bps"].set(math.nan)
    _PRESENT.set(0)
    _FLOW_RATIO.clear()


def _replace(gauge: Gauge, values: Mapping[str, float]) -> None:
    gauge.clear()
    for label, value in values.items():
        gauge.labels(label).set(value)
