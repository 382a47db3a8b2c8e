"""The shared Quadrants programs, whose answers are known."""

import known
import pytest
from programs import need_release

import qdlab

FOLDER = known.CASES / "quadrants"
CASES = known.listed("quadrants")
LIVE = ("floor_div_negative", "reused_vector_variable")


def explore(case, release):
    return qdlab.explore(FOLDER / f"{case['name']}.py", quadrants=need_release(release))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_verdict_and_the_pass(case):
    trace = explore(case, case["release"])
    assert trace.verdict == case["verdict"], trace.message
    if "pass" in case:
        assert case["pass"] in trace.guilty.name.split("+")
        assert trace.guilty.phase == case.get("phase", trace.guilty.phase)
    else:
        assert trace.guilty is None
    if case["verdict"] != "user-error":
        assert trace.stdout.splitlines()[-1] == case["actual"]


@pytest.mark.parametrize("case", [case for case in CASES if case["name"] in LIVE], ids=lambda case: case["name"])
def test_a_bug_that_is_still_live(case):
    trace = explore(case, "1.6.0")
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", case["pass"]), trace.message
    assert trace.stdout.splitlines()[-1] == case["actual"]


@pytest.mark.parametrize("case", [case for case in CASES if "good_release" in case], ids=lambda case: case["name"])
def test_the_good_release_agrees(case):
    trace = explore(case, case["good_release"])
    assert (trace.verdict, trace.stdout.splitlines()[-1]) == ("agrees", case["expected"])


@pytest.mark.reported
def test_the_answer_for_the_stale_loop_bound():
    trace = explore({"name": "stale_loop_bound"}, "1.3.0")
    assert trace.message == (
        "`simplify` (simplify_II, iteration 1) replaced the load of `n` at line 15 with the one at line 12,"
        " outside the graph loop that writes `n`. out: 1 before, 0 after."
    )
    assert trace.worst.workaround == "advanced_optimization=False"
