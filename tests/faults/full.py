"""The whole fault suite: `python tests/faults/full.py [NAME...]`. It prints the table for docs/faults.md.

Each fault has a daemon, devices and a broker of its own, in a process and a mount namespace of its own.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

from faults import audit, damage, outages, soak  # noqa: E402
from faults.rig import Rig  # noqa: E402

AT_ONCE = 4
HOUR_S = outages.HOUR_S
SOAK = {"intervals": 10_000, "max_size": 30 * 10**6}


@dataclass(frozen=True)
class Fault:
    title: str
    cause: Callable
    prepare: Callable = lambda rig: None
    keeps_order: bool = True  # estimates and gaps follow each other with nothing left out
    lost: int = 0  # intervals


FAULTS = {
    "kills": Fault("100 SIGKILLs", partial(outages.kills, count=100)),
    "broker": Fault("The broker down for 1,000 intervals", partial(outages.broker_down, intervals=1000)),
    "soak": Fault("10,000 intervals", partial(soak.soak, **SOAK), partial(soak.with_no_clock, **SOAK)),
    "disk": Fault(
        "A full disk for 20 s", partial(damage.full_disk, fill=damage.filled, seconds=20), damage.with_own_disk
    ),
    "model": Fault("A flipped bit in the model file", damage.damaged_model, damage.with_damaged_model),
    "bit": Fault("A flipped bit in an estimate that waits", damage.flipped_bit_in_the_outbox, lost=1),
    "store-running": Fault("The store overwritten while in use", damage.overwritten_while_running, keeps_order=False),
    "store-start": Fault("The store's header overwritten", damage.overwritten_at_the_start, keeps_order=False),
    "clock-ahead": Fault(
        "The clock an hour ahead, and back",
        partial(outages.clock_steps, offsets_s=[HOUR_S, 0]),
        outages.with_own_clock,
        keeps_order=False,
    ),
    "clock-behind": Fault(
        "The clock an hour behind, and back",
        partial(outages.clock_steps, offsets_s=[-HOUR_S, 0]),
        outages.with_own_clock,
        keeps_order=False,
    ),
    "clock-over": Fault(
        "The clock set back 20 s, into time that has estimates",
        partial(outages.clock_back_over_estimates, seconds=20),
        outages.with_own_clock,
        keeps_order=False,
    ),
    "suspended": Fault("All processes suspended for 45 s", partial(outages.suspended, seconds=45)),
    "device": Fault("A device that hangs", partial(outages.device_hangs, intervals=20)),
    "collector": Fault("A collector that hangs", outages.collector_hangs),
    "reloads": Fault("Five reloads", outages.reloads),
}


def program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or sys.exit(f"The suite needs {name}.")


def run_here(name):
    fault = FAULTS[name]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, Rig(program, Path(folder)) as rig:
        fault.prepare(rig)
        rig.start()
        if name == "soak":
            return f"{fault.cause(rig)} | "
        rig.wait_for_estimates(3, since=time.time())
        outcome = fault.cause(rig)
        if fault.keeps_order:
            audit.nothing_left_out(rig, fault.lost)
        worst = audit.no_wrong_number(rig)
        rig.stop()
    return f"{outcome} | {worst:.1%}"


def run_apart(name):
    command = ["unshare", "--map-root-user", "--mount", sys.executable, __file__, "--here", name]
    environment = os.environ | {"OUTER_MOUNTS": str(Path("/proc/self/ns/mnt").readlink())}
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=environment)
    print(f"{name}: {'FAILED' if result.returncode else result.stdout.strip()}", file=sys.stderr)
    return None if result.returncode else result.stdout.strip()


def main(names):
    if unknown := set(names) - set(FAULTS):
        sys.exit(f"There is no fault {', '.join(unknown)}. Choose from: {', '.join(FAULTS)}.")
    with ThreadPoolExecutor(AT_ONCE) as pool:
        outcomes = list(pool.map(run_apart, names))
    print("| Fault | What happened | Worst rate |\n|---|---|---|")
    for name, outcome in zip(names, outcomes, strict=True):
        print(f"| {FAULTS[name].title} | {outcome or '**FAILED** |'} |")
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        print(run_here(sys.argv[2]))
    else:
        main(sys.argv[1:] or list(FAULTS))
