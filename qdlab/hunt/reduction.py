"""Shrink a program while the same pass is still blamed. The edits are each language's own."""

import importlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Final, cast

from qdlab.checks import evidence
from qdlab.compilers import COMPILERS
from qdlab.compilers.reproducer import Reproducer
from qdlab.compilers.shrinker import Reducer, Shrinker, count_lines
from qdlab.errors import QdlabError
from qdlab.hunt.runs import COMPILERS_FAULTS, accusation, flaky, run
from qdlab.ir.model import Location
from qdlab.observer import Progress
from qdlab.trace import Kernel, Step, Trace
from qdlab.views import plain

_SPARE_SECONDS: Final = 1.0


@dataclass(repr=False)
class Reduction:
    source: str | None
    """None if there was nothing to reduce."""
    message: str
    trace: Trace
    """Of the reduced program, or else of the original."""
    reproducer: Reproducer
    lines_before: int = 0
    flaky: bool = False
    interrupted: bool = False

    @property
    def passes(self) -> str | None:
        """The reduced pipeline, where there is a choice."""
        return self.reproducer.options.passes

    def summary(self) -> dict[str, Any]:
        judged = plain.summary(self.trace)
        return {
            "source": self.source,
            "passes": self.passes,
            "verdict": judged["verdict"],
            "guilty": judged["guilty"],
            "lines": [self.lines_before, count_lines(self.source)] if self.source else None,
            "flaky": self.flaky,
            "interrupted": self.interrupted,
            "message": self.message,
        }

    def __repr__(self) -> str:
        return f"{self.source}\n{self.message}" if self.source else self.message


class _Shrinker(Shrinker):
    def __init__(self, reproducer: Reproducer, trace: Trace, progress: Progress) -> None:
        super().__init__(reproducer, trace, progress)
        self._goal = self._fault(trace)

    @staticmethod
    def _fault(trace: Trace) -> tuple[str, str | None]:
        return accusation(trace), trace.worst and trace.worst.name

    def trial(self, reproducer: Reproducer, *, quick: bool = True) -> Trace | None:
        # An edit can make a loop endless. The limit follows the latest run, which is the most like this one.
        limit = _SPARE_SECONDS + 2 * max(self.trace.seconds.values()) if quick else reproducer.options.timeout
        try:
            limited = reproducer.under(timeout=min(limit, reproducer.options.timeout))
            trace = run(limited, self._progress, quick=quick, must_end=not self.trace.failure)
        except QdlabError:
            return None
        sound = all(kernel.verdict not in ("user-error", "undecided") for kernel in trace.kernels)
        ends = trace.failure is None or (self.trace.failure and self.trace.failure.kind == trace.failure.kind)
        if self._fault(trace) != self._goal or not sound or not ends or len(trace.notes) > len(self.trace.notes):
            return None
        mismatch = trace.worst and trace.worst.mismatch
        return trace if not self.keeps_result or (mismatch and mismatch.name == self.result) else None

    def lines_behind(self, kernel: Kernel, step: Step) -> Iterable[Location]:
        return evidence.lines_behind(kernel, step, self.result)


def reduce(reproducer: Reproducer, progress: Progress) -> Reduction:
    if reproducer.compiler.reducer is None:
        able = " or ".join(each.name for each in COMPILERS if each.reducer and each.package)
        modules = " or ".join(each.name for each in COMPILERS if each.reducer and not each.package)
        raise QdlabError(f"reduce takes a Python program for {able}, or a module for {modules}.")
    reducer = cast(Reducer, importlib.import_module(reproducer.compiler.reducer))
    progress("Running the program as it is")
    trace = run(reproducer, progress)
    if trace.verdict not in COMPILERS_FAULTS:
        why = "every step agrees" if trace.verdict == "agrees" else f"the verdict is {trace.verdict}"
        return Reduction(None, f"There is nothing to reduce: {why}. {trace.message}", trace, reproducer)
    shrinker, lines = _Shrinker(reproducer, trace, progress), count_lines(reproducer.source)
    try:
        shrinker.trace = run(reproducer, progress, quick=True)
        if said := flaky(trace, shrinker.trace) and flaky(trace, run(reproducer, progress)):
            return Reduction(None, f"{said} It cannot be reduced.", trace, reproducer, flaky=True)
        shrinker.trace = shrinker.trace if accusation(shrinker.trace) == accusation(trace) else trace
        reducer.shrink(shrinker)
        # The trials took short cuts, so the answer is the smallest program that also passes the whole check.
        for best in reversed(shrinker.history):
            progress("Checking the reduced program")
            for source in reducer.finished(shrinker, best):
                if final := shrinker.trial(best.rewritten(source), quick=False):
                    message = f"Reduced from {lines} lines to {count_lines(source)}. {final.message}"
                    return Reduction(source, message, final, best.rewritten(source), lines)
    except KeyboardInterrupt:
        message = f"Interrupted at {count_lines(shrinker.source)} lines of {lines}. It is still {accusation(trace)}."
        return Reduction(shrinker.source, message, shrinker.trace, shrinker.reproducer, lines, interrupted=True)
    return Reduction(
        None, "The verdict is flaky: it did not come back, so it cannot be reduced.", trace, reproducer, flaky=True
    )
