"""Real Triton programs with known answers. An older release takes 1 GB, so its cases run only if it is in the cache."""

import json
import re

import pytest
from known import CASES, listed

from qdlab import cli
from qdlab.compilers.triton import releases

HERE = [releases.NEWEST_TESTED, *releases.cached()]
ALL = [case for case in listed("triton") if case["options"][1] in HERE]


@pytest.mark.parametrize("case", ALL, ids=[f"{case['file']}-{case['options'][1]}" for case in ALL])
def test_the_verdict_and_the_pass(case, capfd, monkeypatch):
    monkeypatch.chdir(CASES / "triton")
    cli.main([case["file"], *case["options"], "--arch", "cpu", "--json"])
    found = json.loads(capfd.readouterr().out)
    assert found["verdict"] in case["verdict"].split("|"), found["message"]
    warnings = [warning for kernel in found["kernels"] for warning in kernel["warnings"]]
    assert re.search(case.get("says", ""), " ".join([found["message"], *warnings]))
    assert (found["guilty"] and found["guilty"]["pass"]) == case.get("pass")
    if "prints" in case:
        assert found["stdout"].splitlines()[-1] == case["prints"]
