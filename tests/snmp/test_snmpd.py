"""Against net-snmp's snmpd."""

import socket
import time
from contextlib import contextmanager

import pytest
from snmp_rig import PAIR, SteppedClock, Until, agent_process, ask, build, by_name, collect, free_port

from tmsrd.collectors.snmp import varbinds
from tmsrd.collectors.snmp.config import DeviceSection
from tmsrd.collectors.snmp.messages import GET, DeviceFault, Request
from tmsrd.collectors.snmp.usm import User
from tmsrd.components import Channel

SYS_NAME, CELL = varbinds.pack((1, 3, 6, 1, 2, 1, 1, 5, 0)), ".1.3.6.1.4.1.32473.1"
V3 = {"user": "usual", "auth_password": "first sécret", "privacy_password": "second secret"}
PROTOCOLS = {
    ("sha224", "aes128"): ("SHA-224", "AES"),
    ("sha384", "aes192"): ("SHA-384", "AES-192"),
    ("sha512", "aes256"): ("SHA-512", "AES-256"),
    ("sha1", "aes256"): ("SHA", "AES-256"),
    ("sha1", "aes192c"): ("SHA", "AES-192-C"),
    ("md5", "aes256c"): ("MD5", "AES-256-C"),
}


@contextmanager
def snmpd(program, folder, port, engine="one", password=V3["auth_password"], host="udp:127.0.0.1"):
    """CELL is a Counter64 with the number in the file `octets`."""
    folder.mkdir(exist_ok=True)
    answer = f"read oid; echo {CELL}; echo counter64; cat {folder}/octets"
    (folder / "cell.sh").write_text(
        f'while read verb; do if [ "$verb" = PING ]; then echo PONG; else {answer}; fi; done'
    )
    users = {"usual": ("SHA-256", "AES")} | {"-".join(ours): theirs for ours, theirs in PROTOCOLS.items()}
    lines = [f"agentaddress {host}:{port}", f"engineID {engine}", "sysName lab"]
    lines += ["rocommunity public", "rocommunity6 public", f'createUser open SHA-256 "{password}"', "rouser open auth"]
    for user, (auth, privacy) in users.items():
        lines += [f'createUser {user} {auth} "{password}" {privacy} "{V3["privacy_password"]}"', f"rouser {user} priv"]
    # A fixed uptime, as the tests' clock runs ahead of the agent's.
    lines += [f"pass_persist {CELL} /bin/sh {folder}/cell.sh", "override .1.3.6.1.2.1.1.3.0 timeticks 100000000"]
    (folder / "agent.conf").write_text("\n".join(lines) + "\n", "utf-8")
    command = [program("snmpd"), "-f", "-C", "-c", folder / "agent.conf", "-I", "-smux", "-Le"]
    environment = {"MIBS": "", "SNMP_PERSISTENT_DIR": str(folder / "state"), "PATH": "/usr/bin:/bin"}
    log = folder / "log"
    with agent_process(command, log, lambda: "NET-SNMP version" in log.read_text(), environment):
        yield port


@pytest.fixture(scope="module")
def port(program, tmp_path_factory):
    with snmpd(program, tmp_path_factory.mktemp("snmpd"), free_port()) as port:
        yield port


async def name(session):
    return (await session.get([SYS_NAME]))[SYS_NAME].value


LOGINS = {
    "v1": {"version": "1", "community": "public"},
    "v2c": {"community": "public"},
    "a host name": {"host": "localhost", "community": "public"},
    "authNoPriv": {"user": "open", "auth_password": V3["auth_password"]},
    "authPriv": V3,
    **{f"{a} {p}": V3 | {"user": f"{a}-{p}", "auth": a, "privacy": p} for a, p in PROTOCOLS},
}


@pytest.mark.parametrize("login", LOGINS.values(), ids=LOGINS)
def test_logins(port, login):
    assert ask(name, port=port, **login) == b"lab"
    assert b"lo" in ask(lambda session: session.walk((1, 3, 6, 1, 2, 1, 2, 2, 1, 2)), port=port, **login).values()


REFUSED = {
    "an unknown user": (V3 | {"user": "nobody"}, "doesn't know this `user`"),
    "a wrong password": (V3 | {"auth_password": "wrong secret"}, "Check `auth` and `auth_password`"),
    "a wrong digest": (V3 | {"auth": "sha512"}, "Check `auth` and `auth_password`"),
    "a wrong privacy password": (V3 | {"privacy_password": "wrong secret", "retries": 0}, "`privacy_password`"),
    "privacy that the user lacks": (V3 | {"user": "open"}, "security level"),
    "no privacy": ({"user": "usual", "auth_password": V3["auth_password"]}, "security level"),
}


@pytest.mark.parametrize(("login", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals(port, login, message):
    with pytest.raises(DeviceFault, match=message) as fault:
        ask(name, port=port, **login)
    assert "secret" not in str(fault.value)


def test_a_closed_port():
    with pytest.raises(DeviceFault, match="can't be reached: Connection refused"):
        ask(name, port=free_port(), **V3)


def test_ipv6(program, tmp_path):
    with snmpd(program, tmp_path, free_port(), host="udp6:[::1]") as port:
        assert ask(name, host="::1", port=port, **V3) == b"lab"


@pytest.mark.parametrize("login", ["authNoPriv", "authPriv"])
def test_a_reply_with_any_octet_changed_or_for_another_request_gives_no_values(port, login):
    counters = [{"oid": CELL, "src": "a", "dst": "b"}]
    user = User(DeviceSection.model_validate({"host": "127.0.0.1", "counters": counters} | LOGINS[login]))
    with socket.socket(type=socket.SOCK_DGRAM) as wire:
        wire.settimeout(30)
        for _ in ("discovery", "request"):
            wire.sendto(user.seal(77, Request(GET, varbinds.encode([SYS_NAME]))), ("127.0.0.1", port))
            reply = wire.recv(65535)
            response = user.open(77, reply)
    assert response.varbinds == [(SYS_NAME, varbinds.OCTET_STRING, b"lab")]
    with pytest.raises(ValueError, match="not the response"):
        user.open(78, reply)
    for position in range(len(reply)):
        for flip in (0x01, 0x02, 0x80):
            with pytest.raises(ValueError):  # noqa: PT011
                user.open(77, reply[:position] + bytes([reply[position] ^ flip]) + reply[position + 1 :])


@pytest.mark.parametrize("engine", ["one", "another"], ids=["a restart", "a new engine id"])
def test_a_session_outlives_its_agent(program, tmp_path, engine):
    async def before_and_after(session):
        with snmpd(program, tmp_path, port):
            before = await name(session)
        with snmpd(program, tmp_path, port, engine):
            return before, await name(session)

    port = free_port()
    assert ask(before_and_after, port=port, **V3) == (b"lab", b"lab")


def test_a_cell_from_two_v3_devices_that_share_a_user_name_and_an_engine_id(program, tmp_path):
    def count(octets):
        for folder, factor in [("x", 1), ("y", 10)]:
            (tmp_path / folder / "octets").write_text(f"{2**63 + factor * octets}\n")

    device = V3 | {"host": "127.0.0.1", "counters": [{"oid": CELL, "src": "west", "dst": "east"}]}
    with (
        snmpd(program, tmp_path / "x", free_port()) as x,
        snmpd(program, tmp_path / "y", free_port(), password="other secret") as y,
    ):
        count(0)
        clock = SteppedClock(start=0, events={30: lambda: count(6 * 10**7), 90: lambda: count(18 * 10**7)})
        devices = [device | {"port": x}, device | {"port": y, "auth_password": "other secret"}]
        assert collect({"devices": devices}, PAIR, clock, 2) == [{"west>east": 88e6}, {"west>east": 176e6}]


def test_an_interval_shorter_than_the_agents_cache_gives_no_false_zero(port):
    """In real time, on the loopback interface, which the polls themselves keep busy."""
    device = V3 | {"host": "127.0.0.1", "port": port, "counters": [{"interface": "lo", "edge_of": "a"}]}
    emitted, deadline = [], time.monotonic() + 90
    stop = Until(lambda: len(emitted) >= 4 or time.monotonic() > deadline)
    build({"devices": [device]}, PAIR, 1).run(Channel(lambda: None, emitted.append, stop))
    assert len(emitted) >= 4
    assert all(bps > 0 for readings in emitted for bps in by_name(readings, PAIR).values())
