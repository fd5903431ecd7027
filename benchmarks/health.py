"""How long `tmsrd status` and a scrape take, for a small network and for a large one with many faults."""

import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from urllib.request import ProxyHandler, build_opener

from benchmarks.rows import Row
from tmsrd.collectors.snmp.report import fresh_reports
from tmsrd.components import Site
from tmsrd.demo.ports import free_port
from tmsrd.health.line import answering
from tmsrd.network import Network
from tmsrd.plugins.prometheus import PrometheusPlugin


def _seconds(work: Callable[[], object]) -> float:
    return median(timeit.repeat(work, number=1, repeat=5))


def rows() -> Iterator[Row]:
    port, opener = free_port(), build_opener(ProxyHandler({}))
    plugin = PrometheusPlugin(PrometheusPlugin.Config(listen=port), Site("bench", 300, Network(("a",), ("a",))))
    with tempfile.TemporaryDirectory() as folder, answering(Path(folder)):
        config = Path(folder, "tmsrd.yaml")
        status = [sys.executable, "-P", "-m", "tmsrd", "status", "-c", config]
        plugin.start()
        try:
            for devices in (10, 1000):
                lines = (f"    n{number}: {{prefixes: [10.0.0.0/24]}}\n" for number in range(devices))
                config.write_text(f"state_dir: .\nnetwork:\n  nodes:\n{''.join(lines)}")
                for number, report in enumerate(fresh_reports(map(str, range(devices))).values()):
                    report.polled(None, {} if number % 100 else {"doesn't answer.": "poll"}, 0.01)
                seconds = _seconds(lambda: subprocess.run(status, check=True, capture_output=True))
                yield Row(f"tmsrd status, {devices} devices", seconds, "s", at_most=0.5)
                seconds = _seconds(lambda: opener.open(f"http://127.0.0.1:{port}/metrics").read())
                yield Row(f"A scrape of /metrics, {devices} devices", seconds, "s")
        finally:
            plugin.stop()
