"""Faults planted in the recorded steps of real kernels are blamed on exactly the step that got them."""

import pytest
import random_kernels
from planting import become, drop, judge_planted, last_of, swap
from programs import program

from qdlab.checks import search
from qdlab.ir.model import Role


@pytest.mark.parametrize("seed", range(6))
def test_in_random_kernels(seed, monkeypatch):
    if seed % 3 == 0:
        monkeypatch.setattr(search, "CHEAP_LINES", 0)  # bisect
    source = random_kernels.program_body([seed])
    line = program(source).splitlines().index("        ints[i] = a - b + v[0] * 3 + v[1] * 5 + v[2]") + 1
    choose, change = (last_of("global store", line), drop) if seed % 2 else (last_of("sub", line), swap)
    kernel, planted = judge_planted(source, choose, change, seed=seed, init="fast_math=False")
    assert (kernel.verdict, kernel.guilty, kernel.mismatch.name) == ("miscompiled", planted, "ints"), kernel.message
    assert f"at line {line}" in kernel.message


SMALL = """
    total = qd.field(qd.f32, ())
    @qd.kernel
    def small(a: qd.types.ndarray(qd.f32, 1), n: qd.i32, tiny: qd.f32):
        for i in range(n):
            k = 0
            while k < n:
                k += 1
            a[i] = (a[i] + tiny * k) * qd.min(i, n - 1)
            qd.atomic_add(total[None], a[qd.min(i, n - 1)])
    small(np.full(8, 1000, np.float32), 8, 0.0625)
"""


def test_a_float_error_of_a_thousandth():
    kernel, planted = judge_planted(SMALL, last_of("add", 11), become("sub"))
    assert (kernel.verdict, kernel.guilty) == ("miscompiled", planted)
    assert (kernel.mismatch.expected, kernel.mismatch.actual) == ("1000.5", "999.5")


def test_a_step_that_never_ends():
    kernel, planted = judge_planted(SMALL, last_of("while control"), drop)
    assert (kernel.verdict, kernel.guilty) == ("miscompiled", planted)
    assert "never ends the loop at line 9" in kernel.message


def test_undefined_behaviour_that_a_step_brings_in():
    kernel, planted = judge_planted(SMALL, last_of("min", 12), become("add"))
    assert (kernel.verdict, kernel.guilty, kernel.steps[planted].check) == ("miscompiled", planted, "undefined")
    assert "reads `a[8]` at line 12, outside its shape (8,)" in kernel.message


def test_a_fault_that_the_next_step_undoes_is_a_warning_on_its_step():
    kernel, planted = judge_planted(SMALL, last_of("global store", 11), drop, lasting=False)
    assert (kernel.verdict, [finding.step for finding in kernel.findings]) == ("agrees", [planted])
    assert [step.number for step in kernel.steps if step.check == "differs"] == [planted]


def a_load(step):
    return next((op for op in step.ops if op.form.role & Role.READS and op.where.line == 11), None)


def use_itself(op):
    return op._replace(operands=(op.id,))


def test_a_use_before_its_definition_that_lasts_is_invalid_ir():
    kernel, planted = judge_planted(SMALL, a_load, use_itself)
    assert (kernel.verdict, kernel.guilty, kernel.findings) == ("miscompiled", planted, [])
    assert "at line 11 using a value before its definition" in kernel.message


def test_a_use_before_its_definition_is_blamed_only_if_the_real_run_is_wrong():
    kernel, planted = judge_planted(SMALL, a_load, use_itself, real=lambda true: true | {"a": true["a"] + 100})
    assert (kernel.verdict, kernel.guilty, kernel.mismatch.name) == ("miscompiled", planted, "a")
    kernel, planted = judge_planted(SMALL, a_load, use_itself, real=lambda true: true)
    assert (kernel.verdict, [finding.step for finding in kernel.findings]) == ("undecided", [planted])


def test_a_use_before_its_definition_that_is_undone_is_warned_of_and_not_run():
    kernel, planted = judge_planted(SMALL, a_load, use_itself, lasting=False)
    assert [finding.step for finding in kernel.findings] == [planted]
    assert "before its definition" in kernel.findings[0].message
    assert (kernel.verdict, kernel.steps[planted].check) == ("agrees", "cannot-run")
