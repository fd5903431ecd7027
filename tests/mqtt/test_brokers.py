import ipaddress
import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from threading import Event

import numpy as np
import pytest
from brokers import PATIENCE_S, mosquitto, topics_until, wait_until
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from made_up_estimates import estimate_of, site_of

from tmsrd.config import load_config
from tmsrd.demo.broker import embedded_broker
from tmsrd.demo.ports import free_port
from tmsrd.demo.subscriber import Assembler, subscription
from tmsrd.errors import ConfigError, TmsrdError
from tmsrd.plugins.mqtt import MqttPlugin
from tmsrd.plugins.mqtt.connection import Connection

NODES = [f"n{index}" for index in range(60)]
SITE = site_of(NODES, NODES, name="a/b")
ESTIMATE = estimate_of(SITE)
PASSWORD = "correct horse"


@contextmanager
def started(url, **settings):
    plugin = MqttPlugin(MqttPlugin.Config(url=url, max_part_bytes=8000, **settings), SITE)
    plugin.start()
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(plugin.publish, ESTIMATE), plugin, thread
        finally:
            plugin.stop()


@pytest.mark.parametrize("broker", ["mosquitto", "amqtt"])
def test_an_estimate_reaches_a_subscriber_between_online_and_offline(broker, program, tmp_path):
    port = free_port()
    with mosquitto(program, tmp_path, port) if broker == "mosquitto" else embedded_broker(port):
        with subscription(port) as messages, started(f"mqtt://127.0.0.1:{port}") as (publishing, *_):
            publishing.result(PATIENCE_S)
            online, *parts = topics_until(messages, "summary")
        with subscription(port) as messages:
            retained = {message.topic: message.payload for message in (messages.get(timeout=60) for _ in range(2))}
    assert (online.topic, online.payload) == ("tmsrd/a%2Fb/status", b"online")
    assert {part.qos for part in parts} == {1}
    *_, received = map(Assembler(NODES, NODES).add, parts)
    np.testing.assert_array_equal(received.tm.astype(np.float32), ESTIMATE.tm)
    assert retained == {"tmsrd/a%2Fb/status": b"offline", "tmsrd/a%2Fb/summary": parts[-1].payload}


def test_publishing_waits_for_a_broker_that_is_down_or_dies_unanswering(program, tmp_path, caplog):
    port = free_port()
    with started(f"mqtt://127.0.0.1:{port}") as (publishing, plugin, thread):
        wait_until(lambda: "cannot connect" in caplog.text)
        assert not publishing.done()
        with mosquitto(program, tmp_path, port) as broker:
            publishing.result(PATIENCE_S)
            broker.send_signal(signal.SIGSTOP)
            publishing = thread.submit(plugin.publish, estimate_of(SITE, 60))
            with pytest.raises(TimeoutError):
                publishing.result(0.5)
        with mosquitto(program, tmp_path, port), subscription(port) as messages:
            publishing.result(PATIENCE_S)
            assert json.loads(topics_until(messages, "summary")[-1].payload)["start"] == 60
    assert "the connection was lost" in caplog.text


def test_after_a_reconnection_no_message_overtakes_those_that_are_sent_again(program, tmp_path, caplog):
    port = free_port()
    with mosquitto(program, tmp_path, port) as broker:
        connection = Connection(MqttPlugin.Config(url=f"mqtt://127.0.0.1:{port}"), None, "test", "tmsrd/a/status")
        connection.flush()
        broker.send_signal(signal.SIGSTOP)
        connection.send("tmsrd/a/matrix", b"")
    wait_until(lambda: "the connection was lost" in caplog.text)
    listening, on_connect = Event(), connection._client.on_connect

    def slow_to_resend(*arguments):
        listening.wait(PATIENCE_S)
        on_connect(*arguments)
        time.sleep(0.5)

    connection._client.on_connect = slow_to_resend
    with mosquitto(program, tmp_path, port), subscription(port) as messages, closing(connection):
        listening.set()
        connection.send("tmsrd/a/summary", b"")
        topics = [message.topic.removeprefix("tmsrd/a/") for message in topics_until(messages, "summary")]
    assert topics == ["status", "matrix", "summary"]


def test_stopping_ends_a_publish_that_waits():
    with started(f"mqtt://127.0.0.1:{free_port()}") as (publishing, *_):
        pass
    with pytest.raises(TmsrdError, match="stopped before"):
        publishing.result()


def write_certificate(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test broker")
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


LOGINS = {
    "right": ("mqtts://127.0.0.1", True, PASSWORD, None),
    "wrong password": ("mqtts://127.0.0.1", True, "wrong horse", "refused the connection: Not authorized"),
    "unknown authority": ("mqtts://127.0.0.1", False, PASSWORD, "certificate is not trusted"),
    "another host's certificate": ("mqtts://localhost", True, PASSWORD, "Hostname mismatch"),
    "no TLS on a TLS port": ("mqtt://127.0.0.1", False, PASSWORD, "needs mqtts://"),
}


@pytest.mark.parametrize("case", LOGINS)
def test_tls_and_passwords(case, program, tmp_path, caplog):
    url, trusted, password, complaint = LOGINS[case]
    port = free_port()
    write_certificate(tmp_path)
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", tmp_path / "passwords", "noc", PASSWORD], check=True)
    secure = f"certfile {tmp_path}/cert.pem\nkeyfile {tmp_path}/key.pem\npassword_file {tmp_path}/passwords"
    settings = {"username": "noc", "password": password, "ca_file": tmp_path / "cert.pem" if trusted else None}
    with mosquitto(program, tmp_path, port, secure), started(f"{url}:{port}", **settings) as (publishing, *_):
        wait_until(lambda: complaint in caplog.text if complaint else publishing.done())
    assert (publishing.exception() is None) == (complaint is None)
    assert "horse" not in caplog.text


BAD_SECTIONS = {
    "no scheme": ("{url: broker.example.net}", r"url: must be mqtts://HOST"),
    "other scheme": ("{url: 'https://broker.example.net'}", r"url: must be mqtts://HOST"),
    "bad port": ("{url: 'mqtt://broker.example.net:99999'}", r"url: must be mqtts://HOST"),
    "bad host": ("{url: 'mqtt://broker..net'}", r"url: must be mqtts://HOST"),
    "password in the URL": ("{url: 'mqtt://noc:horse@broker.example.net'}", "Give them as `username`"),
    "password alone": ("{url: 'mqtt://broker.example.net', password: horse}", "password: needs a `username`"),
    "CA without TLS": ("{url: 'mqtt://broker.example.net', ca_file: ca.pem}", "ca_file: has no effect"),
    "CA missing": ("{url: 'mqtts://broker.example.net', ca_file: ca.pem}", "ca_file: .*No such file"),
    "CA not PEM": ("{url: 'mqtts://broker.example.net', ca_file: tmsrd.yaml}", "ca_file: .*no certificate"),
    "tiny parts": ("{url: 'mqtt://broker.example.net', max_part_bytes: 10}", "8000, not 10"),
}


@pytest.mark.parametrize("case", BAD_SECTIONS)
def test_a_bad_section_is_explained(case, tmp_path):
    section, message = BAD_SECTIONS[case]
    path = tmp_path / "tmsrd.yaml"
    path.write_text(f"interval: 5m\nnetwork: {{nodes: {{a: , b: }}}}\nplugins:\n  mqtt: {section}\n")
    with pytest.raises(ConfigError, match=rf"tmsrd.yaml:4: plugins.mqtt.*{message}") as caught:
        load_config(path)
    assert "horse" not in str(caught.value)
