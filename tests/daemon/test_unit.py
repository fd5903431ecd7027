import subprocess
import sys
from pathlib import Path

import pytest

UNIT = Path(__file__).parents[2] / "systemd" / "tmsrd.service"


@pytest.mark.parametrize("check", ["verify --recursive-errors=no", "security --offline=true --threshold=20"])
def test_systemd_accepts_the_unit(check, program, tmp_path):
    installed = tmp_path / UNIT.name
    installed.write_text(UNIT.read_text().replace("/opt/tmsrd/bin", str(Path(sys.executable).parent)))
    result = subprocess.run([program("systemd-analyze"), *check.split(), installed], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
