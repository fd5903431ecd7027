"""CPU time of one SNMP round, beside Prometheus snmp_exporter.

Needs Linux with snmpd, prometheus-snmp-exporter, iproute2 and unshare. It runs in a network namespace of its own, where
net-snmp answers for 50 veth ports, and so 100 octet counters, on a loopback address for each device.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from statistics import mean
from threading import Event
from urllib.request import ProxyHandler, build_opener

import yaml

from benchmarks.programs import program
from benchmarks.rows import Row
from tmsrd.collectors.snmp import SnmpCollector
from tmsrd.collectors.snmp.timing import Clock
from tmsrd.components import Channel, Site
from tmsrd.network import Network
from tmsrd.readings import Readings

DEVICES, PORTS, ROUNDS, INTERVAL_S, DEVICES_PER_AGENT = 1000, 50, 2, 300, 100
PASSWORD, EXPORTER = "benchmark-password", "127.0.0.1:9116"
CREDENTIALS = {
    "v2c": {"community": "bench"},
    "v3": {"user": "bench", "auth_password": PASSWORD, "privacy_password": PASSWORD},
}
EXPORTER_CREDENTIALS = {
    "v2c": {"version": 2, "auth": {"community": "bench"}},
    "v3": {
        "version": 3,
        "auth": {"username": "bench", "security_level": "authPriv", "auth_protocol": "SHA256", "priv_protocol": "AES"}
        | {"password": PASSWORD, "priv_password": PASSWORD},
    },
}
COUNTERS = {"ifHCInOctets": "1.3.6.1.2.1.31.1.1.1.6", "ifHCOutOctets": "1.3.6.1.2.1.31.1.1.1.10"}
# What tmsrd reads beside each port's counters.
GUARDS = {
    "ifName": "1.3.6.1.2.1.31.1.1.1.1",
    "ifOperStatus": "1.3.6.1.2.1.2.2.1.8",
    "ifCounterDiscontinuityTime": "1.3.6.1.2.1.31.1.1.1.19",
}
COLUMNS = {"same": COUNTERS | GUARDS, "bare": COUNTERS}


class SkippingClock(Clock):
    """Real time while any device is being polled, with no wait between rounds."""

    def __init__(self) -> None:
        self._skipped_s = -time.time() % INTERVAL_S + INTERVAL_S / 2

    def wall(self) -> float:
        return time.time() + self._skipped_s

    def monotonic(self) -> float:
        return time.monotonic() + self._skipped_s

    async def sleep(self, seconds: float) -> None:
        idle = len(asyncio.all_tasks()) == 1
        self._skipped_s += seconds if idle else 0
        await asyncio.sleep(0 if idle else seconds)


def address(device: int) -> str:
    return f"127.1.{device // DEVICES_PER_AGENT}.{device % DEVICES_PER_AGENT + 1}"


@contextmanager
def running(command: list[str], is_ready: Callable[[], object], **options: object) -> Iterator[int]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        try:
            for _ in range(300):
                with suppress(OSError):
                    if is_ready():
                        break
                time.sleep(0.1)
            else:
                sys.exit(f"{command[0]} did not start.")
            yield process.pid
        finally:
            process.terminate()


@contextmanager
def agents(devices: int, folder: Path) -> Iterator[None]:
    pairs = [f"link add port{n} up type veth peer name port{n + 1}" for n in range(0, PORTS, 2)]
    commands = ["link set lo up", *pairs, *(f"link set port{n} up" for n in range(PORTS))]
    subprocess.run([program("ip"), "-batch", "-"], input="\n".join(commands), text=True, check=True)
    with ExitStack() as stack:
        for first in range(0, devices, DEVICES_PER_AGENT):
            state = folder / f"agent-{first}"
            state.mkdir()
            config, log = state / "agent.conf", state / "log"
            lines = [f"agentaddress udp:{address(n)}:161" for n in range(first, first + DEVICES_PER_AGENT)]
            lines += ["rocommunity bench", f"createUser bench SHA-256 {PASSWORD} AES {PASSWORD}", "rouser bench priv"]
            # An agent that was up for less time than the clock skips would seem to have restarted.
            lines += ["override .1.3.6.1.2.1.1.3.0 timeticks 100000000", "dontLogTCPWrappersConnects yes"]
            config.write_text("\n".join(lines) + "\n")
            command = [program("snmpd"), "-f", "-C", "-c", str(config), "-I", "-smux", "-Lf", str(log)]
            environment = {"MIBS": "", "SNMP_PERSISTENT_DIR": str(state)}
            stack.enter_context(running(command, lambda log=log: "NET-SNMP" in log.read_text(), env=environment))
        yield


def tmsrd_seconds(devices: int, version: str) -> tuple[float, float]:
    """CPU-seconds of start-up with its first two rounds, and of a later round."""
    nodes = tuple(f"n{device}" for device in range(devices))
    section = [
        {"host": address(n), **CREDENTIALS[version], "counters": [{"interface": "port*", "edge_of": node}]}
        for n, node in enumerate(nodes)
    ]
    site = Site("bench", INTERVAL_S, Network(nodes, nodes))
    collector = SnmpCollector(SnmpCollector.Config.model_validate({"devices": section}), site, SkippingClock())
    marks, stop = [time.process_time()], Event()

    def emit(readings: Readings) -> None:
        if len(readings) != 2 * devices:
            sys.exit(f"tmsrd gave {len(readings)} of {2 * devices} readings.")
        marks.append(time.process_time())
        if len(marks) == 2 + ROUNDS:
            stop.set()

    collector.run(Channel(lambda: None, emit, stop))
    spent = [after - before for before, after in pairwise(marks)]
    return spent[0], mean(spent[1:])


def scrape(path: str) -> str:
    with build_opener(ProxyHandler({})).open(f"http://{EXPORTER}/{path}", timeout=60) as response:
        return response.read().decode()


@contextmanager
def exporter(folder: Path) -> Iterator[int]:
    """Its modules walk each column in one GETBULK."""
    index = [{"labelname": "ifIndex", "type": "gauge"}]
    modules = {
        f"{version}-{choice}": {
            "walk": list(columns.values()),
            "max_repetitions": PORTS + 2,
            "metrics": [
                {"name": name, "oid": oid, "type": "DisplayString" if name == "ifName" else "counter", "indexes": index}
                for name, oid in columns.items()
            ],
            **credentials,
        }
        for version, credentials in EXPORTER_CREDENTIALS.items()
        for choice, columns in COLUMNS.items()
    }
    (folder / "snmp.yml").write_text(yaml.safe_dump(modules))
    options = [f"--config.file={folder / 'snmp.yml'}", f"--web.listen-address={EXPORTER}"]
    with running([program("prometheus-snmp-exporter"), *options], lambda: scrape("metrics")) as pid:
        yield pid


def exporter_seconds(pid: int, devices: int, module: str) -> float:
    def cpu_seconds() -> float:
        user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    before = cpu_seconds()
    with ThreadPoolExecutor(16) as pool:
        for page in pool.map(scrape, (f"snmp?module={module}&target={address(n)}" for n in range(devices))):
            if page.count("\nifHC") < 2 * PORTS:
                sys.exit("snmp_exporter left counters out.")
    return cpu_seconds() - before


def measure() -> dict[str, list[float]]:
    """By version: CPU-seconds for a tenth of the devices, for start-up, for a round, and for snmp_exporter's."""
    with tempfile.TemporaryDirectory() as name, agents(DEVICES, Path(name)), exporter(Path(name)) as pid:
        return {
            version: [
                tmsrd_seconds(DEVICES // 10, version)[1],
                *tmsrd_seconds(DEVICES, version),
                *(exporter_seconds(pid, DEVICES, f"{version}-{choice}") for choice in COLUMNS),
            ]
            for version in CREDENTIALS
        }


def rows() -> Iterator[Row]:
    inside = [program("unshare"), "--net", "--map-root-user", sys.executable, "-m", __name__]
    for version, (tenth, start_up, ours, same, bare) in json.loads(subprocess.check_output(inside)).items():
        name = f"SNMP {version}, {DEVICES:,} devices of {2 * PORTS} counters"
        yield Row(f"{name}: a round", ours, "CPU-s", at_most=15)
        yield Row(f"{name}: cost per device over that of 100", ours / tenth / 10, "x")
        yield Row(f"{name}: start-up and two rounds", start_up, "CPU-s")
        yield Row(f"{name}: speed over snmp_exporter's", same / ours, "x", at_least=1)
        yield Row(f"{name}: over its speed on counters alone", bare / ours, "x")


if __name__ == "__main__":
    print(json.dumps(measure()))
