"""Ten real devices' recordings through snmpsim. Each is one snapshot, so the test advances its counters."""

import grp
import os
import pwd
import re
import sys
import time
from contextlib import suppress
from itertools import count

import pytest
from snmp_rig import PAIR, SteppedClock, agent_process, ask, collect, free_port

from tmsrd.collectors.snmp.messages import DeviceFault

INTERVAL_S = 10
OCTETS = re.compile(r"1\.3\.6\.1\.(?:2\.1\.2\.2\.1\.(10|16)|2\.1\.31\.1\.1\.1\.(6|10)|4\.1\.2636\.3\.5\.2\.1\.5)\.(.+)")
_modified = count(int(time.time()) + 86400)


def weight(index):
    return 1 + index % 1000


def write(recording, folder, intervals):
    """A port receives its weight in kbit/s, and sends twice that. A firewall counter runs at 8 kbit/s."""
    lines = []
    for line in recording.read_text("latin-1").splitlines():
        oid, tag, value = line.split("|", 2)
        if found := OCTETS.fullmatch(oid):
            narrow, wide, index = found.groups()
            kbps = weight(int(index)) * (2 if narrow == "16" or wide == "10" else 1) if narrow or wide else 8
            value = (int(value) + intervals * INTERVAL_S * 125 * kbps) % 2 ** (32 if tag == "65" else 64)
        lines.append(f"{oid}|{tag}|{value}\n")
    (folder / recording.name).write_text("".join(lines), "latin-1")
    os.utime(folder / recording.name, (next(_modified),) * 2)  # snmpsim reloads a file that is newer than its index


@pytest.fixture(scope="module")
def snmpsim(shared, tmp_path_factory):
    pytest.importorskip("snmpsim")

    def answers():
        with suppress(DeviceFault):
            return ask(lambda session: session.walk((1, 3, 6, 1, 2, 1, 1)), port=port, community="windows-xp")

    folder, port = tmp_path_factory.mktemp("snmpsim"), free_port()
    (data := folder / "data").mkdir()
    for recording in (shared / "snmp").glob("*.snmprec"):
        write(recording, data, 0)
    command = [sys.executable, "-m", "snmpsim.commands.responder", f"--data-dir={data}", f"--cache-dir={folder}/cache"]
    command += [f"--process-user={pwd.getpwuid(os.getuid())[0]}", f"--process-group={grp.getgrgid(os.getgid())[0]}"]
    with agent_process([*command, f"--agent-udpv4-endpoint=127.0.0.1:{port}"], folder / "log", answers):
        yield data, port


@pytest.fixture
def read(shared, snmpsim):
    def read(name, counter, **settings):
        (data, port), recording = snmpsim, shared / "snmp" / f"{name}.snmprec"
        write(recording, data, 0)
        device = {"host": "127.0.0.1", "port": port, "community": name, "refresh": 0, "timeout": 20}
        clock = SteppedClock(start=0, events={5: lambda: write(recording, data, 1)})
        return collect({"devices": [device | settings | {"counters": [counter]}]}, PAIR, clock, 1, INTERVAL_S)[0]

    return read


# The recording, the choice of ports, and the ifIndexes that must be counted.
PORTS = {
    "arista": ("arista-dcs-7150s-52-cl", {"interface": "Ethernet5?"}, [50, 51, 52]),
    "c3750 by ifDescr": ("cisco-c3750", {"interface": "GigabitEthernet1/0/*"}, range(10101, 10113)),
    "c3750, down with no counters": ("cisco-c3750", {"interface": ["Gi1/0/1", "StackSub*"]}, [10101]),
    "cisco, 32 and 64 bits": ("cisco-unmarked-0", {"interface": ["Fa0/*", "Gi0/*", "Vl1"]}, [*range(1, 27), 28]),
    "clavister, 32 bits": ("clavister-amaranten", {"interface": "*"}, range(1, 10)),
    "dcrs, 64 bits only": ("dcrs-5980-28t-dc", {"interface": "Vlan12?"}, range(3120, 3124)),
    "huawei": ("huawei-s5720", {"interface": "XGigabitEthernet*"}, range(34, 38)),
    "juniper": ("juniper-mx960-13-3r9-13", {"interface": "xe-0/*"}, [631, 632, 635, 636]),
    "paloalto, under an empty parent": ("paloalto-pa-5000", {"interface": "tunnel*"}, range(400000001, 400000005)),
    "paloalto by description": ("paloalto-pa-5000", {"description": "内网服务器*"}, [22]),
    "vyatta": ("vyatta-unknown", {"interface": "eth[12]"}, [4, 5]),
    "windows, with no ifXTable": ("windows-xp", {"interface": "Intel(R)*"}, [65539]),
}


@pytest.mark.parametrize(("name", "choice", "indexes"), PORTS.values(), ids=PORTS)
def test_ports(read, name, choice, indexes):
    bps = 1000 * sum(map(weight, indexes))
    assert read(name, choice | {"edge_of": "a"}) == pytest.approx({"a>*": bps, "*>a": 2 * bps})


def test_version_1_falls_back_to_32_bits(read):
    got = read("vyatta-unknown", {"interface": "eth1", "edge_of": "a"}, version="1")
    assert got == pytest.approx({"a>*": 5000, "*>a": 10_000})


def test_junipers_firewall_counters(read):
    counter = {"firewall_counter": "*-viruse", "filter": "anti-viruse", "src": "west", "dst": "east"}
    assert read("juniper-mx960-13-3r9-13", counter) == {"west>east": 16_000}
