"""The daemon's metrics. Each part declares its own on `REGISTRY`, and a child process sends its own to the daemon."""

from collections.abc import Iterable
from threading import Lock

from prometheus_client import CollectorRegistry, Metric, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()

_from_children: dict[str, list[Metric]] = {}
_lock = Lock()


def own() -> list[Metric]:
    """This process's metrics, which can be pickled."""
    return list(REGISTRY.collect())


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
