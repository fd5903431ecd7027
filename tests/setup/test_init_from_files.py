"""`tmsrd init` from lists of nodes, topologies and history."""

from ipaddress import ip_network
from pathlib import Path

import numpy as np
import pytest
from setup_rig import tmsrd

from tmsrd.config import load_config
from tmsrd.network import Link
from tmsrd.setup.lists import Host, read_hosts

NODES = 'node,group,prefixes\nNO,west,"192.0.2.0/25, 2001:db8::/48"\n010,west,\nZürich,1.10,192.0.2.128/25\n'
TOTEM = """<domain><topology><nodes><node id="a"/><node id="b"/></nodes><links>{}</links></topology>
<igp><links>{}</links></igp></domain>"""


def init(*arguments):
    tmsrd("init", *arguments)
    return load_config(Path("tmsrd.yaml")).site


def write(name, text):
    Path(name).write_bytes(text.encode())
    return name


def groups_of(network):
    return {frozenset(network.nodes[node] for node in network.members(network.end_index[g])) for g in network.groups}


SAME = {
    "plain": NODES,
    "from a spreadsheet": "\ufeffSites;;\r\n\r\nNode;Group;Prefixes\r\nNO;west;192.0.2.0/25 2001:db8::/48\r\n;;\r\n"
    "010;West;\r\nZürich;1.10;192.0.2.128/25\r\n",
    "a prefix on each row": "node,group,prefix\nNO,west,192.0.2.0/25\n010,west\nZürich,1.10,192.0.2.128/25\n"
    "NO,,2001:db8::/48\nNO,west,192.0.2.0/25\n",
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_list_of_nodes(text):
    network = init(write("nodes.csv", text)).network
    assert (network.nodes, network.group_names) == (("NO", "010", "Zürich"), ("west", "west", "1.10"))
    assert network.prefixes["NO"] == (ip_network("192.0.2.0/25"), ip_network("2001:db8::/48"))


def test_a_row_with_no_node_gives_a_groups_prefixes():
    network = init(write("NODES.CSV", NODES + ",West,198.51.100.0/24")).network
    assert network.prefixes["west"] == (ip_network("198.51.100.0/24"),)


def test_a_list_of_hosts():
    path = Path(write("hosts", "\ufeff# core\r\nR1.example.net \r\n\r\n192.0.2.1:1161 # lab\r\n::1\r\n[::1]:1161"))
    assert list(read_hosts(path)) == [Host("r1.example.net"), Host("192.0.2.1", 1161), Host("::1"), Host("::1", 1161)]


FAULTS = {
    "two groups": (NODES + "NO,east,", [], "f.csv:5: 'NO' is already in the group 'west'"),
    "two owners": (NODES + "vie,,192.0.2.0/25", [], "f.csv:5: 192.0.2.0/25 also belongs to 'NO'"),
    "not a prefix": (NODES + "vie,,192.0.2.1/8", [], "f.csv:5: 192.0.2.1/8 has host bits"),
    "no name": (NODES + ",west,", [], "f.csv:5: this row names no node"),
    "a group with a node's name": (NODES + "west,,", [], "'west' names both a node and a group"),
    "two hosts": ("node,host\na,127.0.0.1\na,127.0.0.2", [], "f.csv:3: 'a' already has a host"),
    "a community beside a host": ("127.0.0.1 hunter2", ["--hosts"], "f.csv:1: not a host"),
    "hosts without --hosts": ("127.0.0.1\n127.0.0.2\n", [], "give it with --hosts"),
    "nothing to group by": (NODES, ["--group-size", "2"], "needs links that reach every node, or a history"),
    "the output is the input": (NODES, ["--force", "-o", "f.csv"], "is also an input"),
}


@pytest.mark.parametrize(("text", "options", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_writes_nothing(text, options, message):
    assert message in tmsrd("init", *options, write("f.csv", text), code=1)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("f.csv", text)]


def test_a_config_is_replaced_only_when_asked_and_by_a_valid_one():
    write("tmsrd.yaml", "mine")
    assert "--force" in tmsrd("init", write("nodes.csv", NODES), code=1)
    assert "interval" in tmsrd("init", "nodes.csv", "--force", "--interval", "2d", code=1)
    assert Path("tmsrd.yaml").read_text() == "mine"
    site = init("nodes.csv", "--force", "--interval", "90s", "--name", "on")
    assert (site.name, site.interval_s) == ("on", 90)


def test_totem_metrics_and_parallel_links():
    hops = [("a", "b", 10), ("a", "b", 10), ("a", "b", 50), ("b", "a", 20), ("b", "a", 20)]
    links = "".join(f'<link id="{n}"><from node="{a}"/><to node="{b}"/></link>' for n, (a, b, _) in enumerate(hops))
    metrics = "".join(f'<link id="{n}"><static><metric>{h[2]}</metric></static></link>' for n, h in enumerate(hops))
    assert init(write("t.xml", TOTEM.format(links, metrics))).network.links == (
        Link("a", "b", 10, 2),
        Link("b", "a", 20, 2),
    )


def test_the_real_totem_files(shared):
    folder = shared / "data/formats"
    site = init(folder / "topology-anonymised.xml", *folder.glob("IntraTM-*"))
    assert (site.interval_s, site.network.nodes) == (900, tuple(str(number) for number in range(1, 24)))
    assert (len(site.network.links), len(site.network.groups)) == (74, 6)


def test_the_real_sndlib_topology_with_a_list(shared):
    topology = shared / "data/formats/sndlib-network-abilene.xml"
    network = init(topology, write("nodes.csv", "node,prefixes\nsttlng,192.0.2.0/24")).network
    assert (len(network.nodes), len(network.links), list(network.prefixes)) == (12, 30, ["STTLng"])
    assert {"DNVRng", "LOSAng", "SNVAng", "STTLng"} in groups_of(network)
    other = shared / "data/formats/IntraTM-2005-01-01-00-30.xml"
    assert "nodes that the other sources lack" in tmsrd("init", topology, other, "--force", code=1)


def test_groups_from_the_traffic_of_a_history():
    region = np.arange(6) % 2
    tm = np.where(region[:, None] == region, 1e9, 1e7) * (1 - np.eye(6))
    np.savez("history.npz", tm=[tm] * 3, time=1_800_000_000 + 600 * np.arange(3), nodes=["g1", *"bcdef"])
    site = init("history.npz", "--group-size", "3")
    assert (site.interval_s, site.network.self_traffic) == (600, False)
    assert groups_of(site.network) == {frozenset(["g1", "c", "e"]), frozenset("bdf")}
    assert len(init("history.npz", "--group-size", "1", "--force").network.groups) == 6
