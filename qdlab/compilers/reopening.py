"""An executor for a kernel of a finished trace, whether that was made a moment ago or was loaded.

It is made from the steps and the recorded launches alone, so a trace holds no process. A compiler
that can be reopened has a module `reopening`, with a function `reopen`.
"""

import importlib
import importlib.util
from contextlib import AbstractContextManager
from typing import Any

from qdlab.errors import QdlabError
from qdlab.execute.recorded import Reopened
from qdlab.trace import Kernel, Launch, Trace


def driver(trace: Trace) -> Any:
    name = f"{__package__}.{trace.compiler}.reopening"
    is_known = trace.compiler in ("quadrants", "triton", "mlir", "llvm", "ptx") and importlib.util.find_spec(name)
    if trace.is_comparison or not is_known:
        what = "a comparison" if trace.is_comparison else f"a trace of {trace.compiler}"
        raise QdlabError(f"The steps of {what} cannot be run again.")
    return importlib.import_module(name)


def reopened(trace: Trace, kernel: Kernel, launch: Launch, deadline: float) -> AbstractContextManager[Reopened]:
    return driver(trace).reopen(trace, kernel, launch, deadline)
