"""The demo, installed outside the checkout. Dependencies and build tools are borrowed from this environment."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
SOURCES = ("pyproject.toml", "README.md", "tmsrd", "collectors", "plugins")


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(source, program):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)  # it makes the wheel from the sdist
    return next(source.glob("dist/*.whl"))


def git_url(source, program):
    git = [program("git"), "-c", "user.name=test", "-c", "user.email=test@example.net", "-c", "commit.gpgsign=false"]
    shutil.copy(PROJECT / ".gitignore", source)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_demo_runs(package, program, tmp_path):
    source, home = tmp_path / "source", tmp_path / "venv"
    source.mkdir()
    for name in SOURCES:
        (shutil.copytree if (PROJECT / name).is_dir() else shutil.copy)(PROJECT / name, source / name)
    venv.create(home, symlinks=True)
    # A path in a .pth file comes last, and its own .pth files, which point at the checkout, are not read.
    (site_packages,) = home.glob("lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, options = home / "bin" / "python", ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, package(source, program), cwd=home)
    shutil.rmtree(source)

    installed = site_packages / "tmsrd"
    assert run(python, "-c", "import tmsrd; print(*tmsrd.__path__)", cwd=home).strip() == str(installed)
    for folder, target in (
        ("tmsrd", installed),
        ("collectors", installed / "collectors"),
        ("plugins", installed / "plugins"),
    ):
        files = [path for path in (PROJECT / folder).rglob("*.*") if path.suffix != ".pyc"]
        assert [path for path in files if not (target / path.relative_to(PROJECT / folder)).exists()] == []
    output = run(home / "bin" / "tmsrd", "demo", "--intervals", "4", cwd=home)
    assert "Gbit/s" in output
    assert "Mean error: " in output
