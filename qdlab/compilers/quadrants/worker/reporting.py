"""Describe an exception from the user's program, at the user's own line and without our frames."""

import re
import traceback
from collections.abc import Mapping
from typing import Final

from qdlab.compilers.python import exceptions
from qdlab.compilers.python.whereabouts import is_library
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
    stopped, said = exceptions.describe(error, FOLDER, withheld), str(error)
    is_withheld = stopped.message.startswith("The notebook's")
    if isinstance(error, qd.QuadrantsCompilationError):
        stopped.kind = "compile-error"
    if quoted := list(_POSITION.finditer(said)):
        # Quadrants quotes the kernel's line, and then that of each function inlined there.
        own = [found for found in quoted if not is_library(found[1], FOLDER)]
        stopped.position = (own[-1][1], int(own[-1][2])) if own else stopped.position
        last_words = said[quoted[-1].end() :].strip() or _POSITION.sub("", said).strip()
        is_traceback = last_words.startswith("Traceback")
        summary = last_words.splitlines()[-1] if is_traceback else f"{type(error).__name__}: {last_words}"
        frames = stopped.details.removesuffix("".join(traceback.format_exception_only(error)))
        stopped.details = frames + "".join(found[0] for found in own) + summary + "\n"
        stopped.message = stopped.message if is_withheld else " ".join(summary.split())
        stopped.kind = "exception" if isinstance(error, qd.QuadrantsAssertionError) else "compile-error"
    stopped.message = _NATIVE_SOURCE.sub("", stopped.message).removeprefix("quadrants.lang.exception.")
    if (found := _CUDA_ERROR.search(said)) and found[1] in _ON_THE_GPU:
        stopped.kind, stopped.message = "exception", f"{_ON_THE_GPU[found[1]]} ({found[1]})"
    return stopped
