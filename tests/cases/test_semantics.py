"""Programs that tell one meaning of "undefined" from another, through the command line."""

import json
import re

import pytest
from known import CASES, listed

from qdlab import cli


@pytest.mark.parametrize("case", listed("semantics"), ids=lambda case: case["file"])
def test_the_verdict_and_the_pass(case, capfd):
    cli.main([str(CASES / "semantics" / case["file"]), *case.get("options", []), "--json"])
    found = json.loads(capfd.readouterr().out)
    assert found["verdict"] in case["verdict"].split("|"), found["message"]
    assert re.search(case.get("says", ""), found["message"])
    if "pass" in case:
        assert found["guilty"]["pass"] == case["pass"]
