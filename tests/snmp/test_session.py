"""Requests to agents that are limited, broken or dead."""

import time
from contextlib import suppress
from threading import Event

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyasn1.codec.ber import decoder, encoder
from pysnmp.proto import rfc1902, rfc1905
from pysnmp.proto.api import v2c
from snmp_rig import PAIR, Until, ask, build, by_name, device, poll

from tmsrd.collectors.snmp import session, varbinds
from tmsrd.collectors.snmp.messages import GET, Community, DeviceFault, Request
from tmsrd.collectors.snmp.varbinds import pack
from tmsrd.components import Channel
from tmsrd.simulator.snmp_agent import Agent, serving
from tmsrd.simulator.snmp_routers import interface

COLUMN = (1, 3, 6, 1, 9)
ROWS = {(row,): row for row in range(120, 150)}
OIDS = [pack((*COLUMN, *index)) for index in ROWS]


class Meddled(Agent):
    """Passes each answer, with its number, through `meddle`."""

    def __init__(self, meddle=lambda answer, number: answer, **settings):
        super().__init__({(*COLUMN, *index): rfc1902.Counter32(value) for index, value in ROWS.items()}, **settings)
        self.meddle, self.requests = meddle, 0

    def answer(self, datagram, now):
        self.requests += 1
        return self.meddle(super().answer(datagram, now), self.requests)


def rewriting(rewrite):
    def meddle(answer, _):
        message, _ = decoder.decode(answer, asn1Spec=v2c.Message())
        rewrite(v2c.apiMessage.get_pdu(message))
        return encoder.encode(message)

    return meddle


def ask_agent(agent, question, **settings):
    with serving([agent]):
        return ask(question, port=agent.port, community="public", **settings)


async def values(agent, oids=OIDS):
    return [answer.value for answer in map((await agent.get(oids)).get, oids)]


@pytest.mark.parametrize("version", ["1", "2c"])
def test_get_and_walk(version):
    absent = pack((*COLUMN, 1))
    got = ask_agent(Meddled(), lambda agent: values(agent, [*OIDS[:2], absent, OIDS[2]]), version=version)
    assert got == [120, 121, None, 122]
    assert ask_agent(Meddled(), lambda agent: agent.walk(COLUMN), version=version, max_oids=7) == ROWS


def test_on_too_big_the_batch_is_halved_and_the_size_remembered():
    agent = Meddled(max_bindings=10)

    async def twice(client):
        return await values(client), agent.requests, await values(client), agent.requests

    # 30 and 15 are refused, and then 7 at a time take five requests.
    assert ask_agent(agent, twice, timeout=30) == ([*ROWS.values()], 7, [*ROWS.values()], 12)


LOSSES = {
    "lost": lambda answer: None,
    "cut short": lambda answer: answer[:-9],
    "not SNMP": lambda answer: b"hello",
    "for another request": lambda answer: rewriting(lambda pdu: v2c.apiPDU.set_request_id(pdu, 0))(answer, 0),
}


@pytest.mark.parametrize("spoil", LOSSES.values(), ids=LOSSES)
def test_a_bad_answer_is_ignored_and_the_request_sent_again(spoil):
    agent = Meddled(lambda answer, number: spoil(answer) if number == 1 else answer)
    assert ask_agent(agent, values, timeout=0.3, retries=10) == [*ROWS.values()]
    assert agent.requests > 1


FIRST = [((*COLUMN, 1), v2c.Integer(1))]
FAULTS = {
    "a cyclic walk": (lambda pdu: v2c.apiPDU.set_varbinds(pdu, FIRST), lambda a: a.walk(COLUMN), "in a circle"),
    "an empty walk": (lambda pdu: v2c.apiPDU.set_varbinds(pdu, []), lambda a: a.walk(COLUMN), "even one value"),
    "a failed walk": (lambda pdu: v2c.apiPDU.set_error_status(pdu, 5), lambda a: a.walk(COLUMN), "SNMP error 5"),
    "other objects": (lambda pdu: v2c.apiPDU.set_varbinds(pdu, FIRST), values, "other objects"),
    "always too big": (lambda pdu: v2c.apiPDU.set_error_status(pdu, 1), values, "even one value"),
    "a general error": (lambda pdu: v2c.apiPDU.set_error_status(pdu, 5), values, "SNMP error 5"),
    "no access": (lambda pdu: v2c.apiPDU.set_error_status(pdu, 16), values, "refuses access"),
}


@pytest.mark.parametrize(("rewrite", "question", "message"), FAULTS.values(), ids=FAULTS)
def test_faults(rewrite, question, message):
    with pytest.raises(DeviceFault, match=message):
        ask_agent(Meddled(rewriting(rewrite)), question)


def test_a_walk_is_bounded(monkeypatch):
    monkeypatch.setattr(session, "MAX_ROWS", 10)
    with pytest.raises(DeviceFault, match="over 10 rows"):
        ask_agent(Meddled(), lambda agent: agent.walk(COLUMN), max_oids=4)


def test_a_wrong_community_gives_no_readings_and_stays_out_of_the_log(caplog):
    devices = [device(Agent(), {"interface": "e0", "edge_of": "a"}, community="hush-hush", timeout=0.05)]
    assert poll(devices, PAIR, 1) == [{}]
    assert "Check `host`, `community`" in caplog.text
    assert "hush" not in caplog.text


def test_a_dead_device_delays_no_other():
    """In real time. The dead device's first request never ends, yet readings come, and so does the stop."""
    began, stop, emitted = time.time(), Event(), []
    live, dead = Agent(interface(1, "e0", lambda now: 1e6 * (now - began), lambda now: 0)), Meddled(silent=True)

    def emit(readings):
        emitted.append(by_name(readings, PAIR))
        stop.set()

    with serving([dead, live]):
        common = {"host": "127.0.0.1", "community": "public", "timeout": 60, "refresh": 0}
        devices = [
            common | {"port": agent.port, "counters": [{"interface": "e0", "edge_of": node}]}
            for agent, node in [(dead, "b"), (live, "a")]
        ]
        limit = Until(lambda: stop.is_set() or time.time() > began + 50)
        build({"devices": devices}, PAIR, 1).run(Channel(lambda: None, emit, limit))
    assert [set(readings) for readings in emitted[:1]] == [{"a>*", "*>a"}]
    assert dead.requests == 1


arcs = st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=40).map(tuple)
contents = st.integers(0, 2**64 - 1) | st.binary(max_size=300) | st.none()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(arcs, contents), max_size=8))
def test_bindings_agree_with_pysnmp(bindings):
    syntax = {int: rfc1902.Counter64, bytes: rfc1902.OctetString, type(None): lambda _: rfc1905.noSuchInstance}
    pdu = v2c.ResponsePDU()
    v2c.apiPDU.set_varbinds(pdu, [((*COLUMN, *index), syntax[type(value)](value)) for index, value in bindings])
    decoded = varbinds.decode(encoder.encode(pdu["variable-bindings"]))
    assert [(varbinds.unpack_index(oid[len(pack(COLUMN)) :]), value) for oid, _, value in decoded] == bindings
    request = varbinds.encode([pack((*COLUMN, *index)) for index, _ in bindings])
    asked, _ = decoder.decode(request, asn1Spec=rfc1905.VarBindList())
    assert [tuple(binding["name"]) for binding in asked] == [(*COLUMN, *index) for index, _ in bindings]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.dictionaries(st.integers(0, 60), st.integers(0, 255), min_size=1, max_size=4))
def test_a_damaged_answer_is_read_or_refused_but_never_a_crash(damage):
    community = Community("public", version_1=False)
    answer = bytearray(Meddled().answer(community.seal(7, Request(GET, varbinds.encode(OIDS[:3]))), 0))
    assert len(community.open(7, bytes(answer)).varbinds) == 3
    for position, octet in damage.items():
        answer[position] = octet
    with suppress(ValueError):
        assert len(community.open(7, bytes(answer)).varbinds) <= 3
