"""Take an MLIR file or cell through its passes, one step to a pass, and have each module judged."""

import contextlib
import os
import re
import shlex
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Final

from qdlab.compilers import placement, run_lines, skipping
from qdlab.compilers.adapter import Program
from qdlab.compilers.mlir import pipeline
from qdlab.compilers.mlir.compiler import Compiler, ask
from qdlab.compilers.mlir.dataflow import stage
from qdlab.compilers.mlir.dataflow.executor import GraphExecutor
from qdlab.compilers.mlir.default_pipeline import Plan
from qdlab.compilers.mlir.module import Module
from qdlab.compilers.mlir.pipeline import Pass
from qdlab.compilers.modules import Capture
from qdlab.errors import QdlabError, SourceError
from qdlab.execute.module import ModuleExecutor
from qdlab.execute.protocol import Checks, Executor, Fault, KernelInfo
from qdlab.ir.model import Location
from qdlab.languages.llvm import spelling
from qdlab.languages.mlir import entry, process, source, storage
from qdlab.languages.mlir.messages import Diagnostic, Refused
from qdlab.languages.mlir.runner import Runner
from qdlab.languages.mlir.steps import Steps
from qdlab.languages.mlir.types import Unsupported
from qdlab.languages.runner import Edit
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run.child import Died
from qdlab.run.cpu import layout, machine
from qdlab.run.cuda import ptx_text
from qdlab.trace import Failure, Kernel, Step, Trace

_PATH: Final = re.compile(r"(?<![\w.])/(?:[\w.+@~-]+/)+")
_LARGEST_TRANSLATED: Final = 16 << 20
"""LLVM IR spells out every element of a constant."""


def explore(program: Program, options: Options, observer: Observer, checks: Checks | None) -> Trace:
    return ModuleCapture(program, options, observer).run(checks)


class ModuleCapture(Capture):
    compiler: Compiler

    def __init__(self, program: Program, options: Options, observer: Observer) -> None:
        super().__init__("mlir", program, program.text(), options, observer)
        self._parts = source.modules(self.text)
        self.file = program.name if program.path else "input.mlir"
        self._flags = ["--split-input-file"] if len(self._parts) > 1 else []
        if re.search(r'"[\w.]+"\(', self.text):
            self._flags.append("--allow-unregistered-dialect")
        self._modules: dict[str, Module] = {}
        self._publications: dict[str, stage.Publication | None] = {}
        """By label, for each module on its way to a graph. None if it was refused before it became one."""
        self._functions: list[str] = []
        self._skipped: set[str] = set()

    def compile(self) -> None:
        options, trace = self.options, self.trace
        self.observer.progress("Starting MLIR")
        with process.borrow(self.deadline) as child:
            self.compiler = Compiler(child, options.get("mlir_opt"))
            trace.version, self.doing = self.compiler.version(), "reading the pipeline"
            try:
                self.make_steps()
            except TimeoutError:
                trace.failure = self.timed_out(self.compiler.name)

    def make_steps(self) -> None:
        self.options = options = replace(self.options, passes=self._choose_passes())
        trace = self.trace
        passes = None if options.passes is None else self.compiler.resolve(options.passes)
        for part in self._parts:
            self._compile(part, passes)
        if not self._parts:
            trace.failure = Failure("no-launch", "There is no MLIR in the input")
        elif not self._modules and not trace.failure:
            option, wanted = ("--entry", options.entry) if options.entry else ("--kernel", options.kernel)
            raise entry.unknown(option, wanted or "", self._functions)
        trace.skipped = options.skip
        if not trace.failure and not any(module.invalid for module in self._modules.values()):
            ran = (step.name for kernel in trace.kernels for step in kernel.steps[1:])
            skipping.require_met(options.skip, self._skipped, ran)

    def _choose_passes(self) -> str | None:
        """The user's, else those that the file brings along."""
        given, name = self.options.passes, self.program.name
        if given is None and (own := pipeline.of_reproducer(self.text)) is not None:
            self.say("The passes are those of the reproducer at the end of the file.")
        elif given is None:
            if offered := pipeline.of_run_line(self.text):
                self.say(run_lines.offer(offered))
            return None
        elif given.strip() != run_lines.RUN:
            return given
        elif (own := pipeline.of_run_line(self.text)) is None:
            raise run_lines.missing(name)
        pipeline.require_harmless(pipeline.parse(own), name)
        return own

    def _compile(self, text: str, passes: Iterable[Pass] | None) -> None:
        steps, options, trace = Steps(self.program.name), self.options, self.trace
        self.doing = "parsing"
        size, line = source.largest_splat(text)
        if size >= layout.DATA_LIMIT:
            limit = f"past the memory limit of {layout.DATA_LIMIT >> 30} GiB for one"
            message = f"The module is refused: a constant would take {size / (1 << 30):,.1f} GiB, which is {limit}"
            trace.failure = trace.failure or Failure("no-launch", message, Location(self.program.name, line))
            return
        try:
            printed = self.compiler.open(given := stage.readable(source.without_locations(text), options))
        except (Refused, Died, SourceError) as error:
            trace.failure = trace.failure or self._failure(error, "")
            return
        first = steps.add(printed.text, "frontend", "frontend", "parse")
        first.command = self.compiler.command(self.file, (), self._flags)
        self._functions += entry.functions(steps.steps[0])
        wanted = options.entry or options.kernel
        function = entry.choose(steps.steps[0], text, wanted)
        if wanted and function is None:
            return
        name = function or "module"
        module = Module(text, steps, function, Kernel(name, self.unique(name), steps.steps, {}))
        module.given = given
        self.add_module(module)
        started = time.monotonic()
        if stage.is_wanted(text, options):
            self._run_passes(module, passes or ())
            self._publish(module)
            module.kernel.aliases = storage.aliases(steps.steps, text)
        elif passes is None:
            self.lower(module, Plan(lambda: steps.steps[-1], self.say), expected=True)
        else:
            self.lower(module, passes, expected=False)
        module.kernel.compile_seconds = time.monotonic() - started

    def add_module(self, module: Module) -> None:
        self._modules[module.kernel.label] = module
        self.trace.kernels.append(module.kernel)
        if self.options.passes is not None:
            module.kernel.options["passes"] = self._scrub(self.options.passes)
        if self.options.get("mlir_opt"):
            module.kernel.options["mlir-opt"] = self.compiler.name

    def lower(self, module: Module, passes: Iterable[Pass], *, expected: bool) -> None:
        """`expected` says whether the passes are meant to end in something that LLVM IR can be made of."""
        self._run_passes(module, passes)
        if not (module.failure or module.invalid) and process.is_installed():
            self.generate(module, expected=expected)
        module.kernel.aliases = storage.aliases(module.steps.steps, module.text)

    def _run_passes(self, module: Module, passes: Iterable[Pass]) -> None:
        done = module.passes
        for each in passes:
            if each.name in self.options.skip:
                self._skipped.add(each.name)
                continue
            if each.name == "gpu-module-to-binary" and self.options.get("mlir_opt") is None:
                self.say("`gpu-module-to-binary` is skipped: this MLIR has no back ends, so llvmlite makes the PTX.")
                continue
            self.doing = f"running `{each.name}`"
            self.observer.progress(f"Running `{each.name}`: step {len(done) + 1}")
            try:
                each, printed = self.compiler.apply(each)
            except (Refused, Died) as error:
                module.failure = self._failure(_at_source(error, module.steps), each.name)
                self.trace.failure = self.trace.failure or module.failure
                return
            done.append(each)
            if "gpu" in each.name and not self.options.no_check:
                machine.warm(2)  # the second will execute the kernels' LLVM IR
            step = module.steps.add(printed.text, each.stage, each.phase, each.name)
            step.command, step.seconds = self.compiler.command(self.file, done, self._flags), printed.seconds
            if said := self._scrub(f"{self.compiler.process.take_output()}\n{printed.remarks}").strip():
                self.trace.stderr += said + "\n"
                self.observer.output(said + "\n", "stderr")
            if printed.invalid:
                module.invalid = _invalid(step, _in_source(printed.invalid, module.steps))
                return

    def _give_command(self, module: Module, step: Step) -> None:
        """One that prints the step, which no `mlir-opt` makes."""
        options = self.options
        chosen = {"--passes": options.passes, "--kernel": module.function if len(self._parts) > 1 else None}
        chosen |= {"--entry": options.entry, "--target": options.get("target"), "--sm": str(options.sm or "")}
        chosen["--skip"] = ",".join(options.skip)
        chosen["--mlir-opt"] = os.path.basename(options.get("mlir_opt") or "")
        flags = [f"{flag}={value}" for flag, value in chosen.items() if value]
        step.command = shlex.join(["qdlab", self.file, *flags, "--no-check", "--print", str(step.number)])

    def _publish(self, module: Module) -> None:
        """Lower the entry to a token graph, and prove that it completes exactly once."""
        kernel, trace = module.kernel, self.trace
        if module.failure or module.invalid or module.function is None:
            return
        if not process.is_installed():
            raise QdlabError(process.MISSING)

        def doing(what: str) -> None:
            self.doing = what
            self.observer.progress(what[0].upper() + what[1:])

        self._publications[kernel.label] = None
        try:
            published = stage.publish(module, self.compiler, doing, partial(self._give_command, module))
        except Unsupported as error:
            module.failure = Failure("compile-error", f"The dataflow lowering cannot read {error.args[0]}")
        except (Refused, Died, SourceError) as error:
            module.failure = self._failure(error, "")
        else:
            self._publications[kernel.label], kernel.opens_at = published, len(kernel.steps) - 1
            trace.seconds["one_shot"] = trace.seconds.get("one_shot", 0.0) + published.seconds
            if published.fault:
                op = kernel.steps[-1].ops[published.fault.node.row - 1]
                kernel.evidence, kernel.locations = (op.id,), (op.where,) if op.where else ()
                module.failure = Failure("compile-error", published.objection)
                if not self.options.no_check:
                    return  # it is the kernel's verdict, and no reason to stop a notebook
        trace.failure = trace.failure or module.failure

    def generate(self, module: Module, *, expected: bool, llvm: str | None = None) -> None:
        """Add LLVM IR, unless it is given, and PTX. If they cannot be had, the MLIR steps are still judged."""
        steps, child, wanted = module.steps, self.compiler.process, "LLVM IR"
        if llvm is None and not any(op.form.kind == "llvm.func" for op in steps.steps[-1].ops):
            return

        self.doing = "generating code"
        try:
            text = llvm or self._translate(module)
            wanted, started = "PTX", time.perf_counter()
            ptx, reason = placement.make_ptx(child, spelling.for_llvm_22(text), self.options, located=True)
            if ptx is None:
                raise Unsupported(reason)
            self._give_command(module, steps.add_ptx(ptx, "nvptx"))
            steps.steps[-1].seconds = time.perf_counter() - started
            if module.function and llvm is None and ptx_text.entries(ptx):
                wanted = "plan for `qdlab.kernel`"
                module.kernel.plans[module.function] = ask(
                    child, "plan", steps.located_text, module.function, module.text
                )
        except TimeoutError:
            self.say(f"`{module.kernel.label}` has no {wanted}: the time limit (--timeout) ran out.")
        except (Unsupported, Refused, Died) as error:
            reason = error.diagnostics[0].message if isinstance(error, Refused) else error.args[-1] or error.args[0]
            if expected or wanted == "PTX":
                self.say(f"`{module.kernel.label}` has no {wanted}: {self._scrub(reason).strip().splitlines()[0]}.")

    def _translate(self, module: Module) -> str:
        steps, started = module.steps, time.perf_counter()
        if source.largest_splat(module.text)[0] > _LARGEST_TRANSLATED and "gpu.module" not in steps.located_text:
            raise Unsupported(f"it has a constant of more than {_LARGEST_TRANSLATED >> 20} MiB")
        text, with_lines = ask(self.compiler.process, "translate", steps.located_text)
        seconds, step = time.perf_counter() - started, steps.add_llvm(text, with_lines)
        step.seconds = seconds
        self._give_command(module, step)
        return text

    def _scrub(self, text: str) -> str:
        return _PATH.sub("", text)

    def _failure(self, error: Refused | Died | SourceError, name: str) -> Failure:
        if isinstance(error, SourceError):
            code = "".join(self.text.split("\n")[error.line - 1 : error.line])
            details = source.with_caret(self.text, error.line, len(code) - len(code.lstrip()) + 1)
            where = Location(self.program.name, error.line) if error.line else None
            return Failure("compile-error", error.reason, where, details)
        if isinstance(error, Died):
            how, said = error.args
            words = "\n".join(line[:300] for line in self._scrub(said).partition("PLEASE submit")[0].splitlines()[:12])
            message = f"{self.compiler.name} {how} while {self.doing}"
            return Failure("compiler-crash", message, details=words)
        first, *notes = error.diagnostics
        details = [source.with_caret(self.text, first.line, first.column)]
        details += [f"note: {note.message[:300]}" for note in notes[:4] if "see current operation" not in note.message]
        message = " ".join(self._scrub(first.message).split())[:600]
        if "not found for custom op" in message and self.options.get("mlir_opt") is None:
            details[1:] = ["note: for a dialect of your own, give your build with --mlir-opt PATH"]
        where = Location(self.program.name, first.line) if first.line else None
        return Failure("compile-error", f"`{name}` fails: {message}" if name else message, where, "\n".join(details))

    def judge(self, kernel: Kernel, checks: Checks | None) -> None:
        module, published = self._modules[kernel.label], self._publications.get(kernel.label)
        refusal = module.failure and f"{module.failure.message.rstrip('.')}."
        if module.failure and kernel.label in self._publications:  # there is no graph, so nothing is compared
            if checks:
                checks.judge(kernel, Executor(KernelInfo(refusal=self._with_counterexample(module, module.failure))))
            return
        if module.function is None or not process.is_installed():
            obstacle = process.MISSING if module.function else entry.why_none(kernel.steps[0])
            if checks:
                checks.judge(kernel, Executor(KernelInfo(obstacle=obstacle, refusal=refusal, invalid=module.invalid)))
            return
        if published:
            executor = GraphExecutor(module, published, self.program.name, self.deadline, self.exchange)
        else:
            runner = Runner(kernel.steps[0], module.text, module.function, self.program.name, self.deadline)
            executor = ModuleExecutor(kernel.steps, runner, self.exchange)
        executor.info.invalid, executor.info.refusal = module.invalid, refusal
        executor.recompile = partial(self._recompile, module)
        executor.generated.remake = lambda edit: self.ptx_of(edit(spelling.for_llvm_22(kernel.steps[-2].text)))
        self.run_and_judge(kernel, executor, checks)

    def _with_counterexample(self, module: Module, failure: Failure) -> str:
        if published := self._publications[module.kernel.label]:
            with closing(GraphExecutor(module, published, self.program.name, self.deadline, self.exchange)) as executor:
                if shown := executor.counterexample(self.options.args):
                    failure.message += f". {shown}"
        return f"{failure.message.rstrip('.')}."

    def _recompile(self, module: Module, edit: Edit, step: Step) -> tuple[Step, Step] | None:
        text, steps = stage.readable(source.without_locations(module.text), self.options), Steps(self.program.name)
        if not 0 <= step.number - module.start <= len(module.passes) or edit(text) == text:
            return None
        with process.borrow(self.deadline) as child, contextlib.suppress(Refused, Died, TimeoutError):
            compiler = Compiler(child, self.options.get("mlir_opt"))
            printed = compiler.open(edit(text))
            first = steps.add(printed.text, "frontend", "frontend", "parse")
            printed = compiler.open(edit(module.given)) if module.start else printed
            for each in module.passes[: step.number - module.start]:
                printed = compiler.apply(each)[1]
            return first, steps.add(printed.text, step.stage, step.phase, step.name)
        return None


def _in_source(said: Diagnostic, steps: Steps) -> Diagnostic:
    """After an edit, MLIR's lines are the edit's."""
    place = steps.place(said.line)
    return said if place and place.line == said.line else said._replace(line=place.line if place else 0, column=0)


def _at_source(error: Refused | Died, steps: Steps) -> Refused | Died:
    return Refused([_in_source(each, steps) for each in error.diagnostics]) if isinstance(error, Refused) else error


def _invalid(step: Step, refusal: Diagnostic) -> Fault:
    ops = [op.id for op in step.ops if op.where and op.where.line == refusal.line]
    place = f" at line {refusal.line}" if refusal.line else ""
    return Fault("invalid", f"fails the verifier{place}: {refusal.message[:300].rstrip('.')}", tuple(ops[:4]))
