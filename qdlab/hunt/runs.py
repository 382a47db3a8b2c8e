"""Run a reproducer, and say what came of it."""

from collections.abc import Callable, Sequence
from typing import Final

from qdlab import compilers
from qdlab.checks import triage, verdict
from qdlab.compilers.reproducer import Reproducer
from qdlab.execute.protocol import Checks, Executor, Triaged
from qdlab.observer import Download, Observer, Progress
from qdlab.trace import Kernel, Trace

COMPILERS_FAULTS: Final = ("miscompiled", "backend", "imprecise")
Onlooker = Callable[[Kernel, Executor, Sequence[int]], None]


class _Watcher(Observer):
    """Of all that a run says, only a download is slow enough to pass on."""

    def __init__(self, progress: Progress) -> None:
        self.failed = False
        self._progress = progress

    def progress(self, text: str) -> None:
        if isinstance(text, Download):
            self._progress(text)

    def steps(self, trace: Trace) -> None:
        self.failed = trace.failure is not None


def looked_on(checks: Checks, then: Onlooker | None) -> Checks:
    """`then` gets each launch once it is checked, while it can still be read."""
    if then is None:
        return checks

    def judge(kernel: Kernel, executor: Executor) -> None:
        checks.judge(kernel, executor)
        then(kernel, executor, executor.info.launches)

    def sift(kernel: Kernel, executor: Executor, launch: int) -> Triaged:
        found = checks.triage(kernel, executor, launch)
        then(kernel, executor, [launch])
        return found

    return Checks(judge, sift)


def run(
    reproducer: Reproducer,
    progress: Progress,
    *,
    quick: bool = False,
    must_end: bool = False,
    then: Onlooker | None = None,
) -> Trace:
    """If it `must_end` and does not, it is not checked. Raises KeyboardInterrupt, which is not put in the trace."""
    watcher = _Watcher(progress)

    def judge(kernel: Kernel, executor: Executor) -> None:
        if not (must_end and watcher.failed):
            verdict.judge_kernel(kernel, executor, quick=quick)

    options = reproducer.options
    trace = compilers.explore(reproducer.program, options, watcher, looked_on(Checks(judge, triage.triage), then))
    if trace.failure and trace.failure.kind == "interrupt":
        raise KeyboardInterrupt
    verdict.judge_program(trace, checked=True, strict=options.strict)
    return trace


def accusation(trace: Trace) -> str:
    """The verdict, with the pass if there is one."""
    return f"{trace.verdict} by `{trace.guilty.name}`" if trace.guilty else trace.verdict


def flaky(one: Trace, other: Trace) -> str | None:
    if accusation(one) == accusation(other):
        return None
    return f"The verdict is flaky: one run gave {accusation(one)}, and another {accusation(other)}."
