import re
from pathlib import Path

import pytest
from brokers import wait_until

from tmsrd.demo.daemon import running_daemon

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"
CONFIG = """
interval: 1s
state_dir: state
network: {nodes: {a: , b: }}
estimator: {use: gravity}
collectors: {fixed: {node: a, bps: 5e6}}
plugins: {totals: {path: totals.txt}}
"""


def test_the_collector_and_plugin_in_the_docs_run_with_no_change_to_the_core(tmp_path, monkeypatch):
    page = PAGE.read_text()
    (tmp_path / "my_package.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    (entry_points,) = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    (info := tmp_path / "my_package-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    (info / "entry_points.txt").write_text(entry_points.replace("project.entry-points.", "").replace('"', ""))
    (tmp_path / "tmsrd.yaml").write_text(CONFIG)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    totals = tmp_path / "totals.txt"
    with running_daemon(tmp_path / "tmsrd.yaml"):
        wait_until(lambda: totals.exists() and totals.read_text().count("\n") >= 2)
    starts, totals_bps = zip(*(map(float, line.split()) for line in totals.read_text().splitlines()), strict=True)
    assert list(starts) == sorted(set(starts))
    assert min(totals_bps) >= 5e6 * 0.999
    assert totals_bps[0] == pytest.approx(totals_bps[1], rel=1e-3)
