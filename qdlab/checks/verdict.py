"""A kernel's verdict from its runs, and a program's from its kernels."""

from typing import Final

from msgspec.structs import replace

from qdlab.checks import wording
from qdlab.checks.blame import Trial
from qdlab.compilers.adapter import Executor
from qdlab.errors import own_bug
from qdlab.ir.model import line_name
from qdlab.trace import WORST_FIRST, Kernel, Trace, Verdict

_REFUSALS: Final = ("compile-error", "compiler-crash")


def judge_kernel(kernel: Kernel, executor: Executor, *, quick: bool = False) -> None:
    try:
        Trial(kernel, executor, quick=quick).judge()
    except Exception as error:  # the user keeps the steps, and the other kernels' verdicts
        kernel.verdict, kernel.guilty, kernel.message = "undecided", None, f"{own_bug(error, 'checking it')}."


def judge_program(trace: Trace, *, checked: bool) -> None:
    for kernel in trace.kernels:  # a trace that is cut down is judged again
        kernel.message = kernel.message.removesuffix(trace.caveat).rstrip()
    trace.verdict, trace.message = _of_program(trace, checked=checked)
    for judged in (trace, *trace.kernels):
        judged.message = wording.sentences(judged.message, trace.caveat)


def _of_program(trace: Trace, *, checked: bool) -> tuple[Verdict, str]:
    worst, failure = trace.worst, trace.failure
    verdict: Verdict = worst.verdict if worst else "undecided" if checked else "unchecked"
    if worst is None:
        message = "The program launches no kernel, and defines none."
    elif verdict == "unchecked":
        message = "Validation was switched off."
    elif verdict == "agrees" and len(trace.kernels) > 1:
        message = " ".join([f"All {len(trace.kernels)} kernels agree.", *wording.reservations(trace.kernels)])
    else:
        message = worst.message if len(trace.kernels) == 1 else f"In `{worst.label}`: {worst.message}"
    if failure is not None:
        refused = failure.kind in _REFUSALS or (failure.kind == "exception" and worst is None)
        stopped: Verdict = "rejected" if refused else "undecided"
        place = f" ({line_name(failure.where, trace.main)})" if failure.where else ""
        reason = f"{failure.message.rstrip('.')}{place}."
        if WORST_FIRST.index(stopped) <= WORST_FIRST.index(verdict) or (verdict, stopped) == ("rejected", "undecided"):
            verdict, message = stopped, reason
        else:
            message = f"{message} The program did not finish: {reason}"
    return verdict, message


def only(trace: Trace, name: str) -> Trace:
    """A saved trace, cut down to the kernels of one name."""
    trace.kernel(name)
    chosen = replace(trace, kernels=[kernel for kernel in trace.kernels if name in (kernel.name, kernel.label)])
    judge_program(chosen, checked=trace.verdict != "unchecked")
    return chosen
