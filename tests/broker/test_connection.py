import signal
from queue import SimpleQueue

import pytest
from brokers import PATIENCE_S, Mosquitto, topics_until, wait_until

from tmsrd import health
from tmsrd.broker.config import BrokerSection
from tmsrd.broker.connection import Connection
from tmsrd.broker.messages import HUNG_UP, TOO_LARGE, Message, Presence
from tmsrd.broker.session import connect
from tmsrd.demo.subscriber import subscription
from tmsrd.errors import TmsrdError


def refused_so_far(reason):
    return health.REGISTRY.get_sample_value("tmsrd_broker_refused_total", {"client": "plugin", "reason": reason}) or 0


REFUSALS = {
    "an ACL": ("auto", "", "secret", "Not authorized"),
    "an announced limit": ("auto", "max_packet_size 9000", "big", TOO_LARGE),
    "a limit on 3.1.1": ("3.1.1", "max_packet_size 9000", "big", HUNG_UP),
    "a limit that is not announced": ("auto", "message_size_limit 9000", "big", HUNG_UP),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refused_message_is_reported_and_blocks_nothing(case, program, tmp_path):
    version, settings, topic, reason = REFUSALS[case]
    before, bad = refused_so_far(reason), Message(f"tmsrd/{topic}", bytes(20_000))
    with (
        Mosquitto(program, tmp_path, settings=settings, acl="topic tmsrd/#\ntopic deny tmsrd/secret\n") as broker,
        subscription(broker.port) as messages,
        Connection(BrokerSection(**broker.section(), version=version), "plugin", "test") as connection,
    ):
        for message in Message("tmsrd/1", b"."), bad, Message("tmsrd/2", b"."), Message("tmsrd/3", b"."):
            connection.send(message)
        assert [(refusal.message, refusal.reason) for refusal in connection.flush(PATIENCE_S)] == [(bad, reason)]
        assert list(dict.fromkeys(each.topic[-1] for each in topics_until(messages, "3"))) == ["1", "2", "3"]
    assert refused_so_far(reason) == before + 1


def test_after_a_crash_of_the_broker_it_subscribes_again_and_resends_in_order(program, tmp_path):
    got, numbers = SimpleQueue(), [str(number) for number in range(40)]
    with (
        Mosquitto(program, tmp_path) as broker,
        Connection(BrokerSection(**broker.section()), "plugin", "a", subscriptions=["n/#"], on_message=got.put) as one,
    ):
        one.flush()
        broker.process.send_signal(signal.SIGSTOP)
        for number in numbers[:10]:
            one.send(Message(f"n/{number}", b"."))
        broker.kill()
        wait_until(lambda: "cannot connect" in one.trouble)
        with pytest.raises(TmsrdError, match="cannot connect"):
            one.send(Message("n/given up", b"."), timeout_s=0)
        broker.start()
        for number in numbers[10:]:
            one.send(Message(f"n/{number}", b"."))
        assert one.flush(PATIENCE_S) == []
        assert [message.topic[2:] for message in topics_until(got, "39")] == numbers


def test_presence_is_online_and_then_offline_by_goodbye_or_by_will(program, tmp_path):
    with Mosquitto(program, tmp_path) as broker, subscription(broker.port) as messages:
        section = BrokerSection(**broker.section())
        with Connection(section, "plugin", "a", presence=Presence("tmsrd/a")) as connection:
            connection.flush()
        connect(section, "b", Message("tmsrd/b", b"gone")).close(leave_will=True)
        assert [message.payload for message in topics_until(messages, "b")] == [b"online", b"offline", b"gone"]
