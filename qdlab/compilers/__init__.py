"""The adapters of real compilers. Each is the only code that knows its compiler's flags and quirks."""

import gc
import importlib
import re
from typing import TYPE_CHECKING, Final, NamedTuple

if TYPE_CHECKING:
    from qdlab.compilers.adapter import Explore, Program, Validate
    from qdlab.observer import Observer
    from qdlab.options import Options
    from qdlab.trace import Trace


class Compiler(NamedTuple):
    name: str
    capture: str
    """The module that has its `explore`."""
    workers: str
    """The module that has its `warm`. It loads quickly."""

    def explorer(self) -> "Explore":
        return importlib.import_module(self.capture).explore

    def warm(self) -> None:
        """Have the compiler starting up, without waiting for it."""
        importlib.import_module(self.workers).warm()


BY_SUFFIX: Final = {
    ".py": Compiler("Quadrants", "qdlab.compilers.quadrants.capture", "qdlab.compilers.quadrants.workers"),
    ".mlir": Compiler("MLIR", "qdlab.compilers.mlir.capture", "qdlab.compilers.mlir.engine"),
}
SUFFIXES: Final = tuple(BY_SUFFIX)
_STARTS_AS_MLIR: Final = re.compile(
    r'(?:\s|#.*\n)*+(?://|[%!][\w.]+ *=|module\s*(?:[{@]|attributes\b)|"\w+\.[\w.]+"\(|\w+\.[\w.]+ +(?:\w+ +)?[@"{])'
)


def explore(program: "Program", options: "Options", observer: "Observer", validate: "Validate | None") -> "Trace":
    """Take a program through the compiler that it is for."""
    compiler = BY_SUFFIX[program.suffix]
    options.require_fit(compiler.name)
    # Steps are millions of small tuples with no cycles, and collecting among them doubles the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return compiler.explorer()(program, options, observer, validate)
    finally:
        if collecting:
            gc.enable()


def suffix_for(source: str) -> str:
    """Tell the language of source that comes with no file name. None of these beginnings is Python."""
    return ".mlir" if _STARTS_AS_MLIR.match(source) else ".py"
