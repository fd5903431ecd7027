"""Counts, logs and flags what is wrong with each sender."""

import logging
from collections.abc import Sequence

from prometheus_client import Counter, Gauge

from tmsrd import health

log = logging.getLogger(__name__)

UP = Gauge(
    "tmsrd_mqtt_sender_up", "Whether the last interval had readings from it", ["sender"], registry=health.REGISTRY
)
FAULTS = Counter("tmsrd_mqtt_faults", "Faults in what senders publish", ["sender", "reason"], registry=health.REGISTRY)


class Faults:
    """A fault is logged when it begins, and stands until an interval passes without it."""

    def __init__(self, senders: Sequence[str]) -> None:
        self._recent: dict[str, dict[str, str]] = {sender: {} for sender in senders}  # messages, by reason
        self._standing: dict[str, set[str]] = {sender: set() for sender in senders}

    def note(self, sender: str, reason: str, message: str) -> None:
        FAULTS.labels(sender, reason).inc()
        if reason not in self._standing[sender]:
            log.warning("sender %s: %s", sender, message)
            self._standing[sender].add(reason)
        self._recent[sender][reason] = message

    def end_interval(self, heard: set[str]) -> None:
        for sender, recent in self._recent.items():
            UP.labels(sender).set(sender in heard)
            if sender not in heard and not recent:
                self.note(sender, "silent", "sent no readings in time. Check its status, and the broker's ACL.")
            if recent:
                health.flag("collect", f"sender {sender}", " ".join(recent.values()))
            else:
                health.unflag("collect", f"sender {sender}")
                if self._standing[sender]:
                    log.info("sender %s: is well again", sender)
            self._standing[sender] = set(recent)
            recent.clear()

    def forget(self) -> None:
        for sender in self._recent:
            health.unflag("collect", f"sender {sender}")
        UP.clear()
