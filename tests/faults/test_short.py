"""The fault suite's short form: one daemon meets the faults one after another."""

import stat
import subprocess
import time

from brokers import PATIENCE_S, wait_until

from faults import audit, damage, outages, soak
from faults.rig import WATCHDOG_S, Rig


def test_one_daemon_outlasts_every_kind_of_fault(program, tmp_path):
    with Rig(program, tmp_path) as rig:
        outages.with_own_clock(rig)
        damage.with_damaged_model(rig)
        rig.start()
        rig.wait_for_estimates(since=time.time())
        assert {"READY=1", f"WATCHDOG_USEC={(WATCHDOG_S + 2) * 10**6}", "WATCHDOG=1"} <= set(rig.notices)
        second = subprocess.run([*rig.command, "run", "-c", rig.config], capture_output=True, timeout=PATIENCE_S)
        assert (second.returncode, b"another tmsrd is using" in second.stderr) == (1, True)

        damage.damaged_model(rig)
        outages.kills(rig, 1, seed=5)
        outages.device_hangs(rig, 2)
        outages.suspended(rig, 4.5)
        damage.full_disk(rig, damage.no_file_may_grow, 3)
        outages.broker_down(rig, 2)
        outages.reloads(rig)
        damage.flipped_bit_in_the_outbox(rig)
        audit.nothing_left_out(rig, lost=1)
        outages.clock_steps(rig, [outages.HOUR_S, 0])
        audit.no_wrong_number(rig)

        assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [rig.state, *rig.state.rglob("*")]} == {0}
        rig.stop()
        wait_until(lambda: rig.subscriber.status == "offline")
        assert rig.log[-1].endswith("stopped\n")
        assert "STOPPING=1" in rig.notices


def test_memory_and_disk_stay_level(program, tmp_path):
    size = {"intervals": 400, "max_size": 9 * 10**6}
    with Rig(program, tmp_path) as rig:
        soak.with_no_clock(rig, **size)
        rig.settings["estimator"] = {"use": "shares"}
        rig.write_config()
        rig.start()
        soak.soak(rig, **size)
