"""The executor of a kernel of a finished trace. It takes that release of Triton to read the steps, and no program."""

import contextlib
from collections.abc import Generator, Sequence

from qdlab.compilers.triton import keeping, releases
from qdlab.compilers.triton.process import Server
from qdlab.execute import recorded, resuming
from qdlab.execute.recorded import Reopened
from qdlab.execute.triton import TritonExecutor
from qdlab.run.recorded import Recorded
from qdlab.trace import Kernel, Launch, Trace


def executor_of(trace: Trace, kernel: Kernel, deadline: float, records: Sequence[Recorded] = ()) -> TritonExecutor:
    server = Server(releases.folder_of(trace.version), deadline)
    executor = TritonExecutor(
        kernel.steps, records, server.generic, function=kernel.name, main=trace.main, deadline=deadline
    )
    if not records:
        executor.runner.grid = recorded.setup_of(kernel).grid or executor.runner.grid
    return executor


@contextlib.contextmanager
def reopen(trace: Trace, kernel: Kernel, launch: Launch, deadline: float) -> Generator[Reopened]:
    if not keeping.is_recorded(launch):
        with resuming.resumed(executor_of(trace, kernel, deadline), kernel, launch) as opened:
            yield opened
        return
    with contextlib.closing(executor_of(trace, kernel, deadline, [keeping.record_of(launch, kernel)])) as executor:
        executor.prepare_launches()
        executor.info.has_real_run = False
        yield Reopened(executor, launch.number, {})
