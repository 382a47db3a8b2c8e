"""The executor of a kernel of a finished trace."""

from functools import partial

from qdlab.compilers.llvm import launch_plan
from qdlab.execute import recorded
from qdlab.execute.module import ModuleExecutor
from qdlab.languages.llvm import harness
from qdlab.languages.llvm.runner import Runner
from qdlab.languages.llvm.steps import modules_of
from qdlab.options import Options
from qdlab.trace import Kernel, Trace


def executor_of(trace: Trace, kernel: Kernel, deadline: float) -> ModuleExecutor:
    setup, first = recorded.setup_of(kernel), kernel.steps[0]
    entry = harness.entries(modules_of(first)[0], setup.entry)[0]
    shapes = Options(grid=setup.grid, block=setup.block).launch
    executor = ModuleExecutor(kernel.steps, Runner(first, entry, trace.main, deadline, shapes))
    if split := next((step for step in kernel.steps if step.stage == "offload"), None):
        executor.generated.through = partial(launch_plan.under_ptx_names, split)
    return executor
