"""Shrink a program while the same pass is still blamed. The edits are each language's own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, TypeVar

from qdlab.errors import QdlabError
from qdlab.hunt.quarry import COMPILERS_FAULTS, Progress, Quarry, accusation, flaky
from qdlab.trace import Trace
from qdlab.views import plain

T = TypeVar("T")
_SPARE_SECONDS: Final = 1.0


@dataclass(repr=False)
class Reduction:
    source: str | None
    """None if there was nothing to reduce."""
    message: str
    trace: Trace
    """Of the reduced program, or else of the original."""
    quarry: Quarry
    lines_before: int = 0
    flaky: bool = False
    interrupted: bool = False

    @property
    def passes(self) -> str | None:
        """For MLIR, the reduced pipeline."""
        return self.quarry.options.passes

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


def count_lines(source: str) -> int:
    return sum(bool(line.strip()) for line in source.splitlines())


class Shrinker:
    """Holds the smallest program so far, and tries others against it."""

    def __init__(self, quarry: Quarry, trace: Trace, progress: Progress) -> None:
        self.quarry, self.trace = quarry, trace
        self.history: Final = [quarry]
        self.keeps_result = False
        """Whether the same array must still come out wrong, since the final program will print it."""
        self._progress, self._goal = progress, self._fault(trace)
        self._tried: set[tuple[str, str | None]] = set()

    @property
    def source(self) -> str:
        return self.quarry.source

    @property
    def result(self) -> str | None:
        return self.trace.worst.mismatch.name if self.trace.worst and self.trace.worst.mismatch else None

    @staticmethod
    def _fault(trace: Trace) -> tuple[str, str | None]:
        return accusation(trace), trace.worst and trace.worst.name

    def trial(self, quarry: Quarry, *, quick: bool = True) -> Trace | None:
        """Its trace, if it has the same fault and is otherwise well defined."""
        # An edit can make a loop endless. The limit follows the latest run, which is the most like this one.
        limit = _SPARE_SECONDS + 2 * max(self.trace.seconds.values()) if quick else quarry.options.timeout
        try:
            trace = quarry.under(timeout=min(limit, quarry.options.timeout)).run(
                self._progress, quick=quick, must_end=not self.trace.failure
            )
        except QdlabError:
            return None
        sound = all(kernel.verdict not in ("user-error", "undecided") for kernel in trace.kernels)
        ends = trace.failure is None or (self.trace.failure and self.trace.failure.kind == trace.failure.kind)
        if self._fault(trace) != self._goal or not sound or not ends or len(trace.notes) > len(self.trace.notes):
            return None
        mismatch = trace.worst and trace.worst.mismatch
        return trace if not self.keeps_result or (mismatch and mismatch.name == self.result) else None

    def attempt(self, source: str | None, **options: Any) -> bool:
        if source is None:
            return False
        quarry = self.quarry.rewritten(source).under(**options)
        if (key := (source, quarry.options.passes)) in self._tried:
            return False
        self._tried.add(key)
        self._progress(f"Reducing: {count_lines(self.source)} lines, try {len(self._tried)}")
        if trace := self.trial(quarry):
            self.quarry, self.trace = quarry, trace
            self.history.append(quarry)
        return trace is not None

    def drop(self, parts: Callable[[], Sequence[T]], without: Callable[[Sequence[T]], bool]) -> None:
        """Delta debugging: try doing without ever smaller runs of parts, from the end, where users come."""
        size = max(len(parts()) // 2, 1)
        while size:
            end = len(parts())
            while end > 0:
                current = parts()
                start = max(min(end, len(current)) - size, 0)
                behind = len(current) - min(end, len(current))
                # Other parts may have gone with the run, so the place is found again from the end.
                end = len(parts()) - behind if without(current[start:end]) else start
            size = min(size // 2, (len(parts()) + 1) // 2)

    def each(self, edits: Callable[[str], Iterator[str]]) -> None:
        """Try the edits of the current source, until none is left that works."""
        at = 0
        while candidates := list(edits(self.source))[at:]:
            if not (taken := next((n for n, source in enumerate(candidates, 1) if self.attempt(source)), 0)):
                return
            at += taken - 1


def reduce(quarry: Quarry, progress: Progress) -> Reduction:
    from qdlab.hunt import shrink_mlir, shrink_python

    language = shrink_mlir if quarry.is_mlir else shrink_python
    progress("Running the program as it is")
    trace = quarry.run(progress)
    if trace.compiler not in ("quadrants", "mlir"):
        raise QdlabError("reduce takes a Quadrants program or an MLIR module.")
    if trace.verdict not in COMPILERS_FAULTS:
        why = "every step agrees" if trace.verdict == "agrees" else f"the verdict is {trace.verdict}"
        return Reduction(None, f"There is nothing to reduce: {why}. {trace.message}", trace, quarry)
    shrinker, lines = Shrinker(quarry, trace, progress), count_lines(quarry.source)
    try:
        shrinker.trace = quarry.run(progress, quick=True)
        if said := flaky(trace, shrinker.trace) and flaky(trace, quarry.run(progress)):
            return Reduction(None, f"{said} It cannot be reduced.", trace, quarry, flaky=True)
        shrinker.trace = shrinker.trace if accusation(shrinker.trace) == accusation(trace) else trace
        language.shrink(shrinker)
        # The trials took short cuts, so the answer is the smallest program that also passes the whole check.
        for best in reversed(shrinker.history):
            progress("Checking the reduced program")
            for source in language.finished(shrinker, best):
                if final := shrinker.trial(best.rewritten(source), quick=False):
                    message = f"Reduced from {lines} lines to {count_lines(source)}. {final.message}"
                    return Reduction(source, message, final, best.rewritten(source), lines)
    except KeyboardInterrupt:
        message = f"Interrupted at {count_lines(shrinker.source)} lines of {lines}. It is still {accusation(trace)}."
        return Reduction(shrinker.source, message, shrinker.trace, shrinker.quarry, lines, interrupted=True)
    return Reduction(
        None, "The verdict is flaky: it did not come back, so it cannot be reduced.", trace, quarry, flaky=True
    )
