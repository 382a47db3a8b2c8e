"""Output for programs to read: `--json` and `--print`; and a failure as plain text."""

import contextlib
import json
import math
from typing import Any

from msgspec.structs import asdict

from qdlab.errors import QdlabError
from qdlab.options import Options
from qdlab.text import printable
from qdlab.trace import Kernel, Parting, Step, Trace


def requested_text(trace: Trace, options: Options) -> str | None:
    if options.json:
        return json.dumps(summary(trace)) + "\n"
    if options.print is None:
        return None
    return printable(find_step(first_kernel(trace), str(options.print)).text)


def first_kernel(trace: Trace) -> Kernel:
    if not trace.kernels:
        raise QdlabError(f"There are no steps to show. {trace.message}")
    return trace.kernels[0]


def find_step(kernel: Kernel, which: str) -> Step:
    if which == "ptx":
        if ptx := next((step for step in kernel.steps if step.language == "ptx"), None):
            return ptx
        if placeholder := next((step for step in kernel.steps if step.phase == "ptx"), None):
            raise QdlabError(" ".join(placeholder.text.split()))
        raise QdlabError(f"`{kernel.label}` has no PTX, because it was not compiled for CUDA.")
    if which == "asm":
        if assembly := next((step for step in kernel.steps if step.language == "asm"), None):
            return assembly
        raise QdlabError(f"`{kernel.label}` has no assembly; a Quadrants kernel that is compiled for the CPU has.")
    last = max((step.number for step in kernel.steps if not _is_appendix(step)), default=-1)
    number = last if which == "last" else int(which) if which.isdecimal() else -1
    if not 0 <= number < len(kernel.steps):
        raise QdlabError(f"`{kernel.label}` has no step {which}; its steps are 0 to {len(kernel.steps) - 1}.")
    return kernel.steps[number]


def _is_appendix(step: Step) -> bool:
    """Whether it only shows what becomes of the last step further down."""
    return step.language == "sass" or step.phase in ("optimised", "asm")


def summary(trace: Trace) -> dict[str, Any]:
    steps = [step for kernel in trace.kernels for step in kernel.steps]
    guilty, worst = trace.guilty, trace.worst
    return {
        "verdict": trace.verdict,
        "guilty": guilty and worst and {
            "kernel": worst.name,
            "stage": guilty.stage,
            "phase": guilty.phase,
            "pass": guilty.name,
            "step": guilty.number,
            "iteration": guilty.iteration,
        },
        "message": trace.message,
        "stdout": trace.stdout,
        "ran_on": trace.ran_on,
        "complete": trace.complete,
        "omissions": [asdict(each) for each in trace.omissions],
        "edited": trace.is_edited,
        "skipped": list(trace.skipped),
        "divergence": _divergence(worst) if worst and worst.verdict == trace.verdict else None,
        "steps": len(steps),
        "changed": sum(bool(step.changes) for step in steps),
        "executed": sum(step.executed for step in steps),
        "kernels": [
            {
                "name": kernel.name,
                "verdict": kernel.verdict,
                "message": kernel.message,
                "complete": kernel.complete,
                "omissions": [asdict(each) for each in kernel.omissions],
                "divergence": _divergence(kernel),
                "edited": kernel.edited,
                "workaround": kernel.workaround,
                "warnings": [finding.message for finding in kernel.findings],
                "functions": [asdict(function) for function in kernel.functions],
            }
            for kernel in trace.kernels
        ],
        **({"sides": [asdict(side) for side in trace.sides]} if trace.sides else {}),
        "notes": trace.notes,
        "version": trace.version,
        "seconds": {name: round(seconds, 6) for name, seconds in trace.seconds.items()},
    }  # fmt: skip


def _divergence(kernel: Kernel) -> dict[str, Any] | None:
    if (found := kernel.divergence) is None:
        return None
    more = {"kind": found.kind, "step": found.step, "launch": found.launch, "element": found.element or None}
    return {**_parting(found.effect), **more, "cause": found.cause and _parting(found.cause)}


def _parting(parting: Parting) -> dict[str, Any]:
    return {
        "iteration": list(parting.iteration),
        "line": parting.where and parting.where.line,
        "before": _number(parting.before),
        "after": _number(parting.after),
    }


def _number(text: str | None) -> object:
    """What JSON has no number for, such as `nan` or a line that was printed, stays text."""
    if text is None or text in ("True", "False"):
        return text and text == "True"
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text) if kind is int or math.isfinite(float(text)) else text
    return text


def failure_text(trace: Trace) -> str:
    """The user's own traceback, if there is one, and then what stopped the program."""
    failure = trace.failure
    if failure is None:
        return ""
    place = f"{failure.where.file}, line {failure.where.line}: " if failure.where else ""
    return f"{failure.details.rstrip()}\n{place}{failure.message}".lstrip("\n")
