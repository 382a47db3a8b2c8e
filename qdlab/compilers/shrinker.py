"""What a compiler's reducer works with. It proposes the edits, and `hunt` says whether the fault is still there."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final, Protocol, TypeVar

from qdlab.compilers.reproducer import Reproducer
from qdlab.ir.model import Location
from qdlab.observer import Progress
from qdlab.trace import Kernel, Step, Trace

T = TypeVar("T")


def count_lines(source: str) -> int:
    return sum(bool(line.strip()) for line in source.splitlines())


class Shrinker:
    """Holds the smallest program so far, and tries others against it."""

    def __init__(self, reproducer: Reproducer, trace: Trace, progress: Progress) -> None:
        self.reproducer, self.trace = reproducer, trace
        self.history: Final = [reproducer]
        self.keeps_result = False
        """Whether the same array must still come out wrong, since the final program will print it."""
        self._progress = progress
        self._tried: set[tuple[str, str | None]] = set()

    @property
    def source(self) -> str:
        return self.reproducer.source

    @property
    def result(self) -> str | None:
        return self.trace.worst.mismatch.name if self.trace.worst and self.trace.worst.mismatch else None

    def trial(self, reproducer: Reproducer, *, quick: bool = True) -> Trace | None:
        """Its trace, if it has the same fault and is otherwise well defined."""
        raise NotImplementedError

    def lines_behind(self, kernel: Kernel, step: Step) -> Iterable[Location]:
        """Those that the wrong result depends on."""
        raise NotImplementedError

    def attempt(self, source: str | None, **options: Any) -> bool:
        if source is None:
            return False
        reproducer = self.reproducer.rewritten(source).under(**options)
        if (key := (source, reproducer.options.passes)) in self._tried:
            return False
        self._tried.add(key)
        self._progress(f"Reducing: {count_lines(self.source)} lines, try {len(self._tried)}")
        if trace := self.trial(reproducer):
            self.reproducer, self.trace = reproducer, trace
            self.history.append(reproducer)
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


class Reducer(Protocol):
    def shrink(self, shrinker: Shrinker) -> None: ...

    def finished(self, shrinker: Shrinker, reproducer: Reproducer) -> Iterator[str]:
        """Sources that show the fault without qdlab, the best first."""
        ...
