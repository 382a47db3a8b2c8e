"""Programs that tell one meaning of "undefined" from another, and a GPU's kernels, through the command line."""

import json
import re

import pytest
from known import CASES, listed

from qdlab import cli

ALL = [(folder, case) for folder in ("semantics", "gpu") for case in listed(folder)]


@pytest.mark.parametrize(("folder", "case"), ALL, ids=[case["file"] for _, case in ALL])
def test_the_verdict_and_the_pass(folder, case, capfd):
    cli.main([str(CASES / folder / case["file"]), *case.get("options", []), "--json"])
    found = json.loads(capfd.readouterr().out)
    assert found["verdict"] in case["verdict"].split("|"), found["message"]
    assert re.search(case.get("says", ""), found["message"])
    assert re.search(case.get("ran_on", ""), found["ran_on"])
    if "pass" in case:
        assert found["guilty"]["pass"] == case["pass"]
    if "prints" in case:
        assert found["stdout"].splitlines()[-1] == case["prints"]
