"""A kernel's verdict from its runs, and a program's from its kernels."""

from contextlib import closing
from typing import Final

from msgspec.structs import replace

from qdlab.checks import wording
from qdlab.checks.blame import Ruling
from qdlab.checks.validator import Validator
from qdlab.errors import own_bug
from qdlab.execute import texts
from qdlab.execute.protocol import Executor, KernelInfo
from qdlab.ir.model import line_name
from qdlab.options import Options
from qdlab.trace import WORST_FIRST, Finding, Kernel, Trace, Verdict

_REFUSALS: Final = ("compile-error", "compiler-crash")


def judge_kernel(kernel: Kernel, executor: Executor, *, quick: bool = False) -> None:
    kernel.guilty = kernel.divergence = None
    try:
        ruling = _with_what_the_compiler_found(kernel, executor.info, Validator(kernel, executor, quick=quick).judge())
    except Exception as error:  # the user keeps the steps, and the other kernels' verdicts
        kernel.guilty, ruling = None, Ruling("undecided", f"{own_bug(error, 'checking it')}.")
    kernel.verdict, kernel.message = ruling.verdict, ruling.message
    is_explained = ruling.verdict == "user-error" or (kernel.divergence and kernel.divergence.step == kernel.guilty)
    kernel.divergence = kernel.divergence if is_explained else None
    kernel.omissions = kernel.omissions if ruling.verdict == "agrees" else []


def judge_texts(language: str, steps: texts.Texts, options: Options) -> Kernel:
    """The verdict on a module's steps, wherever they come from. It starts no compiler."""
    with closing(texts.executor_of(language, steps, options)) as executor:
        name = executor.runner.function
        kernel = Kernel(name, name, list(executor.steps), {})
        judge_kernel(kernel, executor)
    return kernel


def _with_what_the_compiler_found(kernel: Kernel, info: KernelInfo, ruling: Ruling) -> Ruling:
    """That counts where the runs have found nothing worse."""
    is_open = ruling.verdict in ("agrees", "undecided")
    proved = next((each for each in info.static_faults if each.proof and (is_open or kernel.guilty == each.step)), None)
    kernel.findings += [Finding(each.warning, each.step, each.ops) for each in info.static_faults if each is not proved]
    if proved:
        step = kernel.steps[proved.step]
        step.check = "differs" if step.check == "same" else step.check
        kernel.guilty, kernel.locations = step.number, proved.locations
        kernel.evidence = tuple(op.id for op in step.ops if op.id in proved.ops)
        kernel.mismatch = kernel.mismatch or proved.mismatch
        return Ruling("miscompiled", proved.proof)
    if info.invalid and is_open:
        last = kernel.steps[-1]
        kernel.guilty, last.check = last.number, "undefined"
        return Ruling("miscompiled", f"After {wording.culprit(last)}, the IR {info.invalid.message}.")
    return Ruling("rejected", info.refusal) if info.refusal and is_open else ruling


def judge_program(trace: Trace, *, checked: bool, strict: bool = False) -> None:
    for kernel in trace.kernels:  # a trace that is cut down is judged again
        kernel.message = kernel.message.removesuffix(trace.caveat).rstrip()
        if strict and kernel.verdict == "agrees" and kernel.omissions:
            kernel.verdict, kernel.message = "undecided", f"It agrees only in part (--strict). {kernel.message}"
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
        message = " ".join([f"All {len(trace.kernels)} kernels agree.", *wording.omissions(trace.kernels)])
    else:
        message = worst.message if len(trace.kernels) == 1 else f"In `{worst.label}`: {worst.message}"
    if unseen := [each.message for each in trace.omissions if checked]:
        is_open = verdict == "agrees" or worst is None
        rest = "The kernels that were checked agree." if verdict == "agrees" else ""
        verdict = "undecided" if is_open else verdict
        message = wording.sentences(*unseen, rest) if is_open else wording.sentences(message, *unseen)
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
