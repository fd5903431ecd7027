"""Keys, configs and hand-made packets for a federation of three, with a model of a few numbers."""

import time

import torch

from tmsrd.config.federation import FederationSection
from tmsrd.federation.global_model import GlobalModel
from tmsrd.federation.inbox import terms_of
from tmsrd.federation.keys import new_key, private_key, public_word
from tmsrd.federation.letters import EVERYONE, Head, seal

KEYS = {name: new_key() for name in ("a", "b", "c", "stranger")}
PEERS = {name: public_word(KEYS[name]) for name in "abc"}
EVERY = 3600
FIRST = GlobalModel(0, {"bias": torch.zeros(2), "weight": torch.zeros(5000)})


def section(me, broker=None, **settings):
    broker = broker or {"url": "mqtt://127.0.0.1:1"}
    return FederationSection(**{"name": "test", "key": KEYS[me], "peers": PEERS, "broker": broker} | settings)


def model(round, value):
    return GlobalModel(round, {name: tensor + value for name, tensor in FIRST.tensors.items()})


def packets(sender, letter, weights=b"", *, key=None, ahead_s=0, **changes):
    """A letter's topic and packets, of at most 8000 bytes each."""
    facts = {"federation": "test", "sender": sender, "to": EVERYONE, "terms": terms_of(section("a")), "letter": letter}
    head = Head(**facts | changes, sent_ms=time.time_ns() // 1_000_000 + ahead_s * 1000)
    return head.topic, list(seal(head, weights, private_key(KEYS[key or sender]), 8000))
