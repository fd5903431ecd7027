"""Thousands of intervals, to see that memory and disk stay level."""

import os
import re
import sys
import time
from pathlib import Path
from statistics import median

from processes import descendants

from faults import hurried
from tmsrd.demo.ports import free_port
from tmsrd.store.pruning import bytes_on_disk

NODES, SAMPLE_EVERY = 24, 12


def with_no_clock(rig, intervals, max_size):
    """Before the daemon starts. Tuning goes by the clock and has a process of its own, so it has no part in this."""
    hurried.install_collector(rig.folder, "made_up", "faults.hurried:MadeUpCollector")
    paths = [rig.folder, Path(__file__).parents[1], *filter(None, [os.environ.get("PYTHONPATH")])]
    rig.environment["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    rig.command = [sys.executable, "-P", "-m", "faults.hurried"]
    rig.settings |= {
        "interval": "5m",
        "network": {"nodes": {f"n{node}": {"group": f"g{node // 4}"} for node in range(NODES)}},
        "collectors": {"made_up": {"intervals": intervals, "sample_every": SAMPLE_EVERY}},
        "retention": {"max_size": max_size},
    }
    rig.settings["plugins"] |= {name: {"listen": f"127.0.0.1:{free_port()}"} for name in ("prometheus", "web")}
    rig.write_config()


def resident_bytes(pid):
    """Of the daemon and its children."""
    states = (Path(f"/proc/{one}/status").read_text() for one in [pid, *descendants(pid)])
    return sum(1024 * int(kb) for state in states for kb in re.findall(r"VmRSS:\s*(\d+)", state))


def soak(rig, intervals, max_size):
    """The first fifth is the warm-up."""
    seen = []

    def has_gone_on():
        done, before = len(rig.subscriber.closings), seen[-1][0] if seen else 0
        seen.append((done, resident_bytes(rig.daemon.pid), bytes_on_disk(rig.state)))
        return done > before

    while not seen or seen[-1][0] < intervals:
        rig.wait_until(has_gone_on)
        time.sleep(0.2)
    starts = [(one["start"], one.get("reason")) for one in rig.subscriber.closings]
    assert starts == [(hurried.FIRST + 300 * number, None) for number in range(intervals)]
    level = median(memory for done, memory, _ in seen if intervals // 6 <= done <= intervals // 4)
    most_memory = max(memory for done, memory, _ in seen if done >= intervals // 5)
    most_disk = max(disk for *_, disk in seen)
    assert most_memory <= 1.05 * level
    assert 0.5 * max_size < most_disk <= max_size
    return (
        f"All arrived, in order. Memory was {level / 1e6:.0f} MB after warm-up, and at most "
        f"{most_memory / level - 1:.1%} more after that. "
        f"The store took at most {most_disk / 1e6:.1f} MB of its {max_size / 1e6:.0f} MB"
    )
