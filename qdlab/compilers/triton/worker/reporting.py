"""Describe what stopped the user's program, at the user's own line and without our frames."""

import gc
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from qdlab.compilers.python import exceptions
from qdlab.compilers.python.messages import Stopped
from qdlab.compilers.python.whereabouts import Position, is_library
from qdlab.compilers.triton.library import FOLDER, VERSION, jit, position_of, triton
from qdlab.compilers.triton.worker import torch_cuda
from qdlab.compilers.triton.worker.hooks import Hooks
from qdlab.errors import own_bug

_HINTS: Final = {
    "fp8e4nv not supported in this architecture": "On the virtual GPU, `--sm 89` has that type",
    "module 'ast' has no attribute": f"For this, Triton {VERSION} needs a Python before 3.14",
}


def _functions() -> list[Any]:
    """The user's `@triton.jit` functions."""
    found = (each for each in gc.get_objects() if issubclass(type(each), jit.JITFunction))
    return [each for each in found if not is_library(each.fn.__code__.co_filename, FOLDER)]


def _position(error: Any) -> Position | None:
    """Triton quotes a function's text."""
    for function in _functions():
        if function.src == error.src and hasattr(error.node, "lineno"):
            return position_of(function, error.node.lineno)
    return None


def _is_ours(error: BaseException) -> bool:
    """The hooks raise none of these on purpose, but torch's own errors pass through `torch_cuda`."""
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    folders = Path(files[-1]).parents if files else ()
    is_here = Path(__file__).parents[1] in folders and Path(torch_cuda.__file__).parent not in folders
    return is_here and isinstance(error, AttributeError | LookupError | NameError)


def describe(error: BaseException, withheld: Mapping[str, str]) -> Stopped:
    """`withheld` gives the reason for each of the notebook's names that did not reach the cell."""
    stopped = exceptions.describe(error, FOLDER, withheld)
    if _is_ours(error):
        stopped.kind, stopped.message = "no-launch", own_bug(error, f"following Triton {VERSION}")
    if not isinstance(error, triton.CompilationError):
        return stopped
    cause: Any = error
    while isinstance(cause, triton.CompilationError):
        stopped.position = _position(cause) or stopped.position
        if cause.__cause__ is None:
            break
        cause = cause.__cause__
    said = getattr(cause, "error_message", None) or traceback.format_exception_only(cause)[-1]
    hints = [hint for symptom, hint in _HINTS.items() if symptom in said]
    summary = " ".join(f"{type(error).__name__}: {said}".split())
    stopped.kind, stopped.message = "compile-error", ". ".join([summary, *hints])
    return stopped


def idleness(hooks: Hooks) -> Stopped | None:
    """For a program that has ended well, and compiled nothing that was wanted."""
    if hooks.compilations:
        return None
    defined, wanted = _functions(), hooks.settings.kernel
    if wanted is not None and all(each.__name__ != wanted for each in defined):
        names = ", ".join(hooks.passed_over or sorted({each.__name__ for each in defined}))
        known = f"it has {names}" if names else "it has none at all"
        return Stopped("no-such-kernel", f"The program has no kernel called {wanted!r}; {known}.")
    for function in defined:
        if wanted in (None, function.__name__):
            code = function.fn.__code__
            advice = f"Add a launch of `{function.__name__}`: Triton compiles a kernel only for given arguments"
            return Stopped("no-launch", advice, (code.co_filename, code.co_firstlineno))
    return None
