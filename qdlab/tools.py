"""`compare`, `bisect`, `reduce` and `report`, as functions. With no program, each takes the latest one."""

import os
import sys
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Final, cast

from qdlab import api, compilers
from qdlab.compilers import files
from qdlab.compilers.adapter import Program
from qdlab.compilers.options import changed
from qdlab.compilers.quadrants import releases
from qdlab.compilers.reproducer import Reproducer
from qdlab.errors import QdlabError
from qdlab.hunt import bisection, comparison, reduction
from qdlab.hunt import report as reporting
from qdlab.observer import Progress
from qdlab.options import Options
from qdlab.trace import Trace

Subject = api.PathLike | Trace | Program | None
COMPARABLE: Final = ("quadrants", "init", "arch", "passes")
_reduced: tuple[object, reduction.Reduction] | None = None


def _of_trace(trace: Trace, argv: tuple[str, ...], *, has_release: bool) -> tuple[Program, Options]:
    """A saved trace has its source and its release, and nothing else of how it was run."""
    release = trace.version if trace.compiler == "quadrants" and not has_release else None
    if releases.is_local(release):
        advice = "choose one with --quadrants" if trace.is_comparison else "name that build with --quadrants PATH"
        raise QdlabError(f"This trace was made with Quadrants {release}; to run it again, {advice}.")
    source = trace.sources.get(trace.main, "")
    program = Program("<source>", source, argv=argv, suffix=compilers.suffix_for(source))
    return program, Options({"quadrants": release})


def _reproducer(subject: Subject, argv: Sequence[str], options: Mapping[str, Any]) -> Reproducer:
    given = changed(Options(), options)
    of_trace = partial(_of_trace, has_release="quadrants" in options)
    if subject is None or isinstance(subject, Trace):
        latest = api.latest() if subject is None or api.is_latest(subject) else api.Latest(subject, None, Options())
        program, base = (latest.program, latest.options) if latest.program else of_trace(latest.trace, ())
        program = replace(program, argv=tuple(argv) or program.argv)
    else:
        program, base = subject if isinstance(subject, Program) else api.program_of(subject, tuple(argv)), Options()
        if program.suffix == files.TRACE:
            program, base = of_trace(api.load_program(program), program.argv)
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


def compare(subject: Subject = None, *, argv: Sequence[str] = (), **options: Any) -> comparison.Comparison:
    """Run a program under two settings, and align the steps by pass.

    Give a pair for any of `quadrants`, `init`, `arch` and `passes`, as in `quadrants=("1.3.0", "1.3.3")`. In a pair,
    None is the default.
    """
    pairs = {
        name: cast(Sequence[Any], options.pop(name))
        for name in COMPARABLE
        if isinstance(options.get(name), tuple | list)
    }
    if not pairs or any(len(pair) != 2 for pair in pairs.values()):
        raise QdlabError("compare needs two values for one of --quadrants, --init, --arch and --passes.")
    first, second = ({name: pair[side] or Options().get(name) for name, pair in pairs.items()} for side in (0, 1))
    reproducer = _reproducer(subject, argv, options | first)
    with _progress() as progress:
        found = comparison.compare(reproducer, (first, second), progress)
    api.keep(found.paired, changed(Options(), options))
    return found


def bisect(subject: Subject = None, *, argv: Sequence[str] = (), **options: Any) -> bisection.Bisection:
    """Find the first release of Quadrants that compiles a program wrongly, and the first that is right again."""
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
