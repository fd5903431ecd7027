"""Members on real Mosquitto, with a tiny model. Where one misbehaves, it does so with its own valid key."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import torch
from brokers import Mosquitto, wait_until
from federated_peers import EVERY, FIRST, model, packets, section

pytest.importorskip("flwr")

from tmsrd import health
from tmsrd.broker.messages import Message
from tmsrd.errors import TmsrdError
from tmsrd.federation.global_model import GlobalModel, pack
from tmsrd.federation.letters import Letter, Scores
from tmsrd.federation.member import Member
from tmsrd.federation.roster import GONE_BEATS
from tmsrd.federation.rounds import Rounds
from tmsrd.federation.update import Update

ACL = (Path(__file__).parents[2] / "etc/mosquitto.acl").read_text()
SCORES = Scores(loss_before=1, loss_after=0.5)


@pytest.fixture
def join(program, tmp_path):
    passwords = dict.fromkeys("abc", "word")
    with ExitStack() as stack:
        limit = "max_packet_size 9000"  # below the model's size
        broker = stack.enter_context(Mosquitto(program, tmp_path, passwords=passwords, acl=ACL, settings=limit))

        def join(names, **settings):
            members = []
            for name in names:
                (tmp_path / name).mkdir(exist_ok=True)
                config = section(name, broker.section(name), **settings)
                members.append(
                    stack.enter_context(closing(Member(config, FIRST.tensors, tmp_path / name, lambda: None)))
                )
            wait_until(lambda: all(set(names) <= set(member.roster().online()) for member in members))
            wait_until(lambda: len(members) < 3 or members[0].is_settled)  # or it would call no round
            return members

        yield join


def this_round():
    return int(time.time()) // EVERY * EVERY


def refused(reason):
    return health.REGISTRY.get_sample_value("tmsrd_federation_refused_total", {"reason": reason})


def adding(step, samples=10):
    def fit(tensors, round):
        if not samples:
            raise TmsrdError("no samples")
        return Update({name: tensor + step for name, tensor in tensors.items()}, samples, SCORES.model_dump())

    return fit


def run_round(coordinator, fit, *answers):
    """Each answer is a member, and what it does with its call."""
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(Rounds(coordinator, fit).coordinate)
        for member, answer in answers:
            answer(wait_until(member.waiting_call))
        done.result()


def honestly(member, fit):
    return member, Rounds(member, fit).answer


WEIGHTS = {
    "by sample count": ({}, (10, 10, 20), (1 + 2 + 2 * 3) / 4),
    "a claimed count is capped at half": ({}, (10, 10, 10**15), (1 + 2 + 2 * 3) / 4),
    "with a server rate": ({"server_rate": 0.5}, (10, 10, 10), 1),
    "the median": ({"aggregate": "median"}, (10, 10, 20), 2),
    "a peer with no samples is not waited for": ({}, (10, 10, 0), 1.5),
}


@pytest.mark.parametrize(("settings", "counts", "expected"), WEIGHTS.values(), ids=WEIGHTS)
def test_a_round_gives_every_peer_the_same_model(join, settings, counts, expected):
    a, b, c = join("abc", **settings)
    run_round(a, adding(1, counts[0]), honestly(b, adding(2, counts[1])), honestly(c, adding(3, counts[2])))
    wait_until(lambda: a.held.id == b.held.id == c.held.id)
    torch.testing.assert_close(c.held.tensors, model(0, expected).tensors)


@pytest.mark.parametrize(("quorum", "step"), [(3, 0), (2, 1)])
def test_at_the_deadline_a_round_needs_its_quorum(join, quorum, step):
    (a,), (b, _) = join("a", deadline=1, quorum=quorum), join("bc")
    wait_until(lambda: a.roster().online() == ["a", "b", "c"] and a.is_settled)

    def until_b_has_answered(tensors, round):
        Rounds(b, adding(1)).answer(wait_until(b.waiting_call))
        wait_until(lambda: "b" in a._updates)
        return adding(1)(tensors, round)

    run_round(a, until_b_has_answered)
    assert a.held.id == model(0, step).id


def test_a_round_does_not_wait_for_an_answer_that_was_lost(join):
    a, b, c = join("abc", every=3, deadline=3600)

    def lose(call):
        c.post.send = lambda letter, *_, send=c.post.send, **__: letter.kind == "update" or send(letter)
        c.answer(call, None)

    run_round(a, adding(1), honestly(b, adding(1)), (c, lose))
    assert a.held.id == model(0, 1).id


@pytest.mark.parametrize(("quorum", "expected"), [(2, 1.5), (3, 2)])
def test_a_silent_peer_is_waited_for_only_if_the_quorum_needs_it(join, quorum, expected):
    a, b, c = join("abc", every=3, deadline=3600, quorum=quorum)

    def late(call):
        c.heart.keep_beating(0)
        wait_until(lambda: "c" not in a.roster().online(GONE_BEATS + 1))
        Rounds(c, adding(3)).answer(call)

    run_round(a, adding(1), honestly(b, adding(2)), (c, late))
    torch.testing.assert_close(a.held.tensors, model(0, expected).tensors)


def test_a_coordinator_that_cannot_write_goes_on(join, tmp_path, caplog):
    a, b, c = join("abc")
    (tmp_path / "a").rename(tmp_path / "gone")
    run_round(a, adding(1), honestly(b, adding(1)), honestly(c, adding(1)))
    wait_until(lambda: a.held.id == b.held.id == model(0, 1).id)
    for name in "seen.json", "global.safetensors":
        assert f"{name} cannot be written" in caplog.text
        health.unflag("federate", name)


def test_the_sides_of_a_partition_agree_again_after_one_round(join, tmp_path):
    for name, value in {"a": 1, "b": 5, "c": 5}.items():
        (tmp_path / name).mkdir()
        model(this_round() - EVERY, value).save(tmp_path / name / "global.safetensors")
    a, b, c = join("abc")
    run_round(a, adding(1), honestly(b, adding(1)), honestly(c, adding(1)))
    wait_until(lambda: a.held.id == b.held.id == c.held.id == model(0, 2).id)


def test_a_round_gives_way_to_one_from_an_earlier_peer(join):
    b, c = join("bc", every=10, deadline=3600)
    wait_until(lambda: b.is_settled)
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(Rounds(b, adding(1)).coordinate)
        number = wait_until(c.waiting_call).round
        (a,) = join("a", every=10)
        wait_until(lambda: b.roster().coordinator == "a")
        a.call(number, FIRST)
        with pytest.raises(TmsrdError, match="a has come online"):
            done.result()


GARBAGE = {
    "nan": pack(model(0, torch.nan).tensors),
    "shape": pack({"bias": torch.zeros(3), "weight": torch.zeros(5000)}),
    "malformed": b"\x80\x04cos\nsystem\n",
}


@pytest.mark.parametrize(("reason", "weights"), GARBAGE.items(), ids=GARBAGE)
def test_garbage_is_counted_and_the_round_goes_on(join, reason, weights):
    a, b, c = join("abc")
    before = refused(reason), refused("stale")

    def misbehave(call):
        letter = Letter(kind="update", round=call.round, base=call.base.id, samples=10, scores=SCORES)
        for change in {"round": call.round - EVERY}, {"base": "0" * 64}:
            c.post.send(letter.model_copy(update=change), model(0, 9).packed, to="a")
        c.post.send(letter, weights, to="a")

    run_round(a, adding(1), (c, misbehave), honestly(b, adding(2)))
    assert a.held.id == model(0, 1.5).id
    assert (refused(reason), refused("stale")) == (before[0] + 1, before[1] + 2)


def test_only_the_coordinator_calls_and_publishes_and_only_once_a_period(join):
    a, b, c = join("abc")
    before, number = (refused("not_coordinator"), refused("stale")), this_round()
    for kind in "call", "model":
        b.post.send(Letter(kind=kind, round=number, base=model(0, 9).id), model(0, 9).packed, to="c")
    for step in 1, 2:
        a.post.send(Letter(kind="call", round=number, base=model(0, step).id), model(0, step).packed, to="c")
    wait_until(lambda: (refused("not_coordinator"), refused("stale")) == (before[0] + 2, before[1] + 1))
    assert (c.waiting_call().base.id, c.held.id) == (model(0, 1).id, FIRST.id)


@pytest.mark.parametrize("late", "ac")
def test_a_latecomer_gets_the_current_model_with_no_round(join, tmp_path, late):
    current = model(this_round() - 60, 7)  # from when `every` was shorter
    early = "abc".replace(late, "")
    for name in early:
        (tmp_path / name).mkdir()
        current.save(tmp_path / name / "global.safetensors")
    join(early)
    (member,) = join(late)
    wait_until(lambda: member.held.id == current.id)
    assert GlobalModel.load(tmp_path / late / "global.safetensors", FIRST.tensors).round == current.round


def test_the_acl_keeps_a_peer_to_its_own_name(join):
    (c,) = join("c")
    topic, (packet,) = packets("a", Letter(kind="presence", round=0, base=FIRST.id))
    c.post.connection.send(Message(topic, packet))
    name = "tmsrd_broker_refused_total", {"client": "federation", "reason": "Not authorized"}
    wait_until(lambda: health.REGISTRY.get_sample_value(*name))
    assert c.roster().online() == ["c"]
