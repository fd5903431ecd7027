"""The daemon's figures in words, a line for each stage."""

import math
from collections.abc import Iterator

from tmsrd.health.gauges import Gauges

UNITS_S = {"d": 86400, "h": 3600, "min": 60}


def duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in UNITS_S.items() if seconds >= 2 * size), ("s", 1))
    return f"{max(seconds, 0) / size:.0f} {unit}"


def facts(gauges: Gauges, now: float) -> Iterator[tuple[str, str]]:
    """A figure that is unknown is left out, and so is a line with none."""
    lines = {
        "Running": _running(gauges, now),
        "Collect": _collecting(gauges),
        "Estimate": _estimating(gauges, now),
        "Accuracy": _accuracy(gauges),
        "Store": _storing(gauges),
        "Publish": _publishing(gauges),
        "Federate": _federating(gauges, now),
    }
    for label, parts in lines.items():
        if text := "; ".join(parts):
            yield label, text


def _running(gauges: Gauges, now: float) -> Iterator[str]:
    if (start := gauges.value("tmsrd_start_time_seconds")) > 0:
        yield f"for {duration(now - start)}"
    if (interval_s := gauges.value("tmsrd_interval_seconds")) > 0:
        yield f"intervals of {duration(interval_s)}"


def _collecting(gauges: Gauges) -> Iterator[str]:
    for name, state in (
        ("tmsrd_collector_up", "collectors run"),
        ("tmsrd_snmp_device_up", "devices answer"),
        ("tmsrd_flow_exporter_up", "exporters are heard"),
    ):
        if series := gauges.samples[name]:
            yield f"{gauges.value(name):.0f} of {len(series)} {state}"


def _estimating(gauges: Gauges, now: float) -> Iterator[str]:
    if not (last := gauges.value("tmsrd_last_estimate_time_seconds")) > 0:
        yield "none yet: the first follows the first whole interval"
        return
    if not gauges.samples["tmsrd_estimator_leader"] and gauges.by("outcome", "tmsrd_intervals_total").get("forwarded"):
        yield f"none is made here; readings were last passed on {duration(now - last)} ago"
        return
    yield f"{duration(now - last)} ago"
    for estimator, leads in gauges.by("estimator", "tmsrd_estimator_leader").items():
        if leads:
            yield f"by {estimator}"
    if (expected := gauges.value("tmsrd_readings_expected")) > 0:
        yield f"from {gauges.value('tmsrd_readings_present'):.0f} of {expected:.0f} readings"


def _accuracy(gauges: Gauges) -> Iterator[str]:
    if not gauges.samples["tmsrd_estimator_leader"]:
        return
    error, age_s = gauges.value("tmsrd_recent_error"), gauges.value("tmsrd_sample_age_seconds")
    yield "not validated" if math.isnan(error) else f"recent error {error:.1%}"
    yield "no fine sample so far" if math.isnan(age_s) else f"the last fine sample is {duration(age_s)} old"


def _storing(gauges: Gauges) -> Iterator[str]:
    if (size := gauges.value("tmsrd_store_bytes")) > 0:
        limit = gauges.value("tmsrd_store_limit_bytes")
        yield f"{size / 1e6:,.1f} MB" + (f" of at most {limit / 1e6:,.0f} MB" if limit > 0 else "")


def _publishing(gauges: Gauges) -> Iterator[str]:
    for plugin, waiting in gauges.by("plugin", "tmsrd_outbox_waiting").items():
        yield f"{plugin} has {waiting:.0f} waiting" if waiting else f"{plugin} is up to date"


def _federating(gauges: Gauges, now: float) -> Iterator[str]:
    if (peers := gauges.value("tmsrd_federation_peers")) > 0:
        yield f"{gauges.value('tmsrd_federation_peers_online'):.0f} of {peers:.0f} peers are online"
        last = gauges.value("tmsrd_federation_last_round_time_seconds")
        yield f"the last round was {duration(now - last)} ago" if last > 0 else "no round so far"
