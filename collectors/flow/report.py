"""A running collector's faults, as metrics and as flags for `tmsrd status`."""

import math
from collections.abc import Iterable

from prometheus_client import Counter, Gauge

from tmsrd import health
from tmsrd.names import first_few

from .decode.exporter import Exporter
from .faults import Fault, Faults

UNLISTED = "unlisted exporters"  # one label for all, as anyone can send from any number of addresses
HARMLESS = (Fault.DUPLICATE, Fault.RESTART)  # where a restart costs an interval, that is a fault of its own

FLOW_FAULTS, CAPTURE_FAULTS = (
    Counter(f"tmsrd_{name}_faults", "Faults, by who had them and why.", ["source", "reason"], registry=health.REGISTRY)
    for name in ("flow", "capture")
)
DATAGRAMS = Counter("tmsrd_flow_datagrams", "Datagrams received.", ["exporter"], registry=health.REGISTRY)
UP = Gauge("tmsrd_flow_exporter_up", "1 if the exporter was heard lately.", ["exporter"], registry=health.REGISTRY)


class FaultReport:
    """A fault stays flagged until it has not been seen for an interval and a half, as some come once in each."""

    def __init__(self, subject: str, counter: Counter, interval_s: int) -> None:
        self._subject, self._counter, self._stands_s = subject, counter, 1.5 * interval_s
        self._seen_at: dict[tuple[Fault, str], float] = {}
        self._flagged: set[str] = set()
        health.unflag_all()  # what a reload has removed leaves nothing behind
        counter.clear()

    def update(self, faults: Faults, now: float) -> None:
        before = set(self._seen_at)
        for (fault, who), times in faults.take_news().items():
            self._counter.labels(UNLISTED if fault is Fault.STRANGER else who, fault.name.lower()).inc(times)
            if fault not in HARMLESS:
                self._seen_at[fault, who] = now
        self._seen_at = {key: at for key, at in self._seen_at.items() if now - at < self._stands_s}
        if self._seen_at.keys() != before:
            self._flag()

    def _flag(self) -> None:
        messages: dict[str, str] = {}
        for fault, who in self._seen_at:
            if fault is not Fault.STRANGER:
                subject = f"{self._subject} {who}"
                messages[subject] = f"{messages.get(subject, '')} {fault.value}.".strip()
        if strangers := sorted(who for fault, who in self._seen_at if fault is Fault.STRANGER):
            messages[UNLISTED] = f"{first_few(strangers)}: {Fault.STRANGER.value}."
        for subject in self._flagged - messages.keys():
            health.unflag("collect", subject)
        for subject, message in messages.items():
            health.flag("collect", subject, message)
        self._flagged = set(messages)


class ExporterReport:
    def __init__(self, exporters: Iterable[Exporter], silence_s: float) -> None:
        self._silence_s = silence_s
        self._heard = dict.fromkeys(exporters, (0, -math.inf))  # how many datagrams, and the last one when
        DATAGRAMS.clear()
        UP.clear()

    def update(self, now: float) -> None:
        for exporter, (counted, at) in self._heard.items():
            DATAGRAMS.labels(exporter.name).inc(exporter.received - counted)
            at = now if exporter.received > counted else at
            UP.labels(exporter.name).set(now - at < self._silence_s)
            self._heard[exporter] = exporter.received, at
