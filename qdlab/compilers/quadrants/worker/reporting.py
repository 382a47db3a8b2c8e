"""Describe an exception from the user's program, at the user's own line and without our frames."""

import os
import re
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from qdlab.compilers.quadrants.messages import Stopped
from qdlab.compilers.quadrants.worker.library import qd

_LIBRARIES: Final = (
    os.path.dirname(qd.__file__) + os.sep,
    f"{Path(__file__).parents[3]}{os.sep}",
    runpy.__file__,
    "<frozen ",
)
_POSITION: Final = re.compile(r'File "(.*)", line (\d+), in .*:\n(?:.*\n[ ^\t]*\n)*')
_NATIVE_SOURCE: Final = re.compile(r"\[\w+\.(?:cpp|h):[^\]]*\] ")


def describe(error: BaseException, withheld: Mapping[str, str]) -> Stopped:
    """`withheld` gives the reason for each of the notebook's names that did not reach the cell."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    position = (frames[-1].filename, frames[-1].lineno or 1) if frames else None
    said = str(error)
    summary = "".join(traceback.format_exception_only(error)[-1:]).strip()
    ending = "".join(traceback.format_exception_only(error))
    refused = isinstance(error, SyntaxError | qd.QuadrantsCompilationError)
    if quoted := list(_POSITION.finditer(said)):
        # Quadrants quotes the kernel's line, and then that of each function inlined there.
        own = [found for found in quoted if not found[1].startswith(_LIBRARIES)]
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
    for name, reason in withheld.items():
        if isinstance(error, NameError) and re.search(f"[\"']{re.escape(name)}[\"']", said):
            summary = f"The notebook's `{name}` could not be passed to the cell: {reason}"
    details = "".join(traceback.format_list(frames)) + ending
    return Stopped("compile-error" if refused else "exception", summary, position, details)
