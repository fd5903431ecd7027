"""`tmsrd estimate` on the last 30% of GÉANT, from a CSV of groups and totals with a sample in one interval of 25."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.rows import Row
from tmsrd.files.times import format_time

SERIES = Path(__file__).parents[2] / "shared" / "data" / "geant.npz"


def write_inputs(folder: Path) -> str:
    """Gives the time from which to estimate."""
    series = dict(np.load(SERIES))
    nodes, groups = series["nodes"].tolist(), [f"g{group}" for group in series["group"]]
    network = {"nodes": {node: {"group": group} for node, group in zip(nodes, groups, strict=True)}}
    (folder / "config.yaml").write_text(json.dumps({"interval": "15m", "network": network}))
    members = {group: np.equal(groups, group) for group in sorted(set(groups))}
    ends = members | dict(zip(nodes, np.eye(len(nodes)), strict=True)) | {"*": np.ones(len(nodes))}
    sums = [(a, b) for a in members for b in members] + [key for node in nodes for key in ((node, "*"), ("*", node))]
    pairs, index = [(a, b) for a in nodes for b in nodes], {name: at for at, name in enumerate(ends)}
    adding = np.array(list(ends.values()), float)
    with (folder / "readings.csv").open("w", newline="") as file:
        out = csv.writer(file)
        out.writerow(["time", "src", "dst", "kind", "bps"])
        for t, (start, tm) in enumerate(zip(series["time"].tolist(), series["tm"], strict=True)):
            when, table = format_time(start), (adding @ tm @ adding.T).tolist()
            keys = sums + pairs if t % 25 == 0 else sums
            out.writerows((when, a, b, "demand", f"{table[index[a]][index[b]]:.9g}") for a, b in keys)
    return format_time(int(series["time"][int(0.7 * len(series["time"]))]))


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        since = write_inputs(Path(folder))
        command = ["estimate", "readings.csv", "-c", "config.yaml", "--since", since, "-o", "out.npz"]
        began = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("tmsrd"), *command], cwd=folder, check=True, capture_output=True)
        yield Row("`tmsrd estimate` on the last 30% of GÉANT", time.perf_counter() - began, "s", at_most=25)
