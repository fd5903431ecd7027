"""The `flow` section, what flows are mapped by, and what `tmsrd check` says of them."""

import pickle
import subprocess
import sys

import pytest
from click.testing import CliRunner
from flow_datagrams import flow
from flow_rig import NETWORK, ONE, TWO, A, C, Rig, write_config

from tmsrd.cli import main
from tmsrd.config import load_config
from tmsrd.errors import ConfigError

AT_A = {"address": ONE, "covers": "a"}
NODES = NETWORK["nodes"]


@pytest.mark.parametrize(
    ("section", "network", "message"),
    [
        ({"listen": ["2055"]}, {}, r"listen\[0\]: '2055' is not an address and a port"),
        ({"listen": ["::1:2055"]}, {}, "not an address and a port"),
        ({"listen": ["127.0.0.1:1", "127.0.0.1:1"]}, {}, r"listen\[1\].* twice"),
        ({"exporters": []}, {}, "exporters"),
        ({"exporters": [AT_A | {"address": "r1.example.net"}]}, {}, "not an IP address"),
        ({"exporters": [AT_A | {"covers": "wets"}]}, {}, "Did you mean 'west'"),
        ({"exporters": [AT_A | {"sampling_rate": 0}]}, {}, "sampling_rate: must be greater than or equal to 1"),
        ({"exporters": [AT_A, AT_A]}, {}, r"exporters\[1\].address: .*already covers 'a'"),
        ({"exporters": [AT_A, AT_A | {"covers": "b"}]}, {}, "Give each entry `edge_interfaces`"),
        ({"exporters": [AT_A, AT_A | {"address": TWO, "sees": "between_groups"}]}, {}, "the same `sees`"),
        ({}, {"nodes": {"a": {}, "b": {}}, "groups": {}}, "no traffic could be mapped"),
        ({}, {"nodes": NODES | {"f": {"next_hops": ["192.0.2.55"]}}}, r"f.next_hops\[0\]: .* also belongs to 'e'"),
        ({}, {"nodes": NODES | {"f": {"asns": [64502]}}}, r"east.asns\[0\]: 64502 also belongs to 'f'"),
        ({}, {"prefix_file": "absent"}, "cannot read the prefix_file"),
    ],
)
def test_bad_configs(tmp_path, section, network, message):
    with pytest.raises(ConfigError, match=message):
        load_config(write_config(tmp_path, {"flow": {"exporters": [AT_A]} | section}, **network))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("10.1.1.0/24 e", "also belongs to 'a'"),
        ("10.9.0.1/16 e", "host bits set"),
        ("10.9.0.0/33 e", "not a prefix"),
        ("10/8 e", "not a prefix"),
        ("e,10.9.0.0/16", "not a prefix"),
        ("10.9.0.0/16,,e", "has no owner"),
        ("10.9.0.0/16", "has no owner"),
        ("10.9.0.0/16 wets", "Did you mean 'west'"),
        ("10.9.0.0/16 *", "no node or group"),
    ],
)
def test_bad_prefix_files(tmp_path, line, message):
    (tmp_path / "table").write_text(f"# from the route server\n{line}\n")
    with pytest.raises(ConfigError, match=f"table:2: .*{message}"):
        Rig(tmp_path, prefix_file="table")


def test_prefix_files(tmp_path):
    (tmp_path / "table").write_text("\ufeff0.0.0.0/0 e\r\n\n198.51.100.0/24, b  # a customer\n2001:db8:b::/48\tb\n")
    (tmp_path / "own").write_text("198.51.100.7\n")
    rig = Rig(tmp_path, prefix_file="table", nodes=NODES | {"d": NODES["d"] | {"prefix_file": "own"}})
    ends = ("203.0.113.1", 1), ("198.51.100.1", 2), ("198.51.100.7", 4), (C, 8)
    rig.export(*(flow(A, dst, octets) for dst, octets in ends), flow("2001:db8:a::1", "2001:db8:b::1", 16))
    assert rig.result()[0] == {"a>e": 1, "a>b": 18, "a>d": 4, "a>c": 8}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("Customers, 2026\nprefix,node\n198.51.100.0/24,b\n", id="a title and a header"),
        pytest.param("198.51.100.0/24;b;a remark\n;;\n", id="semicolons, a third column and an empty row"),
        pytest.param('"198.51.100.0/24","b",\n"",""\n', id="quotes"),
        pytest.param("198.51.100.0/24 B\n# 10.1.1.0/24 e\n", id="capitals"),
    ],
)
def test_prefix_files_from_spreadsheets(tmp_path, text):
    (tmp_path / "table").write_text(text)
    rig = Rig(tmp_path, prefix_file="table")
    rig.export(flow(A, "198.51.100.1", 2))
    assert rig.result()[0] == {"a>b": 2}


@pytest.mark.parametrize("text", ["", "prefix,node\n"])
def test_an_empty_prefix_file_is_refused(tmp_path, text):
    (tmp_path / "table").write_text(text)
    with pytest.raises(ConfigError, match="has no prefixes"):
        Rig(tmp_path, prefix_file="table")


def device(host, *interfaces, node="a"):
    return {"host": host, "community": "x", "counters": [{"interface": list(interfaces), "edge_of": node}]}


GAPS = {
    "a second router": ([device(ONE, "xe-0"), device(TWO, "xe-7")], {}, f"Not covered: xe-7 on {TWO}"),
    "more ports than indexes": ([device("r1.example.net", "xe-0", "xe-1")], {"edge_interfaces": [3]}, "(xe-0, xe-1)"),
    "a router of the group": ([device(ONE, "xe-0"), device(TWO, "xe-7", node="b")], {"covers": "west"}, "xe-7 on"),
    "all covered": ([device(ONE, "xe-0", "xe-1"), device(TWO, "xe-0", node="b")], {"edge_interfaces": [3, 4]}, None),
    "spines": ([device("leaf1", "xe-0"), device("leaf2", "xe-0", node="b")], {"covers": "west"}, None),
    "the user knows better": ([device(ONE, "xe-0"), device(TWO, "xe-7")], {"covers_all_ports": True}, None),
}


@pytest.mark.parametrize("name", GAPS)
def test_export_that_covers_some_edge_ports_is_not_the_row(tmp_path, name):
    devices, exporter, gap = GAPS[name]
    rig = Rig(tmp_path, AT_A | exporter, snmp={"devices": devices})
    rig.export(flow(A, C, 5, (10, 4, 3)))
    said = CliRunner().invoke(main, ["check", "-c", str(tmp_path / "tmsrd.yaml")])
    assert said.exit_code == 0
    assert rig.result()[0] == ({} if gap else {"a>c": 5})
    assert ("a node of their own" in said.output) == bool(gap)
    assert not gap or gap in said.output


def test_the_collectors_are_light_to_build_and_can_be_pickled(tmp_path):
    path = write_config(tmp_path, {"flow": {"exporters": [AT_A]}, "capture": {"covers": "*", "interface": "lo"}})
    assert pickle.loads(pickle.dumps(load_config(path).collectors))["flow"].delay_s == 70
    script = "import sys, pathlib, tmsrd.config as c; c.load_config(pathlib.Path(sys.argv[1])); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-P", "-c", script, path], check=True, capture_output=True, text=True
    ).stdout
    assert not {"torch", "scipy", "dpkt", "pyshark"} & set(modules.split())
