"""A researcher's way from the TOTEM files to exported matrices, with no file edited by hand."""

import shutil
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from tmsrd.cli import main


def tmsrd(line):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_init_import_evaluate_and_export(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("totem").mkdir()
    for path in (shared / "data" / "formats").glob("[It]*.xml"):
        shutil.copyfile(path, Path("totem", path.name))

    tmsrd("init totem -o tmsrd.yaml")
    assert "Imported 3 interval(s) from 2005-01-01T00:30:00Z" in tmsrd("import totem -c tmsrd.yaml")
    assert "Nothing changed" in tmsrd("import totem -c tmsrd.yaml")
    assert "edtmsr-plus" in tmsrd("evaluate totem -c tmsrd.yaml -o report.html")
    assert "</html>" in Path("report.html").read_text("utf-8")
    assert "3 of the 3 intervals" in tmsrd("export -c tmsrd.yaml -o all.npz")
    tmsrd("export p95 -c tmsrd.yaml -o p95.npz")
    assert "only 75% of it is there" in tmsrd("export busy-hour -c tmsrd.yaml -o busy.npz")

    with np.load(shared / "data" / "geant.npz") as geant:
        truth = geant["tm"][:3]
    for name, expected in {"all": truth, "p95": truth.max(0)[None], "busy": truth.mean(0)[None]}.items():
        with np.load(f"{name}.npz") as arrays:
            order = np.argsort(arrays["nodes"].astype(int))
            np.testing.assert_allclose(arrays["tm"][:, order][:, :, order], expected, rtol=1e-6)
