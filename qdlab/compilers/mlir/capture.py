"""Take an MLIR file or cell through its passes, one step to a pass, and have each module judged."""

import math
import os
import re
import shlex
import time
from collections.abc import Iterable
from contextlib import closing
from typing import Final

from qdlab.compilers import placement
from qdlab.compilers.adapter import Program, Validate
from qdlab.compilers.exchange import Exchange
from qdlab.compilers.llvm import engine as llvm_engine
from qdlab.compilers.llvm import spelling
from qdlab.compilers.mlir import engine, entry, source, storage
from qdlab.compilers.mlir.compiler import Compiler
from qdlab.compilers.mlir.dataflow import stage
from qdlab.compilers.mlir.dataflow.executor import GraphExecutor
from qdlab.compilers.mlir.execute import results
from qdlab.compilers.mlir.execute.executor import ModuleExecutor
from qdlab.compilers.mlir.messages import Crashed, Refused
from qdlab.compilers.mlir.pipeline import Pass
from qdlab.compilers.mlir.plan import Plan
from qdlab.compilers.mlir.steps import Module, Steps
from qdlab.compilers.mlir.types import Unsupported
from qdlab.dataflow.model import Outside
from qdlab.errors import QdlabError, own_bug
from qdlab.ir.model import Location
from qdlab.observer import Observer
from qdlab.options import Options
from qdlab.run import cpu, ptx_text
from qdlab.trace import Failure, Kernel, Trace

_PATH: Final = re.compile(r"(?<![\w.])/(?:[\w.+@~-]+/)+")


def explore(program: Program, options: Options, observer: Observer, validate: Validate | None) -> Trace:
    text = source.read(program)
    cpu.warm()
    observer.progress("Starting MLIR")
    with engine.borrow() as process:
        process.deadline = time.monotonic() + options.timeout
        return _Capture(program, text, options, observer, Compiler(process, options.mlir_opt)).run(validate)


class _Capture:
    def __init__(self, program: Program, text: str, options: Options, observer: Observer, compiler: Compiler) -> None:
        self._program, self._text, self._options = program, text, options
        self._observer, self._compiler = observer, compiler
        self._started = time.monotonic()
        self._trace = Trace("mlir", compiler.version(), program.name, {program.name: text}, [], "cpu")
        self._trace.seconds = {"capture": 0.0, "check": 0.0}
        self._placement = placement.Placement(self._trace, options)
        self._parts = source.modules(text)
        self._file = program.name if program.path else "input.mlir"
        self._flags = ["--split-input-file"] * (len(self._parts) > 1)
        self._flags += ["--allow-unregistered-dialect"] * bool(re.search(r'"[\w.]+"\(', text))
        self._modules: list[Module] = []
        self._publications: dict[str, stage.Publication | None] = {}
        """By label, for each module on its way to a graph. None if it was refused before it became one."""
        self._functions: list[str] = []
        self._doing = "reading the pipeline"

    def run(self, validate: Validate | None) -> Trace:
        trace, options = self._trace, self._options
        try:
            self._compile_all()
            trace.seconds["capture"] = time.monotonic() - self._started
            self._observer.steps(trace)
            self._compiler.engine.deadline = time.monotonic() + options.timeout
            for module in self._modules:
                self._doing = f"running `{module.kernel.label}`"
                self._execute(module, validate)
        except KeyboardInterrupt:
            trace.failure = Failure("interrupt", f"Interrupted while {self._doing}")
        except QdlabError:
            raise
        except Exception as error:  # the user keeps the steps that there are
            trace.failure = Failure("crash", own_bug(error, self._doing))
        trace.seconds["check"] = time.monotonic() - self._started - trace.seconds["capture"]
        return trace

    def _say(self, note: str) -> None:
        self._trace.notes += [note] * (note not in self._trace.notes)

    def _compile_all(self) -> None:
        options = self._options
        try:
            passes = None if options.passes is None else self._compiler.resolve(options.passes)
            for part in self._parts:
                self._compile(part, passes)
        except TimeoutError:
            limit = f"at the limit of {options.timeout:g} s (--timeout)"
            self._trace.failure = Failure("timeout", f"{self._compiler.name} was stopped {limit}, while {self._doing}")
        if not self._parts:
            self._trace.failure = Failure("no-launch", "There is no MLIR in the input")
        elif not self._modules and not self._trace.failure:
            option, wanted = ("--entry", options.entry) if options.entry else ("--kernel", options.kernel)
            raise entry.unknown(option, wanted or "", self._functions)

    def _compile(self, text: str, passes: Iterable[Pass] | None) -> None:
        steps, options, trace = Steps(self._program.name), self._options, self._trace
        self._doing = "parsing"
        try:
            printed = self._compiler.open(stage.readable(source.without_locations(text), options))
        except (Refused, Crashed, Outside) as error:
            trace.failure = trace.failure or self._failure(error, "")
            return
        steps.add(printed.text, "parse", "frontend", "frontend", self._compiler.command(self._file, (), self._flags))
        self._functions += entry.functions(steps.steps[0])
        wanted = options.entry or options.kernel
        function = entry.choose(steps.steps[0], text, wanted)
        if wanted and function is None:
            return
        name = function or "module"
        twins = sum(kernel.name == name for kernel in trace.kernels)
        module = Module(text, steps, function, Kernel(name, f"{name} #{twins + 1}" if twins else name, steps.steps, {}))
        self._modules.append(module)
        trace.kernels.append(module.kernel)
        started = time.monotonic()
        if stage.is_wanted(text, options):
            self._run_passes(module, passes or ())
            self._publish(module)
        else:
            self._run_passes(module, Plan(lambda: steps.steps[-1], self._say) if passes is None else passes)
            if not (module.failure or module.invalid) and engine.is_installed():
                self._generate(module, expected=passes is None)
        module.kernel.aliases = storage.aliases(steps.steps, text)
        module.kernel.compile_seconds = time.monotonic() - started

    def _run_passes(self, module: Module, passes: Iterable[Pass]) -> None:
        done: list[Pass] = []
        for each in passes:
            if each.name == "gpu-module-to-binary" and self._options.mlir_opt is None:
                self._say("`gpu-module-to-binary` is skipped: this MLIR has no back ends, so llvmlite makes the PTX.")
                continue
            self._doing = f"running `{each.name}`"
            self._observer.progress(f"Running `{each.name}`: step {len(done) + 1}")
            try:
                each, printed = self._compiler.apply(each)
            except (Refused, Crashed) as error:
                module.failure = self._failure(error, each.name)
                self._trace.failure = self._trace.failure or module.failure
                return
            done.append(each)
            if "gpu" in each.name and not self._options.no_check:
                llvm_engine.warm()  # it will execute the kernels' LLVM IR
            command = self._compiler.command(self._file, done, self._flags)
            module.steps.add(printed.text, each.name, each.stage, each.phase, command)
            if said := self._scrub(f"{self._compiler.engine.take_output()}\n{printed.remarks}").strip():
                self._trace.stderr += said + "\n"
                self._observer.output(said + "\n", "stderr")
            if printed.invalid:
                module.invalid = printed.invalid
                return

    def _printing_command(self, module: Module) -> str:
        """The command that prints the module's next step."""
        options = self._options
        chosen = {"--passes": options.passes, "--kernel": module.function if len(self._parts) > 1 else None}
        chosen |= {"--entry": options.entry, "--target": options.target, "--sm": str(options.sm or "")}
        chosen["--mlir-opt"] = os.path.basename(options.mlir_opt or "")
        flags = [f"{flag}={value}" for flag, value in chosen.items() if value]
        return shlex.join(["qdlab", self._file, *flags, "--no-check", "--print", str(len(module.steps.steps))])

    def _publish(self, module: Module) -> None:
        """Lower the entry to a token graph, and prove that it completes exactly once."""
        kernel, trace = module.kernel, self._trace
        if module.failure or module.invalid or module.function is None:
            return
        if not engine.is_installed():
            raise QdlabError(engine.MISSING)

        def doing(what: str) -> None:
            self._doing = what
            self._observer.progress(what[0].upper() + what[1:])

        self._publications[kernel.label] = None
        try:
            published = stage.publish(module, self._compiler, doing, lambda: self._printing_command(module))
        except Unsupported as error:
            module.failure = Failure("compile-error", f"The dataflow lowering cannot read {error.args[0]}")
        except (Refused, Crashed, Outside) as error:
            module.failure = self._failure(error, "")
        else:
            self._publications[kernel.label], kernel.opens_at = published, len(kernel.steps) - 1
            trace.seconds["one_shot"] = trace.seconds.get("one_shot", 0.0) + published.seconds
            if published.fault:
                op = kernel.steps[-1].ops[published.fault.node.row - 1]
                kernel.evidence, kernel.locations = (op.id,), (op.where,) if op.where else ()
                module.failure = Failure("compile-error", published.objection)
                if not self._options.no_check:
                    return  # it is the kernel's verdict, and no reason to stop a notebook
        trace.failure = trace.failure or module.failure

    def _generate(self, module: Module, *, expected: bool) -> None:
        """Add LLVM IR and PTX. If they cannot be had, the MLIR steps are still judged."""
        steps, ask, wanted = module.steps, self._compiler.engine.ask, "LLVM IR"
        if not any(op.form.kind == "llvm.func" for op in steps.steps[-1].ops):
            return

        self._doing = "generating code"
        try:
            text, with_lines = ask("upstream", "translate", steps.located_text)
            steps.add_generated(text, "mlir-to-llvmir", "llvm", self._printing_command(module), with_lines)
            wanted = "PTX"
            ptx, reason = ask("ptx", "compile_or_explain", spelling.for_llvm_22(text), placement.sm_for(self._options))
            if ptx is None:
                raise Unsupported(reason)
            steps.add_generated(ptx, "nvptx", "ptx", self._printing_command(module))
            if module.function and ptx_text.entries(ptx):
                wanted = "plan for `qdlab.kernel`"
                module.kernel.plans[module.function] = ask(
                    "upstream", "plan", steps.located_text, module.function, module.text
                )
        except TimeoutError:
            self._say(f"`{module.kernel.label}` has no {wanted}: the time limit (--timeout) ran out.")
        except (Unsupported, Refused, Crashed) as error:
            reason = error.diagnostics[0].message if isinstance(error, Refused) else error.args[-1] or error.args[0]
            if expected or wanted == "PTX":
                self._say(f"`{module.kernel.label}` has no {wanted}: {self._scrub(reason).strip().splitlines()[0]}.")

    def _scrub(self, text: str) -> str:
        return _PATH.sub("", text)

    def _failure(self, error: Refused | Crashed | Outside, name: str) -> Failure:
        if isinstance(error, Outside):
            code = "".join(self._text.split("\n")[error.line - 1 : error.line])
            details = source.with_caret(self._text, error.line, len(code) - len(code.lstrip()) + 1)
            where = Location(self._program.name, error.line) if error.line else None
            return Failure("compile-error", error.reason, where, details)
        if isinstance(error, Crashed):
            how, said = error.args
            words = "\n".join(line[:300] for line in self._scrub(said).partition("PLEASE submit")[0].splitlines()[:12])
            message = f"{self._compiler.name} {how} while {self._doing}"
            return Failure("compiler-crash", message, details=words)
        first, *notes = error.diagnostics
        details = [source.with_caret(self._text, first.line, first.column)]
        details += [f"note: {note.message[:300]}" for note in notes[:4] if "see current operation" not in note.message]
        message = " ".join(self._scrub(first.message).split())[:600]
        if "not found for custom op" in message and self._options.mlir_opt is None:
            details[1:] = ["note: for a dialect of your own, give your build with --mlir-opt PATH"]
        where = Location(self._program.name, first.line) if first.line else None
        return Failure("compile-error", f"`{name}` fails: {message}" if name else message, where, "\n".join(details))

    def _execute(self, module: Module, validate: Validate | None) -> None:
        kernel, options = module.kernel, self._options
        self._observer.progress(f"Checking `{kernel.label}`")
        process, main, published = self._compiler.engine, self._program.name, self._publications.get(kernel.label)
        if module.failure and kernel.label in self._publications:
            if validate:
                self._reject(module, module.failure, published)
            return
        exchange, checked = Exchange(self._program.variables, options.out), validate is not None
        made = (
            GraphExecutor(module, process, main, exchange, published)
            if published
            else ModuleExecutor(module, process, main, exchange)
        )
        with closing(made) as executor:
            executor.prepare(options.args)
            if checked:
                executor.choose_steps(checked=True)
            if not self._placement.on_gpu(kernel, lambda gpu: executor.run_on(gpu, options.args, checked=checked)):
                if not checked:
                    executor.choose_steps(checked=False)
                self._ran_on_cpu(kernel, executor)
            if executor.invented:
                self._say("The arguments are made up from the entry function's types; --args gives real ones.")
            if validate:
                validate(kernel, executor)
                executor.qualify()
                self._placement.qualify(kernel)
            if output := results.record(kernel, executor, options):
                self._trace.stdout += output
                self._observer.output(output, "stdout")
        if module.failure and validate and kernel.verdict in ("agrees", "undecided"):
            kernel.verdict, kernel.message = "rejected", f"{module.failure.message.rstrip('.')}."

    def _ran_on_cpu(self, kernel: Kernel, executor: ModuleExecutor) -> None:
        executed = [kernel.steps[number] for number in executor.subject.steps if executor.subject.launches]
        kinds = (op.form.kind for step in executed for op in step.parts[0].ops)
        self._placement.on_cpu(emulating=any(kind.startswith("gpu.launch") for kind in kinds))
        for name, launch in executor.emulator.firsts.items() if executor.emulator else ():
            function = kernel.function(name)
            function.threads, function.dynamic_shared = math.prod(launch.block), launch.shared

    def _reject(self, module: Module, failure: Failure, published: stage.Publication | None) -> None:
        """No graph was published, so there is nothing to compare. An input may show why."""
        if published:
            process, exchange = self._compiler.engine, Exchange(self._program.variables, None)
            with closing(GraphExecutor(module, process, self._program.name, exchange, published)) as executor:
                if shown := executor.counterexample(self._options.args):
                    failure.message += f". {shown}"
        module.kernel.verdict, module.kernel.message = "rejected", f"{failure.message.rstrip('.')}."
