"""`tmsrd init` against agents on loopback."""

import stat
from pathlib import Path

import pytest
from pysnmp.proto.rfc1902 import Integer, OctetString
from setup_rig import COMMUNITY, host_options, init_from, recorded, router, tmsrd, written_ports
from snmp_rig import free_port

from tmsrd.network import Link
from tmsrd.simulator.snmp_agent import serving
from tmsrd.simulator.snmp_routers import LLDP, neighbour


def port(name, far=None, far_port="?", **more):
    return {"name": name, **({"sees": (far, far_port)} if far else {}), **more}


def text():
    return Path("tmsrd.yaml").read_text()


B = ("b", "e1", port("up", "a"))
B_PORTS = {"b": ["e1"], "b>a": ["up"]}
# The routers, the ports that must be written, and what the config must say.
CASES = {
    "a LAG stands for its members, and a port for its units": (
        [
            (
                "a",
                *("xe-0/0/0", "xe-0/0/0.0", "xe-0/0/1", "xe-0/0/2", port("ae0", type=161), port("ae0.0", type=161)),
                *(port(f"xe-0/0/{member}.0", "b", within="ae0.0") for member in (1, 2)),
            ),
            B,
        ],
        {"a": ["xe-0/0/0"], "a>b": ["ae0"]} | B_PORTS,
        "a LAG of xe-0/0/1, xe-0/0/2",
    ),
    "a LAG of unknown members gives way to them": (
        [("a", "e1", port("e2", "b"), port("e3", "b"), "bond0"), B],
        {"a": ["e1"], "a>b": ["e2", "e3"]} | B_PORTS,
        "parallel: 2}  # GUESS",
    ),
    "a LAG to two routers": (
        [
            ("a", "e1", port("Po1", type=161), port("e2", "b", within="Po1"), port("e3", "c", within="Po1")),
            B,
            ("c", *B[1:]),
        ],
        {"a": ["e1"], "a>b": ["e2"], "a>c": ["e3"], "c": ["e1"], "c>a": ["up"]} | B_PORTS,
        "",
    ),
    "management, loopbacks and VLANs": (
        [
            ("a", "e1", port("up", "b"), port("fxp0", "b"), "MgmtEth0/RP0/CPU0/0", port("e9", description="OOB")),
            (*B, port("Lo0", type=24), port("Vl10", type=53), "docker0"),
        ],
        {"a": ["e1"], "a>b": ["up"]} | B_PORTS,
        "left out as management ports: fxp0, MgmtEth0/RP0/CPU0/0, e9",
    ),
    "a cable to a management port is no link": (
        [("a", port("e1", "b", "fxp0")), ("b", "e1", port("fxp0", "a", "e1"))],
        {},
        "links: []",
    ),
    "with no sign of the links, any port may be a core port": (
        [("a", "e1", "e2"), ("b", "e1", "e2")],
        {},
        "GUESS: nothing shows how b and the other routers are joined",
    ),
    "nor may the port to a router without LLDP count": (
        [("a", "e1", "to-c", port("up", "b")), B, ("c", "e1", "e2")],
        {},
        "GUESS: nothing shows how c and",
    ),
    "leaves whose spine is not listed": ([(name, "e1", port("up", "spine")) for name in "ab"], {}, "nothing shows"),
    "addresses show a link, but not on a LAN or where they are used again": (
        [
            (name, *(port(f"e{number}", address=one) for number, one in enumerate(addresses)))
            for name, addresses in (
                ("a", ("192.0.2.0/31", "198.51.100.1/24", "192.0.2.5/30")),
                ("b", ("192.0.2.1/31", "198.51.100.2/24", "192.0.2.5/30")),
            )
        ],
        {"a": ["e1", "e2"], "a>b": ["e0"], "b": ["e1", "e2"], "b>a": ["e0"]},
        "",
    ),
    "an OSPF neighbour that is not identified": (
        [("a", "e1", port("e2", address="192.0.2.1/24", ospf="192.0.2.9"), port("up", "b")), B],
        {"b": ["e1"]},
        "GUESS: an unknown IGP neighbour is on e2",
    ),
    "an IS-IS neighbour that is not identified": (
        [("a", "e1", port("e2", isis=True), port("up", "b", isis=True)), B],
        {"b": ["e1"]},
        "GUESS: an unknown IGP neighbour is on e2,",
    ),
    "a port that is down may get a customer": (
        [("a", "e1", port("e2", up=False), port("up", "b")), B],
        {"a": ["e1", "e2"], "a>b": ["up"]} | B_PORTS,
        "# down",
    ),
    "a neighbour that is not listed is outside": (
        [("a.example.net", port("e1", "b.example.org"), port("up", "b.example.net")), ("b.example.net", *B[1:])],
        {"a": ["e1"], "a>b": ["up"]} | B_PORTS,
        "LLDP sees b.example.org",
    ),
    "LLDP at one end": (
        [("a", "e1", port("up", "b", "e2")), ("b", "e1", "e2")],
        {"a": ["e1"], "a>b": ["up"], "b": ["e1"], "b>a": ["e2"]},
        "",
    ),
    "a total that would hold a core port is off": (
        [("a", "e1", port("up", "b")), ("b", "e1", "e2")],
        {"a": ["e1"], "a>b": ["up"]},
        "GUESS: its port to a is unknown",
    ),
    "descriptions that agree": (
        [("ams", "e1", port("e2", description="to-VIE")), ("vie", "e1", port("e2", description="core: ams e2"))],
        {"ams": ["e1"], "ams>vie": ["e2"], "vie": ["e1"], "vie>ams": ["e2"]},
        "GUESS: from the ports' descriptions",
    ),
    "a description at one end": (
        [("ams", port("e1", description="vie office")), ("vie", "e1")],
        {},
        "GUESS: no link, though it names vie",
    ),
    "a core router": (
        [("a", port("e1", "b"), port("e2", "c"), port("e3", up=False)), B, ("c", *B[1:])],
        {"a>b": ["e1"], "a>c": ["e2"], "c": ["e1"], "c>a": ["up"]} | B_PORTS,
        "transit: [a]",
    ),
    "a device's text stays text": (
        [("NO", port('e"1: #', description="x\nname: evil \x1b[2J"), port("up", "010", "up")), ("010", "*", "up")],
        {"NO": ['e"1: #'], "NO>010": ["up"], "010": ["*"], "010>NO": ["up"]},
        "# x name: evil  [2J",
    ),
}


@pytest.mark.parametrize(("routers", "ports", "said"), CASES.values(), ids=CASES)
def test_the_ports_that_are_proposed(routers, ports, said):
    assert init_from([router(*one) for one in routers])[1] == ports
    assert said in text()


def test_the_user_can_name_the_edge_ports():
    agents = [router("a", port("e1", description="CUST: x"), "e2"), router("b", "xe-1", port("e2", isis=True))]
    with serving(agents):
        said = tmsrd("init", *host_options(agents))
    assert ("--edge 'PATTERN'" in said, "tmsrd run" in said) == (True, False)
    assert init_from(agents, "--force", "--edge", "CUST*", "--edge", "xe-*")[1] == {"a": ["e1"], "b": ["xe-1"]}
    assert "left out by --edge: e2" in text()


def test_a_pattern_does_not_make_an_edge_port_of_a_known_link():
    agents = [router("a", "e1", port("up", "b")), router("b", "e1", "e2")]
    assert "b" not in init_from(agents, "--edge", "*")[1]
    assert init_from(agents, "--force", "--edge", "e1")[1]["b"] == ["e1"]


def triangle(**metrics):
    def to(near, far):
        return port(f"to-{far}", far, **({"metric": metrics.get(near + far, 10)} if metrics else {}))

    return [router(near, "e1", *(to(near, far) for far in "abc" if far != near)) for near in "abc"]


def test_metrics_are_read_in_each_direction():
    network, ports = init_from(triangle(ab=5, ba=7))
    assert {Link("a", "b", 5), Link("b", "a", 7), Link("c", "a", 10)} < set(network.links)
    assert len(ports) == 3 + 6


def test_is_is_metrics_and_junos_numbering_of_lldp_ports():
    agents = [router("a", "e1", "up"), router(*B[:2], port("up", "a", metric=3))]
    isis = (1, 3, 6, 1, 2, 1, 138, 1)
    agents[0].objects |= {
        (*LLDP, 3, 7, 1, 3, 501): OctetString("501"),
        (*LLDP, 4, 1, 1, 5, 77, 501, 1): agents[1].objects[(*LLDP, 3, 2, 0)],  # and it gives no name
        (*isis, 3, 2, 1, 2, 9): Integer(501),
        (*isis, 4, 1, 1, 3, 9, 1): Integer(10),
        (*isis, 4, 1, 1, 3, 9, 2): Integer(2000),
    }
    assert init_from(agents)[0].links == (Link("a", "b", 2000), Link("b", "a", 3))


def test_a_neighbour_on_a_port_that_cannot_be_told_turns_the_totals_off():
    agents = [router("a", "e1", "e2"), router("b", "e1", "e2"), router("c", "e1", port("up", "b", "e2"))]
    agents[0].objects |= neighbour(501, "no such port", "b", "nor this")
    assert init_from(agents)[1] == {"c": ["e1"]}


def test_loads_are_not_counted_along_unknown_paths():
    network, ports = init_from(triangle())
    assert (len(network.links), list(ports)) == (6, ["a", "b", "c"])
    assert "# - {interface: to-b, link: [a, b]}" in text()
    assert len(init_from(triangle(), "--equal-metrics", "--force")[1]) == 3 + 6


def test_a_list_names_the_hosts_and_their_groups():
    agents = [router("a", "e1", port("up", "b")), router(*B)]
    with serving(agents):
        rows = [f"{name},west,127.0.0.1:{agent.port}" for name, agent in zip(("ams", "par"), agents, strict=True)]
        Path("nodes.csv").write_text("\n".join(["node,group,host", *rows, "vie,east,"]))
        tmsrd("init", "nodes.csv")
    assert list(written_ports()) == ["ams", "ams>par", "par", "par>ams"]
    assert "vie: {group: east}" in text()


def test_a_secret_that_is_asked_for_goes_into_a_private_file(monkeypatch):
    monkeypatch.delenv("SNMP_COMMUNITY")
    assert "Set SNMP_COMMUNITY" in tmsrd("init", "--host", "127.0.0.1", code=1)
    monkeypatch.setattr("tmsrd.cli.init._ask", lambda question: COMMUNITY)
    init_from([router("a", "e1"), router("b", "e1")], "--edge", "*")
    secret = Path("secrets/snmp-community")
    assert (secret.read_text(), stat.S_IMODE(secret.stat().st_mode)) == (f"{COMMUNITY}\n", 0o600)
    assert COMMUNITY not in text()


def test_a_fault_writes_nothing_and_shows_no_secret(monkeypatch):
    monkeypatch.delenv("SNMP_COMMUNITY")
    monkeypatch.setattr("tmsrd.cli.init._ask", lambda question: COMMUNITY)
    agents, dead = [router("a", "e1"), router("b", "e1"), router("a", "e1")], free_port()
    with serving(agents):
        two = host_options(agents[:2])
        for options, message in (
            ([*two, f"--host=127.0.0.1:{dead}"], f"127.0.0.1 port {dead}: can't be reached"),
            (host_options(agents), "are one device"),
            (two[:1], "two nodes or more"),
            ([*two, "--edge", "e*", "--edge", "CUTS*"], "'CUTS*' fits no port"),
            ([*two, "--broker", "http://127.0.0.1"], "plugins.mqtt.url: must be mqtts://"),
            ([*two, "--user", "me", "--auth", COMMUNITY], "the SNMP auth: this is not a choice"),
        ):
            assert message in tmsrd("init", *options, code=1)
            assert [path for path in Path().rglob("*") if path.is_file()] == []


# How many ports carry traffic, one of them, and some interfaces that must be left out.
RECORDINGS = {
    "arista-dcs-7150s-52-cl": (52, "Ethernet1", ["Port-Channel1", "Management1", "Vlan40"]),
    "cisco-c3750": (12, "Gi1/0/1", ["Vl1", "Nu0", "StackPort1"]),
    "cisco-unmarked-0": (26, "Fa0/1", ["Vl1"]),
    "dcrs-5980-28t-dc": (28, "Ethernet1/0/1", ["Vlan2"]),
    "huawei-s5720": (32, "XGigabitEthernet0/0/1", ["MEth0/0/1", "Vlanif1"]),
    "juniper-mx960-13-3r9-13": (48, "xe-0/2/0", ["fxp0", "lo0", "irb"]),
    "paloalto-pa-5000": (24, "ethernet1/13", ["ethernet1/13.4008", "mgmt", "ha1", "dedicated-ha1", "tunnel"]),
    "vyatta-unknown": (5, "eth1", ["mgt", "vqos0", "lo"]),
    "windows-xp": (2, None, ["MS TCP Loopback interface"]),
}


def test_real_devices(shared):
    agents = [recorded(shared / "snmp" / f"{name}.snmprec") for name in RECORDINGS]
    network, ports = init_from(agents, "--edge", "*")
    for node, (name, (count, example, left_out)) in zip(network.nodes, RECORDINGS.items(), strict=True):
        assert (len(ports[node]), set(left_out) & set(ports[node])) == (count, set()), name
        assert example is None or example in ports[node]
