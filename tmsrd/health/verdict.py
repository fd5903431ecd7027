"""The one judgement of what is healthy and what is wrong."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from prometheus_client import Metric

from tmsrd import health
from tmsrd.health.facts import duration, facts
from tmsrd.health.gauges import Gauges

# etc/alerts.yaml has the same limits.
MISSED_INTERVALS = 3  # a start in mid-interval costs one, and a restart another
MIN_READINGS_SHARE = 0.9
FLOW_RATIOS = 0.8, 1.25  # counters include the link layer's headers, which explains up to a tenth
MAX_WAITING = 3

State = Literal["starting", "ok", "degraded", "failing"]


@dataclass(frozen=True)
class Problem:
    stage: str
    subject: str
    message: str  # the cause, and the next step
    failing: bool = False  # no estimate can be made or kept


@dataclass(frozen=True)
class Verdict:
    state: State
    headline: str
    problems: tuple[Problem, ...]  # the failing ones first, and then in the pipeline's order
    facts: tuple[tuple[str, str], ...]  # label and text


def judge(metrics: Iterable[Metric] | None = None, now: float | None = None) -> Verdict:
    """By default, of this daemon at this moment."""
    gauges, now = Gauges(health.everything() if metrics is None else metrics), time.time() if now is None else now
    stages = get_args(health.Stage)
    found = [*_flagged(gauges), *_no_estimates(gauges, now), *_doubtful_readings(gauges), *_slow_parts(gauges)]
    problems = sorted(found, key=lambda one: (not one.failing, stages.index(one.stage), one.subject))
    state: State
    if problems and problems[0].failing:
        state, detail = "failing", f"{problems[0].subject}: {problems[0].message}"
    elif not gauges.value("tmsrd_ready_time_seconds") > 0:
        state, detail = "starting", "opening the collectors and plugins"
    elif problems:
        more = f" and {len(problems) - 1} more" if problems[1:] else ""
        state, detail = "degraded", f"running, with trouble at {problems[0].subject}{more}"
    else:
        state, detail = "ok", "nothing is wrong"
    return Verdict(state, f"{state}: {detail}", tuple(problems), tuple(facts(gauges, now)))


def _flagged(gauges: Gauges) -> Iterator[Problem]:
    for sample in gauges.samples[health.FLAGS]:
        yield Problem(**sample.labels, failing=sample.value > 0)


def _no_estimates(gauges: Gauges, now: float) -> Iterator[Problem]:
    if not (ready := gauges.value("tmsrd_ready_time_seconds")) > 0:
        return
    patience_s = MISSED_INTERVALS * gauges.value("tmsrd_interval_seconds") + gauges.value("tmsrd_close_delay_seconds")
    if (silent_s := now - max(ready, gauges.value("tmsrd_last_estimate_time_seconds"))) > patience_s:
        if now - max(ready, gauges.value("tmsrd_last_close_time_seconds")) > patience_s:
            cause = "no interval is closing. Check the host's load and its clock, or restart the daemon."
        else:
            cause = "intervals close without one. See the other problems and the log, or run `tmsrd check --probe`."
        yield Problem("estimate", "estimates", f"none for {duration(silent_s)}: {cause}", failing=True)


def _doubtful_readings(gauges: Gauges) -> Iterator[Problem]:
    present, expected = gauges.value("tmsrd_readings_present"), gauges.value("tmsrd_readings_expected")
    if present < MIN_READINGS_SHARE * expected:
        message = f"the last estimate had {present:.0f} of the usual {expected:.0f}, so it is rougher."
        yield Problem("estimate", "readings", f"{message} Mend the devices and exporters that have faults.")
    for node, ratio in gauges.by("node", "tmsrd_flow_counter_ratio").items():
        if ratio < FLOW_RATIOS[0]:
            advice = "Check its exporter's sampling rate, and that every edge port exports."
        elif ratio > FLOW_RATIOS[1]:
            advice = "Check its exporter's sampling rate and `edge_interfaces`, and that every edge port is polled."
        else:
            continue
        yield Problem("collect", f"node {node}", f"its flows add up to {ratio:.0%} of its counters. {advice}")


def _slow_parts(gauges: Gauges) -> Iterator[Problem]:
    if gauges.value("tmsrd_gpu_fell_back") > 0:
        yield Problem("estimate", "GPU", "it failed, so estimates run on the CPU. See the log, and then restart.")
    for plugin, waiting in gauges.by("plugin", "tmsrd_outbox_waiting").items():
        if waiting > MAX_WAITING:
            message = f"{waiting:.0f} estimates wait in the store. They go out in order once it can deliver."
            yield Problem("publish", f"outbox of {plugin}", message)
