"""Faults planted in the recorded steps of real kernels are blamed on exactly the step that got them."""

import random

import pytest
import random_kernels
from msgspec.structs import replace
from programs import program

from qdlab.checks import search, verdict
from qdlab.compilers.adapter import Program
from qdlab.compilers.quadrants import capture
from qdlab.ir.model import Form, Listing, Role
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.trace import Changes


def altered(step, identity, change):
    """`change` gives the operation's stand-in, or None to drop it."""
    parts = []
    for part in step.parts:
        pairs = [(change(op) if op.id == identity else op, name) for op, name in zip(part.ops, part.names, strict=True)]
        parts.append(Listing(*zip(*[pair for pair in pairs if pair[0]], strict=True)))
    return replace(step, parts=tuple(parts))


def drop(_):
    return None


def swap(op):
    return op._replace(operands=op.operands[::-1])


def become(kind):
    return lambda op: op._replace(form=Form(op.form.text.replace(op.form.kind, kind), kind, op.form.role))


def judge_planted(source, choose, change, *, lasting=True, seed=0, init=""):
    """Plant in a random step. If `lasting`, it stays as long as the operation does, and the pipeline ends there."""
    planted = []

    def validate(kernel, executor):
        subject, steps = executor.subject, kernel.steps
        start = random.Random(seed).choice([n for n in subject.steps[1:-15] if choose(steps[n])])
        identity = choose(steps[start]).id
        for number in subject.steps[subject.steps.index(start) :]:
            if identity not in {op.id for op in steps[number].ops} or (number > start and not lasting):
                break
            steps[number] = altered(steps[number], identity, change)
            last = number
        steps[start].changes = Changes(replaced=1)
        if lasting:
            subject.steps, subject.has_real_run = [n for n in subject.steps if n <= last], False
        else:
            steps[number].changes = Changes(replaced=1)
        planted.append(start)
        verdict.judge_kernel(kernel, executor)

    trace = capture.explore(Program("<source>", source=program(source, init)), Options(), Observer(), validate)
    return trace.kernel(), planted[0]


def last_of(kind, line=None):
    def choose(step):
        return next(
            (op for op in reversed(step.ops) if op.form.kind == kind and line in (None, op.where and op.where.line)),
            None,
        )

    return choose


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


def test_a_use_before_its_definition_is_warned_of_and_not_run():
    def choose(step):
        return next((op for op in step.ops if op.form.role & Role.READS and op.where.line == 11), None)

    def use_itself(op):
        return op._replace(operands=(op.id,))

    kernel, planted = judge_planted(SMALL, choose, use_itself, lasting=False)
    assert [finding.step for finding in kernel.findings] == [planted]
    assert "before its definition" in kernel.findings[0].message
    assert (kernel.verdict, kernel.steps[planted].check) == ("agrees", "cannot-run")
