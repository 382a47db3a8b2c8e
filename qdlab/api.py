"""The Python API. The magic and the command line are thin wrappers of it."""

import builtins
import contextlib
import os
import sys
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from msgspec import structs
from numpy.typing import NDArray

from qdlab import compilers, tracefile
from qdlab.checks import triage, verdict
from qdlab.compilers import callables, files
from qdlab.compilers.adapter import Program
from qdlab.compilers.options import FLAGS, changed
from qdlab.compilers.reproducer import Reproducer
from qdlab.errors import QdlabError
from qdlab.execute.protocol import Checks
from qdlab.hunt import edits, skipping
from qdlab.hunt.runs import Onlooker, looked_on
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.text import printable
from qdlab.trace import Trace
from qdlab.views import plain, sharing

if TYPE_CHECKING:
    from qdlab.hunt.comparison import Comparison
    from qdlab.run.cuda.calling import DeviceCallable

PathLike = str | os.PathLike[str]


class Latest(NamedTuple):
    trace: Trace
    program: Program | None
    """None for a trace that was loaded."""
    options: Options


_latest: Latest | None = None
_how_run: Final[dict[int, tuple[Program | None, Options]]] = {}
"""By the identity of each trace that is still alive."""


def explore(source_or_path: PathLike, *, argv: Sequence[str] = (), **options: Any) -> Trace:
    """Run a Quadrants program, or an MLIR or LLVM module, through its compiler, and check every kernel.

    A string of one line that names a file is a path, and any other string is source. `argv` are the program's own
    arguments. The options are the command line's, with `_` for `-`: `quadrants="1.3.0"`, `no_check=True`.
    For MLIR, `args` may be the values themselves: `args=[2.0, x, y]`.
    """
    settings = changed(Options(), options)
    caller = sys._getframe(1)  # pyright: ignore[reportPrivateUsage]
    names = caller.f_globals if caller.f_locals is caller.f_globals else {**caller.f_globals, **caller.f_locals}
    variables = names if isinstance(settings.args, str) or settings.out is not None else None
    if settings.out is not None and names is not caller.f_globals:
        raise QdlabError("out cannot set a function's local variables; use qdlab.results(trace).")
    trace = run_or_load(program_of(source_or_path, tuple(argv), variables), settings, Observer())
    if trace.failure and trace.failure.kind == "interrupt":
        raise KeyboardInterrupt
    if (requested := plain.requested_text(trace, settings)) is not None:
        builtins.print(requested, end="")
    return trace


def latest() -> Latest:
    if _latest is None:
        raise QdlabError("Nothing has been explored yet; run a %%qdkernel cell or call qdlab.explore first.")
    return _latest


def how_run(trace: Trace) -> Latest:
    """For a trace that was loaded, no program and no options."""
    return Latest(trace, *_how_run.get(id(trace), (None, Options())))


def last() -> Trace:
    """The trace of the latest cell or call of `explore`."""
    return latest().trace


def results(trace: Trace | None = None) -> dict[str, NDArray[Any]]:
    """What the first launch of the first kernel returned or changed, by name. By default, of the latest trace."""
    first = (trace or last()).kernel()
    if not first.launches:
        raise QdlabError(f"The trace holds no run of `{first.label}`.")
    return {value.name: value.after.numpy().copy() for value in first.launches[0].values if value.after}


def kernel(trace: Trace | None = None, name: str | None = None) -> "DeviceCallable":
    """An MLIR entry function, or an LLVM kernel, as a callable on CuPy arrays. It copies nothing, and checks no index.

    By default, the first of the latest trace. An LLVM kernel also takes `grid=` and `block=`.
    """
    return callables.load(trace or last(), name)


def load(path: PathLike) -> Trace:
    """Open a `.qdtrace` file. It is only data: nothing in it is run."""
    return tracefile.read(path)


def save(trace: "Trace | Comparison", path: PathLike, *, no_arrays: bool = False) -> None:
    """Write a `.qdtrace` file."""
    tracefile.write_whole(path, tracefile.dumps(shareable(trace, "qdlab.save", no_arrays=no_arrays)))


def html(trace: "Trace | Comparison", path: PathLike, *, no_arrays: bool = False) -> None:
    """Write one self-contained page with the full stepper."""
    from qdlab.views import page

    tracefile.write_whole(path, page.render(shareable(trace, "qdlab.html", no_arrays=no_arrays)).encode())


def shareable(given: object, taker: str, *, no_arrays: bool = False) -> Trace:
    trace = getattr(given, "paired", given)
    if not isinstance(trace, Trace):
        kind = type(given).__name__
        advice = "; qdlab.load opens a file" if isinstance(given, str | os.PathLike) else ""
        raise QdlabError(f"{taker} takes a Trace or a comparison, not a {kind}{advice}.")
    return sharing.without_arrays(trace) if no_arrays else trace


def keep(trace: Trace, options: Options) -> None:
    """Write the files that the options ask for. A run with no steps, such as one with a typo, replaces none."""
    has_steps = any(kernel.steps for kernel in trace.kernels)
    for path, write in ((options.save, save), (options.html, html)):
        if path is None:
            continue
        if has_steps or not (os.path.isfile(path) and os.path.getsize(path)):
            write(trace, path, no_arrays=options.no_arrays)
        else:
            print(printable(f"qdlab: {path} is kept as it was, because this run has no steps."), file=sys.stderr)


def program_of(source_or_path: PathLike, argv: tuple[str, ...], variables: dict[str, Any] | None = None) -> Program:
    text = os.fspath(source_or_path)
    names_a_file = "\n" not in text and (text.endswith(files.SUFFIXES) or os.path.exists(os.path.expanduser(text)))
    is_source = isinstance(source_or_path, str) and not names_a_file
    program = files.program_of_source(text, argv) if is_source else files.program_in(text, argv)
    return replace(program, variables=variables)


def load_program(program: Program) -> Trace:
    """For one that is a trace."""
    if program.data is not None:
        return tracefile.loads(program.data, program.name)
    return load(os.path.relpath(program.path or program.name))


def run_or_load(program: Program, options: Options, observer: Observer) -> Trace:
    if program.suffix != files.TRACE:
        return run(program, options, observer)
    if options.skip:
        raise QdlabError("--skip needs the program; for that of a trace, use qdlab compare FILE --skip PASS.")
    trace = load_program(program)
    if not options.edit and (unused := [each.spelled for each in FLAGS.values() if options.get(each.name) is not None]):
        print(f"qdlab: a trace is shown as it was saved, so {', '.join(unused)} has no effect.", file=sys.stderr)
    if options.kernel:
        chosen = verdict.only(trace, options.kernel)
        # A comparison has no verdict to work out anew.
        trace = structs.replace(trace, kernels=chosen.kernels) if trace.is_comparison else chosen
    if options.strict and trace.verdict == "agrees":
        verdict.judge_program(trace, checked=True, strict=True)
    return finish(_with_edit(trace, options, _edit_text(options)), None, options)


def require_runnable(program: Program, options: Options) -> None:
    """Found out now, and not after a long run."""
    if sys.platform == "win32":
        raise QdlabError("qdlab cannot run a program on Windows; use WSL.")
    for target in filter(None, (options.save, options.html)):
        if not Path(target).parent.is_dir():
            raise QdlabError(f"Cannot write {target}: its folder does not exist.")
        if program.path and os.path.exists(target) and os.path.samefile(program.path, target):
            raise QdlabError(f"{target} is the program itself; choose another file to write.")


def run(program: Program, options: Options, observer: Observer, then: Onlooker | None = None) -> Trace:
    require_runnable(program, options)
    text = _edit_text(options)
    checks = None if options.no_check else looked_on(Checks(verdict.judge_kernel, triage.triage), then)
    with_sass = options.print not in ("last", "ptx") or bool(options.save or options.html)
    program = compilers.as_text(program, options)
    trace = compilers.explore(program, options, observer if text is None else Observer(), checks, with_sass=with_sass)
    verdict.judge_program(trace, checked=not options.no_check, strict=options.strict)
    if trace.verdict == "miscompiled" and text is None and compilers.compiler_for(program).tries_skipping:
        with contextlib.suppress(KeyboardInterrupt):  # the verdict is in, and is kept
            skipping.find_workarounds(trace, Reproducer.of(program, options), observer.progress)
    return finish(_with_edit(trace, options, text), program, options)


def wants_both(program: Program, options: Options) -> bool:
    is_compiled = program.suffix not in (files.TRACE, compilers.LOG)
    return bool(options.skip) and is_compiled and not (options.no_check or options.edit)


def run_beside(program: Program, options: Options, observer: Observer) -> "Comparison":
    """For `--skip`: the run with all passes, and then that without."""
    require_runnable(program, options)
    reproducer = Reproducer.of(program, options)
    return skipping.beside(reproducer, partial(run, program, options, observer), observer.progress)


def _edit_text(options: Options) -> str | None:
    if options.edit is None:
        return None
    path = options.edit.partition("=")[2]
    try:
        return Program(path, path=os.path.expanduser(path)).text()
    except OSError as error:
        raise QdlabError(f"Cannot read {path}: {error.strerror}.") from None


def _with_edit(trace: Trace, options: Options, text: str | None) -> Trace:
    if options.edit is None or text is None or not trace.kernels:
        return trace
    return edits.edited(trace, int(options.edit.partition("=")[0]), text, kernel=None, options=options)


def finish(trace: Trace, program: Program | None, options: Options) -> Trace:
    """Make it the latest, and write its files."""
    global _latest
    trace = sharing.without_arrays(trace) if options.no_arrays else trace
    _latest = Latest(trace, program, options)
    _how_run[id(trace)] = program, options
    weakref.finalize(trace, _how_run.pop, id(trace), None)
    keep(trace, options)
    return trace
