"""Add what a compile-only run has made to the trace of the run on the CPU."""

from collections import Counter
from collections.abc import Callable, Sequence

from qdlab.compilers.quadrants.cuda import grafting
from qdlab.compilers.quadrants.cuda.compile_only_run import CompileOnlyRun
from qdlab.compilers.quadrants.recording import Recording
from qdlab.trace import Failure, Finding, Kernel, Trace


def add(
    trace: Trace,
    wanted: Sequence[Recording],
    cuda_run: CompileOnlyRun,
    check: Callable[[Recording], None] | None,
    deadline: float,
    *,
    asked: bool,
) -> list[Kernel]:
    """`wanted` are the kernels of the run on the CPU. If `asked`, the program itself asked for CUDA.

    Gives the kernels that compile for CUDA alone.
    """
    unrun: list[Kernel] = []
    failure = trace.failure if asked and trace.failure and trace.failure.kind.startswith("compile") else None
    try:
        cuda_run.wait(None if failure else Counter(each.kernel.name for each in wanted), deadline)
    except KeyboardInterrupt:  # the verdict is in, and is kept
        cuda_run.reason, cuda_run.recordings = "compiling for CUDA was interrupted", []
    twins = {each.kernel.label: each for each in cuda_run.recordings}
    for recording in wanted:
        kernel, twin = recording.kernel, twins.pop(recording.kernel.label, None)
        if twin:
            twin.read_all()
            if check and twin.modules:
                _execute(twin, recording, check)
            _graft(kernel, twin.kernel)
        if not (twin and twin.modules):
            grafting.add_no_ptx(kernel, cuda_run.reason)
            if cuda_run.refused and recording.compiled:
                kernel.findings.append(Finding(kernel.steps[-1].text.strip(), len(kernel.steps) - 1))
                cuda_run.refused = False
        elif failure and not recording.compiled:
            unrun.append(kernel)
    known = {kernel.label for kernel in trace.kernels}
    for label, twin in twins.items():
        if failure and twin.modules and label not in known:
            twin.read_all()
            trace.kernels.append(twin.kernel)
            unrun.append(twin.kernel)
    if any(each.modules for each in cuda_run.recordings):
        trace.notes.append(
            f"The PTX was compiled for sm_{cuda_run.sm} and not run. The results and the verdict come from the CPU."
        )
    if failure and unrun:
        _needs_gpu(unrun[0], failure)
    return unrun


def _execute(twin: Recording, recording: Recording, check: Callable[[Recording], None]) -> None:
    """Run the CUDA pipeline's steps on the launches that the CPU made."""
    ours, theirs = recording.compiling, twin.compiling
    if recording.kernel.verdict == "agrees" and (ours.nodes, ours.parameters) == (theirs.nodes, theirs.parameters):
        twin.records, twin.kernel.launch_count = recording.records, recording.kernel.launch_count
        check(twin)


def _graft(kernel: Kernel, twin: Kernel) -> None:
    """No GPU has confirmed a fault that only the CUDA pipeline shows, so it is a warning."""
    numbers = grafting.graft(kernel, twin.steps)
    if twin.verdict in ("miscompiled", "user-error"):
        step = None if twin.guilty is None else numbers[twin.guilty]
        kernel.findings.append(Finding(f"In the CUDA pipeline, executed on the CPU: {twin.message}", step))


def _needs_gpu(kernel: Kernel, failure: Failure) -> None:
    """The CPU's refusal of a kernel that was never meant for it is no verdict."""
    if failure.kind != "exception":
        failure.kind = "exception"
        failure.message = (
            f"`{kernel.label}` compiles for CUDA but not for the CPU, so it needs a GPU to run. "
            f"On the CPU: {failure.message}"
        )
