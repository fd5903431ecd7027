"""Refusals that Mosquitto cannot be made to give on cue, from a stand-in for the connection."""

from contextlib import suppress

import pytest

from tmsrd.broker.config import PublisherSection
from tmsrd.broker.messages import HUNG_UP, TOO_LARGE, Message, Refusal
from tmsrd.errors import TmsrdError
from tmsrd.plugins.mqtt import delivery

PARTS, SUMMARY = [Message(f"r/matrix/{part}", b".") for part in range(1, 21)], Message("r/summary", b".")


class Scripted:
    """`refuse` gives the reason, if any, for a message and its number."""

    def __init__(self, refuse):
        self.waited_s = 0
        self.refuse, self.count, self.accepted, self.was_refused = refuse, 0, [], []

    def max_payload_bytes(self, topic):
        return 10**6

    def send(self, message):
        self.count += 1
        if reason := self.refuse(self.count, message):
            self.was_refused.append(Refusal(message, reason))
        else:
            self.accepted.append(message)

    def flush(self):
        refusals, self.was_refused = self.was_refused, []
        return refusals

    def close(self):
        pass


def sender_to(broker, monkeypatch):
    """Its pauses take no time, and add to the broker's `waited_s`."""
    monkeypatch.setattr(delivery, "Connection", lambda *_, **__: broker)
    sender = delivery.Delivery(PublisherSection(url="mqtt://127.0.0.1"), "test", "r", "r/summary")
    sender._pause = lambda seconds: setattr(broker, "waited_s", broker.waited_s + seconds)
    return sender


PASSING = {
    "a quota that lets one in three through": lambda count, length: count <= length and count % 3 and "Quota exceeded",
    "a network that drops the connection for a moment": lambda count, length: count == length and HUNG_UP,
    "an ACL that is wrong from the start": lambda count, length: count <= length and "Not authorized",
    "an ACL that breaks after the first part": lambda count, length: 1 < count <= length and "Not authorized",
    "an ACL that breaks before the summary": lambda count, length: 20 < count <= length and "Not authorized",
}


@pytest.mark.parametrize("case", PASSING)
def test_a_refusal_costs_no_message_whenever_it_passes(case, monkeypatch):
    for length in range(1, 200):
        broker = Scripted(lambda count, _, length=length: PASSING[case](count, length))
        sender = sender_to(broker, monkeypatch)
        for _ in range(length + 1):  # as the outbox does
            with suppress(TmsrdError):
                sender.deliver(0, lambda _: PARTS, SUMMARY)
                break
        sender.stop()
        assert (set(broker.accepted), broker.accepted[-1]) == ({*PARTS, SUMMARY}, SUMMARY), length


def test_a_quota_that_still_lets_the_summary_through_is_waited_for(monkeypatch):
    broker = Scripted(lambda count, message: broker.waited_s < 60 and message is not SUMMARY and "Quota exceeded")
    sender = sender_to(broker, monkeypatch)
    sender.deliver(0, lambda _: PARTS, SUMMARY)
    sender.stop()
    assert broker.accepted == [*PARTS, SUMMARY]


@pytest.mark.parametrize(("reason", "later_s"), [("Quota exceeded", 7), ("Topic name invalid", 0), (TOO_LARGE, 0)])
@pytest.mark.parametrize("summary", [SUMMARY, None], ids=["estimates", "readings"])
def test_a_refusal_that_lasts_blocks_nothing(reason, later_s, summary, monkeypatch):
    broker = Scripted(lambda count, message: message in PARTS and reason)
    sender = sender_to(broker, monkeypatch)
    for start in 0, 60:
        broker.waited_s = 0
        sender.deliver(start, lambda _: PARTS, summary)
    sender.stop()
    assert (len(broker.accepted), broker.waited_s) == (2, later_s)
