"""TLS, logins and versions, against Mosquitto."""

import re
from queue import SimpleQueue

import pytest
from brokers import PATIENCE_S, Mosquitto, write_certificate

from tmsrd.broker.config import BrokerSection
from tmsrd.broker.connection import Connection
from tmsrd.broker.messages import Message, Presence
from tmsrd.broker.probe import probe
from tmsrd.demo.ports import free_port
from tmsrd.errors import TmsrdError


@pytest.fixture(scope="module")
def sections(program, tmp_path_factory):
    folder, acl = tmp_path_factory.mktemp("brokers"), "user noc\ntopic ours/#\n"
    write_certificate(folder, "stranger")
    with (
        Mosquitto(program, folder, tls=True, passwords={"noc": "correct horse"}, acl=acl) as by_password,
        Mosquitto(program, folder, client_certificates=True, acl=acl) as by_certificate,
        Mosquitto(program, folder, settings="max_packet_size 9000") as plain,
    ):
        yield {
            "password": by_password.section("noc"),
            "certificate": by_certificate.section("noc"),
            "plain": plain.section(),
            "stranger": by_certificate.section()
            | {"cert_file": folder / "stranger.pem", "key_file": folder / "stranger.key"},
            "nothing": {"url": f"mqtt://127.0.0.1:{free_port()}"},
        }


CASES = {
    "password": ("password", {}, "^connected with MQTT 5, over TLS.$"),
    "password on 3.1.1": ("password", {"version": "3.1.1"}, "^connected with MQTT 3.1.1, .* does not say"),
    "certificate": ("certificate", {}, "^connected with MQTT 5"),
    "certificate on 3.1.1": ("certificate", {"version": "3.1.1"}, "^connected with MQTT 3.1.1"),
    "a limit": ("plain", {}, "^connected .* without TLS. It takes messages of up to 9000 bytes"),
    "wrong password": ("password", {"password": "wrong horse"}, "refused the connection: Not authorized. Check `user"),
    "wrong password on 3.1.1": ("password", {"password": "wrong horse", "version": "3.1.1"}, "Not authorized"),
    "unknown authority": ("password", {"ca_file": None}, "certificate is not trusted"),
    "another host's certificate": ("password", {"url": "mqtts://localhost"}, "Hostname mismatch"),
    "no TLS on a TLS port": ("password", {"url": "mqtt://127.0.0.1", "ca_file": None}, "needs mqtts://"),
    "TLS on a plain port": ("plain", {"url": "mqtts://127.0.0.1"}, "Check that this port speaks TLS"),
    "no certificate": ("certificate", {"cert_file": None, "key_file": None}, "`cert_file`"),
    "a stranger's certificate": ("stranger", {}, "`cert_file`"),
    "no broker": ("nothing", {}, "cannot connect: Connection refused"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_probe_says_what_works_or_what_is_wrong(case, sections):
    name, changes, expected = CASES[case]
    keys = sections[name] | changes
    if "url" in changes:
        keys["url"] += ":" + sections[name]["url"].rpartition(":")[2]
    try:
        said = probe(BrokerSection(**keys), "test", write="ours/probe", read=["ours/#"])
    except TmsrdError as error:
        said = str(error)
    assert re.search(expected, said), said
    assert "horse" not in said


def test_a_probe_finds_an_acl_and_leaves_a_running_client_alone(sections):
    section, got = BrokerSection(**sections["password"], client_id="same"), SimpleQueue()
    presence = Presence("ours/status")
    with Connection(section, "plugin", "", presence=presence, subscriptions=["ours/#"], on_message=got.put) as running:
        running.flush()
        with pytest.raises(TmsrdError, match=r"refused a message to theirs/probe: Not authorized. Check its ACL"):
            probe(section, "", write="theirs/probe")
        running.send(Message("ours/end", b"end"))
        assert [got.get(timeout=PATIENCE_S).payload for _ in range(2)] == [b"online", b"end"]
