"""Take an LLVM module through its passes, the split and PTX, one step to each, and have it judged."""

import contextlib
import math
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from qdlab.compilers import exchange, placement
from qdlab.compilers.adapter import CannotRun, Program, Validate
from qdlab.compilers.exchange import Exchange
from qdlab.compilers.llvm import (
    engine,
    folding,
    harness,
    judging,
    offload,
    passes,
    planning,
    results,
    source,
    stranded,
    syntax,
)
from qdlab.compilers.llvm.engine import Crashed, Engine, Refused
from qdlab.compilers.llvm.executor import NO_PTX, ModuleExecutor
from qdlab.compilers.llvm.judging import Ptx
from qdlab.compilers.llvm.language import program as language
from qdlab.compilers.llvm.language.code import Outside
from qdlab.compilers.llvm.steps import Steps
from qdlab.errors import QdlabError, own_bug
from qdlab.ir.model import Location
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.launch import Shape
from qdlab.trace import Array, Failure, Kernel, Launch, Trace, Value

_MOST_ENTRIES: Final = 16
_OWN_FRONT_END: Final = "This program was compiled by qdlab's own small front end, not by Codon."


def explore(program: Program, options: Options, observer: Observer, validate: Validate | None) -> Trace:
    pipeline = passes.chosen(options.passes)
    with engine.borrow() as process:
        process.deadline = time.monotonic() + options.timeout
        return _Capture(program, options, observer, process).run(pipeline, validate)


def _foreign_ptx(options: Options) -> Ptx | None:
    if options.ptx is None:
        return None
    path = Path(options.ptx)
    try:
        text = path.read_text("utf-8", "replace")
    except OSError as error:
        raise QdlabError(f"Cannot read {path}: {error.strerror}.") from None
    if not re.search(r"\.entry\s", text):
        raise QdlabError(f"{path.name} is not PTX with a kernel: it has no `.entry`.")
    return Ptx(path.name, re.sub(r'(\.file\s+\d+\s+")/[^"]*/', r"\1", text), is_foreign=True)


class _Capture:
    def __init__(self, program: Program, options: Options, observer: Observer, process: Engine) -> None:
        self._program, self._options, self._observer, self._engine = program, options, observer, process
        self._text, self._ptx = source.without_folders(source.read(program)), _foreign_ptx(options)
        self._trace = Trace("llvm", "", program.name, {program.name: self._text}, [], "cpu")
        self._placement = placement.Placement(self._trace, options)
        self._is_python = program.suffix != ".ll"
        self._level = options.fold_globals or "all"
        self._steps = Steps()
        self._entries: list[str] = []
        self._first: list[str] = []
        self._host_runs: list[str] = []
        self._doing = "parsing"

    def run(self, pipeline: list[str], validate: Validate | None) -> Trace:
        trace, options, started = self._trace, self._options, time.monotonic()
        trace.seconds = {"capture": 0.0, "check": 0.0}
        trace.notes = [_OWN_FRONT_END] * self._is_python
        try:
            self._compile(pipeline)
            trace.seconds["capture"] = time.monotonic() - started
            self._add_kernels(trace.seconds["capture"])
            self._observer.steps(trace)
            self._engine.deadline = time.monotonic() + options.timeout
            for kernel, entry in zip(trace.kernels, self._entries or [None], strict=False):
                self._doing = f"running `{kernel.label}`"
                self._observer.progress(f"Checking `{kernel.label}`")
                self._judge(kernel, entry, validate)
        except KeyboardInterrupt:
            trace.failure = Failure("interrupt", f"Interrupted while {self._doing}")
        except QdlabError:
            raise
        except Exception as error:  # the user keeps the steps that there are
            trace.failure = Failure("crash", own_bug(error, self._doing))
            if self._steps.steps and not trace.kernels:
                trace.kernels.append(Kernel("module", "module", self._steps.steps, {}))
        trace.seconds["check"] = time.monotonic() - started - trace.seconds["capture"]
        return trace

    def _compile(self, pipeline: list[str]) -> None:
        trace, steps = self._trace, self._steps
        try:
            trace.version = self._engine.ask("version")
            self._parse()
            has_kernels = bool(steps.modules(0)[0].kernels)
            pipeline = [passes.FOLD] * (has_kernels and passes.FOLD not in pipeline) + pipeline
            for name in [] if self._ptx else pipeline:
                if not steps.invalid:
                    self._apply(name)
            if has_kernels and not steps.invalid:
                self._offload()
        except Outside as error:
            line = self._text.split("\n")[error.line - 1 : error.line]
            trace.failure = Failure("compile-error", str(error), Location(trace.main, error.line), "".join(line)[:200])
        except Refused as error:
            if steps.steps or self._is_python:
                said = str(error).partition("error: ")[2] or str(error)
                reason = f"LLVM refuses what qdlab made of it while {self._doing}: {said.splitlines()[0]}"
                trace.failure = Failure("crash", reason)
            else:
                trace.failure = source.refusal(str(error), self._text, trace.main)
        except Crashed as error:
            trace.failure = Failure("compiler-crash", f"LLVM crashed while {self._doing} ({error})")
        except TimeoutError:
            limit = f"at the limit of {self._options.timeout:g} s (--timeout)"
            trace.failure = Failure("timeout", f"LLVM was stopped {limit}, while {self._doing}")

    def _parse(self) -> None:
        name, options = self._program.name, self._options
        written, lines = language.compile_source(self._text) if self._is_python else (self._text, None)
        printed = self._engine.ask("parse", written, name)
        printed = stranded.with_kernels_of(self._ptx.text, printed) if self._ptx else printed
        numbers = {at: lines[was] if lines else was + 1 for at, was in source.origins(written, printed).items()}
        places = {at: Location(name, number) for at, number in numbers.items() if number}
        self._steps.begin("gpu-kernel" if self._is_python else "parse", "frontend", "llvm", printed, places)
        module = self._steps.modules(0)[0]
        self._entries = harness.entries(module, options.entry)
        if options.kernel and not options.entry:
            named = harness.entries(module, options.kernel)
            self._entries = self._entries if self._entries == [harness.MAIN] and named[0] in module.kernels else named
        if self._is_python and not options.entry:
            self._entries = [harness.MAIN]
        if (options.grid, options.block) != (None, None) and not set(self._entries) & set(module.kernels):
            raise QdlabError("--grid and --block are for an --entry that is a `ptx_kernel` function.")
        if self._ptx and not module.kernels:
            raise QdlabError(f"No function of {name} is a kernel, or an `.entry` of {self._ptx.name}.")
        if len(self._entries) > 1 and (options.args is not None or len(self._entries) > _MOST_ENTRIES):
            self._entries = self._entries if self._ptx else []
        self._first = harness.start_up(module, (self._entries or module.kernels or [""])[0])
        self._host_runs = self._first + [each for each in self._entries if each not in module.kernels]

    def _apply(self, name: str) -> None:
        steps, self._doing = self._steps, f"running `{name}`"
        self._observer.progress(f"Running `{name}`: step {len(steps.steps)}")
        (text,) = steps.texts[-1]
        if name == passes.FOLD:
            module = steps.modules(-1)[0]
            folded, copied = folding.fold(
                module, self._level, [each for each in self._host_runs if each in module.defined]
            )
            text = text if folded == text else self._engine.ask("parse", folded, self._program.name)
            if copied:
                self._trace.notes.append(f"Copied to the device at each launch: {', '.join(copied)}.")
        else:
            text, invalid = self._engine.ask("apply", text, name)
            steps.invalid = invalid.partition("\n")[0].rstrip("!")
        steps.add(name, text)

    def _offload(self) -> None:
        steps, self._doing = self._steps, "splitting the module"
        halves = zip(offload.split(steps.modules(-1)[0]), ("host", "device"), strict=True)
        host, device = (self._engine.ask("parse", text, side) for text, side in halves)
        steps.add_split(host, device)
        if self._ptx is None:
            self._doing = "generating PTX"
            try:
                text, reason = self._engine.ask("ptx", offload.with_ptx_names(device), placement.sm_for(self._options))
            except (Crashed, Refused) as error:
                text, reason = None, str(error).strip().splitlines()[0]
            self._ptx = text and Ptx("the PTX", text, is_foreign=False)
            self._trace.notes += [f"There is no PTX: {reason}."] * (text is None)
        if self._ptx:
            steps.begin("ptx" if self._ptx.is_foreign else "nvptx", "lowering", "ptx", self._ptx.text, {})

    def _add_kernels(self, seconds: float) -> None:
        """One for each entry. A program that launches one kernel goes by that kernel's name."""
        if not self._steps.steps:
            return
        module = self._steps.modules(0)[0]
        if not (module.kernels if self._is_python else module.defined):
            reason = "The program launches no kernel" if self._is_python else "The module defines no function"
            self._trace.failure = self._trace.failure or Failure("no-launch", reason)
            return
        for entry in self._entries or ["@module"]:
            is_launcher = entry == harness.MAIN and len(module.kernels) == 1
            name = self._options.kernel or syntax.bare(module.kernels[0] if is_launcher else entry)
            settings = {"fold-globals": self._level} if module.kernels else {}
            steps = [replace(step) for step in self._steps.steps]
            self._trace.kernels.append(Kernel(name, name, steps, settings, compile_seconds=seconds))

    def _judge(self, kernel: Kernel, entry: str | None, validate: Validate | None) -> None:
        steps, stale = self._steps, None
        shapes: Mapping[str, tuple[Shape, ...]] = {}
        if entry is None or (self._ptx and self._ptx.is_foreign):
            reason = "choose the function to run with --entry"
            if self._ptx and self._ptx.is_foreign:
                reason = f"{self._ptx.name} was not executed, and the check for globals proves no fault"
            if validate:
                kernel.verdict, kernel.message = "undecided", f"qdlab cannot judge it: {reason}."
        else:
            executor = ModuleExecutor(steps, self._engine, entry, self._first, self._trace.main)
            variables = Exchange(self._program.variables, self._options.out)
            executor.prepare(self._options, variables)
            executor.subject.gaps = [NO_PTX] * (steps.steps[-1].language == "ptx")
            self._placement.on_gpu(kernel, lambda gpu: executor.run_on(gpu, checked=validate is not None))
            if validate:
                validate(kernel, executor)
                with contextlib.suppress(CannotRun):
                    judging.excuse(kernel, executor, self._engine)
                    judging.excuse_backend(kernel, executor)
            with contextlib.suppress(CannotRun):
                stale = self._record(kernel, executor, variables)
            shapes = executor.shapes()
        self._plan(kernel, entry, shapes)
        split = next((step.number for step in steps.steps if step.name == "offload"), None)
        if validate and split is not None:
            module = steps.modules(split - 1)[0]
            found = stranded.find(module, [each for each in self._host_runs if each in module.defined])
            own = [
                each
                for each in found
                if entry not in module.kernels or each.read.function in module.closure([entry or ""])
            ]
            judging.LeftBehind(steps, own, self._ptx, self._trace.main).judge(kernel, stale, self._level)
        self._placement.qualify(kernel)
        if self._trace.failure and validate and kernel.verdict == "agrees":
            kernel.verdict, kernel.message = "undecided", f"{self._trace.failure.message}."

    def _plan(self, kernel: Kernel, entry: str | None, shapes: Mapping[str, tuple[Shape, ...]]) -> None:
        """`shapes` has the grid and the block of each kernel that the program gave them for."""
        if self._ptx is None or self._ptx.is_foreign:
            return
        whole, device = self._steps.modules(0)[0], self._steps.modules(-2)[1]
        names = offload.ptx_names(device.text)
        for name in [entry] if entry and entry in device.kernels else device.kernels:
            own = syntax.bare(names.get(name, name))
            kernel.plans[syntax.bare(name)] = planning.plan(device, whole, name, own, shapes.get(name))
            if name in shapes:
                function = kernel.function(own)
                function.threads = math.prod(shapes[name][1])
                function.dynamic_shared = planning.dynamic_shared(device, name)

    def _record(
        self, kernel: Kernel, executor: ModuleExecutor, variables: Exchange
    ) -> dict[str, tuple[bytes, bytes]] | None:
        """With no run on a GPU, the last executable step stands for it. Gives the stale globals read, if it ran."""
        trace, module, options = self._trace, self._steps.modules(0)[0], self._options
        last, launches = executor.subject.steps[-2 if self._steps.invalid else -1], executor.subject.launches
        if not launches:
            return None
        if executor.invented and (note := "The arguments are made up; --args gives real ones.") not in trace.notes:
            trace.notes.append(note)
        if executor.on_gpu:
            report, seconds = executor.on_gpu[1]
            first = report if options.no_check else executor.plain(0, 1)
        else:
            first, seconds = executor.plain(0, 1), 0.0
            report = first if first.stop else executor.plain(last, 1)
            self._placement.on_cpu(emulating=bool(report.launches))
        inputs = executor.inputs(1)
        after = {} if report.stop else results.buffers(executor.parameters, executor.sets[0], report)
        changed = {name: each for name, each in after.items() if each.tobytes() != inputs[name].tobytes()}
        returned = {} if report.stop else results.returned(module, executor.entry, report)
        values = [
            Value(name, Array.of(each), Array.of(changed[name]) if name in changed else None)
            for name, each in inputs.items()
        ]
        values += [Value(name, None, Array.of(each)) for name, each in returned.items()]
        printed = report.printed.encode("latin-1").decode(errors="replace")
        kernel.launches = [Launch(1, seconds, values, printed)]
        kernel.launch_count = len(launches)
        if output := exchange.output(printed, changed, returned):
            trace.stdout += output
            self._observer.output(output, "stdout")
        if not report.stop:
            variables.hand_back(inputs if options.args is not None else {}, changed, returned)
        if first.stop:
            return None
        if kernel.verdict == "agrees" and (gap := executor.blind_spot()):
            kernel.verdict, kernel.message = "undecided", f"qdlab cannot judge it: {gap}."
        reports = [report] if options.no_check else [executor.plain(last, launch) for launch in reversed(launches)]
        return {name: pair for each in reports for name, pair in each.stale.items()} if report.launches else None
