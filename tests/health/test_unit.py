"""systemd's own checks of the unit. systemd/vm/run.sh boots it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SYSTEMD = Path(__file__).parents[2] / "systemd"


@pytest.mark.parametrize("check", ["verify --recursive-errors=no", "security --offline=true --threshold=20"])
@pytest.mark.parametrize("drop_in", [None, "gpu.conf", "capture.conf"])
def test_systemd_accepts_the_unit(check, drop_in, program, tmp_path):
    unit, drop_ins = tmp_path / "tmsrd.service", tmp_path / "tmsrd.service.d"
    unit.write_text((SYSTEMD / unit.name).read_text().replace("/opt/tmsrd/bin", str(Path(sys.executable).parent)))
    drop_ins.mkdir()
    if drop_in:
        shutil.copy(SYSTEMD / drop_in, drop_ins)
    result = subprocess.run([program("systemd-analyze"), *check.split(), unit], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
