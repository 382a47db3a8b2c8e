"""Make the executor of a module ready to run one recorded launch, without running any step to settle anything."""

import contextlib
from collections.abc import Generator

from qdlab.errors import CannotRun
from qdlab.execute import recorded
from qdlab.execute.module import ModuleExecutor
from qdlab.execute.recorded import Reopened
from qdlab.execute.screening import Trial
from qdlab.languages.runner import Run
from qdlab.trace import Kernel, Launch


@contextlib.contextmanager
def resumed(executor: ModuleExecutor, kernel: Kernel, launch: Launch) -> Generator[Reopened]:
    """It is closed at the end. Raises CannotRun."""
    with contextlib.closing(executor):
        steps, inputs = recorded.runnable_steps(kernel), recorded.inputs_of(launch, kernel)
        executor.first, executor.sets = kernel.steps[steps[0]], [inputs]
        executor.info.steps, executor.info.launches = steps, [1]
        executor.runner.bind(executor.first)
        if len(executor.runner.parameters) != len(inputs):
            raise CannotRun("it does not take the arguments of the recorded launch")
        executor.generated.replace(1, Trial(inputs, Run()))
        if executor.runner.learns_from_first_run:
            executor.plain_run(executor.first, 1)
        given = [value.name for value in launch.values if value.before]
        yield Reopened(executor, 1, dict(zip(given, (each.name for each in executor.runner.parameters), strict=True)))
