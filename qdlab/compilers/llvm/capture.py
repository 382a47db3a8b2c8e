"""Take an LLVM module through its passes, the split and PTX, one step to each, and have it judged."""

import contextlib
import dataclasses
import math
import re
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Final, Protocol

from msgspec.structs import replace

from qdlab.compilers import placement, run_lines, skipping
from qdlab.compilers.adapter import Program
from qdlab.compilers.llvm import folding, host_only_globals, launch_plan, offload, passes, pipeline
from qdlab.compilers.llvm.host_only_faults import HostOnlyFaults, Ptx, Stale
from qdlab.compilers.llvm.optimiser import Crashed, Optimiser
from qdlab.compilers.modules import MOST_ENTRIES, Capture
from qdlab.compilers.sources import SourceFinder
from qdlab.errors import CannotRun, QdlabError, SourceError
from qdlab.execute import recorded
from qdlab.execute.module import ModuleExecutor
from qdlab.execute.protocol import Checks, Executor, KernelInfo
from qdlab.ir.model import Location
from qdlab.languages.llvm import harness, names, process, source, syntax
from qdlab.languages.llvm.module import Module
from qdlab.languages.llvm.process import Refused
from qdlab.languages.llvm.runner import Runner
from qdlab.languages.llvm.steps import Steps, modules_of
from qdlab.languages.runner import Edit
from qdlab.languages.steps import Pass
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.child import Child, Died
from qdlab.run.cuda import ptx_text
from qdlab.run.launch import Shape
from qdlab.trace import Failure, Kernel, Step, Trace

_NO_RUN: Final = (Refused, Died, Crashed, TimeoutError, QdlabError)
_PARSE: Final = process.SERVER + "parse"


class FrontEnd(Protocol):
    """Of another language, whose programs start at `main`."""

    NAME: str
    NOTE: str

    def compile_source(self, text: str, /) -> tuple[str, Sequence[int]]:
        """Gives LLVM IR, and the source line of each of its lines. Raises SourceError."""
        ...


def explore(
    program: Program, options: Options, observer: Observer, checks: Checks | None, front_end: FrontEnd | None = None
) -> Trace:
    capture = ModuleCapture(program, options, observer, front_end)
    trace = capture.run(checks)
    spans = [capture.optimiser.spans.get(kernel.guilty or 0) for kernel in trace.kernels]
    if not any(spans):
        return trace
    # A guilty step of a large module may hold the work of several passes, which now get a step each.
    if options.args is not None and trace.kernel().launches:  # the first run has changed the arrays
        options = recorded.options_for(trace.kernel(), options)
    capture = ModuleCapture(dataclasses.replace(program, writes_back=False), options, Observer(), front_end)
    for run, executions in filter(None, spans):
        capture.optimiser.focus.setdefault(run, []).extend(executions)
    return capture.run(checks)


def _foreign_ptx(options: Options) -> Ptx | None:
    if options.get("ptx") is None:
        return None
    path = Path(options.get("ptx"))
    try:
        text = path.read_text("utf-8", "replace")
    except OSError as error:
        raise QdlabError(f"Cannot read {path}: {error.strerror}.") from None
    if not re.search(r"\.entry\s", text):
        raise QdlabError(f"{path.name} is not PTX with a kernel: it has no `.entry`.")
    return Ptx(path.name, ptx_text.without_folders(text), is_foreign=True)


class ModuleCapture(Capture):
    written: Module

    def __init__(self, program: Program, options: Options, observer: Observer, front_end: FrontEnd | None) -> None:
        self._front_end, self._text = front_end, program.text()
        super().__init__("llvm", program, source.without_folders(self._text), options, observer)
        self.optimiser = self._new_optimiser()
        self._ptx, self._level = _foreign_ptx(options), options.get("fold_globals") or "all"
        self._sources = SourceFinder(self.trace, program.path)
        self.steps = Steps(program.name, self._sources.find)
        self._split: Step | None = None
        self._opened = ""
        """What the first pass was given."""
        self._entries: list[str] = []
        self._host_runs: list[str] = []
        if front_end:
            self.say(front_end.NOTE)
        elif options.passes is None and (offered := pipeline.of_run_line(self.text)):
            self.say(run_lines.offer(str(offered)))

    def _new_optimiser(self) -> Optimiser:
        name = self.program.name
        file = name if self.program.path else "input.ll"
        return Optimiser(pipeline.chosen(self.options.passes, self.text, name), file, self.options, self.say)

    def compile(self) -> None:
        trace, started, name = self.trace, time.monotonic(), self.optimiser.name
        try:
            with process.borrow(self.deadline) as child:
                self.doing, program = "parsing", self.optimiser.program
                trace.version = program.version if program else child.call("qdlab.compilers.llvm.server.version")
                self.make_steps(child)
        except SourceError as error:
            line = "".join(self.text.split("\n")[error.line - 1 : error.line])
            trace.failure = Failure("compile-error", error.reason, Location(trace.main, error.line), line[:200])
        except Refused as error:
            if self.steps.steps or self._front_end:
                reason = f"LLVM refuses what qdlab made of it while {self.doing}: {process.reason(error)}"
                trace.failure = Failure("crash", reason)
            else:
                trace.failure = source.refusal(str(error), self.text, trace.main)
        except Crashed as crash:
            doing = f"running `{crash.args[0]}`" if crash.args[0] else self.doing
            trace.failure = Failure("compiler-crash", f"{name} crashed while {doing} ({crash.args[1][:300]})")
        except Died as error:
            trace.failure = Failure("compiler-crash", f"{name} crashed while {self.doing} ({process.reason(error)})")
        except TimeoutError:
            trace.failure = self.timed_out(name)
        finally:
            if self.steps.steps:
                self._add_kernels(time.monotonic() - started)

    def make_steps(self, child: Child) -> None:
        self._parse(child)
        if not self._ptx:
            self.run_passes(child, self.optimiser, self.steps)
        self.trace.skipped = self.options.skip
        if not self.optimiser.invalid:
            skipping.require_met(self.options.skip, self.optimiser.skipped, (step.name for step in self.steps.steps))
        if remark := self._sources.remark():
            self.say(remark)
        self.offload(child)

    def run_passes(self, child: Child, optimiser: Optimiser, steps: Steps) -> None:
        items = optimiser.pipeline.items
        if self.written.kernels and passes.FOLD not in (*items, *self.options.skip):
            items = (passes.FOLD, *items)
        self.run_each(child, optimiser, steps, optimiser.runs(items))

    def run_each(self, child: Child, optimiser: Optimiser, steps: Steps, runs: Sequence[str]) -> None:
        for run in runs:
            if optimiser.invalid:
                return
            self.doing = f"running `{run[:60]}`"
            self.observer.progress(f"Running `{run[:60]}`: step {len(steps.steps)}")
            if run == passes.FOLD:
                self._fold(child, optimiser, steps)
            else:
                optimiser.run(child, steps, run)

    def _parse(self, child: Child) -> None:
        name, front_end = self.program.name, self._front_end
        written, lines = front_end.compile_source(self.text) if front_end else (self._text, None)
        printed = self.optimiser.open(child, written, name)
        self._opened = self.optimiser.text
        printed = host_only_globals.with_kernels_of(self._ptx.text, printed) if self._ptx else printed
        self.steps.add_first(printed, written, front_end.NAME if front_end else "parse", lines)
        self.choose_entries()

    def choose_entries(self) -> None:
        name, options, front_end = self.program.name, self.options, self._front_end
        module = self.written = modules_of(self.steps.steps[0])[0]
        self._entries = harness.entries(module, options.entry)
        if options.kernel and not options.entry:
            named = harness.entries(module, options.kernel)
            self._entries = self._entries if self._entries == [harness.MAIN] and named[0] in module.kernels else named
        if front_end and not options.entry:
            self._entries = [harness.MAIN]
        if options.launch and not set(self._entries) & set(module.kernels):
            raise QdlabError("--grid and --block are for an --entry that is a `ptx_kernel` function.")
        if self._ptx and not module.kernels:
            raise QdlabError(f"No function of {name} is a kernel, or an `.entry` of {self._ptx.name}.")
        if len(self._entries) > 1 and (options.args is not None or len(self._entries) > MOST_ENTRIES):
            self._entries = self._entries if self._ptx else []
        first = harness.start_up(module, (self._entries or module.kernels or [""])[0])
        self._host_runs = first + [each for each in self._entries if each not in module.kernels]

    def _run_on_host(self, module: Module) -> list[str]:
        return [each for each in self._host_runs if each in module.defined]

    def _fold(self, child: Child, optimiser: Optimiser, steps: Steps) -> None:
        text, started = steps.printed, time.perf_counter()
        module = Module.of(text)
        folded, copied = folding.fold(module, self._level, self._run_on_host(module))
        if folded != text:
            text = optimiser.text = child.call(_PARSE, folded, self.program.name)
        if copied:
            self.say(f"Copied to the device at each launch: {', '.join(copied)}.")
        step = steps.add(text, Pass("simplify", "simplify", passes.FOLD))
        step.seconds = time.perf_counter() - started
        optimiser.start_from(f"step{step.number}.ll")

    def offload(self, child: Child) -> None:
        if self.written.kernels and not self.optimiser.invalid:
            self.doing = "splitting the module"
            self.add_halves(child, offload.split(Module.of(source.without_folders(self.steps.printed))), "offload")

    def add_halves(self, child: Child, halves: tuple[str, str], name: str) -> None:
        steps = self.steps
        host, device = (child.call(_PARSE, text, side) for text, side in zip(halves, ("host", "device"), strict=True))
        self._split = steps.add_split(host, device, name)
        if self._ptx:
            steps.add_ptx(self._ptx.text, "ptx")
            return
        self.doing, started = "generating PTX", time.perf_counter()
        try:
            text, reason = placement.make_ptx(child, offload.with_ptx_names(device), self.options, located=True)
        except Died as error:
            text, reason = None, process.reason(error)
        if text is None:
            self.say(f"There is no PTX: {reason}.")
            return
        seconds, step = time.perf_counter() - started, steps.add_ptx(text, "nvptx")
        step.seconds, self._ptx = seconds, Ptx("the PTX", step.text, is_foreign=False)

    def _add_kernels(self, seconds: float) -> None:
        """One for each entry. A program that launches one kernel goes by that kernel's name."""
        module = self.written
        if not (module.kernels if self._front_end else module.defined):
            reason = "The program launches no kernel" if self._front_end else "The module defines no function"
            self.trace.failure = self.trace.failure or Failure("no-launch", reason)
            return
        for entry in self._entries or ["@module"]:
            is_launcher = entry == harness.MAIN and len(module.kernels) == 1
            name = self.options.kernel or syntax.bare(module.kernels[0] if is_launcher else entry)
            settings = {"fold-globals": self._level} if module.kernels else {}
            settings["passes"] = str(self.optimiser.given)
            if self.options.get("opt"):
                settings["opt"] = self.optimiser.name
            steps = [replace(step) for step in self.steps.steps]
            label = name if self.options.kernel else self.unique(names.readable(f"@{name}"))
            self.trace.kernels.append(Kernel(name, label, steps, settings, compile_seconds=seconds))

    def judge(self, kernel: Kernel, checks: Checks | None) -> None:
        entry = self._entries[self.trace.kernels.index(kernel)] if self._entries else None
        if entry is None or (self._ptx and self._ptx.is_foreign):
            obstacle = "choose the function to run with --entry"
            if self._ptx and self._ptx.is_foreign:
                obstacle = f"{self._ptx.name} was not executed, and the check for globals proves no fault"
            self._plan(kernel, entry, {})
            if checks:
                self._judge_with_statics(checks, kernel, Executor(KernelInfo(obstacle=obstacle)), entry, None)
            return
        runner = Runner(kernel.steps[0], entry, self.trace.main, self.deadline, self.options.launch)
        with contextlib.closing(ModuleExecutor(kernel.steps, runner, self.exchange)) as executor:
            executor.info.invalid, executor.recompile = self.optimiser.invalid, self._recompile
            executor.exact_passes = frozenset({passes.FOLD, "offload"})
            executor.generated.remake = self._remake
            if self._split:
                executor.generated.through = partial(launch_plan.under_ptx_names, self._split)
            self.execute(kernel, executor)
            self._plan(kernel, entry, _shapes(executor, runner))
            if checks:
                self._judge_with_statics(checks, kernel, executor, entry, _stale(executor) if self._split else None)
            self.record(kernel, executor)

    def _judge_with_statics(
        self, checks: Checks, kernel: Kernel, executor: Executor, entry: str | None, stale: Stale | None
    ) -> None:
        info, failure = executor.info, self.trace.failure
        info.unfinished = info.unfinished or (failure and f"{failure.message}.")
        if self._split:
            module = Module.of(self.steps.text)
            found = host_only_globals.find(module, self._run_on_host(module))
            if entry in module.kernels:
                found = [each for each in found if each.read.function in module.closure([entry or ""])]
            before = self.steps.steps[self._split.number - 1]
            info.static_faults = HostOnlyFaults(module, before, self._ptx, self.trace.main).faults(
                found, stale, self._level
            )
        checks.judge(kernel, executor)

    def _remake(self, edit: Edit) -> str | None:
        return self._split and self.ptx_of(offload.with_ptx_names(edit(modules_of(self._split)[1].text)))

    def _recompile(self, edit: Edit, step: Step) -> tuple[Step, Step] | None:
        """The same executions need not come again, so within a pipeline its end stands for the step."""
        steps, optimiser, name = Steps(self.program.name), self._new_optimiser(), self.program.name
        with process.borrow(self.deadline) as child, contextlib.suppress(*_NO_RUN):
            steps.add_first(child.call(_PARSE, edit(self.written.text), name), "", "parse")
            steps.add(optimiser.open(child, edit(self.start()), name), Pass("simplify", "simplify", "parse"))
            self.run_passes(child, optimiser, steps)
            ran = [each.name for each in self.steps.steps[self.first_given() + 1 : step.number + 1]]
            again = steps.steps[2:][: len(ran)]
            is_aligned = ran and [each.name for each in again] == ran
            return None if optimiser.invalid else (steps.steps[0], again[-1] if is_aligned else steps.steps[-1])
        return None

    def start(self) -> str:
        """What `run_passes` begins with."""
        return self._opened

    def first_given(self) -> int:
        """The step that shows it."""
        return 0

    def _plan(self, kernel: Kernel, entry: str | None, shapes: Mapping[str, tuple[Shape, Shape]]) -> None:
        """`shapes` has the grid and the block of each kernel that the program gave them for."""
        if self._ptx is None or self._ptx.is_foreign or self._split is None:
            return
        device = modules_of(self._split)[1]
        renamed = offload.ptx_names(device.text)
        for name in [entry] if entry and entry in device.kernels else device.kernels:
            own = syntax.bare(renamed.get(name, name))
            kernel.plans[syntax.bare(name)] = launch_plan.plan(device, self.written, name, own, shapes.get(name))
            if name in shapes:
                function = kernel.function(own)
                function.threads = math.prod(shapes[name][1])
                function.dynamic_shared = launch_plan.dynamic_shared(device, name)


def _shapes(executor: ModuleExecutor, runner: Runner) -> Mapping[str, tuple[Shape, Shape]]:
    """The grid and the block of each kernel's first launch, as far as the program or the user gave them."""
    if runner.entry in runner.module.kernels:
        return {} if runner.guesses_launch else {runner.entry: runner.launch}
    if executor.on_gpu:
        return executor.on_gpu[1].shapes
    return executor.plain_run(executor.first, 1).shapes if executor.info.launches else {}


def _stale(executor: ModuleExecutor) -> Stale | None:
    """The globals that kernels read while the host held another value. None if the split program launched nothing."""
    launches = executor.info.launches
    with contextlib.suppress(CannotRun):
        if launches and not executor.plain_run(executor.first, 1).trap:
            runs = [executor.plain_run(executor.host, launch) for launch in reversed(launches)]
            return {name: pair for run in runs for name, pair in run.stale.items()} if runs[-1].launches else None
    return None
