"""Describe an exception from the user's program, at the user's own line and without our frames."""

import re
import traceback
from collections.abc import Mapping
from typing import Final

from qdlab.compilers.python.whereabouts import is_library, users_line
from qdlab.compilers.quadrants.messages import Stopped
from qdlab.compilers.quadrants.worker.library import FOLDER, qd

_POSITION: Final = re.compile(r'File "(.*)", line (\d+), in .*:\n(?:.*\n[ ^\t]*\n)*')
_NATIVE_SOURCE: Final = re.compile(r"\[\w+\.(?:cpp|h):[^\]]*\] ")
_CUDA_ERROR: Final = re.compile(r"CUDA Error (CUDA_ERROR_\w+)")
_ON_THE_GPU: Final = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": "A kernel used an illegal address on the GPU",
    "CUDA_ERROR_MISALIGNED_ADDRESS": "A kernel used a misaligned address on the GPU",
    "CUDA_ERROR_LAUNCH_FAILED": "A kernel failed on the GPU",
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": "A launch needs more registers than the GPU has; lower its `block_dim`",
    "CUDA_ERROR_OUT_OF_MEMORY": "The GPU is out of memory",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "The NVIDIA driver is too old for this PTX; update it, or use --arch cpu",
}


def describe(error: BaseException, withheld: Mapping[str, str]) -> Stopped:
    """`withheld` gives the reason for each of the notebook's names that did not reach the cell."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library(frame.filename, FOLDER)]
    position = users_line([(frame.filename, frame.lineno or 1) for frame in frames], FOLDER)
    said = str(error)
    summary = "".join(traceback.format_exception_only(error)[-1:]).strip()
    ending = "".join(traceback.format_exception_only(error))
    refused = isinstance(error, SyntaxError | qd.QuadrantsCompilationError)
    if quoted := list(_POSITION.finditer(said)):
        # Quadrants quotes the kernel's line, and then that of each function inlined there.
        own = [found for found in quoted if not is_library(found[1], FOLDER)]
        position = (own[-1][1], int(own[-1][2])) if own else position
        last_words = said[quoted[-1].end() :].strip() or _POSITION.sub("", said).strip()
        inner_traceback = last_words.startswith("Traceback")
        last_words = last_words.splitlines()[-1] if inner_traceback else last_words
        summary = last_words if inner_traceback else f"{type(error).__name__}: {last_words}"
        ending = "".join(found[0] for found in own) + summary + "\n"
        refused = not isinstance(error, qd.QuadrantsAssertionError)
    elif isinstance(error, SyntaxError) and error.filename and error.lineno:
        position = error.filename, error.lineno
    summary = _NATIVE_SOURCE.sub("", " ".join(summary.split())).removeprefix("quadrants.lang.exception.")
    if (found := _CUDA_ERROR.search(said)) and found[1] in _ON_THE_GPU:
        summary, refused = f"{_ON_THE_GPU[found[1]]} ({found[1]})", False
    for name, reason in withheld.items():
        if isinstance(error, NameError) and re.search(f"[\"']{re.escape(name)}[\"']", said):
            summary = f"The notebook's `{name}` could not be passed to the cell: {reason}"
    details = "".join(traceback.format_list(frames)) + ending
    return Stopped(
        "compile-error" if refused else "exception", summary, position, details, isinstance(error, SystemExit)
    )
