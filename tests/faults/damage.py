"""Faults of the disk. Each takes a rig whose daemon is running, leaves it so, and says what it saw."""

import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import tmsrd
from faults import audit

MODEL = Path(tmsrd.__file__).parent / "estimation" / "plus" / "pretrained.safetensors"


@contextmanager
def no_file_may_grow(rig):
    """Needs no privilege."""
    before = resource.prlimit(rig.daemon.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(rig.daemon.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    resource.prlimit(rig.daemon.pid, resource.RLIMIT_FSIZE, before)


def with_own_disk(rig):
    """Before the daemon starts, and only in a mount namespace of our own."""
    assert str(Path("/proc/self/ns/mnt").readlink()) != os.environ["OUTER_MOUNTS"]
    rig.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m,mode=700", "tmpfs", rig.state], check=True)


@contextmanager
def filled(rig):
    assert rig.state.is_mount()
    with (rig.state / "filler").open("wb", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(4096))
    yield
    (rig.state / "filler").unlink()


def full_disk(rig, fill, seconds):
    before = audit.contents(rig)
    with rig.saying("cannot use the store"), fill(rig):
        rig.wait_until(lambda: any(notice.startswith("STATUS=failing: store") for notice in rig.notices))
        since = time.time()
        time.sleep(seconds)
        until = time.time()
    rig.wait_for_estimates(since=until)
    rig.wait_until(lambda: "store" not in rig.problems())
    assert before.items() <= audit.contents(rig).items()
    missing = audit.marked_missing(rig, since, until - 2)
    audit.all_delivered(rig)
    return (
        f"Logged, and the status was `failing`. Nothing stored was lost, {missing} intervals were marked missing, "
        "and it went on with no restart"
    )


def with_damaged_model(rig):
    """Before the daemon starts. One bit of the weights is flipped."""
    content = bytearray(MODEL.read_bytes())
    content[-100] ^= 1
    (rig.folder / "model.safetensors").write_bytes(content)
    rig.settings["estimator"] = {"model": "model.safetensors"}
    rig.write_config()


def damaged_model(rig):
    assert "damaged" in rig.problems()["model"]
    assert any("the model is left out" in line for line in rig.log)
    shutil.copy(MODEL, rig.folder / "model.safetensors")
    with rig.saying("reloaded"):
        rig.daemon.send_signal(signal.SIGHUP)
    assert "model" not in rig.problems()
    rig.wait_for_estimates(since=time.time())
    return "Logged, and the bundled estimators were used. A reload took the mended file"


def flipped_bit_in_the_outbox(rig):
    """While the daemon runs, an estimate that waits for the broker is damaged in a way that SQLite cannot see."""
    with rig.saying("the connection was lost"):
        rig.broker.stop()
    stored = len(audit.stored_estimates(rig))
    rig.wait_until(lambda: len(audit.stored_estimates(rig)) >= stored + 2)
    with closing(sqlite3.connect(rig.state / "store.sqlite", timeout=60)) as db, db:
        number, start, tm = db.execute("SELECT id, start, tm FROM estimates ORDER BY id DESC LIMIT 1").fetchone()
        db.execute("UPDATE estimates SET tm = ? WHERE id = ?", (tm[:-1] + bytes([tm[-1] ^ 8]), number))
    before = audit.contents(rig)
    with rig.saying("does not match its checksum", "the damaged store is now in", "ready: "):
        rig.broker.start()
    rig.wait_for_estimates(since=time.time())
    assert before.items() - audit.contents(rig).items() == {(("estimates", number), before["estimates", number])}
    assert (start, start + 1, "lost") in audit.spans(rig)
    assert start not in {start for start, *_ in rig.subscriber.cells()}
    assert (_set_aside(rig) / "store.sqlite").exists()
    audit.all_delivered(rig)
    return f"Set aside. That interval was published as `lost`, and the other {len(before) - 1} rows were kept"


def overwritten_while_running(rig):
    with closing(sqlite3.connect(rig.state / "store.sqlite", timeout=60)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with rig.saying("the damaged store is now in", "ready: "):
        for path in (rig.state / "store.sqlite", rig.state / "store.sqlite-wal"):
            with path.open("r+b") as file:
                file.write(b"\xff" * path.stat().st_size)
    rig.wait_for_estimates(since=time.time())
    assert b"\xff" * 4096 in (_set_aside(rig) / "store.sqlite").read_bytes()
    return "Set aside, and estimates went on in a new store"


def overwritten_at_the_start(rig):
    rig.stop()
    with (rig.state / "store.sqlite").open("r+b") as file:
        file.write(b"not a header" * 10)
    content = (rig.state / "store.sqlite").read_bytes()
    with rig.saying("the damaged store is now in", "ready: "):
        rig.start()
    rig.wait_for_estimates(since=time.time())
    assert (_set_aside(rig) / "store.sqlite").read_bytes() == content
    return "Set aside byte for byte, and estimates went on in a new store"


def _set_aside(rig):
    folder = max(rig.state.glob("damaged-*"))
    rig.wait_until(lambda: str(folder) in rig.problems().get("damaged store", ""))
    return folder
