"""Read a log into kernels, one for each function that can be run, and have them judged."""

import importlib
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Final, NamedTuple

from msgspec.structs import replace

from qdlab import compilers
from qdlab.compilers.adapter import Program
from qdlab.compilers.logs import headings, mlir, runs
from qdlab.compilers.logs.executor import LogExecutor
from qdlab.compilers.logs.headings import Dump
from qdlab.compilers.logs.history import UNLOGGED, History, Moment, joined
from qdlab.compilers.logs.steps import FIRST, Logged
from qdlab.compilers.modules import MOST_ENTRIES, Capture
from qdlab.compilers.sources import SourceFinder
from qdlab.errors import CannotRun, QdlabError
from qdlab.execute import texts
from qdlab.execute.protocol import Checks, Executor, KernelInfo
from qdlab.languages.llvm import harness, names, syntax
from qdlab.languages.llvm import steps as llvm_steps
from qdlab.languages.mlir import entry, process
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.trace import Failure, Kernel, Step, Trace

_MOST_PARTS: Final = 30_000_000
"""Changed steps times functions. Each costs a pointer."""
_SNIFFED: Final = 1 << 20
_FLAGS: Final = "--mlir-print-ir-after-all, or LLVM's -print-after-all or -print-changed"


class _Subject(NamedTuple):
    logged: Logged
    function: str | None
    obstacle: str = ""
    """Why there is no function to run."""


def explore(program: Program, options: Options, observer: Observer, checks: Checks | None) -> Trace:
    if options.skip:
        raise QdlabError("--skip runs the compiler again, and a log has none.")
    observer.progress("Reading the log")
    dumps = headings.read(program)
    for compiler in compilers.COMPILERS:
        if compiler.logs and any(compiler.logs.mark in bytes(dump.body[:_SNIFFED]) for dump in dumps[:1]):
            own = importlib.import_module(compiler.logs.module)
            if own.can_read_logs(options):
                return own.explore_logged(program, options, observer, checks, _texts(dumps, compiler.logs.first_pass))
    return _Capture(program, dumps, options, observer).run(checks)


def _texts(dumps: Sequence[Dump], first_pass: str) -> list[list[tuple[str, str]]]:
    """For each compilation, each pass and the whole module after it."""
    starts = [at for at, dump in enumerate(dumps) if dump.name == first_pass or not at]
    found: list[list[tuple[str, str]]] = []
    for start, end in pairwise([*starts, len(dumps)]):
        mlir.name_inlining(run := [dump for dump in dumps[start:end] if dump.language == "mlir"])
        if run and (history := History(run, mlir.Syntax())).begin():
            found.append([(FIRST, joined(history.module))])
            found[-1] += [(moment.name, joined(history.module)) for moment in history.moments()]
    return found


class _Capture(Capture):
    def __init__(self, program: Program, dumps: Sequence[Dump], options: Options, observer: Observer) -> None:
        super().__init__("log", program, "", options, observer)
        self._dumps, self._sources = dumps, SourceFinder(self.trace, program.path)
        self._subjects: dict[str, _Subject] = {}
        self._gaps: dict[Logged, list[str]] = {}
        self._functions: list[str] = []

    def compile(self) -> None:
        trace, name, self.doing = self.trace, self.program.name, "reading the log"
        if machine := sum(dump.language == "machine" for dump in self._dumps):
            self.say(f"The {machine:,} dumps of machine code are left out.")
        is_read = [self._read(run) for run in runs.of(self._dumps)]
        if not any(is_read):
            raise QdlabError(f"{name} has no whole dump of IR; qdlab reads what {_FLAGS} print.")
        if not trace.kernels:
            option = "--entry" if self.options.entry else "--kernel"
            raise entry.unknown(option, self.options.entry or self.options.kernel or "", self._functions)
        trace.version = compilers.LOGGED
        if len(trace.sources) == len(self._gaps):
            self.say("Lines are those of the first step, which `--print 0` gives.")

    def _read(self, dumps: Sequence[Dump]) -> bool:
        count, trace = len(self._gaps) + 1, self.trace
        logged = Logged(dumps, f"{trace.main} #{count}" if count > 1 else trace.main, self._sources)
        if not logged.begin():
            return False
        trace.sources[logged.main], self._gaps[logged] = logged.steps[0].text, []
        trace.compiler = logged.language if count == 1 else trace.compiler
        defined, entries, obstacle = self._entries(logged)
        self._functions += defined
        moments = self._in_time(logged, logged.history.moments())
        if len(entries) > MOST_ENTRIES:
            logged.add_apart(moments, defined)
            for name, steps in logged.by_function.items():
                self._add(name, steps, _Subject(logged, None, "choose the function to run with --entry"))
        elif entries or obstacle:
            for moment in moments:
                logged.add(moment)
            for name in entries or [None]:
                steps = [replace(step) for step in logged.steps] if len(entries) > 1 else logged.steps
                self._add(name or "module", steps, _Subject(logged, name, obstacle))
        self._note_gaps(logged, dumps)
        return True

    def _entries(self, logged: Logged) -> tuple[list[str], list[str], str]:
        """The functions that are defined, those to run, and why none can be."""
        first, wanted = logged.steps[0], self.options.entry or self.options.kernel
        if logged.language == "mlir":
            defined = list(entry.functions(first))
            chosen = entry.choose(first, "", wanted)
            others = [] if wanted else entry.uncalled(first)
            return defined, [chosen] if chosen else others, "" if defined or wanted else entry.why_none(first)
        defined = [syntax.bare(name) for name in re.findall(rf"^define [^@]*(@{syntax.NAME})", first.text, re.M)]
        try:
            module = llvm_steps.modules_of(first)[0]
            readable = set(map(syntax.bare, module.defined))
            lost = [name for name in defined if name not in readable]
            if wanted in lost:
                return defined, [wanted], ""
            entries = [syntax.bare(name) for name in harness.entries(module, wanted)]
            return defined, entries if wanted or entries == ["main"] else entries + lost, ""
        except CannotRun as reason:
            advice = ". Add -print-module-scope" if logged.is_bare else ""
            is_many = len(defined) > MOST_ENTRIES and not wanted
            return defined, defined if is_many else [], f"{reason}{advice}"
        except QdlabError:  # another compilation in the log may have it
            return defined, [], ""

    def _in_time(self, logged: Logged, moments: Iterable[Moment]) -> Iterator[Moment]:
        parts = 0
        for count, moment in enumerate(moments):
            parts += len(logged.history.module) if moment.changed != {} and not logged.by_function else 0
            if time.monotonic() > self.deadline:
                self.trace.failure = self.timed_out("qdlab")
                return
            if parts > _MOST_PARTS:
                advice = "print fewer functions, as with -filter-print-funcs"
                self.trace.failure = Failure(
                    "no-launch", f"Only {count:,} steps of so large a module are read; {advice}"
                )
                return
            if not count % 500:
                self.observer.progress(f"Reading the log: step {count:,}")
            yield moment

    def _add(self, name: str, steps: list[Step], subject: _Subject) -> None:
        label = self.unique(names.readable(f"@{name}") if subject.logged.language == "llvm" else name)
        self._subjects[label] = subject
        self.trace.kernels.append(Kernel(name, label, steps, {}))

    def _note_gaps(self, logged: Logged, dumps: Sequence[Dump]) -> None:
        history, gaps = logged.history, self._gaps[logged]
        if history.unjudged:
            advice = "--mlir-print-ir-before-all" if logged.language == "mlir" else "-print-changed"
            gaps.append(
                f"The log begins after {_listed(history.unjudged)}, so that is not judged; {advice} shows more."
            )
        if history.is_cut_short:
            self.say("The log is cut short, and its last dump is left out.")
        if history.unshown:
            gaps.append(f"The log does not show all that {_listed(history.unshown)} did, so that is not judged.")
        if logged.is_bare:
            gaps.append("Metadata was not judged, since a function's dump lacks it; -print-module-scope has it.")
        if len({dump.name for dump in dumps}) == 1 and len({dump.when for dump in dumps}) == 1:
            for kernel in self.trace.kernels:  # only that pass was printed, and others may have run in between
                for step in kernel.steps[1:] if self._subjects[kernel.label].logged is logged else ():
                    step.name = UNLOGGED
        if failed := next((dump for dump in dumps if dump.has_failed), None):
            self.trace.failure = self.trace.failure or Failure("compile-error", f"`{failed.name}` failed")

    def judge(self, kernel: Kernel, checks: Checks | None) -> None:
        logged, function, obstacle = self._subjects[kernel.label]
        if logged.language == "mlir" and not process.is_installed():
            obstacle = process.MISSING
        elif function and kernel.steps[-1].stage == "frontend":
            obstacle = " ".join(["the log shows it only once.", *self._gaps[logged]]).rstrip(".")
        try:
            if function is None or obstacle:
                raise CannotRun(obstacle)
            written = kernel.steps[0].text + logged.resources
            runner = texts.runner_of(kernel.steps[0], written, function, logged.main, self.deadline, self.options)
        except CannotRun as reason:
            if checks:
                checks.judge(kernel, Executor(KernelInfo(obstacle=str(reason))))
            return
        executor = LogExecutor(kernel.steps, runner, self.exchange, self._gaps[logged])
        executor.hides_promises = logged.hides_promises
        self.run_and_judge(kernel, executor, checks)


def _listed(passes: Sequence[str]) -> str:
    return " and ".join(f"`{name}`" for name in passes[:3]) + (" and others" if passes[3:] else "")
