"""How the daemon is doing. Each part declares its metrics on `REGISTRY`, and flags the faults that it knows a cure for.

A child process sends both to the daemon. `verdict.py` judges them, for `tmsrd status`, /healthz and the web page.
"""

from collections.abc import Iterable
from threading import Lock
from typing import Literal

from prometheus_client import CollectorRegistry, Metric, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
FLAGS = "tmsrd_flag"  # the family in which flags travel. Its labels are free text, so Prometheus never gets it.

Stage = Literal["config", "collect", "estimate", "store", "publish", "train", "federate"]

_flags: dict[tuple[Stage, str], tuple[str, bool]] = {}
_from_children: dict[str, list[Metric]] = {}
_lock = Lock()


def flag(stage: Stage, subject: str, message: str, *, failing: bool = False) -> None:
    """Say what is wrong with `subject`, and what to do. `failing` means that no estimate can be made or kept."""
    _flags[stage, subject] = message, failing


def unflag(stage: Stage, subject: str) -> None:
    _flags.pop((stage, subject), None)


def unflag_all() -> None:
    """For a collector that starts anew in its process, after a reload."""
    _flags.clear()


def own() -> list[Metric]:
    """This process's metrics and flags, which can be pickled."""
    flags = Metric(FLAGS, "Faults that stand now: 1 if the daemon is failing because of it, and else 0.", "gauge")
    for (stage, subject), (message, failing) in _flags.copy().items():
        flags.add_sample(FLAGS, {"stage": stage, "subject": subject, "message": message}, failing)
    return [*REGISTRY.collect(), flags]


def adopt(child: str, metrics: Iterable[Metric]) -> None:
    """Replace what this child last sent. An empty list forgets it."""
    with _lock:
        _from_children[child] = list(metrics)


def everything() -> list[Metric]:
    """The metrics of the daemon and its children. A series that several declare is added up: only one moves it."""
    with _lock:
        families = [*own(), *(family for sent in _from_children.values() for family in sent)]
    merged: dict[str, Metric] = {}
    values: dict[str, dict[tuple[str, tuple[tuple[str, str], ...]], float]] = {}
    for family in families:
        merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
        series = values.setdefault(family.name, {})
        for sample in family.samples:
            key = sample.name, tuple(sample.labels.items())
            series[key] = series.get(key, 0) + sample.value
    for name, series in values.items():
        for (sample_name, labels), value in series.items():
            merged[name].add_sample(sample_name, dict(labels), value)
    return list(merged.values())
