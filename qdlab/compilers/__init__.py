"""The drivers of real compilers, and their registry. Each is the only code that knows its compiler's quirks."""

import contextlib
import dataclasses
import gc
import importlib
import os
import re
from functools import partial
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from qdlab.compilers.python import mentions
from qdlab.errors import QdlabError
from qdlab.options import Flag, Options
from qdlab.text import invisible_in

if TYPE_CHECKING:
    from qdlab.compilers.adapter import Explore, Program
    from qdlab.execute.protocol import Checks
    from qdlab.observer import Observer
    from qdlab.trace import Kernel, Step, Trace


class OwnLogs(NamedTuple):
    """For a compiler whose logs take its own dialects to execute."""

    mark: bytes
    """Only its logs have that in their first dump."""
    first_pass: str
    module: str
    """The one that has `can_read_logs` and `explore_logged`."""


class Compiler(NamedTuple):
    name: str
    capture: str
    """The module that has its `explore`."""
    workers: str | None
    """The module that has its `warm`. It loads quickly."""
    flags: tuple[Flag, ...]
    fence: str
    """Its language, for a block of Markdown."""
    reducer: str | None = None
    """The module that is its `Reducer`."""
    releases: str | None = None
    """The module that is its `Releases`."""
    settings_call: str | None = None
    """The function that a program passes a workaround to."""
    front_end: str | None = None
    """For a language that only compiles to this compiler's, the module that does so."""
    package: str | None = None
    """What a program imports to use it."""
    follower: str | None = None
    """The module that is its `Follower`, for pytest."""

    magic: tuple[bytes, ...] = ()
    """The first bytes of its binary form."""
    disassembler: str | None = None
    """The module whose `text_of` reads that."""
    editor: str | None = None
    """The module whose `edit` runs an edited step."""
    reopener: str | None = None
    """The module that has its `executor_of`, for a finished trace."""
    tries_skipping: bool = False
    """Whether leaving the guilty pass out is its workaround."""
    logs: OwnLogs | None = None

    def explorer(self) -> "Explore":
        explore = importlib.import_module(self.capture).explore
        return partial(explore, front_end=importlib.import_module(self.front_end)) if self.front_end else explore

    def warm(self) -> None:
        """Have the compiler starting up, without waiting for it."""
        if self.workers:
            importlib.import_module(self.workers).warm()


LOG: Final = ".log"
LOGGED: Final = "(from a log)"
"""Stands for the version, which a log does not give."""
FOLD_LEVELS: Final = ("none", "literals", "casts", "all")
_ARGS: Final = Flag("args", "a,x,y", "its arguments: variables, numbers, lists or .npy files", "any")
_GRID: Final = Flag("grid", "X,Y,Z", "the blocks to launch, if the entry is a kernel", "any")
_FOR_ENTRIES: Final = (Flag("entry", "NAME", "the function to run (default: main, else the public one)"), _ARGS)
_FOR_MODULES: Final = (
    Flag("passes", "'a,b,c'", "this pipeline in place of the default"),
    *_FOR_ENTRIES,
    Flag("out", "r,s", "the notebook variables that receive its results"),
)
_FOR_KERNELS: Final = (_GRID, Flag("block", "X,Y,Z", "the threads in each of them", "any"))
_FOR_TRITON: Final = (
    Flag("triton", "VERSION|PATH", "use that release, fetched once into a cache, or a local build", "any"),
    Flag("triton_options", "'num_stages=1'", "options that replace those of every launch"),
)
_TRITON_IR: Final = Compiler(
    name="Triton",
    capture="qdlab.compilers.triton.files",
    workers=None,
    flags=(*_FOR_TRITON, _ARGS, _GRID),
    fence="mlir",
    releases="qdlab.compilers.triton.releases",
    editor="qdlab.compilers.triton.editing",
    reopener="qdlab.compilers.triton.reopening",
)
BY_SUFFIX: Final = {
    ".py": Compiler(
        name="Quadrants",
        capture="qdlab.compilers.quadrants.capture",
        workers="qdlab.compilers.quadrants.workers",
        flags=(
            Flag("quadrants", "VERSION|PATH", "use that release, fetched once into a cache, or a local build", "any"),
            Flag("init", "'a=1, b=2'", "qd.init options that replace the program's own"),
        ),
        fence="python",
        reducer="qdlab.compilers.quadrants.reducer",
        releases="qdlab.compilers.quadrants.releases",
        settings_call="qd.init",
        package="quadrants",
        editor="qdlab.compilers.quadrants.editing",
        reopener="qdlab.compilers.quadrants.reopening",
        follower="qdlab.compilers.quadrants.follower",
    ),
    ".mlir": Compiler(
        name="MLIR",
        capture="qdlab.compilers.mlir.capture",
        workers="qdlab.languages.mlir.process",
        flags=(
            Flag("target", "", "what the default pipeline lowers to", choices=("gpu", "dataflow")),
            Flag("mlir_opt", "PATH", "run the passes with your own mlir-opt-style program", "path"),
            *_FOR_MODULES,
        ),
        fence="mlir",
        reducer="qdlab.compilers.mlir.reducer",
        magic=(b"ML\xefR",),
        disassembler="qdlab.compilers.mlir.bytecode",
        editor="qdlab.compilers.mlir.editing",
        reopener="qdlab.compilers.mlir.reopening",
        tries_skipping=True,
    ),
    ".ll": Compiler(
        name="LLVM",
        capture="qdlab.compilers.llvm.capture",
        workers="qdlab.languages.llvm.process",
        flags=(
            Flag("opt", "PATH", "run the passes with your own opt", "path"),
            *_FOR_MODULES,
            Flag("fold_globals", "", "which host globals reach device code (all)", choices=FOLD_LEVELS),
            *_FOR_KERNELS,
            Flag("ptx", "FILE", "check the globals against the PTX that another compiler made", "path"),
        ),
        fence="llvm",
        reducer="qdlab.compilers.llvm.reducer",
        magic=(b"BC\xc0\xde", b"\xde\xc0\x17\x0b"),
        disassembler="qdlab.compilers.llvm.bitcode",
        editor="qdlab.compilers.llvm.editing",
        reopener="qdlab.compilers.llvm.reopening",
        tries_skipping=True,
    ),
    ".ptx": Compiler(
        name="PTX",
        capture="qdlab.compilers.ptx.capture",
        workers=None,
        flags=(*_FOR_ENTRIES, *_FOR_KERNELS, Flag("shared", "BYTES", "each block's dynamic shared memory", "any")),
        fence="ptx",
        reopener="qdlab.compilers.ptx.reopening",
    ),
    ".ttir": _TRITON_IR,
    ".ttgir": _TRITON_IR,
    LOG: Compiler(
        name="logged",
        capture="qdlab.compilers.logs.capture",
        workers=None,
        flags=(*_FOR_ENTRIES, *_FOR_KERNELS, _FOR_TRITON[0]),
        fence="text",
        editor="qdlab.compilers.logs.editing",
    ),
}
_TRITON: Final = Compiler(
    name="Triton",
    capture="qdlab.compilers.triton.capture",
    workers=None,
    flags=(
        *_FOR_TRITON,
        Flag("configs", "", "which configurations of an autotuned kernel to check (first)", choices=("first", "all")),
    ),
    fence="python",
    reducer="qdlab.compilers.triton.reducer",
    releases="qdlab.compilers.triton.releases",
    settings_call="",
    package="triton",
    editor="qdlab.compilers.triton.editing",
    reopener="qdlab.compilers.triton.reopening",
    follower="qdlab.compilers.triton.follower",
    logs=OwnLogs(b"tt.func", "inline", "qdlab.compilers.triton.files"),
)
_TRITON_RECOGNITION: Final = "qdlab.compilers.triton.recognition"
_TRITON_FUNCTION: Final = re.compile(rb'^\s*"?tt\.func\b', re.MULTILINE)
COMPILERS: Final = tuple(dict.fromkeys([*BY_SUFFIX.values(), _TRITON]))
_GPU_KERNEL_COMPILER: Final = BY_SUFFIX[".ll"]._replace(front_end="qdlab.compilers.gpu_kernel.program", reducer=None)
SUFFIXES: Final = tuple(BY_SUFFIX)
_STARTS_AS_MLIR: Final = re.compile(
    r'(?:\s|#.*\n)*+(?://|[%!][\w.]+ *=|module\s*(?:[{@]|attributes\b)|"\w+\.[\w.]+"\(|\w+\.[\w.]+ +(?:\w+ +)?[@"{])'
)
_STARTS_AS_PTX: Final = re.compile(r"(?:\s|//.*\n|/\*[\s\S]*?\*/)*+\.version\s")
_STARTS_AS_LLVM: Final = re.compile(
    r'\s*(?:;|(?:define|declare) .*@|target (?:triple|datalayout)\b|source_filename = ".*"\s+(?:target|define|declare)'
    r'|@[-\w.$"]+ = |%[-\w.$":]+ = type\b)'
)


def compiler_for(program: "Program") -> Compiler:
    """A `@gpu.kernel` program looks like Python, and goes to LLVM through qdlab's own front end."""
    source = program.source or ""
    if program.suffix == ".py" and program.source is None and program.path and os.path.isfile(program.path):
        with contextlib.suppress(OSError), open(program.path, encoding="utf-8", errors="replace") as file:
            source = file.read()
    if program.suffix == ".py" and mentions.TAICHI.search(source) and not mentions.QUADRANTS.search(source):
        advice = "Most such programs run after a change to `import quadrants as ti`"
        raise QdlabError(
            f"{program.name} is a Taichi program, and qdlab follows Quadrants, a fork of Taichi. {advice}."
        )
    if program.suffix == ".py" and importlib.import_module(_TRITON_RECOGNITION).is_triton(program, source):
        return _TRITON
    if program.suffix == ".mlir" and _TRITON_FUNCTION.search(program.contents()):
        return _TRITON_IR
    is_ours = program.suffix == ".py" and mentions.GPU_KERNEL.search(source) and not mentions.QUADRANTS.search(source)
    return _GPU_KERNEL_COMPILER if is_ours else BY_SUFFIX[program.suffix]


def as_text(program: "Program", options: Options) -> "Program":
    """With source, if it came in its compiler's binary form."""
    compiler = BY_SUFFIX[program.suffix]
    if compiler.disassembler and program.source is None and program.contents().startswith(compiler.magic):
        text = importlib.import_module(compiler.disassembler).text_of(program, options)
        return dataclasses.replace(program, source=text, data=None)
    return program


def explore(
    program: "Program",
    options: Options,
    observer: "Observer",
    checks: "Checks | None",
    *,
    with_sass: bool = False,
) -> "Trace":
    """Take a program through the compiler that it is for, and any PTX through the assembler."""
    from qdlab.compilers.assembly import Assembly
    from qdlab.compilers.options import require_fit

    compiler = compiler_for(program)
    require_fit(options, compiler)
    program = as_text(program, options)
    # Steps are millions of small tuples with no cycles, and collecting among them doubles the time.
    collecting = gc.isenabled()
    gc.disable()
    assembly = Assembly(observer, options, with_sass=with_sass)
    try:
        trace = compiler.explorer()(program, options, assembly, checks)
        _name_the_invisible(trace)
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


def _editor_of(trace: "Trace") -> Any:
    name = BY_SUFFIX[LOG].name if trace.version == LOGGED and trace.compiler != "triton" else trace.compiler
    editor = next((each.editor for each in COMPILERS if each.name.lower() == name), None)
    return editor and importlib.import_module(editor)


def passes_of(trace: "Trace") -> str | None:
    """For `--passes`, the pipeline that a module's trace went through, if it says."""
    has_pipeline = trace.kernels and trace.compiler in ("mlir", "llvm")
    return _editor_of(trace).passes_of(trace.kernel()) if has_pipeline else None


def edited(
    trace: "Trace", kernel: "Kernel", step: "Step", text: str, options: Options, checks: "Checks | None"
) -> "Trace":
    """A new trace of that kernel, with the text in the step's place. Raises EditError."""
    from qdlab.compilers.assembly import Assembly
    from qdlab.observer import Observer

    if (editor := _editor_of(trace)) is None:
        raise QdlabError(f"A step of {trace.compiler} cannot be edited.")
    made = editor.edit(trace, kernel, step, text, options, checks)
    with contextlib.closing(Assembly(Observer(), options, with_sass=False)) as assembly:
        assembly.finish(made)
    return made


def _name_the_invisible(trace: "Trace") -> None:
    """Code that is copied from a web page brings them along, and no compiler says so plainly."""
    failure = trace.failure
    if failure and failure.kind == "compile-error" and failure.where and not any(each.steps for each in trace.kernels):
        lines = trace.sources.get(failure.where.file, "").split("\n")
        if found := invisible_in("".join(lines[failure.where.line - 1 : failure.where.line])):
            failure.message = f"{failure.message.rstrip('.')}. The line has a {found}"


def suffix_for(source: str) -> str:
    """Tell the language of source that comes with no file name. None of these beginnings is Python."""
    beginnings = {".ptx": _STARTS_AS_PTX, ".ll": _STARTS_AS_LLVM, ".mlir": _STARTS_AS_MLIR}
    return next((suffix for suffix, beginning in beginnings.items() if beginning.match(source)), ".py")
