"""The Python API. The magic and the command line are thin wrappers of it."""

import builtins
import gc
import os
import sys
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from qdlab import compilers, tracefile
from qdlab.checks import verdict
from qdlab.compilers.adapter import Program
from qdlab.errors import QdlabError
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.trace import Trace
from qdlab.views import plain, sharing

if TYPE_CHECKING:
    from qdlab.views.widget import TraceWidget

PathLike = str | os.PathLike[str]
_TRACE_SUFFIX = ".qdtrace"
_last: Trace | None = None


def explore(source_or_path: PathLike, *, argv: Sequence[str] = (), **options: Any) -> Trace:
    """Run a Quadrants program or an MLIR module through its compiler, and check every kernel.

    A string of one line that names a file is a path, and any other string is source. `argv` are the program's own
    arguments. The options are the command line's, with `_` for `-`: `quadrants="1.3.0"`, `no_check=True`.
    For MLIR, `args` may be the values themselves: `args=[2.0, x, y]`.
    """
    settings = Options.named(options)
    text = os.fspath(source_or_path)
    caller = sys._getframe(1)  # pyright: ignore[reportPrivateUsage]
    names = caller.f_globals if caller.f_locals is caller.f_globals else {**caller.f_globals, **caller.f_locals}
    variables = names if isinstance(settings.args, str) or settings.out is not None else None
    if settings.out is not None and names is not caller.f_globals:
        raise QdlabError("out cannot set a function's local variables; use qdlab.results(trace).")
    names_a_file = "\n" not in text and (text.endswith((*compilers.SUFFIXES, _TRACE_SUFFIX)) or os.path.exists(text))
    if isinstance(source_or_path, str) and not names_a_file:
        text = text.removeprefix("\ufeff")
        program = Program("<source>", text, argv=tuple(argv), suffix=compilers.suffix_for(text), variables=variables)
        trace = run(program, settings, Observer())
    else:
        trace = run_file(text, tuple(argv), settings, Observer(), variables=variables)
    if trace.failure and trace.failure.kind == "interrupt":
        raise KeyboardInterrupt
    if (requested := plain.requested_text(trace, settings)) is not None:
        builtins.print(requested, end="")
    return trace


def last() -> Trace:
    """The trace of the latest cell or call of `explore`."""
    if _last is None:
        raise QdlabError(
            "Nothing has been explored yet; run a %%qdkernel or %%qdmlir cell or call qdlab.explore first."
        )
    return _last


def results(trace: Trace | None = None) -> dict[str, NDArray[Any]]:
    """What the first launch of the first kernel returned or changed, by name. By default, of the latest trace."""
    kernel = (trace or last()).kernel()
    if not kernel.launches:
        raise QdlabError(f"The trace holds no run of `{kernel.label}`.")
    return {value.name: value.after.numpy().copy() for value in kernel.launches[0].values if value.after}


def load(path: PathLike) -> Trace:
    """Open a `.qdtrace` file. It is only data: nothing in it is run."""
    return tracefile.read(path)


def save(trace: Trace, path: PathLike, *, no_arrays: bool = False) -> None:
    """Write a `.qdtrace` file."""
    tracefile.write_whole(path, tracefile.dumps(sharing.without_arrays(trace) if no_arrays else trace))


def html(trace: Trace, path: PathLike, *, no_arrays: bool = False) -> None:
    """Write one self-contained page with the full stepper."""
    from qdlab.views import page

    tracefile.write_whole(path, page.render(sharing.without_arrays(trace) if no_arrays else trace).encode())


def widget(trace: Trace | None = None) -> "TraceWidget":
    """The stepping widget for a trace, or for the latest one. Its `step` trait can be linked and observed."""
    from qdlab.views.widget import TraceWidget

    return TraceWidget(trace or last())


def run_file(
    path: str,
    argv: tuple[str, ...],
    options: Options,
    observer: Observer,
    *,
    stdin: bool = False,
    variables: dict[str, Any] | None = None,
) -> Trace:
    file = Path(path)
    if file.suffix == _TRACE_SUFFIX:
        trace = load(path)
        return _finish(verdict.only(trace, options.kernel) if options.kernel else trace, options)
    try:
        file.open("rb").close()
    except OSError as error:
        raise QdlabError(f"Cannot read {path}: {error.strerror}.") from None
    if file.suffix and file.suffix.lower() not in compilers.SUFFIXES:
        raise QdlabError(f"qdlab opens {', '.join(compilers.SUFFIXES)} and {_TRACE_SUFFIX} files, not {file.name}.")
    for target in filter(None, (options.save, options.html)):
        if os.path.exists(target) and file.samefile(target):
            raise QdlabError(f"{target} is the program itself; choose another file to write.")
    suffix, path = file.suffix.lower() or ".py", os.path.abspath(path)
    program = Program(file.name, path=path, argv=argv, reads_stdin=stdin, suffix=suffix, variables=variables)
    return run(program, options, observer)


def run(program: Program, options: Options, observer: Observer) -> Trace:
    if sys.platform == "win32":
        raise QdlabError("Running a program needs Linux or macOS; on Windows, use WSL.")
    for target in filter(None, (options.save, options.html)):
        if not Path(target).parent.is_dir():  # found out now, and not after a long run
            raise QdlabError(f"Cannot write {target}: its folder does not exist.")
    compiler = compilers.BY_SUFFIX[program.suffix]
    options.require_fit(compiler.name)
    with _no_collection():
        trace = compiler.explorer()(program, options, observer, None if options.no_check else verdict.judge_kernel)
    verdict.judge_program(trace, checked=not options.no_check)
    return _finish(trace, options)


@contextmanager
def _no_collection() -> Generator[None]:
    """Steps are millions of small tuples with no cycles, and collecting among them doubles the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _finish(trace: Trace, options: Options) -> Trace:
    global _last
    _last = trace = sharing.without_arrays(trace) if options.no_arrays else trace
    if options.save is not None:
        save(trace, options.save)
    if options.html is not None:
        html(trace, options.html)
    return trace
