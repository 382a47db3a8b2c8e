"""The cell magics. This module loads quickly: the rest of qdlab is imported when a cell first needs it."""

import asyncio
import contextlib
import importlib
import re
import shlex
import sys
from typing import TYPE_CHECKING, Any, Final

from qdlab import compilers
from qdlab.errors import QdlabError
from qdlab.flags import Parser
from qdlab.options import Options

if TYPE_CHECKING:
    from qdlab.compilers.adapter import Program
    from qdlab.compilers.python.notebook import Notebook
    from qdlab.trace import Trace

_NEEDED_BY_A_CELL: Final = (
    "qdlab.stepper",
    "qdlab.views.cell",
    *(each.capture for each in compilers.COMPILERS if each.workers),
)
_VARIABLE: Final = re.compile(r"\$(\w+)|(?<![\w-])\{(\w+)\}")


class CellFailed(Exception):
    """The program in a cell did not run to its end. Like any failed cell, it stops Run All."""

    def _render_traceback_(self) -> list[str]:
        return str(self).splitlines()


def register(shell: Any) -> None:
    magics = _Magics(shell)
    shell.register_magic_function(magics.qdkernel, "cell", "qdkernel")
    shell.register_magic_function(magics.qdmlir, "cell", "qdmlir")
    shell.register_magic_function(magics.qdllvm, "cell", "qdllvm")
    shell.register_magic_function(magics.qdptx, "cell", "qdptx")
    shell.display_formatter.mimebundle_formatter.for_type_by_name("qdlab.trace", "Trace", _bundle)
    if sys.platform != "win32":
        for compiler in compilers.BY_SUFFIX.values():
            compiler.warm()
    # Between cells, and not in a thread, whose imports would race with the user's own.
    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop().call_later(0.05, _import_ahead)


def _bundle(trace: "Trace", **_: object) -> Any:
    from qdlab.stepper import Debugger
    from qdlab.views import cell

    return cell.bundle(trace, Debugger())


def _import_ahead() -> None:
    """Use the time while the user is still typing. An import that fails is tried again, and reported, by the cell."""
    with contextlib.suppress(Exception):
        for module in _NEEDED_BY_A_CELL:
            importlib.import_module(module)
        importlib.import_module("qdlab.run.cpu.machine").warm()


class _Magics:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._notebook: Notebook | None = None

    def qdkernel(self, line: str, cell: str) -> object:
        """Run a Quadrants or `@gpu.kernel` program, step through what the compiler did, and check every pass.

        For the options, run `%%qdkernel --help` over any line of code. The trace is `qdlab.last()`.
        """
        if (options := self._options("%%qdkernel", line)) is None:
            return None

        from qdlab.compilers.adapter import Program
        from qdlab.compilers.python.notebook import Notebook

        self._notebook = self._notebook or Notebook(self._shell.user_ns, self._shell.user_ns_hidden)
        # The magic's own line is kept, as a comment, so that line numbers are those in the editor's margin.
        _explore(Program("<cell>", source=f"# %%qdkernel\n{cell}", notebook=self._notebook), options)
        return None if _is_quiet(options) else self._notebook.last_value

    def qdmlir(self, line: str, cell: str) -> None:
        """Take an MLIR module through real passes, down to PTX, and check every pass by running the IR.

        For the options, run `%%qdmlir --help` over any line of code. The trace is `qdlab.last()`.
        """
        if (options := self._options("%%qdmlir", line)) is None:
            return

        from qdlab.compilers.adapter import Program

        _explore(Program("<cell>", f"// %%qdmlir\n{cell}", suffix=".mlir", variables=self._shell.user_ns), options)

    # IPython would take a pass's `{options}` for Python, so `_options` does the expanding.
    qdmlir._ipython_magic_no_var_expand = True  # pyright: ignore[reportFunctionMemberAccess]

    def qdllvm(self, line: str, cell: str) -> None:
        """Take an LLVM IR module through real passes, down to PTX, and check every pass by running the IR.

        For the options, run `%%qdllvm --help` over any line of code. The trace is `qdlab.last()`.
        """
        if (options := self._options("%%qdllvm", line)) is None:
            return

        from qdlab.compilers.adapter import Program

        _explore(Program("<cell>", f"; %%qdllvm\n{cell}", suffix=".ll", variables=self._shell.user_ns), options)

    def qdptx(self, line: str, cell: str) -> None:
        """Run the kernels of a PTX module, on a GPU or on the virtual one, and check them for races and other faults.

        For the options, run `%%qdptx --help` over any line of code. The trace is `qdlab.last()`.
        """
        if (options := self._options("%%qdptx", line)) is None:
            return

        from qdlab.compilers.adapter import Program

        _explore(Program("<cell>", f"// %%qdptx\n{cell}", suffix=".ptx", variables=self._shell.user_ns), options)

    def _options(self, magic: str, line: str) -> Options | None:
        """None after `--help`."""
        variables = self._shell.user_ns

        def expand(found: re.Match[str]) -> str:
            return str(variables.get(found[1] or found[2], found[0]))

        try:
            words = shlex.split(line, comments=True)
            options, _ = Parser(magic).read(
                [_VARIABLE.sub(expand, word) for word in words] if magic == "%%qdmlir" else words
            )
        except ValueError as error:
            raise QdlabError(f"The options cannot be read: {str(error).lower()}.") from None
        except SystemExit:
            return None
        return options


def _is_quiet(options: Options) -> bool:
    return options.json or options.print is not None


def _explore(program: "Program", options: Options) -> None:
    from qdlab import api
    from qdlab.stepper import Debugger
    from qdlab.views import cell, plain

    with cell.Live(quiet=_is_quiet(options), debugger=Debugger()) as live:
        if api.wants_both(program, options) and not _is_quiet(options):
            both = api.run_beside(program, options, live)
            trace = both.traces[1]
            live.finish(both.paired if both.paired.kernels else trace)
        else:
            trace = api.run(program, options, live)
            live.finish(trace)
    failure = trace.failure if trace.failure and trace.failure.kind != "no-launch" else None
    if (trace.kernels or options.json or not failure) and (text := plain.requested_text(trace, options)) is not None:
        print(text, end="")
    if failure:
        raise CellFailed(plain.failure_text(trace))
