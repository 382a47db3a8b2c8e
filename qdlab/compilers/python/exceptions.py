"""Describe an exception from the user's program, at the user's own line and without our frames."""

import re
import traceback
from collections.abc import Mapping

from qdlab.compilers.python.messages import Stopped
from qdlab.compilers.python.whereabouts import is_library, users_line


def describe(error: BaseException, package: str, withheld: Mapping[str, str]) -> Stopped:
    """`package` is the compiler's folder. `withheld` says why each of the notebook's names did not reach the cell."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library(frame.filename, package)]
    position = users_line([(frame.filename, frame.lineno or 1) for frame in frames], package)
    ending = traceback.format_exception_only(error)
    summary = " ".join(ending[-1].split())
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        position = error.filename, error.lineno
    for name, reason in withheld.items():
        if isinstance(error, NameError) and re.search(f"[\"']{re.escape(name)}[\"']", str(error)):
            summary = f"The notebook's `{name}` could not be passed to the cell: {reason}"
    kind = "compile-error" if isinstance(error, SyntaxError) else "exception"
    details = "".join([*traceback.format_list(frames), *ending])
    return Stopped(kind, summary, position, details, isinstance(error, SystemExit))
