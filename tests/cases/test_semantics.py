"""Cases that give a command line: "undefined", a GPU's kernels, what `agrees` must cover, and LLVM."""

import json
import re

import pytest
from known import CASES, listed
from programs import need_program, need_release

from qdlab import cli

ALL = [(folder, case) for folder in ("semantics", "gpu", "coverage", "llvm") for case in listed(folder)]


@pytest.mark.parametrize(("folder", "case"), ALL, ids=[case["file"] for _, case in ALL])
def test_the_verdict_and_the_pass(folder, case, capfd, monkeypatch):
    options = case.get("options", [])
    if "--quadrants" in options:
        need_release(options[options.index("--quadrants") + 1])
    if "--opt" in options:
        need_program(options[options.index("--opt") + 1])
    monkeypatch.chdir(CASES / folder)
    cli.main([case["file"], *options, "--json"])
    found = json.loads(capfd.readouterr().out)
    assert found["verdict"] in case["verdict"].split("|"), found["message"]
    warnings = [warning for kernel in found["kernels"] for warning in kernel["warnings"]]
    assert re.search(case.get("says", ""), " ".join([found["message"], *warnings]))
    assert re.search(case.get("ran_on", ""), found["ran_on"])
    if "pass" in case:
        assert found["guilty"]["pass"] == case["pass"]
    if "prints" in case:
        assert found["stdout"].splitlines()[-1] == case["prints"]
