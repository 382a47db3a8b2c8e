"""The executor of a kernel of a finished trace. It needs no Quadrants."""

import contextlib
from collections.abc import Generator, Sequence

from qdlab.compilers.quadrants.execute import keeping
from qdlab.compilers.quadrants.execute.bench import Bench
from qdlab.compilers.quadrants.execute.executor import KernelExecutor
from qdlab.compilers.quadrants.execute.memory import MemoryFile
from qdlab.execute import recorded
from qdlab.execute.recorded import Reopened
from qdlab.trace import Kernel, Launch, Trace


@contextlib.contextmanager
def executor_of(trace: Trace, kernel: Kernel, launches: Sequence[Launch], deadline: float) -> Generator[KernelExecutor]:
    setup = recorded.decoded(kernel.setup, keeping.Setup, kernel)
    recording, memory = keeping.recording_of(trace, kernel, setup, launches)
    bench = Bench(MemoryFile.holding(memory), lambda _request, _longest: None)
    bench.deadline = deadline
    try:
        executor = KernelExecutor(recording, bench, replaced=setup.replaced)
        executor.take_stock(1)
        executor.info.has_real_run = False
        yield executor
    finally:
        bench.clear()


@contextlib.contextmanager
def reopen(trace: Trace, kernel: Kernel, launch: Launch, deadline: float) -> Generator[Reopened]:
    with executor_of(trace, kernel, [launch], deadline) as executor:
        yield Reopened(executor, launch.number, {})
