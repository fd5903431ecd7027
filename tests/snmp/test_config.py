"""Faults in `collectors.snmp` get one message, with their line and key."""

import pytest

from tmsrd.components import EdgePort
from tmsrd.config import load_config
from tmsrd.errors import ConfigError

HEAD = """\
interval: 5m
network:
  nodes: {ams: {group: west}, par: {group: west}, vie: {group: east}}
  links: [{between: [ams, vie]}]
collectors:
  snmp:
    devices:
"""
EDGE = "{interface: e0, edge_of: ams}"


def device(settings="community: hush-hush", counters=EDGE, host="r1.example.net"):
    return f"      - {{host: '{host}', {settings}, counters: [{counters}]}}\n"


def load(tmp_path, devices):
    (tmp_path / "tmsrd.yaml").write_text(HEAD + devices)
    return load_config(tmp_path / "tmsrd.yaml").collectors["snmp"]


LINK = "{interface: ae0, link: [ams, vie]}"
FAULTS = {
    "no credentials": (device("port: 161"), "devices[0]: needs a `community`"),
    "a port in the host": (device(host="r1:161"), "host: must be a host name or an IP address alone"),
    "an unknown version": (device("community: c, version: 4"), "version: '4' is not a choice"),
    "a community with a user": (device("community: c, user: u"), "community: is not used by SNMP version 3"),
    "a password with a community": (device("community: c, auth_password: hush-hush"), "is for SNMP version 3"),
    "no password": (device("user: u"), "auth_password: is required"),
    "a short password": (device("user: u, auth_password: hush"), "auth_password: must have at least 8"),
    "a cipher with no password": (device("user: u, auth_password: hush-hush, privacy: aes256"), "privacy_password:"),
    "no counter": (device(counters="{edge_of: ams}"), "counters[0]: names no counter"),
    "no role": (device(counters="{interface: e0}"), "must say what it counts"),
    "two roles": (device(counters="{interface: e0, edge_of: ams, link: [ams, vie]}"), "exactly one of"),
    "src alone": (device(counters="{lsp: x, src: west}"), "must say what it counts"),
    "two kinds": (device(counters="{lsp: x, tunnel: y, src: west, dst: east}"), "lsp: has no effect with `tunnel`"),
    "a direction on an edge": (device(counters="{interface: e, edge_of: ams, direction: in}"), "direction: has no"),
    "an LSP as an edge": (device(counters="{lsp: x, edge_of: ams}"), "edge_of: is for interfaces"),
    "one interface's refresh": (device(counters="{interface: e, edge_of: ams, refresh: 1m}"), "up to the device"),
    "an OID by name": (device(counters="{oid: ifInOctets.1, src: ams, dst: vie}"), "is not an OID"),
    "an unknown node": (device(counters="{interface: e0, edge_of: amz}"), "Did you mean 'ams'?"),
    "an unknown group": (device(counters="{lsp: x, src: west, dst: est}"), "Did you mean"),
    "an unknown link": (device(counters="{interface: e0, link: [ams, par]}"), "'ams' and 'par' are not linked"),
    "an uplink with self traffic": (device(counters="{interface: e0, uplink_of: ams}"), "`self_traffic: false`"),
    "one total in two ways": (device(counters=f"{EDGE}, {{lsp: x, src: ams, dst: '*'}}"), "would be added"),
    "a device twice": (device() * 2, "devices[1].host: is also devices[0]"),
    "a link's end twice": (device(counters=LINK) + device(counters=LINK, host="::1"), "own router first: [vie, ams]"),
}


@pytest.mark.parametrize(("devices", "message"), FAULTS.values(), ids=FAULTS)
def test_faults(tmp_path, devices, message):
    with pytest.raises(ConfigError) as error:
        load(tmp_path, devices)
    last_line = (HEAD + devices).count("\n")
    assert str(error.value).startswith(f"{tmp_path}/tmsrd.yaml:{last_line}: collectors.snmp.devices[")
    assert message in str(error.value)
    assert "hush" not in str(error.value).removeprefix(str(tmp_path))


def test_only_slow_counters_make_an_interval_wait_long(tmp_path):
    assert load(tmp_path, device()).delay_s == pytest.approx(15, abs=0.1)
    assert load(tmp_path, device(counters="{lsp: to-east, src: west, dst: east}")).delay_s == pytest.approx(
        345, abs=0.1
    )


def test_edge_ports_tell_names_from_patterns(tmp_path):
    counters = f"{{interface: [e0, 'xe-*'], edge_of: ams}}, {{description: IX, edge_of: par}}, {LINK}"
    ports = [("ams", "e0", False), ("ams", "xe-*", True), ("par", "IX", True)]
    expected = [EdgePort(node, "r1.example.net", name, is_pattern) for node, name, is_pattern in ports]
    assert load(tmp_path, device(counters=counters)).edge_ports() == expected
