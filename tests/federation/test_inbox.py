"""What becomes of packets before the protocol sees them."""

import pytest
from federated_peers import FIRST, KEYS, packets, section

from tmsrd.federation.inbox import Inbox
from tmsrd.federation.keys import private_key
from tmsrd.federation.letters import PURPOSE, SIGNATURE_BYTES, Letter, Terms
from tmsrd.federation.refusals import RefusedError

CALL = Letter(kind="call", round=3600, base=FIRST.id)
TOPIC = "tmsrd-federation/test/a/_all"


@pytest.fixture
def new_inbox(tmp_path):
    return lambda: Inbox(section("b"), len(FIRST.packed), tmp_path / "seen.json")


def outcome(inbox, topic, payloads):
    try:
        return [inbox.take(topic.split("/")[2], topic, payload) for payload in payloads][-1]
    except RefusedError as refused:
        return refused.reason


def call(**changes):
    return packets("a", CALL, FIRST.packed, **changes)


def edited(old, new, *, signed_again=False):
    topic, (first, *rest) = call()
    signature, text = first[:SIGNATURE_BYTES], first[SIGNATURE_BYTES:]
    assert old in text
    text = text.replace(old, new, 1)
    return topic, [(private_key(KEYS["a"]).sign(PURPOSE + text) if signed_again else signature) + text, *rest]


CASES = {
    "a stranger": (lambda: packets("stranger", CALL), "unknown_sender"),
    "a listed name with another peer's key": (lambda: call(key="c"), "signature"),
    "another round": (lambda: edited(b'"round":3600', b'"round":7200'), "signature"),
    "another base": (lambda: edited(FIRST.id.encode(), b"0" * 64), "signature"),
    "other weights": (lambda: edited(b"\0\0\0\0" * 9, b"\1\0\0\0" * 9), "signature"),
    "nothing": (lambda: (TOPIC, [b""]), "signature"),
    "moved from another federation": (lambda: (TOPIC, call(federation="other")[1]), "replay"),
    "moved from another recipient": (lambda: (TOPIC, call(to="c")[1]), "replay"),
    "six minutes old": (lambda: call(ahead_s=-360), "clock"),
    "an hour ahead": (lambda: call(ahead_s=3600), "clock"),
    "another estimator": (lambda: call(terms=Terms(estimator="edtmsr", scale=4, every=3600)), "terms"),
    "too many packets": (lambda: packets("a", CALL, bytes(200_000)), "oversize"),
    "one huge packet": (lambda: (TOPIC, [bytes(200_000)]), "oversize"),
    "more than it announces": (lambda: edited(b'"size":20', b'"size":2', signed_again=True), "oversize"),
    "a lost packet": (lambda: (TOPIC, call()[1][::2]), "incomplete"),
    "no JSON": (lambda: edited(b"{", b"\xff", signed_again=True), "malformed"),
    "an unknown field": (lambda: edited(b'"kind"', b'"code":"x","kind"', signed_again=True), "malformed"),
    "a count of NaN": (lambda: edited(b'"kind"', b'"samples":NaN,"kind"', signed_again=True), "malformed"),
}


@pytest.mark.parametrize(("make", "reason"), CASES.values(), ids=CASES)
def test_a_bad_letter_is_refused_and_the_next_good_one_is_taken(new_inbox, make, reason):
    inbox = new_inbox()
    assert outcome(inbox, *make()) == reason
    head, weights = outcome(inbox, *call(ahead_s=1))
    assert (head.letter, weights) == (CALL, FIRST.packed)


@pytest.mark.parametrize("ahead_s", [-120, 0, 120])
def test_a_replay_is_refused_also_after_a_restart_with_clocks_apart(new_inbox, ahead_s):
    (topic, older), (_, newer) = call(ahead_s=ahead_s), call(ahead_s=ahead_s + 1)
    assert len(newer) > 2
    assert max(map(len, newer)) <= 8000
    inbox = new_inbox()
    assert outcome(inbox, topic, newer)[1] == FIRST.packed
    for each in inbox, new_inbox():
        assert {outcome(each, topic, [payload]) for payload in older + newer} == {"replay"}
    assert outcome(new_inbox(), *call(ahead_s=ahead_s + 2))[1] == FIRST.packed


def test_damaged_marks_are_begun_anew(new_inbox, tmp_path, caplog):
    (tmp_path / "seen.json").write_bytes(b"\0\xff")
    assert outcome(new_inbox(), *call())[1] == FIRST.packed
    assert "seen.json is damaged" in caplog.text
