"""An executor for a kernel of a finished trace, whether that was made a moment ago or was loaded.

It is made from the steps and the recorded launches alone, so a trace holds no process. A compiler
whose launches are not a module's has its own `reopen`.
"""

import importlib
from contextlib import AbstractContextManager
from typing import Any

from qdlab.compilers import COMPILERS
from qdlab.errors import QdlabError
from qdlab.execute import resuming
from qdlab.execute.recorded import Reopened
from qdlab.trace import Kernel, Launch, Trace


def driver(trace: Trace) -> Any:
    name = next((each.reopener for each in COMPILERS if each.name.lower() == trace.compiler), None)
    if trace.is_comparison or name is None:
        what = "a comparison" if trace.is_comparison else f"a trace of {trace.compiler}"
        raise QdlabError(f"The steps of {what} cannot be run again.")
    return importlib.import_module(name)


def reopened(trace: Trace, kernel: Kernel, launch: Launch, deadline: float) -> AbstractContextManager[Reopened]:
    if hasattr(own := driver(trace), "reopen"):
        return own.reopen(trace, kernel, launch, deadline)
    return resuming.resumed(own.executor_of(trace, kernel, deadline), kernel, launch)
