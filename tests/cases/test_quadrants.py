"""The shared Quadrants programs, whose answers are known."""

import known
import pytest
from programs import need_release

import qdlab
from qdlab import debugger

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
        " outside the graph loop that writes `n`. The values part in iteration (1, 0), where the store at line 16"
        " writes 1 to out only before, since the `global load` at line 15 has 1 before and 0 after."
        " out: 1 before, 0 after."
    )
    assert trace.worst.workaround == "advanced_optimization=False"


@pytest.mark.reported
def test_the_stale_loop_bound_is_seen_and_mended():
    trace = qdlab.explore(FOLDER / "stale_loop_bound.py", quadrants=need_release("1.3.0"), arch="cpu")
    guilty, found = trace.guilty, trace.worst.divergence
    cause = found.cause
    assert (cause.where.line, cause.iteration, cause.before, cause.after) == (15, (1,), "1", "0")
    loop = next(op for op in guilty.ops if op.form.kind == "for" and op.where.line == 15)
    for snapshot, bound in zip(found.effect.snapshots, (1, 0), strict=True):
        assert (snapshot.turns[0].loop, snapshot.turns[0].number) == (-1, 1)
        assert next(held.takes[1].numpy() for held in snapshot.held if held.op == loop.id) == bound
    assert qdlab.values(trace, guilty.number)[f"{debugger._names(guilty)[loop.id]}[1]"] == 0

    names = dict(zip((op.id for op in guilty.ops), guilty.parts[0].names, strict=True))
    stale = next(op for op in guilty.ops if op.id == loop.operands[1])
    lines, row = guilty.lines, guilty.ops.index(loop)
    lines[row] = lines[row].replace(f"${names[stale.id]})", "$1000)")
    lines.insert(row, f"<i32> $1000 = global load ${names[stale.operands[0]]}")
    mended = qdlab.edit(trace, guilty.number, "\n".join(lines))
    assert (mended.verdict, qdlab.results(mended)["out"], trace.verdict) == ("agrees", 1, "miscompiled")
