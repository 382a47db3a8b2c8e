"""Compare a gradient kernel with the true derivative."""

from dataclasses import replace

from qdlab.checks import static, wording
from qdlab.checks.blame import Blame, Ruling
from qdlab.checks.compare import Difference, Rule
from qdlab.checks.reference import Reference


def require_true_derivative(blame: Blame, reference: Reference) -> None:
    if (derive := blame.executor.info.derive) is None:
        return
    kernel, launch = blame.kernel, reference.launch
    found = derive(launch, blame.executor.inputs(launch), reference.outcome.values)
    if found.gap:
        blame.reserve(f"The gradient was not compared with the true derivative, because {found.gap}.")
    if found.broken_rule:
        blame.warn(f"The kernel {found.broken_rule.message}.", None, found.broken_rule.ops)
        blame.reserve(f"The gradient may still be wrong: the kernel {found.broken_rule.message}.")
    if not (wrong := reference.of_real(found.expected).wrong):
        return
    seen = _contrast(blame, wrong[0], launch)
    if found.leave:
        raise Ruling("undecided", f"No pass is to blame: the kernel {found.leave}. {seen}")
    blame.rule_out_the_program(reference)
    step = kernel.steps[found.step]
    kernel.guilty, step.check = step.number, "differs"
    is_first = step is blame.steps[0]
    action = "makes a gradient that is not the kernel's derivative" if is_first else "changes the derivative"
    raise Ruling("miscompiled", f"{wording.culprit(step)} {action}. {seen}")


def blame_first_misuse(blame: Blame) -> None:
    """The first step cannot run. A real gradient can still be compared with the derivative."""
    executor, info = blame.executor, blame.executor.info
    misuse = next(static.misuses(blame.steps), None)
    rule = Rule(info.finite_math, zero_sign_counts=False)
    for launch in info.launches if info.has_real_run else ():
        if info.derive and misuse and (real := executor.real(launch)) is not None:
            found = info.derive(launch, executor.inputs(launch), real)
            if not found.leave and (wrong := rule.differences(real, found.expected, partial=True)):
                blame.misuse(misuse, _contrast(blame, wrong[0], launch))


def _contrast(blame: Blame, found: Difference, launch: int) -> str:
    """`found` expects the gradient kernel's results."""
    blame.kernel.mismatch = wording.mismatch(replace(found, expected=found.actual, actual=found.expected), launch)
    return wording.contrast(blame.kernel.mismatch, "by the derivative", "by the gradient kernel")
