"""Run a kernel's own Python on a small launch, to check Triton's front end against.

Control flow and scopes are Python's (`statements`). Expressions go through the release's own front end, so they have
its types, and its interpreter's builder computes them (`tensors`). That interpreter is no oracle, so a run that
touches anything it is known to get wrong is left out.
"""

import contextlib
import io
import os
import pickle
import signal
import warnings
from typing import Any, Final, NoReturn

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.python.whereabouts import Position
from qdlab.compilers.triton.worker.arguments import Bound

MOST_BYTES: Final = 1 << 20
_MOST_SECONDS: Final = 10


def run(kernel: Any, bound: Bound) -> tuple[list[NDArray[np.uint8]], dict[int, Position]] | None:
    """Gives the storages, and the last statement that stored to each. It forks, since it patches Triton."""
    storages = [each.tobytes() for each in bound.contents()]
    reader, writer = os.pipe()
    with open(reader, "rb") as answer:
        try:
            with warnings.catch_warnings(action="ignore"):  # of threads, which the child does not use
                child = os.fork()
            if child == 0:
                _answer(writer, kernel, bound, storages)
        except OSError:
            return None
        finally:
            os.close(writer)
        data = answer.read()
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        return pickle.loads(data)
    return None


def _answer(writer: int, kernel: Any, bound: Bound, storages: list[bytes]) -> NoReturn:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_MOST_SECONDS)
        from qdlab.compilers.triton.worker.python import statements, tensors

        memory = tensors.Memory(storages)
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            statements.run(kernel, bound.record, memory)
        with open(writer, "wb") as file:
            pickle.dump((memory.storages, memory.places), file)
    finally:
        os._exit(0)
