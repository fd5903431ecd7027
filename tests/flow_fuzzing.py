"""Damaged datagrams, fed to the whole collector. The tests run a little of this, and a longer run is:

python tests/flow_fuzzing.py SECONDS [SEED] [CAPTURE...]
"""

import random
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from flow_cases import BEYOND_TSHARK, RATES, RECORDS, TIMES
from flow_rig import TWO, Rig

from tmsrd.collectors.flow.decode.state import dump_state, restore_state
from tmsrd.collectors.flow.pcap import read_datagrams

EDGES = [b"\0\0", b"\0\x01", b"\0\x04", b"\x01\0", b"\x01\x2c", b"\x7f\xff", b"\x80\0", b"\xff\xff", b"\xff" * 4]
ELEMENTS = [*range(1, 65), 85, 86, 89, *range(145, 171), 231, 232, 233, *range(298, 324)]


def samples(captures=()):
    """Lists of datagrams that belong together."""
    cases = [datagrams for datagrams, _ in (RECORDS | BEYOND_TSHARK | RATES).values()] + [[d] for d in TIMES.values()]
    own = [[d[0] if isinstance(d, tuple) else d for d in datagrams] for datagrams in cases]
    return own + [[datagram.payload for datagram in read_datagrams(path)] for path in captures]


def damage(datagram, chance):
    octets = bytearray(datagram)
    for _ in range(chance.choice([0, 1, 1, 2, 4, 16])):
        at = chance.randrange(len(octets) + 1)
        match chance.randrange(7):
            case 0:
                del octets[at:]
            case 1:
                octets[at:at] = octets[chance.randrange(at + 1) : at] * chance.choice([1, 1, 50])
            case 2:
                octets[at : at + 1] = chance.randbytes(1)
            case 3:
                octets[at & ~3 : (at & ~3) + 2] = chance.choice(ELEMENTS).to_bytes(2)
            case 4:
                octets[at | 3 : (at | 3) + 1] = bytes([chance.randrange(20)])
            case _:
                edge = chance.choice(EDGES)
                octets[at & ~1 : (at & ~1) + len(edge)] = edge
        del octets[65507:]
    return bytes(octets)


def fuzz(rig, corpus, seed, rounds, src=TWO):
    """Send `rounds` batches, a second apart, and give the longest time that one took."""
    chance, slowest = random.Random(seed), 0
    for second in range(rounds):
        datagrams = [damage(d, chance) for case in chance.choices(corpus, k=chance.choice([1, 8])) for d in case]
        before = time.process_time()
        with warnings.catch_warnings(action="error"):
            rig.send(second, *datagrams, src=src, port=chance.randrange(2))
        slowest = max(slowest, time.process_time() - before)
    exporters = rig.pipeline.decoder.exporters.values()
    restore_state(exporters, dump_state(exporters, 0), 0)
    return slowest


def check_sane(rig):
    for readings in rig.readings.values():
        for column in ("bps", "error"):
            assert np.all(np.isfinite(readings.rows[column]) & (readings.rows[column] >= 0))


def main(seconds, seed=0, *captures):
    corpus, deadline, seed, slowest, batches = (
        samples(map(Path, captures)),
        time.time() + float(seconds),
        int(seed),
        0,
        0,
    )
    exporters = [{"covers": "*"}, {"covers": "a"}, {"covers": "west", "edge_interfaces": [0, 3]}]
    with tempfile.TemporaryDirectory() as folder:
        while time.time() < deadline:
            print(f"seed {seed}", end="\r", flush=True)
            rig = Rig(Path(folder), exporters[seed % 3] | {"address": TWO})
            slowest = max(slowest, fuzz(rig, corpus, seed, 300))
            check_sane(rig)
            seed, batches = seed + 1, batches + 300
    peak_mb = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000
    print(f"{batches} batches and no failure. The slowest took {slowest:.2f} s; peak memory was {peak_mb:.0f} MB.")


if __name__ == "__main__":
    main(*sys.argv[1:] or ["60"])
