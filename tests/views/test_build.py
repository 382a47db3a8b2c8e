"""The hook that builds the JupyterLab extension into the wheel."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("npm", "reason"), [(None, "not both on the PATH"), ("echo no registry; exit 1", "no registry")]
)
def test_the_wheel_builds_without_the_extension_and_says_what_it_lacks(tmp_path, npm, reason):
    pytest.importorskip("hatchling")
    for name in ("qdlab", "extensions"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("node_modules", "labextension"))
    for name in ("pyproject.toml", "hatch.toml", "hatch_build.py", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    (programs := tmp_path / "bin").mkdir()
    for name in ("node", "npm") if npm else ():
        (programs / name).write_text(f"#!/bin/sh\n{npm}\n")
        (programs / name).chmod(0o755)
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": str(programs)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "without its JupyterLab extension" in done.stderr
    assert reason in done.stderr
    names = zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()
    assert {"qdlab/views/viewer/viewer.js", "qdlab/views/templates/summary.html.jinja"} <= set(names)
    assert not any("labextensions" in name for name in names)
