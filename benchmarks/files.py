"""How fast readings are read and estimates are written. Run: python benchmarks/files.py"""

import resource
import time
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tmsrd.components import Site
from tmsrd.estimate import Estimate
from tmsrd.files import read_inputs
from tmsrd.files.estimates import WRITERS
from tmsrd.files.times import format_time
from tmsrd.network import Network

NODES = tuple(f"n{index}" for index in range(25))
SITE = Site("benchmark", 300, Network(NODES, NODES))
STARTS = range(1773489600, 1773489600 + 8000 * 300, 300)
ROWS = len(STARTS) * len(NODES) ** 2
TM = np.random.default_rng(0).lognormal(15, 2, (len(NODES),) * 2).astype(np.float32)


def report(what: str, began: float) -> None:
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"{what:<20}{ROWS / (time.perf_counter() - began) / 1e6:6.1f} million rows/s, peak so far {peak_mb} MB")


def write(folder: Path) -> None:
    row = np.ones(len(NODES), np.float32)
    values = {"nodes": NODES, "tm": TM, "low": TM / 2, "high": TM * 2, "measured": TM < 0}
    values |= {"row_error": row, "row_sample_age_s": row}
    estimate = Estimate(**{field.name: values.get(field.name) for field in fields(Estimate)})
    for suffix, writer in WRITERS.items():
        began = time.perf_counter()
        writer(folder / f"estimates{suffix}", (replace(estimate, start=start) for start in STARTS))
        report(f"write {suffix}", began)


def read(path: Path, quote: str) -> None:
    rows = "".join(f"@,{quote}{NODES[i]}{quote},{NODES[j]},demand,{bps:.9g}\n" for (i, j), bps in np.ndenumerate(TM))
    with path.open("w") as file:
        file.write("time,src,dst,kind,bps\n")
        file.writelines(rows.replace("@", format_time(start)) for start in STARTS)
    began = time.perf_counter()
    assert sum(map(len, read_inputs([path], SITE))) == ROWS
    report("read .csv" + (", quoted" if quote else ""), began)


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        write(Path(name))
        read(Path(name, "readings.csv"), "")
        read(Path(name, "readings.csv"), '"')
