"""What the collector makes of its senders' messages, with no broker and no clock."""

import json
import random
from dataclasses import replace
from threading import Event

import numpy as np
import pytest
from pydantic import ValidationError
from small_site import NETWORK, NOON, SITE, named

from tmsrd import health
from tmsrd.broker.messages import Message
from tmsrd.collectors.mqtt import MqttCollector
from tmsrd.collectors.mqtt.receiving import Receiver
from tmsrd.components import Channel, Site
from tmsrd.network import Link, Network
from tmsrd.plugins.mqtt import MqttPlugin
from tmsrd.readings import Kind, Origin, Readings

END, URL = NOON + 300, "mqtt://127.0.0.1"


class Rig:
    def __init__(self, saved=b"", site=SITE, **settings):
        self.emitted, self.saved = [], [saved]
        channel = Channel(ready=print, emit=self.emitted.append, stop=Event(), saved=saved, save=self.saved.append)
        config = MqttCollector.Config(url=URL, **{"senders": ["a", "b"], "wait": 30} | settings)
        self.receiver = Receiver(config, site, channel, NOON + 100)

    def interval(self, messages, end=END):
        """The rates that it emits, by source and destination."""
        for message in messages:
            self.receiver.add(message, end + 1)
        self.receiver.advance(end + 30)
        rows = named(each for each in self.emitted if each.start == end - 300)
        assert len({row[1:5] for row in rows}) == len(rows)
        return {(src, dst): bps for _, src, dst, _, _, bps, _ in rows}


@pytest.fixture(autouse=True)
def no_flags_left():
    yield
    for sender in "ab":
        health.unflag("collect", f"sender {sender}")


def parts(sender, readings, network=NETWORK, interval_s=300, limit=8000):
    plugin = MqttPlugin(MqttPlugin.Config(url=URL), Site(sender, interval_s, network))
    return [replace(message, retain=False) for message in plugin.parts_of_readings(readings, limit)]


def daemon(sender, *rates, start=NOON, network=NETWORK, kind=Kind.DEMAND, interval_s=300, limit=8000, **columns):
    index = network.router_index if kind == Kind.LINK else network.end_index
    src, dst, bps = zip(*rates, strict=True)
    readings = Readings.of(start, [index[end] for end in src], [index[end] for end in dst], bps, kind=kind, **columns)
    return parts(sender, readings, network, interval_s, limit)


def script(document, sender="a"):
    payload = document if isinstance(document, bytes) else json.dumps(document).encode()
    return [Message(f"tmsrd/{sender}/readings", payload)]


def reading(**changes):
    return {"start": NOON, "src": "ams", "dst": "*", "bps": 5} | changes


AMS, NO = ("ams", "*", 5), ("NO", "*", 7)
AMS_ONLY, NO_ONLY, BOTH = {("ams", "*"): 5}, {("NO", "*"): 7}, {("ams", "*"): 5, ("NO", "*"): 7}
REVERSED = replace(NETWORK, nodes=NETWORK.nodes[::-1], group_names=("010", "north", "W", "W"))
SMALLER = Network(("ams", "NO"), ("west", "north"))
TELEGRAF = {"name": "snmp", "tags": {"src": "ams", "dst": "*", "host": "x"}, "fields": {"bps": 5}, "timestamp": END + 2}
PIECES = daemon("a", AMS, ("west", "north", 1), limit=260)
LINK = {"kind": Kind.LINK}
CASES = {
    "two daemons": (daemon("a", AMS) + daemon("b", NO), BOTH, None),
    "a dead one": (daemon("a", AMS), AMS_ONLY, "sender b: sent no readings"),
    "one that is not listed": (daemon("a", AMS) + daemon("c", NO), AMS_ONLY, None),
    "a late one": (daemon("a", AMS, start=NOON - 300), {}, "came 301 s after"),
    "a clock ahead": (daemon("a", AMS, start=NOON + 600), {}, "of the future"),
    "another interval": (daemon("a", AMS, interval_s=60), {}, "its `interval` is 60 s"),
    "parts twice and out of order": (PIECES[:0:-1] + PIECES * 2, AMS_ONLY | {("west", "north"): 1}, None),
    "a part lost": (PIECES[:-1] + daemon("b", NO), NO_ONLY, "only some parts"),
    "parts of two sets": (PIECES[:-1] + daemon("a", AMS, ("west", "north", 2), limit=260)[-1:], {}, "only some parts"),
    "a damaged part": ([*PIECES[:-1], replace(PIECES[-1], payload=PIECES[-1].payload[:-1] + b"?")], {}, "checksum"),
    "no part at all": ([Message("tmsrd/a/readings/1", b"\xff")], {}, "no part of a set"),
    "an impossible rate": (daemon("a", ("ams", "*", -1)), {}, "impossible"),
    "an end out of range": (parts("a", Readings.of(NOON, [99], 0, 1)), {}, "of nothing in the network"),
    "a corrected reading": (daemon("a", ("ams", "*", 4), AMS), AMS_ONLY, None),
    "another node order": (daemon("a", AMS, ("W", "NO", 3), network=REVERSED), AMS_ONLY | {("west", "NO"): 3}, None),
    "fewer nodes": (daemon("a", AMS, ("west", "NO", 3), ("ams", "NO", 2), network=SMALLER), {("ams", "NO"): 2}, "2 of"),
    "another topology": (
        daemon("a", ("ams", "core", 9), network=replace(NETWORK, links=(Link("ams", "core"),)), **LINK),
        {},
        "the same `network`",
    ),
    "both ends of a link": (
        daemon("b", ("ams", "core", 8), **LINK) + daemon("a", ("ams", "core", 9), **LINK),
        {("ams", "core"): 9},
        None,
    ),
    "one sum from two": (daemon("a", AMS) + daemon("b", AMS, NO), NO_ONLY, '{"of":"ams","by":["a","b"]}'),
    "a script and a daemon": (script(reading()) + daemon("b", NO), BOTH, None),
    "a list, twice": (script([reading(), reading(src="NO", bps=7.0), reading(src="010", bps=None)]) * 2, BOTH, None),
    "a byte-order mark": (script(json.dumps(reading()).encode("utf-8-sig")), AMS_ONLY, None),
    "other letter case and accents": (script(reading(src="ZU\u0308RICH")), {("Zürich", "*"): 5}, None),
    "a script's link": (script(reading(dst="core", kind="link")), {("ams", "core"): 5}, None),
    "two ports of one sum": (script([reading(), reading(bps=6), reading(src="NO", bps=7)]), NO_ONLY, "several rates"),
    "Telegraf": (script(TELEGRAF), AMS_ONLY, None),
    "Telegraf's batch": (script({"metrics": [TELEGRAF]}), AMS_ONLY, None),
    "Telegraf off the boundary": (script(TELEGRAF | {"timestamp": END - 100}), {}, "Poll at multiples of 300 s"),
    "milliseconds": (script(reading(start=NOON * 1000)), {}, "times are in seconds"),
    "off the grid": (script(reading(start=NOON + 1)), {}, "no multiple of 300 s"),
    "no time": (script(reading(start=None)), {}, "has no `start`"),
    "a script's other interval": (script(reading(interval_s=60)), {}, "`interval_s` is 60"),
    "a typo": (script([reading(src="NO"), reading(src="amz")]), {}, "Did you mean 'ams'?"),
    "no such link": (script(reading(dst="NO", kind="link")), {}, "are not linked"),
    "a negative rate": (script(reading(bps=-1)), {}, "`bps` of reading 1"),
    "a rate as text": (script(reading(bps="1,000")), {}, "`bps` of reading 1"),
    "not an object": (script(7), {}, "must be a JSON object"),
    "line protocol": (script(b"snmp,src=ams bps=5"), {}, "not JSON"),
    "endless nesting": (script(b"[" * 100_000), {}, "not JSON"),
}


@pytest.mark.parametrize("case", CASES)
def test_only_whole_sums_come_out(case, caplog):
    messages, expected, complaint = CASES[case]
    rig = Rig()
    rig.receiver.advance(END)
    caplog.clear()
    assert rig.interval(messages) == expected
    if complaint:
        assert complaint in caplog.text
    else:
        assert all("sent no readings" in message for message in caplog.messages)


def test_a_large_set_comes_through_exactly_and_at_once_in_any_order():
    nodes = tuple(f"n{index}" for index in range(50))
    theirs, ours = Network(nodes[::-1], nodes[::-1]), Network(nodes, nodes)
    tm = np.random.default_rng(0).uniform(0, 1e12, (50, 50))
    sent = Readings.of(NOON, np.arange(50)[:, None], np.arange(50), tm, origin=Origin.FLOW, error=tm / 8)
    messages, rig = parts("a", sent, theirs), Rig(site=Site("core", 300, ours), senders=["a"])
    assert max(len(message.payload) for message in messages) <= 8000
    for message in random.Random(0).sample(messages, len(messages)):
        rig.receiver.add(message, END + 1)
    sent.rows["src"], sent.rows["dst"] = 49 - sent.rows["src"], 49 - sent.rows["dst"]
    assert [sorted(each.rows.tolist()) for each in rig.emitted] == [sorted(sent.rows.tolist())]


HALVES = daemon("a", AMS, ("*", "ams", 1), ("*", "NO", 9), error=3) + daemon("b", AMS, ("*", "ams", 2), error=4)
ADDED = {("ams", "*"): 10, ("*", "ams"): 3, ("*", "NO"): 9}
SETTLED = {
    "parts of a node": ({"measured": [{"of": "ams", "by": ["a", "b"]}]}, ADDED, {}),
    "parts of its group": ({"measured": [{"of": "west", "by": ["a", "b"], "origin": "counter"}]}, ADDED, {}),
    "parts of flows only": ({"measured": [{"of": "*", "by": ["a", "b"], "origin": "flow"}]}, {("*", "NO"): 9}, {}),
    "redundant": ({"redundant": True}, {("ams", "*"): 5, ("*", "ams"): 1, ("*", "NO"): 9}, AMS_ONLY),
    "not said": ({}, {("*", "NO"): 9}, {}),
}


@pytest.mark.parametrize("case", SETTLED)
def test_a_part_never_passes_for_the_sum_when_the_other_sender_dies(case):
    settings, together, alone = SETTLED[case]
    rig = Rig(**settings)
    assert rig.interval(HALVES) == together
    if together == ADDED:
        assert sorted(rig.emitted[0].rows["error"]) == [3, 5, 5]
    for each in rig, Rig(rig.saved[-1], **settings):
        assert each.interval(daemon("b", AMS, start=END), END + 300) == alone


def test_an_overlap_is_flagged_until_the_config_settles_it():
    rig = Rig()
    rig.interval(HALVES)
    assert any("a and b gave the same sums of 'ams'" in each.labels["message"] for each in health.own()[-1].samples)
    for settings in {"measured": [{"of": "ams", "by": ["a"]}]}, {"senders": ["a"]}:
        assert Rig(rig.saved[-1], **settings).interval(daemon("a", AMS)) == AMS_ONLY
    assert not any(each.labels["subject"] == "sender a" for each in health.own()[-1].samples)


@pytest.mark.parametrize("step_s", [-3600, 3600 * 24 * 365])
def test_it_follows_a_stepped_clock(step_s):
    rig = Rig()
    assert rig.interval(daemon("a", AMS, start=NOON + step_s), END + step_s) == AMS_ONLY


BAD_SECTIONS = {
    "a sender twice": ({"senders": ["a", "a"]}, "listed twice"),
    "an unknown sender": ({"measured": [{"of": "ams", "by": ["c"]}]}, "not in `senders`"),
    "a node twice": ({"measured": [{"of": "ams", "by": ["a"]}, {"of": "ams", "by": ["b"]}]}, "in one entry"),
}


@pytest.mark.parametrize("case", BAD_SECTIONS)
def test_a_bad_section_is_explained(case):
    settings, message = BAD_SECTIONS[case]
    with pytest.raises(ValidationError, match=message):
        Rig(**settings)
