"""Gets an interval's messages to the broker, and decides what to do about those that it refuses."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from threading import Event

from prometheus_client import Counter

from tmsrd import health
from tmsrd.broker.config import MIN_PART_BYTES, PublisherSection
from tmsrd.broker.connection import Connection
from tmsrd.broker.messages import HUNG_UP, TOO_LARGE, Message, Presence, Refusal
from tmsrd.errors import TmsrdError

log = logging.getLogger(__name__)

INCOMPLETE = Counter(
    "tmsrd_mqtt_intervals_incomplete", "Intervals published without some refused messages", registry=health.REGISTRY
)

PAUSES_S = (1, 2, 4)  # before each further try of a refused message
QUOTA_PAUSES_S = (*PAUSES_S, 8, 15, *[30] * 9)  # five minutes, since a quota is there to be waited for
NOT_AUTHORIZED, OVER_QUOTA = "Not authorized", "Quota exceeded"
FOR_SIZE = (TOO_LARGE, HUNG_UP)
BY_RULE = (NOT_AUTHORIZED, "Topic name invalid", "Payload format invalid")
ADVICE = {
    NOT_AUTHORIZED: "Let this daemon write there, in the broker's ACL.",
    OVER_QUOTA: "Raise its quota, or send less: see `encoding`.",
    TOO_LARGE: f"Let the broker take messages of {MIN_PART_BYTES} bytes or more.",
    HUNG_UP: "Check the broker's ACL, and its limit on a message's size.",
}
Parts = Callable[[int], Iterable[Message]]  # an interval's messages, given the largest payload


@dataclass(frozen=True)
class _Outcome:
    accepted: int
    refusals: list[Refusal]
    tried: set[str]  # kinds of message, such as `matrix`

    def __add__(self, other: "_Outcome") -> "_Outcome":
        return _Outcome(self.accepted + other.accepted, self.refusals + other.refusals, self.tried | other.tried)


class Delivery:
    def __init__(self, config: PublisherSection, client_id: str, root: str, longest_topic: str) -> None:
        self._config, self._root, self._longest_topic = config, root, longest_topic
        self._presence = Presence(f"{root}/status")
        self._connection = Connection(config, "plugin", client_id, presence=self._presence)
        self._stopped, self._is_pausing = Event(), False
        self._limit = config.max_part_bytes
        self._largest_accepted = 0
        self._given_up: set[str] = set()  # the kinds of message that were refused to the last
        self._held: int | None = None  # the interval that was last left in the store
        self._subject = f"messages to {config.url}"

    @property
    def is_waiting(self) -> bool:
        return self._is_pausing or not self._connection.connected

    def deliver(self, start: int, parts: Parts, summary: Message | None = None) -> None:
        """Raises TmsrdError, so that the interval waits in the store, while the broker seems to take nothing."""
        outcome = self._send_fitted(parts)
        if any(each.reason == HUNG_UP and self._is_news(each) for each in outcome.refusals):
            self._pause(PAUSES_S[-1])  # it may have been the network
            outcome = self._send_fitted(parts)
        outcome = self._insist(outcome)
        ends_refused = False
        if outcome.refusals and not summary:  # `status` then shows whether the broker takes anything
            summary = Message(self._presence.topic, self._presence.online, retain=True)
        if summary:
            last = self._insist(self._send([summary]))
            if last.accepted and (again := self._retry(outcome)).accepted > outcome.accepted:
                outcome = self._insist(again)  # the refusal has passed only just now
                last = self._insist(self._send([summary]))
            outcome, ends_refused = outcome + last, bool(last.refusals)
        refused = {self._kind(refusal.message) for refusal in outcome.refusals}
        is_news = any(map(self._is_news, outcome.refusals))
        if refused and (not outcome.accepted or (ends_refused and is_news and self._held != start)):
            self._held = start
            complaint = self._complain(outcome.refusals, "Intervals wait in the store meanwhile.")
            raise TmsrdError(f"broker {self._config.url}: {complaint}")
        if refused:
            INCOMPLETE.inc()
            complaint = self._complain(outcome.refusals, "Intervals go out without those messages meanwhile.")
            if is_news:
                log.warning("broker %s: %s", self._config.url, complaint)
        self._remember(outcome.tried, refused)

    def stop(self) -> None:
        self._stopped.set()
        self._connection.close()
        health.unflag("publish", self._subject)

    def _send_fitted(self, parts: Parts) -> _Outcome:
        """Only some brokers announce their limit. The rest hang up, and then the parts are halved until they pass."""
        announced = self._connection.max_payload_bytes(self._longest_topic)
        self._lower_limit(announced, f"takes at most {announced} bytes in a message")
        while True:
            outcome = self._send(parts(self._limit))
            size = max(map(_size_to_halve, outcome.refusals), default=0)
            if not size or not self._lower_limit(size // 2, f"would not take a message of {size} bytes"):
                return outcome

    def _lower_limit(self, limit: int, why: str) -> bool:
        if (limit := max(limit, MIN_PART_BYTES)) >= self._limit:
            return False
        self._limit = limit
        log.warning("broker %s: %s, so parts are now up to %d. Set `max_part_bytes`.", self._config.url, why, limit)
        return True

    def _send(self, messages: Iterable[Message]) -> _Outcome:
        """A refusal may cost several reconnections, so nothing is queued behind a message of a new kind or size."""
        sent, refusals, tried, hopeless = 0, [], set(), set()
        for message in messages:
            if (kind := self._kind(message)) in hopeless:
                continue
            self._connection.send(message)
            sent += 1
            if kind not in tried or len(message.payload) > self._largest_accepted or self._connection.was_refused:
                tried.add(kind)
                refusals += (latest := self._connection.flush())
                hopeless |= {self._kind(refusal.message) for refusal in latest if refusal.reason in FOR_SIZE}
                if any(map(_size_to_halve, latest)):
                    self._largest_accepted = 0
                    break
                if not latest:
                    self._largest_accepted = max(self._largest_accepted, len(message.payload))
        refusals += self._connection.flush()
        return _Outcome(sent - len(refusals), refusals, tried)

    def _insist(self, outcome: _Outcome) -> _Outcome:
        """Try again for as long as that gets some through, as it does under a quota."""
        vain_tries = 0
        while vain_tries < len(pauses_s := self._pauses_for(outcome)):
            if vain_tries >= len(PAUSES_S):
                self._complain(outcome.refusals, "They are tried again, and later intervals wait meanwhile.")
            self._pause(pauses_s[vain_tries])
            before, outcome = outcome, self._retry(outcome)
            vain_tries = 0 if outcome.accepted > before.accepted else vain_tries + 1
        return outcome

    def _pauses_for(self, outcome: _Outcome) -> Sequence[float]:
        if any(each.reason == OVER_QUOTA and self._is_news(each) for each in outcome.refusals):
            return QUOTA_PAUSES_S
        return PAUSES_S if any(map(self._may_pass, outcome.refusals)) else ()

    def _retry(self, outcome: _Outcome) -> _Outcome:
        lasting = replace(outcome, refusals=[*filterfalse(self._may_pass, outcome.refusals)])
        return lasting + self._send(refusal.message for refusal in filter(self._may_pass, outcome.refusals))

    def _may_pass(self, refusal: Refusal) -> bool:
        """A rule that outlasted one interval holds up no other."""
        return refusal.reason not in FOR_SIZE and (refusal.reason not in BY_RULE or self._is_news(refusal))

    def _is_news(self, refusal: Refusal) -> bool:
        return self._kind(refusal.message) not in self._given_up

    def _pause(self, seconds: float) -> None:
        self._is_pausing = True
        self._stopped.wait(seconds)
        self._is_pausing = False

    def _remember(self, tried: set[str], refused: set[str]) -> None:
        self._given_up = self._given_up - tried | refused
        if not self._given_up:
            health.unflag("publish", self._subject)

    def _kind(self, message: Message) -> str:
        return message.topic.removeprefix(f"{self._root}/").partition("/")[0]

    def _complain(self, refusals: list[Refusal], meanwhile: str) -> str:
        first, others = refusals[0], f" and {len(refusals) - 1} more" if refusals[1:] else ""
        advice = ADVICE.get(first.reason, "See the broker's log.")
        complaint = f"refused {first.message.topic}{others}: {first.reason}. {advice} {meanwhile}"
        health.flag("publish", self._subject, complaint)
        return complaint


def _size_to_halve(refusal: Refusal) -> int:
    """Zero if smaller parts would not help."""
    size = len(refusal.message.payload)
    return size if refusal.reason in FOR_SIZE and size > MIN_PART_BYTES else 0
