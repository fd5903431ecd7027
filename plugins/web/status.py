"""What the page asks for every few seconds: how fresh the estimate is, the scoreboard, and the daemon's health."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from tmsrd import health
from tmsrd.components import Site
from tmsrd.estimate import Estimate
from tmsrd.health.gauges import Gauges
from tmsrd.health.verdict import MISSED_INTERVALS, judge

SCHEMA_VERSION = 1
# What is either up or down: the label that names one, and its gauge.
SOURCES = {
    "collector": "tmsrd_collector_up",
    "device": "tmsrd_snmp_device_up",
    "exporter": "tmsrd_flow_exporter_up",
    "sender": "tmsrd_mqtt_sender_up",
}


def status_of(site: Site, estimate: Estimate | None, now: float) -> dict[str, Any]:
    metrics = health.everything()
    gauges = Gauges(metrics)
    errors = gauges.by("estimator", "tmsrd_estimator_error")
    leads = gauges.by("estimator", "tmsrd_estimator_leader")
    return {
        "schema": SCHEMA_VERSION,
        "name": site.name,
        "interval_s": site.interval_s,
        "now": now,
        "estimate": _freshness(estimate, gauges, now) | asdict(estimate.summary) if estimate else None,
        "scoreboard": [
            {"estimator": name, "error": errors[name], "leader": leads.get(name, 0) > 0}
            for name in sorted(errors, key=errors.__getitem__)
            if not np.isnan(errors[name])
        ],
        "health": judge(metrics, now),
        "sources": dict(_sources(gauges)),
        "peers": _peers(gauges),
    }


def _freshness(estimate: Estimate, gauges: Gauges, now: float) -> dict[str, Any]:
    """By the estimate's own time, since a daemon that has just started is healthy while its last estimate is old."""
    age_s = now - (estimate.start + estimate.interval_s)
    patience_s = MISSED_INTERVALS * estimate.interval_s + np.nan_to_num(gauges.value("tmsrd_close_delay_seconds"))
    stale = abs(age_s) > patience_s  # one from the future was made under a wrong clock
    return {"start": estimate.start, "interval_s": estimate.interval_s, "age_s": age_s, "stale": stale}


def _sources(gauges: Gauges) -> Iterator[tuple[str, dict[str, bool]]]:
    for label, name in SOURCES.items():
        if series := gauges.by(label, name):
            yield label, {source: up > 0 for source, up in series.items()}


def _peers(gauges: Gauges) -> dict[str, Any] | None:
    if not (listed := gauges.value("tmsrd_federation_peers")) > 0:
        return None
    return {
        "listed": listed,
        "online": gauges.value("tmsrd_federation_peers_online"),
        "coordinating": gauges.value("tmsrd_federation_coordinating") > 0,
        "last_round": gauges.value("tmsrd_federation_last_round_time_seconds") or None,
    }
