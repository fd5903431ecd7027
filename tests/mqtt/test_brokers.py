"""The plugin against real brokers."""

import json
import re
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from brokers import PATIENCE_S, Mosquitto, mosquitto, topics_until, wait_until
from made_up_estimates import estimate_of, site_of

from tmsrd import health
from tmsrd.components import Gap
from tmsrd.demo.broker import embedded_broker
from tmsrd.demo.ports import free_port
from tmsrd.demo.subscriber import Assembler, subscription
from tmsrd.errors import TmsrdError
from tmsrd.plugins.mqtt import MqttPlugin, delivery

NODES = [f"n{index}" for index in range(60)]
SITE = site_of(NODES, NODES, name="a/b")
ESTIMATE = estimate_of(SITE)
ALL = "topic tmsrd/#\n"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(delivery, "PAUSES_S", (0.01, 0.01))


@contextmanager
def started(url, site=SITE, **settings):
    plugin = MqttPlugin(MqttPlugin.Config(url=url, **{"max_part_bytes": 8000} | settings), site)
    plugin.start()
    with ThreadPoolExecutor(1) as thread:
        try:
            yield plugin, thread
        finally:
            plugin.stop()


def matrix_in(messages):
    *_, received = map(Assembler(NODES, NODES).add, messages)
    return received.tm.astype(np.float32)


def may_write(plugin):
    with suppress(TmsrdError):
        return plugin.probe()


def flags(broker):
    labels = [sample.labels for sample in health.own()[-1].samples]
    return " ".join(each["message"] for each in labels if each["subject"].endswith(f":{broker.port}"))


def refused_so_far():
    labels = {"client": "plugin", "reason": "Not authorized"}
    return health.REGISTRY.get_sample_value("tmsrd_broker_refused_total", labels) or 0


@pytest.mark.parametrize("broker", ["mosquitto", "amqtt"])
def test_an_estimate_reaches_a_subscriber_between_online_and_offline(broker, program, tmp_path):
    port = free_port()
    with mosquitto(program, tmp_path, port) if broker == "mosquitto" else embedded_broker(port):
        with subscription(port) as messages, started(f"mqtt://127.0.0.1:{port}") as (plugin, _):
            plugin.publish(ESTIMATE)
            online, *parts = topics_until(messages, "summary")
            assert ("MQTT 5" if broker == "mosquitto" else "MQTT 3.1.1") in plugin.probe().findings[0].text
        with subscription(port) as messages:
            retained = {message.topic: message.payload for message in (messages.get(timeout=60) for _ in range(2))}
    assert (online.topic, online.payload) == ("tmsrd/a%2Fb/status", b"online")
    assert {part.qos for part in parts} == {1}
    np.testing.assert_array_equal(matrix_in(parts), ESTIMATE.tm)
    assert retained == {"tmsrd/a%2Fb/status": b"offline", "tmsrd/a%2Fb/summary": parts[-1].payload}


def test_publishing_waits_for_a_broker_that_is_down_or_dies_unanswering(program, tmp_path, caplog):
    broker = Mosquitto(program, tmp_path)
    with started(broker.url) as (plugin, thread):
        publishing = thread.submit(plugin.publish, ESTIMATE)
        wait_until(lambda: "cannot connect" in flags(broker))
        assert plugin.is_waiting()
        assert not publishing.done()
        with broker:
            publishing.result(PATIENCE_S)
            assert "cannot connect" not in flags(broker)
            broker.process.send_signal(signal.SIGSTOP)
            publishing = thread.submit(plugin.publish, estimate_of(SITE, 60))
            with pytest.raises(TimeoutError):
                publishing.result(0.5)
        with broker, subscription(broker.port) as messages:
            publishing.result(PATIENCE_S)
            assert json.loads(topics_until(messages, "summary")[-1].payload)["start"] == 60
    assert "the connection was lost" in caplog.text


def test_stopping_ends_a_publish_that_waits():
    with started(f"mqtt://127.0.0.1:{free_port()}") as (plugin, thread):
        publishing = thread.submit(plugin.publish, ESTIMATE)
    with pytest.raises(TmsrdError, match="stopped before"):
        publishing.result()


@pytest.mark.parametrize(("version", "said"), [("5", "takes at most"), ("3.1.1", "would not take")])
def test_parts_are_cut_to_the_limit_of_the_broker(version, said, program, tmp_path, caplog):
    with (
        Mosquitto(program, tmp_path, settings="max_packet_size 30000") as broker,
        subscription(broker.port) as messages,
        started(broker.url, version=version, max_part_bytes=70_000) as (plugin, _),
    ):
        plugin.publish(ESTIMATE)
        np.testing.assert_array_equal(matrix_in(topics_until(messages, "summary")), ESTIMATE.tm)
    assert said in caplog.text


def test_a_limit_that_no_part_fits_leaves_the_summary(program, tmp_path):
    with (
        Mosquitto(program, tmp_path, settings="max_packet_size 1000") as broker,
        subscription(broker.port) as messages,
        started(broker.url) as (plugin, _),
    ):
        plugin.publish(ESTIMATE)
        assert [message.topic[12:] for message in topics_until(messages, "summary")] == ["status", "summary"]
        assert "Packet too large" in flags(broker)


def test_while_everything_is_refused_the_estimate_is_left_to_wait(program, tmp_path):
    with (
        Mosquitto(program, tmp_path, acl="topic read tmsrd/#\n") as broker,
        subscription(broker.port) as messages,
        started(broker.url) as (plugin, _),
    ):
        for publish, what in [(plugin.publish, ESTIMATE), (plugin.publish_gap, Gap(0, 60, 60, "lost"))] * 2:
            with pytest.raises(TmsrdError, match=r"Not authorized.*wait in the store"):
                publish(what)
        broker.set_acl(ALL)
        wait_until(lambda: may_write(plugin))
        plugin.publish(ESTIMATE)
        np.testing.assert_array_equal(matrix_in(topics_until(messages, "summary")), ESTIMATE.tm)
        assert "Not authorized" not in flags(broker)


def test_the_probe_finds_an_acl_that_would_refuse_only_the_matrix(program, tmp_path):
    with Mosquitto(program, tmp_path, acl="topic tmsrd/+/+\n") as broker:
        assert not may_write(MqttPlugin(MqttPlugin.Config(url=broker.url), SITE))


def test_a_refusal_that_passes_loses_nothing(program, tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "PAUSES_S", (0.1,) * 10 * PATIENCE_S)
    with (
        Mosquitto(program, tmp_path, acl=ALL + "topic deny tmsrd/+/matrix/2\n") as broker,
        subscription(broker.port) as messages,
        started(broker.url) as (plugin, thread),
    ):
        before, publishing = refused_so_far(), thread.submit(plugin.publish, ESTIMATE)
        wait_until(lambda: refused_so_far() > before)
        broker.set_acl(ALL)
        publishing.result(PATIENCE_S)
        np.testing.assert_array_equal(matrix_in(topics_until(messages, "summary")), ESTIMATE.tm)


def test_topics_that_stay_refused_are_reported_once_and_hold_up_nothing(program, tmp_path, caplog):
    acl, site = ALL + "topic deny tmsrd/+/coarse\ntopic deny tmsrd/+/missing\n", site_of()
    with (
        Mosquitto(program, tmp_path, acl=acl) as broker,
        subscription(broker.port) as messages,
        started(broker.url, site) as (plugin, _),
    ):
        plugin.publish(estimate_of(site, 0))
        plugin.publish_gap(Gap(60, 120, 60, "no_readings"))
        before = refused_so_far()
        plugin.publish(estimate_of(site, 120))
        assert refused_so_far() == before + 1
        assert "refused tmsrd/core/coarse: Not authorized" in flags(broker)
        taken = [message for _ in range(2) for message in topics_until(messages, "summary")]
    starts = [json.loads(message.payload)["start"] for message in taken if "status" not in message.topic]
    assert starts == [0, 0, 120, 120]
    assert caplog.text.count("refused tmsrd/core/coarse") == 1


def test_the_consumers_in_the_docs_run(program, tmp_path):
    page, site = (Path(__file__).parents[2] / "docs" / "topics.md").read_text(), site_of()
    with Mosquitto(program, tmp_path) as broker, started(broker.url, site) as (plugin, _):
        page = page.replace("broker.example.net", "127.0.0.1").replace("1883", str(broker.port))
        (script,) = re.findall(r"```python\n(import json.*?)```", page, re.DOTALL)
        with (
            (printed := tmp_path / "printed").open("w") as out,
            subprocess.Popen([sys.executable, "-c", script], stdout=out) as consumer,
        ):
            try:
                wait_until(lambda: plugin.publish(estimate_of(site, 0)) or printed.read_text())
                for start in 0, 60:
                    plugin.publish(estimate_of(site, start))
                wait_until(lambda: "00:01:00Z vie vie" in printed.read_text())
            finally:
                consumer.kill()
        _, *arguments = shlex.split(re.search("^mosquitto_sub .*", page, re.MULTILINE)[0])
        summary = subprocess.check_output([program("mosquitto_sub"), *arguments, "-C", "1"], timeout=PATIENCE_S)
    assert json.loads(summary)["start"] == 60
    rates = np.array([line.split()[-1] for line in printed.read_text().splitlines()], np.float32)
    np.testing.assert_array_equal(rates, np.ravel([estimate_of(site, start).tm for start in (0, 60)]))
