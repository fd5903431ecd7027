"""Why a message is refused, and how the operator hears of it."""

import logging
import time
from threading import Lock

from prometheus_client import Counter

from tmsrd import health

log = logging.getLogger(__name__)

REFUSED = Counter("tmsrd_federation_refused", "Messages that were refused", ["reason"], registry=health.REGISTRY)

# These need a person.
FAULTS = {
    "unknown_sender": "is not listed. If it should take part, add it to `federation.peers`.",
    "signature": "sent a message that its listed key did not sign. Check its entry in `federation.peers`.",
    "clock": "sent a message dated over 5 minutes from now. Check both clocks.",
    "terms": "has another `estimator`, `scale` or `every`. Give all peers the same.",
    "malformed": "sent a message that makes no sense. Check that it runs the same version of tmsrd.",
    "oversize": "sent more than a model's size. Check that it runs the same version of tmsrd.",
    "shape": "sent weights of another shape. Check that it runs the same version of tmsrd.",
    "nan": "sent weights that are not numbers. Tell its operator, or remove it from `federation.peers`.",
    "not_coordinator": "acted as the coordinator out of turn. Check that all list `federation.peers` in one order.",
}
# These also follow from a reconnection or a slow peer.
MISHAPS = {
    "replay": "sent a message that had come before.",
    "stale": "sent a message for a round that is not open.",
    "incomplete": "sent a message of which a part was lost.",
}


class RefusedError(Exception):
    def __init__(self, reason: str, *, excused: bool = False) -> None:
        self.reason, self.excused = reason, excused or reason in MISHAPS


class Refusals:
    """Counts each one. A sender's fault is logged once, and stays flagged until it has not recurred for `for_s`."""

    def __init__(self, for_s: float) -> None:
        self._for_s, self._lock = for_s, Lock()
        self._flagged: dict[str, tuple[str, float]] = {}
        for reason in FAULTS | MISHAPS:
            REFUSED.labels(reason)

    def note(self, sender: str | None, refused: RefusedError) -> None:
        """A stranger's name is not given, since anyone can make up any number of them."""
        subject, reason = f"peer {sender}" if sender else "a sender", refused.reason
        REFUSED.labels(reason).inc()
        if refused.excused:
            log.debug("%s %s", subject, (FAULTS | MISHAPS)[reason])
            return
        with self._lock:
            if self._flagged.get(subject, ("",))[0] != reason:
                log.warning("%s %s", subject, FAULTS[reason])
            self._flagged[subject] = reason, time.monotonic()
            health.flag("federate", subject, FAULTS[reason])

    def expire(self) -> None:
        with self._lock:
            for subject, (_, at) in list(self._flagged.items()):
                if time.monotonic() - at > self._for_s:
                    del self._flagged[subject]
                    health.unflag("federate", subject)
