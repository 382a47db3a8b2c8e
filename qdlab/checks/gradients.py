"""Compare a gradient kernel with the true derivative, and say why it is wrong."""

from dataclasses import replace

from qdlab.checks import static, wording
from qdlab.checks.blame import Blame, Ruling
from qdlab.checks.compare import Difference, Rule
from qdlab.checks.reference import Reference
from qdlab.ir.model import at_line
from qdlab.trace import Omission


def require_true_derivative(blame: Blame, reference: Reference) -> None:
    if (derive := blame.executor.info.derive) is None:
        return
    kernel, launch = blame.kernel, reference.launch
    found = derive(launch, blame.executor.inputs(launch), reference.outcome.values)
    if found.gap:
        said = f"The gradient was not compared with the true derivative, because {found.gap}."
        blame.omit(Omission("derivative", said))
    for cut in found.cuts:
        blame.warn(wording.oddity(cut), None, cut.ops)
    wrong, rule = reference.of_real(found.expected).wrong, found.broken_rule
    if rule and not wrong:
        blame.warn(wording.oddity(rule), None, rule.ops)
        blame.omit(Omission("derivative", f"The gradient may still be wrong: the kernel {rule.message}."))
    if not wrong:
        return
    seen = _contrast(blame, wrong[0], launch)
    if rule:
        raise blame.user_error(reference, rule, f"So its gradient is wrong. {seen}")
    if found.leave:
        raise Ruling("undecided", f"No pass is to blame: the kernel {found.leave}. {seen}")
    blame.rule_out_the_program(reference)
    step = kernel.steps[found.step]
    kernel.guilty, step.check = step.number, "differs"
    is_first = step is blame.steps[0]
    action = "makes a gradient that is not the kernel's derivative" if is_first else "changes the derivative"
    raise Ruling("miscompiled", f"{wording.culprit(step)} {action}. {seen}")


def require_room_on_stacks(blame: Blame, reference: Reference, outcome: str) -> None:
    """The real run is wrong. A size in the IR may be replaced at the launch, so a real run with more room decides."""
    short = blame.executor.short_stack(reference.launch)
    roomy = short and blame.executor.replay(reference.launch, short.option)
    if short is None or roomy is None or reference.of_real(roomy).wrong:
        return
    blame.kernel.workaround, blame.kernel.evidence = short.option, (short.op.id,)
    stack = f"the autodiff stack{at_line(short.op.where, blame.main)}"
    room = f"room for {short.size}, and its loop needs {short.depth}"
    if short.sizer:
        raise blame.accuse(short.sizer, f"gives {stack} {room}", outcome, [short.op.where])
    raise Ruling("user-error", f"`ad_stack_size` gives {stack} {room}. {outcome}")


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
