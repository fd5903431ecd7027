"""Faults of processes and of time. Each takes a rig whose daemon is running, leaves it so, and says what it saw."""

import os
import random
import signal
import socket
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from brokers import wait_until

from faults import audit

HOUR_S = 3600
# libfaketime 0.9.10 makes Python's time.sleep fail with EINVAL when it leaves the monotonic clock alone.
SLEEP_BY_WAITING = "import threading, time\ntime.sleep = lambda seconds: threading.Event().wait(seconds) or None\n"


def kills(rig, count, seed=1):
    """A fifth come during the start, and half are aimed at the moment at which an interval is published."""
    dice, kept, unobserved = random.Random(seed), {}, []
    for _ in range(count):
        if (kind := dice.random()) < 0.2:
            time.sleep(dice.uniform(0, 3))
        else:
            rig.wait_for_estimates(since=time.time() - 2)
            closes_at = time.time() - 0.03 if kind < 0.7 else dice.random()
            time.sleep((closes_at + dice.uniform(0, 0.03) - time.time()) % 1)
        rig.kill(children_too=dice.random() < 0.5)
        died = time.time()
        wait_until(lambda: rig.subscriber.status == "offline")  # the last will
        now = audit.contents(rig)
        assert kept.items() <= now.items(), "a stored row was lost or changed"
        kept = now
        time.sleep(dice.choice([0, 0, 3]))
        unobserved.append((died, time.time()))
        rig.start()
    rig.wait_for_estimates(since=time.time())
    missing = sum(audit.marked_missing(rig, since, until) for since, until in unobserved)
    with rig.store() as store:
        estimated = {estimate.start for estimate in audit.stored_estimates(rig)}
        assert set(store.starts(until=max(estimated))) <= estimated, "stored readings were passed over"
    delivered, twice = audit.all_delivered(rig), len(rig.subscriber.closings) - len(audit.spans(rig))
    return (
        f"The store was sound each time, and none of its {len(kept)} rows was lost or changed. All {delivered} "
        f"estimates arrived, with {twice} repeats. The {missing} intervals with no daemon were marked missing"
    )


def broker_down(rig, intervals):
    with rig.saying("the connection was lost"):
        rig.broker.stop()
    since = len(rig.log)
    for count in range(1, intervals + 1):
        rig.wait_until(lambda count=count: sum(" estimated " in line for line in rig.log[since:]) >= count)
    assert any(subject.startswith("broker") for subject in rig.problems())
    assert not any("plugin mqtt" in line for line in rig.log[since:]), "to wait for the broker is no fault"
    rig.broker.start()
    return f"All {audit.all_delivered(rig)} estimates arrived, in order and with the stored numbers"


@contextmanager
def frozen(pid, send=os.kill):
    send(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        send(pid, signal.SIGCONT)


def suspended(rig, seconds):
    with rig.saying("suspended or starved"), frozen(rig.daemon.pid, os.killpg):
        since = time.time()
        time.sleep(seconds)
        until = time.time()
    rig.wait_for_estimates(since=until)
    assert not any("has hung" in line for line in rig.log)
    return f"Logged. {audit.marked_missing(rig, since, until)} intervals were marked missing, and estimates went on"


def device_hangs(rig, intervals):
    device, position = rig.devices[1], len(rig.subscriber.cells())
    with frozen(device.process.pid):
        since = time.time()
        rig.wait_until(lambda: sum(start > since for start, *_ in rig.subscriber.cells(position)) >= intervals)
        rig.wait_until(lambda: any(str(device.section["port"]) in subject for subject in rig.problems()))
        until = time.time()
    rig.wait_for_estimates(since=until)
    meanwhile = [cell for start, _, cell in rig.subscriber.cells(position) if since < start < until - 1]
    assert set(meanwhile) == {None}
    return f"Named in the status. Its cell was null in {len(meanwhile)} estimates made from the other device"


def collector_hangs(rig):
    pid = rig.collector_pid()
    with rig.saying("collector snmp: has hung"):
        os.kill(pid, signal.SIGSTOP)
        since = time.time()
    until = time.time()
    rig.wait_for_estimates(since=until)
    assert rig.collector_pid() != pid
    missing = audit.marked_missing(rig, since, until)
    return f"Killed after {until - since:.0f} s and started again. {missing} intervals were marked missing"


def with_own_clock(rig):
    """Before the daemon starts. The host's clock is never touched."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None) or pytest.skip("needs libfaketime")
    (rig.folder / "sitecustomize.py").write_text(SLEEP_BY_WAITING)
    _set_clock(rig, 0)
    rig.environment |= {
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(rig.folder / "clock"),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # it makes threads spin while they wait for the GIL
        "PYTHONPATH": os.pathsep.join([str(rig.folder), os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep),
    }


def _set_clock(rig, offset_s):
    (rig.folder / "next clock").write_text(f"{offset_s:+d}\n")
    (rig.folder / "next clock").replace(rig.folder / "clock")


def clock_steps(rig, offsets_s):
    """The clock is set to each of these offsets from the true time."""
    before_s = 0
    for offset_s in offsets_s:
        left_at = time.time() + before_s
        with rig.saying(f"the clock has stepped by {offset_s - before_s:+d} s"):
            _set_clock(rig, offset_s)
            arrived_at = time.time() + offset_s
        position = len(rig.subscriber.cells())
        near = range(int(arrived_at), int(arrived_at) + HOUR_S // 2)
        rig.wait_until(lambda near=near, at=position: any(row[0] in near for row in rig.subscriber.cells(at)))
        if before_s == 0 < offset_s:
            audit.marked_missing(rig, left_at + 1, arrived_at - 1)
        before_s = offset_s
    audit.all_delivered(rig)
    return "Each step was logged, and estimates went on. The hour that was skipped was marked missing"


def clock_back_over_estimates(rig, seconds):
    rig.wait_for_estimates(seconds, since=0)
    before, position = audit.contents(rig), len(rig.subscriber.cells())
    with rig.saying("this time has estimates already"):
        _set_clock(rig, -seconds)
    rig.wait_for_estimates(2, since=time.time())
    estimates = {key: digest for key, digest in before.items() if key[0] == "estimates"}
    assert estimates.items() <= audit.contents(rig).items()
    assert len(starts := [start for start, *_ in rig.subscriber.cells(position)]) == len(set(starts))
    audit.all_delivered(rig)
    return "Logged. No interval got a second estimate, and new ones followed once that time had passed"


def reloads(rig):
    """A file that is not valid, one whose port is taken, and then good ones."""
    pid, since, notices = rig.collector_pid(), time.time(), len(rig.notices)

    def reload(*texts):
        with rig.saying(*texts):
            rig.daemon.send_signal(signal.SIGHUP)

    rig.config.write_text("interval: soon\n")
    reload("the old config keeps running", "going on as before")
    assert "reload" in rig.problems()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        rig.settings["plugins"]["prometheus"] = {"listen": f"127.0.0.1:{taken.getsockname()[1]}"}
        rig.write_config()
        reload("the old config keeps running: plugin prometheus", "going on as before")
    reload("reloaded")
    assert "reload" not in rig.problems()
    rig.settings["collectors"]["snmp"]["devices"][1]["retries"] = 2
    rig.write_config()
    reload("reloaded")
    rig.settings["network"]["nodes"]["bud"] = {"group": "east"}
    rig.write_config()
    reload("reloaded")
    rig.wait_for_estimates(2, since=time.time())
    assert rig.subscriber.parts["matrix/1"][-1]["dst"] == ["ams", "par", "vie", "bud"]
    assert rig.collector_pid() == pid
    states = [notice.split("\n")[0] for notice in rig.notices[notices:] if notice.startswith("RE")]
    assert states == ["RELOADING=1", "READY=1"] * 5
    missing = sum(end - start for start, end, reason in audit.spans(rig) if reason and start > since)
    return f"Two bad files were refused. A new plugin, a changed device and a new node cost {missing} intervals"
