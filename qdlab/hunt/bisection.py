"""Find the releases of a compiler between which a program is compiled wrongly."""

import importlib
import os
from dataclasses import dataclass, field
from typing import Any, Final, cast

from packaging.version import Version

from qdlab.compilers import COMPILERS
from qdlab.compilers.reproducer import Releases, Reproducer
from qdlab.errors import QdlabError
from qdlab.hunt import runs
from qdlab.hunt.runs import COMPILERS_FAULTS, accusation, flaky
from qdlab.observer import Progress
from qdlab.trace import Trace

_MOST_UNABLE: Final = 3
"""After so many releases in a row that cannot run the program, those beyond are not fetched."""


@dataclass(repr=False)
class Bisection:
    first_bad: str | None = None
    """The oldest release of the run of wrong ones."""
    first_good: str | None = None
    """The first that is right again."""
    last_good: str | None = None
    """The right one before `first_bad`. None if no older one can run the program."""
    newest_bad: str | None = None
    tried: dict[str, str] = field(default_factory=dict[str, str])
    skipped: dict[str, str] = field(default_factory=dict[str, str])
    flaky: bool = False
    interrupted: bool = False
    message: str = ""

    def summary(self) -> dict[str, Any]:
        return dict(vars(self))

    def __repr__(self) -> str:
        said = self.tried | {release: f"skipped: {why}" for release, why in self.skipped.items()}
        return "\n".join([*(f"{release:>8}  {said[release]}" for release in sorted(said, key=Version)), self.message])


class _Search:
    def __init__(self, reproducer: Reproducer, progress: Progress) -> None:
        if reproducer.compiler.releases is None:
            able = " or ".join(dict.fromkeys(each.name for each in COMPILERS if each.releases))
            raise QdlabError(f"bisect goes over a compiler's releases, so it takes a {able} program.")
        self._releases = cast(Releases, importlib.import_module(reproducer.compiler.releases))
        self.result = Bisection()
        self._reproducer, self._progress = reproducer, progress
        self._traces: dict[str, Trace] = {}

    def run(self, release: str | os.PathLike[str] | None) -> Trace:
        self._progress(f"Trying {self._reproducer.compiler.name} {release or 'as installed'}")
        return runs.run(self._reproducer.under(**{self._releases.OPTION: release}), self._progress, quick=True)

    def note(self, release: str, trace: Trace) -> None:
        if trace.verdict in (*COMPILERS_FAULTS, "agrees"):
            self.result.tried[release], self._traces[release] = accusation(trace), trace
        else:
            self.result.skipped[release] = trace.message

    def is_wrong(self, release: str) -> bool | None:
        """None if that release cannot run the program."""
        if release not in self._traces and release not in self.result.skipped:
            try:
                self.note(release, self.run(release))
            except QdlabError as error:
                self.result.skipped[release] = str(error)
        return self._traces[release].verdict != "agrees" if release in self._traces else None

    def edge(self, onwards: list[str], wrong_end: str, right_end: str) -> None:
        """From a wrong release, stride outwards to a right one and then bisect. Each finding goes into the result."""
        stride, unable = 1, 0
        while onwards and (unable < _MOST_UNABLE or getattr(self.result, right_end)):
            at = len(onwards) // 2 if getattr(self.result, right_end) else min(stride, len(onwards)) - 1
            wrong = self.is_wrong(release := onwards[at])
            if wrong is None:
                onwards, stride = onwards[:at] + onwards[at + 1 :], 1
            else:
                setattr(self.result, wrong_end if wrong else right_end, release)
                onwards, stride = (onwards[at + 1 :], 2 * stride) if wrong else (onwards[:at], stride)
            unable = unable + 1 if wrong is None and not at else 0

    def find(self) -> str:
        result, releases = self.result, self._releases
        first = self.run(chosen := self._reproducer.options.get(releases.OPTION))
        if releases.is_local(chosen):
            first = self.run(None)  # a build has no place among the releases
        self.note(start := first.version, first)
        if first.verdict == "user-error":
            return f"There is nothing to bisect, because the fault is the program's own. {first.message}"
        finals, online = releases.finals(self._progress)
        offline = "" if online else " The package index could not be reached, so only cached releases were tried."
        ordered = sorted({*finals, start}, key=Version)
        wrong = next((each for each in reversed(ordered[: ordered.index(start) + 1]) if self.is_wrong(each)), None)
        if wrong is None:
            return (f"No release up to {start} gets it wrong." if result.tried else "No release can run it.") + offline
        result.first_bad = result.newest_bad = wrong
        self.edge(ordered[ordered.index(wrong) + 1 :], "newest_bad", "first_good")
        self.edge(ordered[: ordered.index(wrong)][::-1], "first_bad", "last_good")
        for release in dict.fromkeys(
            filter(None, (result.first_bad, result.newest_bad, result.first_good, result.last_good))
        ):
            if said := flaky(self._traces[release], self.run(release)):
                result.flaky = True
                return f"{said} That was on {release}, so the range is not to be trusted."
        since = (
            f"It broke in {result.first_bad}"
            if result.last_good
            else f"It is wrong in {result.first_bad}, the oldest release that runs it"
        )
        until = (
            f"is right again in {result.first_good}" if result.first_good else f"is still wrong in {result.newest_bad}"
        )
        return f"{since}, and {until}.{offline}"


def bisect(reproducer: Reproducer, progress: Progress) -> Bisection:
    search = _Search(reproducer, progress)
    try:
        search.result.message = search.find()
    except KeyboardInterrupt:
        search.result.interrupted = True
        search.result.message = "Interrupted. The releases named so far are bounds, and may not be the edges."
    return search.result
