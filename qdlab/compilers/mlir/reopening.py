"""The executor of a kernel of a finished trace."""

from qdlab.execute import recorded
from qdlab.execute.module import ModuleExecutor
from qdlab.languages.mlir.runner import Runner
from qdlab.trace import Kernel, Trace


def executor_of(trace: Trace, kernel: Kernel, deadline: float) -> ModuleExecutor:
    setup, first = recorded.setup_of(kernel), kernel.steps[0]
    written = trace.sources.get(trace.main, "")  # for the parameters' names, and the resources
    return ModuleExecutor(kernel.steps, Runner(first, written, setup.entry, trace.main, deadline))
