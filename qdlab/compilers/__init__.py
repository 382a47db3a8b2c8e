"""The adapters of real compilers. Each is the only code that knows its compiler's flags and quirks."""

import contextlib
import gc
import importlib
import os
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
    ".ll": Compiler("LLVM", "qdlab.compilers.llvm.capture", "qdlab.compilers.llvm.engine"),
}
SUFFIXES: Final = tuple(BY_SUFFIX)
_STARTS_AS_MLIR: Final = re.compile(
    r'(?:\s|#.*\n)*+(?://|[%!][\w.]+ *=|module\s*(?:[{@]|attributes\b)|"\w+\.[\w.]+"\(|\w+\.[\w.]+ +(?:\w+ +)?[@"{])'
)
_STARTS_AS_LLVM: Final = re.compile(
    r'\s*(?:;|(?:define|declare) .*@|target (?:triple|datalayout)\b|source_filename = ".*"\s+(?:target|define|declare)'
    r'|@[-\w.$"]+ = |%[-\w.$":]+ = type\b)'
)
_GPU_KERNEL: Final = re.compile(r"^[ \t]*@gpu\.kernel\b", re.MULTILINE)
_QUADRANTS: Final = re.compile(r"^[ \t]*(?:(?:import|from) quadrants\b|@qd\.)", re.MULTILINE)


def compiler_for(program: "Program") -> Compiler:
    """A `@gpu.kernel` program looks like Python, and goes to LLVM through qdlab's own front end."""
    source = program.source or ""
    if program.suffix == ".py" and program.source is None and program.path and os.path.isfile(program.path):
        with contextlib.suppress(OSError), open(program.path, encoding="utf-8", errors="replace") as file:
            source = file.read()
    is_ours = program.suffix == ".py" and _GPU_KERNEL.search(source) and not _QUADRANTS.search(source)
    return BY_SUFFIX[".ll" if is_ours else program.suffix]


def explore(
    program: "Program",
    options: "Options",
    observer: "Observer",
    validate: "Validate | None",
    *,
    with_sass: bool = False,
) -> "Trace":
    """Take a program through the compiler that it is for, and any PTX through the assembler."""
    from qdlab.compilers.assembly import Assembly

    compiler = compiler_for(program)
    options.require_fit(compiler.name)
    # Steps are millions of small tuples with no cycles, and collecting among them doubles the time.
    collecting = gc.isenabled()
    gc.disable()
    assembly = Assembly(observer, options, with_sass=with_sass)
    try:
        trace = compiler.explorer()(program, options, assembly, validate)
        if not (trace.failure and trace.failure.kind == "interrupt"):
            try:
                assembly.finish(trace)
            except KeyboardInterrupt:  # the verdict is in, and is kept
                trace.notes.append("Assembling the PTX was interrupted.")
        return trace
    finally:
        assembly.close()
        if collecting:
            gc.enable()


def suffix_for(source: str) -> str:
    """Tell the language of source that comes with no file name. None of these beginnings is Python."""
    return ".ll" if _STARTS_AS_LLVM.match(source) else ".mlir" if _STARTS_AS_MLIR.match(source) else ".py"
