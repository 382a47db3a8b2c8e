"""Run the user's text in a step's place, on the launches that a trace has recorded."""

import contextlib
from typing import Final

from qdlab import compilers
from qdlab.checks import triage, verdict
from qdlab.compilers import endings
from qdlab.compilers.assembly import Assembly
from qdlab.errors import EditError, QdlabError
from qdlab.execute import recorded
from qdlab.execute.protocol import Checks
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.trace import Kernel, Step, Trace

_LONGEST: Final = 64 << 20
_OF_MODULES: Final = ("mlir", "llvm", "ptx")


def kernel_of(trace: object, name: str | None) -> Kernel:
    """By default, the one that the verdict is about."""
    if not isinstance(trace, Trace):
        raise QdlabError(f"A Trace is needed, not a {type(trace).__name__}; qdlab.load opens a file.")
    return trace.kernel(name) if name is not None or trace.worst is None else trace.worst


def step_of(kernel: Kernel, step: object) -> Step:
    number = step.number if isinstance(step, Step) else step
    if isinstance(number, bool) or not hasattr(number, "__index__") or number not in range(len(kernel.steps)):
        raise QdlabError(f"`{kernel.label}` has steps 0 to {len(kernel.steps) - 1}, and no step {number!r}.")
    return kernel.steps[number]  # pyright: ignore[reportCallIssue, reportArgumentType, reportUnknownVariableType]


def _as_saved(text: object) -> str:
    """However an editor has saved it."""
    if not isinstance(text, str):
        raise QdlabError(f"An edit is a step's text, not a {type(text).__name__}.")
    if len(text) > _LONGEST:
        raise EditError(f"it is longer than {_LONGEST >> 20} MiB.")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    if not text.strip():
        raise EditError("it is empty.")
    return text.rstrip("\n") + "\n"


def edited(trace: Trace, step: int | Step, text: str, *, kernel: str | None, options: Options) -> Trace:
    """A new trace of that one kernel, with its verdict. Raises EditError for a mistake in the text."""
    chosen = kernel_of(trace, kernel)
    replaced, text = step_of(chosen, step), _as_saved(text)
    if trace.is_comparison:
        raise QdlabError("A comparison cannot be edited; edit the trace of one of its runs.")
    checks = None if options.no_check else Checks(verdict.judge_kernel, triage.triage)
    if trace.compiler in _OF_MODULES and replaced.language == "ptx":
        made = endings.of_ptx(trace, chosen, replaced, text, options, checks)
        with contextlib.closing(Assembly(Observer(), options, with_sass=False)) as assembly:
            assembly.finish(made)
    elif trace.compiler == "ptx":
        raise QdlabError(f"Step {replaced.number} cannot be executed, so it cannot be edited.")
    else:
        given = recorded.options_for(chosen, options) if trace.compiler in _OF_MODULES else options
        made = compilers.edited(trace, chosen, replaced, text, given, checks)
    verdict.judge_program(made, checked=checks is not None, strict=options.strict)
    return made
