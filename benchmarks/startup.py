"""How long the quick commands take, from the start of the process to its end."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from benchmarks.rows import Row
from tmsrd.health.line import answering

TARGET_S = 0.5
RUNS = 5
SMALL = Path(__file__).parents[1] / "etc/tmsrd.yaml"


def large_config(nodes: int) -> dict[str, object]:
    """A ring of routers, each polled, with flow export from one in 16."""
    names = [f"site{number}" for number in range(nodes)]
    ring = list(zip(names, [*names[1:], names[0]], strict=True))
    devices = [
        {
            "host": f"{near}.example.net",
            "community": "unused",
            "counters": [{"interface": "xe-0/0/*", "edge_of": near}, {"interface": "ae0", "link": [near, far]}],
        }
        for near, far in ring
    ]
    exporters = [{"address": f"192.0.2.{number}", "covers": name} for number, name in enumerate(names[::16], 1)]
    return {
        "interval": "5m",
        "network": {
            "nodes": {
                name: {"group": f"region{number // 16}", "prefixes": [f"10.{number // 256}.{number % 256}.0/24"]}
                for number, name in enumerate(names)
            },
            "links": [{"between": list(ends), "metric": 10} for ends in ring],
        },
        "collectors": {"snmp": {"devices": devices}, "flow": {"exporters": exporters}},
        "plugins": {"mqtt": {"url": "mqtts://broker.example.net"}, "web": {}, "prometheus": {}},
    }


def seconds(*arguments: object) -> float:
    """The quickest of a few runs, with the modules compiled, as pip leaves them."""
    times, env = [], os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    for _ in range(RUNS):
        began = time.perf_counter()
        done = subprocess.run([sys.executable, "-P", *map(str, arguments)], capture_output=True, text=True, env=env)
        times.append(time.perf_counter() - began)
        if done.stderr:
            raise RuntimeError(done.stderr)
    return min(times)


def rows() -> Iterator[Row]:
    yield Row("Python, importing only numpy and pydantic", seconds("-c", "import numpy, pydantic.main"), "s")
    yield Row("tmsrd --help", seconds("-m", "tmsrd", "--help"), "s", at_most=TARGET_S)
    with TemporaryDirectory() as name, answering(folder := Path(name)):
        for size, settings in (("4", yaml.safe_load(SMALL.read_text())), ("1,024", large_config(1024))):
            (config := folder / "tmsrd.yaml").write_text(yaml.safe_dump(settings | {"state_dir": name}))
            for command in ("check", "status"):
                taken = seconds("-m", "tmsrd", command, "-c", config)
                yield Row(f"tmsrd {command}, {size} nodes", taken, "s", at_most=TARGET_S)
