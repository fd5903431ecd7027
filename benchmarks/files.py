"""Reading each kind of input, and import and export as commands."""

import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.rows import Row
from tests.made_up_estimates import estimate_of
from tmsrd.config import load_config
from tmsrd.files import read_inputs
from tmsrd.files.times import format_time
from tmsrd.store import Store

START, STEP_S, DAY = 1767225600, 300, 288
RANDOM = np.random.default_rng(0)
READ = """
import sys, pathlib, tmsrd.config, tmsrd.files
config = tmsrd.config.load_config(pathlib.Path(sys.argv[1]))
sum(map(len, tmsrd.files.read_inputs([pathlib.Path(sys.argv[2])], config.site)))
"""
# Linux counts the memory of whoever starts a program in its peak, so a small process in between does that.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def rows() -> Iterator[Row]:
    for part in (readings_csv, flow_csv, small_network, quarter_imported, quarter_estimated):
        with TemporaryDirectory() as folder:
            yield from part(Path(folder))


def configure(folder: Path, size: int) -> tuple[Path, list[str]]:
    nodes = [f"n{index}" for index in range(size)]
    lines = "".join(f"    n{n}: {{group: g{n // 4}, prefixes: [10.0.{n}.0/24]}}\n" for n in range(size))
    (folder / "c.yaml").write_text(f"interval: 5m\nstate_dir: state\nnetwork:\n  nodes:\n{lines}")
    return folder / "c.yaml", nodes


def matrices(count: int, size: int) -> np.ndarray:
    tm = RANDOM.random((count, size, size), np.float32)
    tm *= RANDOM.lognormal(15, 2, (size, size)).astype(np.float32)
    return tm


def python(*arguments: object) -> tuple[float, float]:
    """Its seconds, and its peak memory in MB."""
    began = time.perf_counter()
    peak_kb = subprocess.check_output([sys.executable, "-S", "-c", METER, sys.executable, *map(str, arguments)])
    return time.perf_counter() - began, int(peak_kb) * 1024 / 1e6


def tmsrd(config: Path, *arguments: object) -> tuple[float, float]:
    return python("-m", "tmsrd", *arguments, "-c", config)


def reading_s(config_path: Path, path: Path) -> float:
    config = load_config(config_path, components=False)
    began = time.perf_counter()
    sum(map(len, read_inputs([path], config.site, config=config)))
    return time.perf_counter() - began


def readings_csv(folder: Path) -> Iterator[Row]:
    config, nodes = configure(folder, 25)
    path, tm = folder / "r.csv", matrices(1, 25)[0]

    def write(intervals: int, quote: str = "", note: str = "") -> float:
        cells = [("@", nodes[src], nodes[dst], "demand", f"{bps:.9g}", note) for (src, dst), bps in np.ndenumerate(tm)]
        lines = "".join(quote + f"{quote},{quote}".join(row) + quote + "\n" for row in cells)
        with path.open("w") as file:
            file.write("time,src,dst,kind,bps,note\n")
            file.writelines(lines.replace("@", format_time(START + STEP_S * t)) for t in range(intervals))
        return intervals * tm.size / 1e6

    for name, intervals, quote in (("0.2", 320, ""), ("4", 6400, ""), ("4", 6400, '"')):
        speed, kind = write(intervals, quote) / reading_s(config, path), ", all quoted" if quote else ""
        target = 1 if intervals > 320 else None
        yield Row(f"Read a readings CSV of {name} million rows{kind}", speed, "million rows/s", at_least=target)
    large_mb, small = python("-c", READ, config, path)[1], write(1600, '"')
    small_mb = python("-c", READ, config, path)[1]
    yield Row("Reading CSV: memory for each further row", (large_mb - small_mb) / (4 - small), "bytes")
    write(1600, '"', "x" * 250)
    yield Row(
        "Reading CSV: memory with rows 5x as long", python("-c", READ, config, path)[1] / small_mb, "x", at_most=1.2
    )


def flow_csv(folder: Path) -> Iterator[Row]:
    config, count = configure(folder, 100)[0], 300_000
    clock = [format_time(START + second)[:-1].replace("T", " ") for second in range(3600)]
    columns = [np.sort(RANDOM.integers(3600, size=count)), *RANDOM.integers(1, 100, (6, count))]
    rest = "0,0,1,2,0,192.0.2.1" + ",0-0-0" * 36
    with (folder / "f.csv").open("w") as file:
        file.write("ts,td,sa,da,ipkt,ibyt,opkt,obyt,in,out,dir,ra," + ",".join(f"c{n}" for n in range(36)) + "\n")
        file.writelines(
            f"{clock[t]},{td / 2},10.0.{a}.{b},10.0.{c}.{d},{packets},{packets * 900},{rest}\n"
            for t, td, a, b, c, d, packets in np.stack(columns, 1).tolist()
        )
    yield Row(
        "Read nfdump CSV of 48 columns into readings",
        count / 1e6 / reading_s(config, folder / "f.csv"),
        "million rows/s",
    )


def small_network(folder: Path) -> Iterator[Row]:
    config, nodes = configure(folder, 23)
    np.savez(folder / "h.npz", tm=matrices(3 * DAY, 23), time=START + STEP_S * np.arange(3 * DAY), nodes=nodes)
    yield Row("tmsrd import, 3 days at 23 nodes", tmsrd(config, "import", folder / "h.npz")[0], "s")
    for name in ("long", "square", "npz", "sndlib"):
        took_s, _ = tmsrd(config, "export", "--format", name, "-o", folder / name)
        yield Row(f"tmsrd export --format {name}, 3 days at 23 nodes", took_s, "s")
    yield Row("Read SNDlib XML at 23 nodes", 3 * DAY / reading_s(config, folder / "sndlib"), "files/s")


def statistics(config: Path, source: str) -> Iterator[Row]:
    took_s, peak_mb = tmsrd(config, "export", "p95", "-o", config.with_name("p95.csv"))
    yield Row(f"tmsrd export p95, 90 days at 100 nodes, {source}", took_s, "s", at_most=10)
    yield Row(f"tmsrd export p95, 90 days at 100 nodes, {source}: memory", peak_mb, "MB", at_most=1000)


def quarter_imported(folder: Path) -> Iterator[Row]:
    config, nodes = configure(folder, 100)
    np.savez(folder / "h.npz", tm=matrices(90 * DAY, 100), time=START + STEP_S * np.arange(90 * DAY), nodes=nodes)
    yield Row("tmsrd import, 90 days at 100 nodes", tmsrd(config, "import", folder / "h.npz")[0], "s")
    yield from statistics(config, "imported")
    took_s, _ = tmsrd(config, "export", "busy-hour", "-o", folder / "busy.csv")
    yield Row("tmsrd export busy-hour, 90 days at 100 nodes", took_s, "s")
    took_s, _ = tmsrd(config, "export", "--until", START + 86400, "-o", folder / "day.csv")
    yield Row("tmsrd export of a day at 100 nodes as long CSV", DAY * 100**2 / 1e6 / took_s, "million rows/s")


def quarter_estimated(folder: Path) -> Iterator[Row]:
    config, _ = configure(folder, 100)
    site, pool = load_config(config).site, matrices(DAY + 90, 100)
    estimate = estimate_of(site)
    with Store(folder / "state", site) as store:
        with store.database.transaction() as db:
            db.execute("PRAGMA synchronous = OFF")  # filling the store is not what is timed
        for t in range(90 * DAY):
            store.add_estimate(replace(estimate, start=START + STEP_S * t, tm=pool[t % len(pool)]))
    yield from statistics(config, "estimated")
