"""The cell magics. This module loads quickly: the rest of qdlab is imported when a cell first needs it."""

import contextlib
import importlib
import shlex
import sys
import threading
from typing import TYPE_CHECKING, Any, Final

from qdlab.compilers.quadrants import workers
from qdlab.errors import QdlabError
from qdlab.options import Parser

if TYPE_CHECKING:
    from qdlab.compilers.quadrants.notebook import Notebook
    from qdlab.trace import Trace

_NEEDED_BY_A_CELL: Final = ("qdlab.api", "qdlab.compilers.quadrants.capture", "qdlab.views.cell")


class CellFailed(Exception):
    """The program in a cell did not run to its end. Like any failed cell, it stops Run All."""

    def _render_traceback_(self) -> list[str]:
        return str(self).splitlines()


def register(shell: Any) -> None:
    magics = _Magics(shell)
    shell.register_magic_function(magics.qdkernel, "cell", "qdkernel")
    shell.display_formatter.mimebundle_formatter.for_type_by_name("qdlab.trace", "Trace", _bundle)
    if sys.platform != "win32":
        workers.warm()
    magics.importing.start()


def _bundle(trace: "Trace", **_: object) -> Any:
    from qdlab.views import cell

    return cell.bundle(trace)


def _import_ahead() -> None:
    """Use the time while the user is still typing. An import that fails is tried again, and reported, by the cell."""
    with contextlib.suppress(Exception):
        for module in _NEEDED_BY_A_CELL:
            importlib.import_module(module)
        importlib.import_module("qdlab.run.cpu").warm()


class _Magics:
    def __init__(self, shell: Any) -> None:
        self.importing = threading.Thread(target=_import_ahead, name="qdlab imports")
        self._shell = shell
        self._notebook: Notebook | None = None

    def qdkernel(self, line: str, cell: str) -> None:
        """Run a Quadrants program, step through what the compiler did to each kernel, and check every pass.

        For the options, run `%%qdkernel --help` over any line of code. The trace is `qdlab.last()`.
        """
        try:
            options, _ = Parser("%%qdkernel").read(shlex.split(line, comments=True))
        except ValueError as error:
            raise QdlabError(f"The options cannot be read: {str(error).lower()}.") from None
        except SystemExit:  # --help
            return
        self.importing.join()

        from qdlab import api
        from qdlab.compilers.adapter import Program
        from qdlab.compilers.quadrants.notebook import Notebook
        from qdlab.views import cell as cell_view
        from qdlab.views import plain

        self._notebook = self._notebook or Notebook(self._shell.user_ns, self._shell.user_ns_hidden)
        # The magic's own line is kept, as a comment, so that line numbers are those in the editor's margin.
        program = Program("<cell>", source=f"# %%qdkernel\n{cell}", notebook=self._notebook)
        with cell_view.Live(quiet=options.json or options.print is not None) as live:
            trace = api.run(program, options, live)
            live.finish(trace)
        if (requested := plain.requested_text(trace, options)) is not None:
            print(requested, end="")
        if trace.failure and trace.failure.kind != "no-launch":
            raise CellFailed(plain.failure_text(trace))
