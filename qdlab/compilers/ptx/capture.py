"""Read a PTX module, and have each of its kernels run and judged."""

import contextlib
import math
import re
from typing import Final

from msgspec.structs import replace

from qdlab.compilers import assembly
from qdlab.compilers.adapter import Program
from qdlab.compilers.modules import MOST_ENTRIES, Capture
from qdlab.errors import CannotRun, QdlabError, SourceError
from qdlab.execute.module import ModuleExecutor
from qdlab.execute.protocol import Checks
from qdlab.ir.model import Location
from qdlab.languages.llvm import names
from qdlab.languages.ptx import parser, reader
from qdlab.languages.ptx.lower.modules import MOST_SHARED
from qdlab.languages.ptx.model import Function, Module
from qdlab.languages.ptx.runner import Runner
from qdlab.languages.steps import Steps
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.cuda import assembler, ptx_text
from qdlab.trace import Failure, Kernel, Trace

_BINARY: Final = {
    b"\x7fELF": "a cubin, which holds no PTX; compile with `nvcc -ptx`",
    b"\x50\xed\x55\xba": "a fatbin; take its PTX out with `cuobjdump -ptx`",
}
_LARGEST: Final = 16 << 20
_COMPLAINT: Final = re.compile(r"line (\d+); (?:error|fatal) ?: (?!Unsupported \.version|.*\.target)(.*)\)")


def explore(program: Program, options: Options, observer: Observer, checks: Checks | None) -> Trace:
    return _Capture(program, options, observer).run(checks)


def _shared_bytes(given: object) -> int | None:
    if given is None:
        return None
    if not (str(given).isdecimal() and int(str(given)[:12]) <= MOST_SHARED):
        raise QdlabError(f"--shared must be a number of bytes, up to {MOST_SHARED}, not {given!r}.")
    return int(str(given))


class _Capture(Capture):
    def __init__(self, program: Program, options: Options, observer: Observer) -> None:
        self._shared = _shared_bytes(options.get("shared"))
        text = program.text(_BINARY).rstrip("\ufffd")  # NVRTC ends its PTX with a NUL
        if len(text) > _LARGEST:
            raise QdlabError(
                f"{program.name} has more than {_LARGEST >> 20} MiB of PTX, which is the most qdlab reads."
            )
        super().__init__("ptx", program, ptx_text.without_folders(text), options, observer)
        self._runners: dict[str, Runner] = {}

    def compile(self) -> None:
        trace, self.doing = self.trace, "reading the PTX"
        trace.version = "{}.{}".format(*ptx_text.version(self.text))
        try:
            module = parser.parse(self.text)
            self._add_kernels(module)
            self._ask_assembler()
        except SourceError as error:
            line = "".join(self.text.split("\n")[error.line - 1 : error.line])
            trace.failure = Failure("compile-error", error.reason, Location(trace.main, error.line), line[:200])
            trace.kernels.clear()

    def _chosen(self, module: Module) -> list[Function]:
        wanted, entries = self.options.entry or self.options.kernel, module.entries
        known = ", ".join(each.name for each in entries[:12]) + ", …" * (len(entries) > 12)
        called = names.called(wanted, (f"@{each.name}" for each in entries)) if wanted else []
        if wanted and not (entries := [each for each in entries if f"@{each.name}" in called]):
            raise QdlabError(f"The PTX has no kernel called {wanted!r}; it has {known or 'none'}.")
        if len(entries) > (1 if self.options.args is not None else MOST_ENTRIES):
            raise QdlabError(f"Choose the kernel to run with --entry; the PTX has {known}.")
        return entries

    def _add_kernels(self, module: Module) -> None:
        options, draft = self.options, reader.read(self.text, "ptx")
        lines = {row: row + 1 for row in range(len(draft.forms))}
        step = Steps(self.program.name).begin(draft, lines, "lowering", "ptx", "parse", "ptx")
        grid, block = (None if options.get(name) is None else options.shape(name) for name in ("grid", "block"))
        for each in self._chosen(module):
            kernel = Kernel(each.name, each.name, [replace(step)], {})
            runner = Runner(kernel.steps[0], module, each, self.trace.main, self.deadline, (grid, block), self._shared)
            with contextlib.suppress(CannotRun):  # the verdict says so
                runner.lower()
            self._runners[each.name] = runner
            self.trace.kernels.append(kernel)
        if not self.trace.kernels:
            self.trace.failure = Failure("no-launch", "The PTX has no kernel (`.entry`)")

    def _ask_assembler(self) -> None:
        """Where `ptxas` is installed, it knows more ways for PTX to be malformed."""
        ptxas, target = assembler.find("ptxas"), assembly.target_for(self.text, self.options.sm)
        try:
            if ptxas and target:
                assembler.assemble(ptxas, self.text, target)
        except assembler.AssemblerError as error:
            if found := _COMPLAINT.search(str(error)):
                raise SourceError(f"`ptxas` refuses it: {found[2]}", int(found[1])) from None

    def judge(self, kernel: Kernel, checks: Checks | None) -> None:
        runner = self._runners[kernel.name]
        runner.deadline, launch = self.deadline, runner.launch
        with contextlib.closing(ModuleExecutor(kernel.steps, runner, self.exchange)) as executor:
            self.execute(kernel, executor)
            function = kernel.function(kernel.name)
            function.threads, function.dynamic_shared = math.prod(launch.block), launch.shared
            if runner.guesses_launch:
                self.say("The grid and the block are made up; --grid and --block give real ones.")
            if runner.guesses_shared:
                self.say(
                    f"The dynamic shared memory is taken to be {launch.shared} bytes; --shared gives its real size."
                )
            if checks:
                checks.judge(kernel, executor)
            self.record(kernel, executor)
