"""Installed outside the checkout, from a wheel or from a git URL, the command and the magic work."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv
from programs import program

ROOT = Path(__file__).parents[1]
SOURCE = program("@qd.kernel\ndef six() -> qd.i32:\n    return 2 * 3\nprint(six())\n")
MAGIC = f"""
import IPython, qdlab
shell = IPython.InteractiveShell.instance()
shell.run_line_magic("load_ext", "qdlab")
shell.run_cell_magic("qdkernel", "", {SOURCE!r})
print(qdlab.last().verdict, qdlab.__file__)
"""


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    if done.returncode and "Failed to fetch" in done.stderr:
        pytest.skip("the build's own requirements cannot be fetched with no network")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_command_and_the_magic(origin, tmp_path):
    clone, site, tools = tmp_path / "clone", tmp_path / "site", tmp_path / "tools"
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")[:-1]:
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    tools.mkdir()
    for tool in ("git", "sed", "basename", "uname"):
        (tools / tool).symlink_to(shutil.which(tool))
    no_node = os.environ | {"PATH": str(tools)}
    if origin == "wheel":
        run(uv.find_uv_bin(), "build", "--python", sys.executable, "--out-dir", tmp_path, clone, env=no_node)
        (package,) = tmp_path.glob("*.whl")
    else:
        for words in ("init -q", "add -A", "-c user.name=test -c user.email=test@localhost commit -qm all"):
            run("git", *words.split(), cwd=clone)
        package = f"git+{clone.as_uri()}"
    run(
        uv.find_uv_bin(),
        "pip",
        "install",
        "--python",
        sys.executable,
        "--no-deps",
        "--target",
        site,
        package,
        env=no_node,
    )
    shutil.rmtree(clone)
    (tmp_path / "six.py").write_text(SOURCE)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    summary = json.loads(run(site / "bin" / "qdlab", "six.py", "--json", "--html", "six.html", **outside))
    assert (summary["verdict"], summary["stdout"]) == ("agrees", "6\n")
    assert (tmp_path / "six.html").stat().st_size > 20_000
    assert run(sys.executable, "-c", MAGIC, **outside).splitlines()[-1] == f"agrees {site / 'qdlab' / '__init__.py'}"
