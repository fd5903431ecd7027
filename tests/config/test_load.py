from ipaddress import ip_network
from pathlib import Path

import pytest
from pydantic import ValidationError

from tmsrd.config import load_config
from tmsrd.config.fields import Scope, Secret, Section
from tmsrd.errors import ConfigError
from tmsrd.network import Link

NODES = "interval: 5m\nnetwork:\n  nodes:\n"
BASE = NODES + "    ams: {group: west}\n    par: {group: west}\n    vie:\n"  # six lines
PLAIN = NODES + "    p1-a:\n    p1-b:\n    p2-a:\n"


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(tmp_path / "c.yaml", **options)

    return load


def test_the_network_is_built_as_written(load):
    network = load(
        BASE
        + """\
    peers: {group: east, at: vie, prefixes: [192.0.2.0/25, "2001:db8::/48"]}
  groups:
    east: {prefixes: [198.51.100.0/24]}
  transit: [core]
  self_traffic: no
  links:
    - {between: [ams, core], metric: 10, reverse_metric: 20, parallel: 2}
"""
    ).site.network
    assert (network.nodes, network.groups) == (("ams", "par", "vie", "peers"), ("west", "vie", "east"))
    assert (network.routers, network.self_traffic) == (("ams", "par", "vie", "core"), False)
    assert network.links == (Link("ams", "core", 10, 2), Link("core", "ams", 20, 2))
    assert network.prefixes == {
        "peers": (ip_network("192.0.2.0/25"), ip_network("2001:db8::/48")),
        "east": (ip_network("198.51.100.0/24"),),
    }


def test_names_stay_text(load):
    names = ("NO", "on", "010", "1.10", "1e3", "null", "12:30", "2026-03-04", "Zürich")
    network = load(NODES + "".join(f"    {name}:\n" for name in names) + "  links: [{between: [NO, 010]}]").site.network
    assert network.nodes == names
    assert network.links[0] == Link("NO", "010")


def test_a_quoted_merge_key_is_a_name(load):
    assert load(BASE + '    "<<": {}\n').site.network.nodes[-1] == "<<"


@pytest.mark.parametrize("password", ["#hunter2", "&hunter2"])
def test_a_password_that_yaml_reads_as_nothing_does_not_turn_encryption_off(load, password):
    device = "      - host: 127.0.0.1\n        user: me\n        auth_password: long-enough\n"
    with pytest.raises(ConfigError, match="privacy_password: has no value"):
        load(
            f"{BASE}collectors:\n  snmp:\n    devices:\n{device}        privacy_password: {password}\n"
            "        counters: [{interface: e1, edge_of: ams}]\n"
        )


SAME = {
    "byte-order mark": "\ufeff" + BASE,
    "CRLF": BASE.replace("\n", "\r\n"),
    "UTF-16": BASE.encode("utf-16"),
    "document marks": f"---\n{BASE}---\n",
    "anchor": NODES + "    ams: &w {group: west}\n    par: *w\n    vie:\n",
    "merge key": NODES + "    ams: &w {group: west}\n    par: {<<: *w, at: ams}\n    vie: {<<: *w, group: ~}\n",
    "empty sections": BASE + "collectors:\nestimator:\nplugins:\n",
    "JSON": '{"interval": 300, "network": {"nodes": {"ams": {"group": "west"}, "par": {"group": "west"}, "vie": {}}}}',
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_files_as_people_save_them_load_alike(load, text):
    site = load(text).site
    assert (site.interval_s, site.network.group_names) == (300, ("west", "west", "vie"))


@pytest.mark.parametrize(("text", "seconds"), [("30", 30), ("90s", 90), ("1h30m", 5400), ("1.1h", 3960), ("1d", 86400)])
def test_durations(load, text, seconds):
    assert load(BASE.replace("5m", text)).site.interval_s == seconds


def test_paths_start_beside_the_config(load, tmp_path, monkeypatch):
    config = load(BASE + "state_dir: state\nestimator: {model: m.safetensors}")
    assert (config.state_dir, config.estimator.model) == (tmp_path / "state", tmp_path / "m.safetensors")
    monkeypatch.setenv("STATE_DIRECTORY", "/srv/unit")
    assert load(BASE).state_dir == Path("/srv/unit")


def test_offline_commands_leave_out_the_components(load):
    assert load(BASE + "collectors: {not-installed: }", components=False).collectors == {}


def test_both_groupings(load):
    assert load(PLAIN + "  grouping: {by: pod}").site.network.group_names == ("p1", "p1", "p2")
    links = "  links: [{between: [p1-a, p2-a]}, {between: [p2-a, p1-b], metric: 100}]\n"
    assert load(PLAIN + links + "  grouping: {by: distance, scale: 2}").site.network.group_names == ("g1", "g2", "g1")


def link(text):
    return f"{BASE}  links:\n    - {{between: [ams, vie]}}\n    - {text}\n"


FAULTS = {
    "empty file": ("", "1: interval: is required. Add it."),
    "no mapping": ("- a\n", "1: must be a mapping"),
    "misspelt key": (BASE + "estimater: {}", "7: estimater: unknown key. Did you mean 'estimator'?"),
    "misspelt inner key": (BASE + "      grup: x", "7: network.nodes.vie.grup: unknown key. Did you mean 'group'?"),
    "key twice": (BASE + "    ams:\n", "7: network.nodes.ams: already given on line 4. Remove one"),
    "duration": (BASE.replace("5m", "5 minutes"), "1: interval: '5 minutes' is not a duration. Write it like 30s"),
    "zero interval": (BASE.replace("5m", "0"), "1: interval: must be greater than or equal to 1, not 0."),
    "part of a second": (BASE.replace("5m", "1.5s"), "1: interval: must be a whole number of seconds, not 1.5."),
    "choice": (BASE + "estimator:\n  device: gpu", "8: estimator.device: 'gpu' is not a choice. Choose 'auto', 'cpu'"),
    "no value": (BASE + "estimator:\n  use:", "8: estimator.use: has no value. Give it one"),
    "no file name": (BASE + "estimator: {model: [a]}", "7: estimator.model: must be a file name."),
    "no boolean": (BASE + "  self_traffic: maybe", "7: network.self_traffic: must be true or false."),
    "one node": (NODES + "    ams:\n", "3: network.nodes: must have at least 2 items, not 1."),
    "too many nodes": (
        NODES + "".join(f"    n{i}:\n" for i in range(4097)),
        "3: network.nodes: must have at most 4096",
    ),
    "star as a name": (BASE + '    "*":\n', "7: network.nodes.*: '*' cannot be a name."),
    "node named as a group": (
        BASE + "    west:\n",
        "4: network.nodes.ams.group: 'west' names both a node and a group.",
    ),
    "group in two spellings": (BASE + "      group: West", "7: network.nodes.vie.group: 'West' differs from the group"),
    "group with no node": (
        BASE + "  groups: {wset: }",
        "7: network.groups.wset: no node is in this group. Did you mean",
    ),
    "host bits": (BASE + "      prefixes: [10.0.0.1/8]", "7: network.nodes.vie.prefixes[0]: 10.0.0.1/8 has host bits"),
    "prefix with no list": (BASE + "      prefixes: 10.0.0.0/8", "7: network.nodes.vie.prefixes: must be a list"),
    "prefix with two owners": (
        BASE + "      prefixes: [10.0.0.0/8]\n  groups:\n    west: {prefixes: [10.0.0.0/8]}",
        "9: network.groups.west.prefixes[0]: 10.0.0.0/8 also belongs to 'vie'.",
    ),
    "unknown router": (link("between: [ams, pa]"), "9: network.links[1].between: the network has no router 'pa'. Did"),
    "link twice": (link("between: [vie, ams]"), "9: network.links[1].between: 'vie' and 'ams' are already linked."),
    "loop": (link("between: [ams, ams]"), "9: network.links[1].between: a link joins two different routers."),
    "three ends": (link("between: [ams, par, vie]"), "9: network.links[1].between: must have at most 2 items, not 3."),
    "metric": (link("{between: [ams, par], metric: low}"), "9: network.links[1].metric: must be a number, like"),
    "parallel": (link("{between: [ams, par], parallel: 1.5}"), "9: network.links[1].parallel: must be a whole number"),
    "grouping beside groups": (BASE + "  grouping: {by: pod}", "4: network.nodes.ams.group: `grouping` forms the"),
    "distance with no links": (PLAIN + "  grouping: {by: distance}", "7: network.grouping: no path leads from 'p1-a'"),
    "scale for pods": (PLAIN + "  grouping: {by: pod, scale: 2}", "7: network.grouping.scale: has no effect"),
    "pattern with no group": (PLAIN + "  grouping: {by: pod, pattern: p}", "7: network.grouping.pattern: must capture"),
    "unknown collector": (BASE + "collectors:\n  smnp:", "8: collectors.smnp: not among the installed collectors. Did"),
    "tab": (BASE + "\tx: 1", "7: not valid YAML: "),
    "open quote": (BASE + "name: 'a\n\n", "9: not valid YAML: found unexpected end of stream (while scanning a quoted"),
    "two documents": (BASE + "---\n" + BASE, "Remove the `---` between them."),
    "deep nesting": ("a: " + "[" * 100, "nested more than 32 levels deep."),
    "aliases of aliases": (
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
        "18: a17[1]: the config has over 1,000,000 values",
    ),
    "a huge file": (BASE + "#" * 2**24, "over 16 MB. Move long lists of prefixes into a `prefix_file`."),
    "Latin-1": (BASE.replace("vie", "Zürich").encode("latin-1"), "Save the file as UTF-8."),
}


@pytest.mark.parametrize(("text", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_gives_its_file_line_and_key(load, tmp_path, text, message):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert str(caught.value).startswith(f"{tmp_path}/c.yaml:{message if message[0].isdigit() else ''}")
    assert message in str(caught.value)


def test_many_faults_are_cut_short(load):
    with pytest.raises(ConfigError) as caught:
        load(NODES + "".join(f"    n{index}: west\n" for index in range(25)))
    assert str(caught.value).splitlines()[10:] == ["... and 15 more."]


@pytest.mark.parametrize("password", ["*hunter2", "!hunter2", "!secret hunter2", "@hunter2", "'hunter2", "[hunter2]"])
def test_an_unquoted_password_is_refused_and_not_shown(load, password):
    with pytest.raises(ConfigError) as caught:
        load(f"{BASE}collectors:\n  snmp:\n    devices:\n      - host: 127.0.0.1\n        community: {password}\n")
    assert "hunter2" not in str(caught.value)


class Login(Section):
    password: Secret


@pytest.mark.parametrize("source", ["hunter2", {"env": "TEST_PASSWORD"}, {"file": "password"}])
def test_a_secret_comes_from_text_the_environment_or_a_file(tmp_path, monkeypatch, source):
    monkeypatch.setenv("TEST_PASSWORD", "hunter2")
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfhunter2\r\n")
    login = Login.model_validate({"password": source}, context=Scope(tmp_path))
    assert login.password.get_secret_value() == "hunter2"
    assert "hunter2" not in repr(login)


def test_under_systemd_a_secret_comes_from_the_units_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    (tmp_path / "secrets_snmp").write_text("hunter2")
    login = Login.model_validate({"password": {"file": "secrets/snmp"}}, context=Scope(tmp_path / "etc"))
    assert login.password.get_secret_value() == "hunter2"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"env": "TEST_UNSET"}, "is not set"),
        ({"file": "none"}, "No such file"),
        ({"file": "/dev/zero"}, "over 100,000 characters"),
        ({"vault": "a"}, "a secret is text"),
    ],
)
def test_a_secret_that_cannot_be_had(tmp_path, source, message):
    with pytest.raises(ValidationError, match=message):
        Login.model_validate({"password": source}, context=Scope(tmp_path))
