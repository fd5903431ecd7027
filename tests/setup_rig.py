"""Runs `tmsrd init` and `tmsrd check`, and makes up the devices that they look at."""

from ipaddress import IPv4Interface
from pathlib import Path

from click.testing import CliRunner
from pysnmp.proto import rfc1902
from pysnmp.proto.rfc1902 import Integer, IpAddress

from tmsrd.cli import main
from tmsrd.config import load_config
from tmsrd.config.document import read_document
from tmsrd.simulator.snmp_agent import Agent, serving
from tmsrd.simulator.snmp_routers import IF_ENTRY, OSPF_METRIC, identity, interface, neighbour

COMMUNITY = "hunter2-hunter2"
MIB_2 = (1, 3, 6, 1, 2, 1)
IF_STACK = (*MIB_2, 31, 1, 2, 1, 3)


def tmsrd(*arguments, code=0):
    """The output. It is never to show a secret, or to be that of a bug."""
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == code, result.output
    assert "hunter2" not in result.output
    assert "unexpected" not in result.output
    return result.output


def router(name, *ports):
    """Each port is a name, or a dict of name, description, type, up, sees (router, port), metric, within (a LAG),
    address, ospf (a neighbour's address) and isis (whether it has a neighbour).
    """
    ports = [{"name": port} if isinstance(port, str) else port for port in ports]
    index_of = {port["name"]: 500 + number for number, port in enumerate(ports)}
    objects = identity(name)
    for number, port in enumerate(ports, 1):
        index = index_of[port["name"]]
        objects |= interface(index, port["name"], lambda _: 1000, lambda _: 1000, port.get("description", ""))
        objects[(*IF_ENTRY, 3, index)] = Integer(port.get("type", 6))
        objects[(*IF_ENTRY, 8, index)] = Integer(1 if port.get("up", True) else 2)
        if "sees" in port:
            objects |= neighbour(number, port["name"], *port["sees"])
        if "metric" in port:
            objects[(*OSPF_METRIC, 0, 0, 0, 0, index, 0)] = Integer(port["metric"])
        if "address" in port:
            address = IPv4Interface(port["address"])
            objects[(*MIB_2, 4, 20, 1, 2, *address.packed)] = Integer(index)
            objects[(*MIB_2, 4, 20, 1, 3, *address.packed)] = IpAddress(str(address.netmask))
        if "ospf" in port:
            objects[(*MIB_2, 14, 10, 1, 6, *IPv4Interface(port["ospf"]).packed, 0)] = Integer(8)
        if "isis" in port:
            objects[(*MIB_2, 138, 1, 3, 2, 1, 2, number)] = Integer(index)
            objects[(*MIB_2, 138, 1, 6, 1, 1, 2, number, 1)] = Integer(3)
        if "within" in port:
            objects[(*IF_STACK, index_of[port["within"]], index)] = Integer(1)
    return Agent(objects, COMMUNITY)


def recorded(path):
    """A device from an .snmprec file."""
    kinds = {"2": Integer, "65": rfc1902.Counter32, "66": rfc1902.Gauge32, "70": rfc1902.Counter64}
    objects = {}
    for line in path.read_text("latin-1").splitlines():
        oid, tag, value = line.split("|", 2)
        key = tuple(map(int, oid.split(".")))
        if tag in kinds:
            objects[key] = kinds[tag](int(value))
        elif tag in ("4", "4x"):
            objects[key] = rfc1902.OctetString(bytes.fromhex(value) if tag == "4x" else value.encode("latin-1"))
    return Agent(objects, COMMUNITY)


def host_options(agents):
    return [f"--host=127.0.0.1:{agent.port}" for agent in agents]


def init_from(agents, *options):
    """The network that init writes, and its ports as {"a": [edge ports], "a>b": [a link's ports]}."""
    with serving(agents):
        tmsrd("init", *host_options(agents), *options)
    return load_config(Path("tmsrd.yaml")).site.network, written_ports()


def written_ports():
    ports = {}
    collectors = read_document(Path("tmsrd.yaml")).data["collectors"]
    for device in collectors["snmp"]["devices"] if collectors else ():
        for counter in device["counters"]:
            ports.setdefault(counter.get("edge_of") or ">".join(counter["link"]), []).append(counter["interface"])
    return ports
