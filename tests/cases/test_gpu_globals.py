"""The programs of the report on globals that never reach the GPU."""

import json
from pathlib import Path

import pytest

import qdlab

FOLDER = Path(__file__).parents[3] / "shared" / "cases" / "gpu-globals"
if not FOLDER.is_dir():
    pytest.skip("needs ../shared/cases", allow_module_level=True)
CASES = [json.loads(line) for line in (FOLDER / "cases.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['name']}-{case['fold_globals']}")
def test_verdict_and_output(case):
    trace = qdlab.explore(FOLDER / f"{case['name']}.py", fold_globals=case["fold_globals"])
    assert (trace.verdict, trace.stdout.split()) == (case["verdict"], case["prints"])
    assert trace.ran_on == "cpu (emulating the GPU grid)"
    is_wrong = case["verdict"] == "miscompiled"
    assert (trace.guilty and trace.guilty.stage) == ("offload" if is_wrong else None)
    assert (".global .align" in trace.kernel().steps[-1].text) == is_wrong
