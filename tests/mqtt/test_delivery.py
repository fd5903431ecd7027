"""Refusals that Mosquitto cannot be made to give on cue, from a stand-in for the connection."""

from contextlib import suppress
from functools import partial
from unittest.mock import Mock

import pytest

from tmsrd.broker.config import PublisherSection
from tmsrd.broker.messages import HUNG_UP, Message, Refusal
from tmsrd.errors import TmsrdError
from tmsrd.plugins.mqtt import delivery

PARTS, SUMMARY = [Message(f"r/matrix/{part}", b".") for part in range(1, 21)], Message("r/summary", b".")


class Scripted:
    """`refuse` gives the reason, if any, for the message of each number."""

    def __init__(self, refuse):
        self.refuse, self.count, self.accepted, self.was_refused = refuse, 0, [], []

    def max_payload_bytes(self, topic):
        return 10**6

    def send(self, message):
        self.count += 1
        if reason := self.refuse(self.count):
            self.was_refused.append(Refusal(message, reason))
        else:
            self.accepted.append(message)

    def flush(self):
        refusals, self.was_refused = self.was_refused, []
        return refusals

    def close(self):
        pass


PASSING = {
    "a quota that lets one in three through": lambda count, length: count <= length and count % 3 and "Quota exceeded",
    "a network that drops the connection for a moment": lambda count, length: count == length and HUNG_UP,
    "an ACL that is wrong from the start": lambda count, length: count <= length and "Not authorized",
    "an ACL that breaks after the first part": lambda count, length: 1 < count <= length and "Not authorized",
    "an ACL that breaks before the summary": lambda count, length: 20 < count <= length and "Not authorized",
}


@pytest.mark.parametrize("case", PASSING)
def test_a_refusal_costs_no_message_whenever_it_passes(case, monkeypatch):
    monkeypatch.setattr(delivery, "PAUSES_S", (0,) * len(delivery.PAUSES_S))
    for length in range(1, 200):
        broker = Scripted(partial(PASSING[case], length=length))
        monkeypatch.setattr(delivery, "Connection", Mock(return_value=broker))
        sender = delivery.Delivery(PublisherSection(url="mqtt://127.0.0.1"), "test", "r", "r/summary")
        for _ in range(length + 1):  # as the outbox does
            with suppress(TmsrdError):
                sender.deliver(0, lambda _: PARTS, SUMMARY)
                break
        sender.stop()
        assert (set(broker.accepted), broker.accepted[-1]) == ({*PARTS, SUMMARY}, SUMMARY), length
