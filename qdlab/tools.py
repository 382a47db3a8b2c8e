"""`compare`, `bisect`, `reduce` and `report`, as functions. With no program, each takes the latest one."""

import os
import sys
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, cast

from qdlab import api, compilers
from qdlab.compilers import files
from qdlab.compilers.adapter import Program
from qdlab.compilers.options import changed
from qdlab.compilers.python import releases
from qdlab.compilers.reproducer import Reproducer
from qdlab.errors import QdlabError
from qdlab.hunt import bisection, comparison, reduction, skipping
from qdlab.hunt import report as reporting
from qdlab.observer import Observer, Progress
from qdlab.options import Options
from qdlab.trace import Trace

Subject = api.PathLike | Trace | Program | None
COMPARABLE: Final = ("quadrants", "init", "arch", "passes", "skip", "opt", "mlir_opt", "triton", "triton_options")
_reduced: tuple[object, reduction.Reduction] | None = None


def _of_trace(trace: Trace, argv: tuple[str, ...], given: Collection[str]) -> tuple[Program, Options]:
    """A saved trace has its source, its release and its passes, and nothing else of how it was run."""
    if trace.version == compilers.LOGGED:
        raise QdlabError("This trace was made from a log, so it has no program to run again.")
    has_releases = any(each.releases and each.package == trace.compiler for each in compilers.COMPILERS)
    own = {trace.compiler: trace.version} if has_releases and trace.compiler not in given else {}
    if own and releases.is_local(trace.version):
        flag = f"--{trace.compiler}"
        advice = f"choose one with {flag}" if trace.is_comparison else f"name that build with {flag} PATH"
        raise QdlabError(
            f"This trace was made with {trace.compiler.title()} {trace.version}; to run it again, {advice}."
        )
    source = trace.sources.get(trace.main, "")
    program = Program("<source>", source, argv=argv, suffix=compilers.suffix_for(source))
    passes = None if "passes" in given or trace.is_comparison else compilers.passes_of(trace)
    return program, Options(own, passes=passes, skip=trace.skipped)


def _reproducer(subject: Subject, argv: Sequence[str], options: Mapping[str, Any]) -> Reproducer:
    given = changed(Options(), options)
    if subject is None or isinstance(subject, Trace):
        how = api.how_run(subject or api.last())
        program, base = (how.program, how.options) if how.program else _of_trace(how.trace, (), options)
        program = replace(program, argv=tuple(argv) or program.argv)
    else:
        program, base = subject if isinstance(subject, Program) else api.program_of(subject, tuple(argv)), Options()
        if program.suffix == files.TRACE:
            program, base = _of_trace(api.load_program(program), program.argv, options)
    api.require_runnable(program, given)
    return Reproducer.of(program, changed(base, options))


@contextmanager
def _progress() -> Generator[Progress]:
    if "ipykernel" in sys.modules:
        from qdlab.views import cell

        with cell.Live(quiet=False) as live:
            yield live.progress
    else:
        from qdlab.views import terminal

        with terminal.Live(echo=False) as live:
            yield live.progress


def _label(side: Mapping[str, Any]) -> str:
    def said(name: str, value: Any) -> str:
        return skipping.label(changed(Options(), {name: value}).skip) if name == "skip" else str(value or "default")

    return ", ".join(said(name, value) for name, value in side.items())


def compare(
    subject: Subject = None, other: Subject = None, *, argv: Sequence[str] = (), **options: Any
) -> comparison.Comparison:
    """Run a program under two settings, or two programs, and align the steps by pass.

    Give a pair for an option, as in `quadrants=("1.3.0", "1.3.3")`. In a pair, None is the default.
    """
    pairs = {
        name: cast(Sequence[Any], options.pop(name))
        for name in COMPARABLE
        if isinstance(options.get(name), tuple | list)
    }
    if not (pairs or other) or any(len(pair) != 2 for pair in pairs.values()):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in COMPARABLE)
        raise QdlabError(f"compare needs two files, or two values for one of {flags}.")
    sides = [{name: pair[side] or Options().get(name) for name, pair in pairs.items()} for side in (0, 1)]
    subjects = subject, other or subject
    reproducers = [_reproducer(each, argv, options | side) for each, side in zip(subjects, sides, strict=True)]
    labels = list(map(_label, sides))
    if other:
        reproducers = _named_apart(reproducers)
        labels = [f"{each.program.name} {label}".rstrip() for each, label in zip(reproducers, labels, strict=True)]
    with _progress() as progress:
        found = comparison.compare(reproducers, (labels[0], labels[1]), progress)
    api.keep(found.paired, changed(Options(), options))
    return found


def _named_apart(reproducers: Sequence[Reproducer]) -> list[Reproducer]:
    first, second = reproducers
    if first.program.name != second.program.name:
        return [first, second]
    return [first, replace(second, program=replace(second.program, name=f"other/{second.program.name}"))]


def skip(trace: Trace, name: str) -> Trace:
    """The comparison of a trace's program with a run that also leaves that pass out."""
    if trace.is_edited:
        raise QdlabError("Skipping runs the program from its source, so it starts from the original run.")
    whole = _reproducer(trace, (), {})
    without = whole.under(skip=(*trace.skipped, name))
    labels = skipping.label(trace.skipped), skipping.label(without.options.skip)
    return comparison.compare((whole, without), labels, Observer().progress).paired


def bisect(subject: Subject = None, *, argv: Sequence[str] = (), **options: Any) -> bisection.Bisection:
    """Find the first release that compiles a program wrongly, and the first that is right again."""
    reproducer = _reproducer(subject, argv, options)
    with _progress() as progress:
        return bisection.bisect(reproducer, progress)


def reduce(subject: Subject = None, *, argv: Sequence[str] = (), **options: Any) -> reduction.Reduction:
    """Shrink a program while the same pass is blamed. The result's `source` shows the fault without qdlab."""
    global _reduced
    reproducer = _reproducer(subject, argv, options)
    with _progress() as progress:
        found = reduction.reduce(reproducer, progress)
    _reduced = (api.last(), found) if subject is None and not (options or argv or found.interrupted) else None
    api.keep(found.trace, changed(Options(), options))
    return found


def report(
    subject: Subject = None, folder: api.PathLike = "qdlab-report", *, argv: Sequence[str] = (), **options: Any
) -> reporting.Report:
    """Reduce, bisect, and write a bug report into a new folder. Nothing is sent anywhere."""
    reproducer = _reproducer(subject, argv, options)
    is_known = (
        _reduced and subject is None and not argv and options.keys() <= {"no_arrays"} and _reduced[0] is api.last()
    )
    with _progress() as progress:
        reduced = _reduced[1] if _reduced and is_known else None
        target = Path(os.path.expanduser(folder))
        return reporting.report(reproducer, target, reduced, progress, no_arrays=options.get("no_arrays", False))
