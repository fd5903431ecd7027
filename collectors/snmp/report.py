"""Tells the operator how a device is doing: in the log, in the metrics and in `tmsrd status`."""

import logging
from collections.abc import Iterable, Mapping
from typing import Literal, get_args

from prometheus_client import Counter, Gauge

from tmsrd import health

log = logging.getLogger(__name__)

Reason = Literal["poll", "binding", "counter"]  # the poll failed; a name matched nothing; a value is absent or doubted

UP = Gauge("tmsrd_snmp_device_up", "1 if the device's last poll succeeded.", ["device"], registry=health.REGISTRY)
FAULTS = Counter("tmsrd_snmp_faults", "Polls that had a fault.", ["device", "reason"], registry=health.REGISTRY)
POLL_S = Gauge("tmsrd_snmp_poll_seconds", "How long the last poll took.", ["device"], registry=health.REGISTRY)


class DeviceReport:
    """Shared by the device's pollers."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._by_poller: dict[object, Mapping[str, Reason]] = {}
        self._faults: dict[str, Reason] = {}
        for reason in get_args(Reason):
            FAULTS.labels(label, reason)

    def polled(self, poller: object, faults: Mapping[str, Reason], seconds: float) -> None:
        """Logs a fault when it appears, and not at every poll."""
        label, before = self._label, self._faults
        self._by_poller[poller] = faults
        self._faults = now = {fault: reason for own in self._by_poller.values() for fault, reason in own.items()}
        for reason in set(faults.values()):
            FAULTS.labels(label, reason).inc()
        UP.labels(label).set("poll" not in now.values())
        POLL_S.labels(label).set(seconds)
        for fault in sorted(now.keys() - before.keys()):
            log.warning("%s: %s", label, fault)
        if now:
            more = f" The log has {len(now) - 1} more." if len(now) > 1 else ""
            health.flag("collect", f"device {label}", min(now) + more)
        elif before:
            log.info("%s: answers without faults again.", label)
            health.unflag("collect", f"device {label}")


def fresh_reports(labels: Iterable[str]) -> dict[str, DeviceReport]:
    """A device that a reload has removed leaves no series and no flag behind."""
    health.unflag_all()
    for metric in (UP, FAULTS, POLL_S):
        metric.clear()
    return {label: DeviceReport(label) for label in labels}
