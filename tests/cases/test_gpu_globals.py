"""The programs of the report on globals that never reach the GPU."""

import known
import pytest

import qdlab

pytestmark = pytest.mark.reported
FOLDER = known.CASES / "gpu-globals"
CASES = known.listed("gpu-globals")


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['name']}-{case['fold_globals']}")
def test_verdict_and_output(case):
    trace = qdlab.explore(FOLDER / f"{case['name']}.py", fold_globals=case["fold_globals"])
    assert (trace.verdict, trace.stdout.split()) == (case["verdict"], case["prints"])
    assert trace.ran_on == "cpu (emulating the GPU grid)"
    is_wrong = case["verdict"] == "miscompiled"
    assert (trace.guilty and trace.guilty.stage) == ("offload" if is_wrong else None)
    assert (".global .align" in trace.kernel().steps[-1].text) == is_wrong
