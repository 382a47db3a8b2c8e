"""Run any step of one module on its sets of inputs, as the checks ask."""

import contextlib
import itertools
import re
from dataclasses import replace
from typing import Final

from qdlab.compilers.adapter import CannotRun, Executor, Fault, Outcome, OutOfTime, Subject, Values, Variation
from qdlab.compilers.exchange import Exchange
from qdlab.compilers.llvm import engine as llvm_engine
from qdlab.compilers.llvm import spelling
from qdlab.compilers.llvm.emulator import TOO_LONG, Emulator, is_affordable
from qdlab.compilers.mlir import engine, entry, source
from qdlab.compilers.mlir.arena import Lowered
from qdlab.compilers.mlir.engine import Engine
from qdlab.compilers.mlir.execute import arguments, numbers, screening
from qdlab.compilers.mlir.execute.arguments import Inputs
from qdlab.compilers.mlir.execute.running import CalledOtherwise, Run, Signature
from qdlab.compilers.mlir.execute.stepping import Stepper, alike
from qdlab.compilers.mlir.steps import LANGUAGE, Module
from qdlab.ir.model import Listing
from qdlab.run.cuda import Session
from qdlab.trace import Step

_DEVICE_CODE: Final = re.compile(r"(nvvm|rocdl|spirv)\..*|gpu\.binary")
_OPEN_ZERO: Final = re.compile(r"m(ax|in)numf?\b|fastmath<(?!none)")
_FAST_MATH: Final = re.compile(r"fastmath<(?!none)|@__nv_fast_")
_NO_PTX: Final = "The PTX was not executed."
_SPARE_WORK: Final = 20_000_000
"""Lowering a vector operation makes loops that the first step does not have, so later steps get this many more."""
_MOST_SUSPECTS: Final = 64


class ModuleExecutor(Executor):
    def __init__(self, module: Module, process: Engine, main: str, exchange: Exchange) -> None:
        self.exchange = exchange
        self.on_gpu: dict[int, Run] = {}
        """The real runs."""
        self.emulator: Emulator | None = None
        self.subject = Subject([], [0], fast_math=False, has_real_run=False, main=main)
        self.invented = False
        self._module, self._kernel, self._first = module, module.kernel, module.kernel.steps[0]
        self.stepper = Stepper(process, self._first, module.text, module.function or "", main)
        self._engine, self._stack = process, contextlib.ExitStack()
        self._host = [step for step in self._kernel.steps if step.language == LANGUAGE][-1]
        """The step whose host code launches what was generated from it."""
        self._sets: list[Inputs] = []
        self._device_printed = False
        self._plain: dict[tuple[Listing, int], Run] = {}
        self._zero_sign_is_open = _OPEN_ZERO.search(module.text) is not None
        self._late_start: str | None = None
        """Why the module as written cannot be executed, if a later step can."""
        self._early_end: str | None = None
        """Why the last steps, though they are host code, cannot be."""

    def close(self) -> None:
        self.stepper.close()
        self._stack.close()

    def prepare(self, given: object) -> None:
        """Settle the signature and the inputs. Wrong arguments raise QdlabError."""
        function = self._module.function
        try:
            if function is None or not engine.is_installed():
                raise CannotRun(engine.MISSING if function else entry.why_none(self._first))
            self.stepper.signature = signature = signature_of(self._find_first(), self._module.text, function)
            if given is not None:
                self._sets = [arguments.read(given, self.exchange, function, signature.parameters)]
            elif signature.parameters:
                self._invent()
            else:
                self._sets = [[]]
            self.subject.launches = range(1, len(self._sets) + 1)
        except CannotRun as reason:
            self.subject.obstacle, self.subject.launches = str(reason), []

    def choose_steps(self, *, checked: bool) -> None:
        try:
            if self.subject.launches:
                self._choose_steps(checked=checked)
        except CannotRun as reason:
            self.subject.obstacle, self.subject.launches = str(reason), []

    def run_on(self, session: Session, given: object, *, checked: bool) -> None:
        """The real runs. Kernels that qdlab cannot execute may still run there."""
        if not self._sets:
            function = self._module.function or ""
            self.stepper.signature = signature_of(self.stepper.host_of(self._host), self._module.text, function)
            if given is None and (parameters := self.stepper.signature.parameters):
                raise CannotRun(f"it needs --args for {', '.join(parameters)}")
            self._sets = [arguments.read(given or (), self.exchange, function, self.stepper.signature.parameters)]
        last = self._kernel.steps[min(self.subject.steps[-1], self._host.number)]
        for launch in self.subject.launches if checked and not self.is_invalid(last) else ():
            run = self.plain_run(last, launch)
            if run.stopped and (self.invented or not self.plain_run(self._first, launch).endless):
                raise CannotRun("its run on the CPU stops at a fault")
        runs: dict[int, Run] = {}
        for launch, inputs in enumerate(self._sets if checked else self._sets[:1], 1):
            before, runs[launch] = session.seconds, self.stepper.run_with(session, self._host, inputs)
            runs[launch].seconds = session.seconds - before
        if session.firsts:
            self.on_gpu, self._device_printed = runs, session.has_printed
            self.subject.has_real_run = self.stepper.loose_library = True
            self.subject.gaps = [gap for gap in self.subject.gaps if gap != _NO_PTX]

    def real(self, launch: int) -> Values | None:
        """A GPU's threads print in any order."""
        run = self.on_gpu[launch]
        kept = {name: each for name, each in run.values.items() if not (self._device_printed and _is_printed(name))}
        return None if run.stopped else kept

    def _find_first(self) -> Lowered:
        """A dialect of the user's own has no meaning to us, but what its passes make of it may."""
        try:
            return self.stepper.lowered(self._first)
        except OutOfTime:
            raise
        except CannotRun as reason:
            for step in self._kernel.steps[1:]:
                if step.language == LANGUAGE and step.changes and not self.is_invalid(step):
                    with contextlib.suppress(CannotRun):
                        code = self.stepper.lowered(step)
                        self._first, self._late_start, self.subject.steps = step, str(reason), [step.number]
                        return code
            raise

    def _invent(self) -> None:
        trials, left_out, self.subject.invented_inputs = screening.screen(self.stepper, self._first)
        self.invented, self._sets = True, [inputs for inputs, _ in trials]
        self._plain = {(self._first.parts[0], launch): run for launch, (_, run) in enumerate(trials, 1)}
        if left_out:
            inputs, run = left_out[0]
            if run.stopped:
                fault = self.stepper.fault(self._first, run.stopped, run.details)
            else:
                culprit = self.stepper.culprit(self._first, inputs, run, run.undefined[:_MOST_SUSPECTS])
                fault = self.stepper.undefined_value(self._first, culprit or run.undefined[0])
            sets = "One more set was" if len(left_out) == 1 else f"{len(left_out)} more sets were"
            said = f"with {self._described(inputs)}, the program as written {fault.message}"
            self.subject.gaps = [f"{sets} left out: {said}."]

    def _described(self, inputs: Inputs) -> str:
        given = zip(self.stepper.signature.parameters, inputs, strict=True)
        said = [f"{name} of shape {each.shape}" if each.ndim else f"{name} = {each!s}" for name, each in given]
        return ", ".join(said[:6] + ["…"] * (len(said) > 6))

    def _choose_steps(self, *, checked: bool) -> None:
        every = [step for step in self._kernel.steps[self._first.number :] if step.language == LANGUAGE]
        on_host = every[:1] + list(itertools.takewhile(lambda step: not _is_device_code(step), every[1:]))
        gaps = list(self.subject.gaps)
        if self._late_start:
            gaps.append(f"The steps up to and including `{self._first.name}` were not judged: {self._late_start}.")
        steps = every if self._module.invalid else self._executable(every)
        generated = [step for step in self._kernel.steps if step.language != LANGUAGE]
        if len(on_host) <= len(steps) < len(every):  # the rest is beyond us, and no reason to withhold a verdict
            reason, self._early_end = self._early_end, None
            gaps.append(f"The device steps, from `{every[len(steps)].name}` on, were not executed: {reason}.")
        elif generated and len(steps) == len(every) and _is_device_code(self._host):
            if checked and (reason := self._emulate(generated[0])):
                gaps.append(f"The LLVM IR was not executed: {reason}.")
            elif checked:
                steps = [*steps, generated[0]]
            gaps += [_NO_PTX] * (len(generated) > 1)
        elif generated:
            gaps.append(f"The LLVM IR {'and the PTX were' if len(generated) > 1 else 'was'} not executed.")
        self.subject.steps, self.subject.gaps = [step.number for step in steps], gaps

    def _executable(self, steps: list[Step]) -> list[Step]:
        """Without those at the end that cannot run, so that a fault before them is still found."""
        self.plain_run(self._first, 1)
        for at, (before, step) in enumerate(itertools.pairwise(steps), 1):
            if self._head(step) != self._head(before) and isinstance(found := self._obstacle(step), CalledOtherwise):
                steps, self._early_end = steps[:at], f"after `{step.name}`, {found}"
                break
        while len(steps) > 1 and (obstacle := self._obstacle(steps[-1])):
            steps, self._early_end = steps[:-1], f"after `{steps[-1].name}`, {obstacle}"
        return steps

    def _emulate(self, step: Step) -> str | None:
        """Run the kernels' LLVM IR under the last step's host code, on every set. Gives why that cannot be done."""
        launches = sum(op.form.kind == "gpu.launch_func" for op in self._host.parts[0].ops)
        if not is_affordable(len(self._sets) * launches, len(self._sets) * self.plain_run(self._host, 1).work):
            return TOO_LONG
        process = self._stack.enter_context(llvm_engine.borrow())
        process.deadline = self._engine.deadline
        emulator = self.emulator = Emulator(process, spelling.for_llvm_22(step.text))
        try:
            for launch, inputs in enumerate(self._sets, 1):
                parent = self.plain_run(self._host, launch)
                if parent.stopped:
                    return "the step before it does not run to its end"
                run = self.stepper.run_with(emulator, self._host, inputs)
                if run.stopped:
                    return "the host code does not run to its end with it"
                # The emulator looks for neither races nor undefined values, and would seem to undo such a fault.
                shows = self.stepper.culprit(self._host, inputs, parent, [0]) is not None
                if shows or self.run(self._host, launch, Variation()).fault:
                    return "the step before it is undefined"
                if emulator.has_printed:  # as text, so its numbers cannot be compared as numbers
                    if self.stepper.printed(step, run) != self.stepper.printed(self._host, parent):
                        return "what it prints cannot be compared"
                    run.values = {name: each for name, each in run.values.items() if not _is_printed(name)}
                    run.values |= {name: each for name, each in parent.values.items() if _is_printed(name)}
                self._plain[step.parts[0], launch] = replace(run, race=None, undefined=[])
        except CannotRun as reason:
            return str(reason)
        return None

    def _head(self, step: Step) -> list[str]:
        named = f"@{self._module.function}("
        return [op.form.text for op in step.parts[0].ops if op.form.kind == "func.func" and named in op.form.text]

    def _obstacle(self, step: Step) -> CannotRun | None:
        try:
            self.plain_run(step, 1)
        except OutOfTime:
            raise
        except CannotRun as reason:
            return reason
        return None

    def qualify(self) -> None:
        """Add what the checks could not know, above all about steps that they were not given."""
        kernel, doubt = self._kernel, None
        if self._module.invalid and kernel.verdict in ("undecided", "agrees"):
            last = kernel.steps[-1]
            kernel.verdict, kernel.guilty, last.check = "miscompiled", last.number, "undefined"
            kernel.message = f"After `{last.name}` ({last.place}), the IR {self._refusal().message}."
        elif kernel.verdict == "user-error" and self._late_start:
            said = f"After `{self._first.name}`, {kernel.message[0].lower()}{kernel.message[1:]}"
            kernel.verdict = "undecided"
            kernel.message = f"{said} Whether it did so as written is not known: {self._late_start}."
        elif kernel.verdict == "backend" and self._host.number not in self.subject.steps:
            doubt = "the GPU's results differ, and the last steps before the PTX were not executed"
        elif kernel.verdict == "backend" and _FAST_MATH.search(self._host.text):
            doubt = "the GPU's results differ, which the fast-math flags in the IR may allow"
        elif kernel.mismatch and self.invented:
            kernel.message += f" The made-up arguments were {self._described(self._sets[kernel.mismatch.launch - 1])}."
        elif kernel.verdict != "agrees":
            return
        elif self._late_start and sum(step.executed for step in kernel.steps) < 2:
            doubt = self._late_start
        elif self._early_end:
            kernel.steps[self.subject.steps[-1] + 1].check = "cannot-run"
            doubt = f"{self._early_end}. The steps before that agree"
        elif not self.plain_run(self._first, 1).values:
            doubt = f"`@{self._module.function}` returns, prints and is passed nothing to compare"
        if doubt:
            kernel.verdict, kernel.message = "undecided", f"qdlab cannot judge it: {doubt}."

    def plain_run(self, step: Step, launch: int) -> Run:
        """A later step gets no more patience than the first step's run suggests."""
        key, most_work = (step.parts[0], launch), None
        if key not in self._plain:
            if step.parts != self._first.parts:
                first = self.plain_run(self._first, launch)
                most_work = min(first.work, _SPARE_WORK) if first.endless else 64 * first.work + _SPARE_WORK
            self._plain[key] = self.stepper.run(step, self._sets[launch - 1], Variation(most_work=most_work))
        return self._plain[key]

    def is_invalid(self, step: Step) -> bool:
        return self._module.invalid is not None and step is self._kernel.steps[-1]

    def _refusal(self) -> Fault:
        assert self._module.invalid
        message, line, _ = self._module.invalid
        ops = [op.id for op in self._kernel.steps[-1].ops if op.where and op.where.line == line]
        place = f" at line {line}" if line else ""
        return Fault("invalid", f"fails the verifier{place}: {message[:300].rstrip('.')}", tuple(ops[:4]))

    def run(self, step: Step, launch: int, variation: Variation) -> Outcome:
        if self.is_invalid(step):
            return Outcome({}, self._refusal())
        stepper, inputs = self.stepper, self._sets[launch - 1]
        is_plain = not (variation.order or variation.poison or variation.jitter)
        roomy = replace(variation, most_work=variation.most_work and variation.most_work + _SPARE_WORK)
        run = self.plain_run(step, launch) if is_plain else stepper.run(step, inputs, roomy)
        if run.stopped:
            fault = stepper.fault(step, run.stopped, run.details)
            return Outcome(run.values, replace(fault, kind="endless") if run.endless else fault, run.work)
        race = None
        if run.race:
            text = "has a data race {at}: parallel iterations use memory that others write"
            race = replace(stepper.fault(step, run.race._replace(text=text)), kind="race")
            # The checks reorder only the first step, so a race that a pass brought in is tried here.
            if is_plain and step is not self._first and not self.plain_run(self._first, launch).race:
                backwards = stepper.run(step, inputs, replace(roomy, order=1))
                if backwards.stopped or not alike(run.values, backwards.values, 1e-2):
                    return Outcome(run.values, race, run.work)
        poison = stepper.undefined_value(step, run.undefined[0]) if run.undefined else None
        open_zero = self._zero_sign_is_open
        return Outcome(run.values, None, run.work, overlap=race, poison=poison, zero_sign_is_open=open_zero)

    def explain(self, step: Step, launch: int, fault: Fault) -> Fault:
        """Many undefined values are harmless. Find the one that is not."""
        if fault.kind != "undefined" or (run := self.plain_run(step, launch)).stopped:
            return fault
        suspects = list(dict.fromkeys(run.undefined))[:_MOST_SUSPECTS]
        culprit = self.stepper.culprit(step, self._sets[launch - 1], run, suspects)
        return fault if culprit is None else self.stepper.undefined_value(step, culprit)

    def inputs(self, launch: int) -> Values:
        return dict(zip(self.stepper.signature.parameters, self._sets[launch - 1], strict=True))


def signature_of(code: Lowered, text: str, function: str) -> Signature:
    for shaped in (*code.parameters, *code.results):
        if not numbers.is_exchangeable(shaped):
            raise CannotRun(f"`@{function}` takes or returns a `{shaped.text}`, which NumPy cannot hold")
    results = ["result"] if len(code.results) == 1 else [f"result {at}" for at in range(len(code.results))]
    names = [
        f"%{name}" if name in results else name for name in source.parameter_names(text, function, len(code.parameters))
    ]
    parameters = dict(zip(names, code.parameters, strict=True))
    return Signature(parameters, dict(zip(results, code.results, strict=True)), code.unobserved)


def _is_printed(name: str) -> bool:
    return name.startswith("printed ")


def _is_device_code(step: Step) -> bool:
    ops = step.parts[0].ops
    modules = {op.id for op in ops if op.form.kind == "gpu.module"}
    kinds = {op.form.kind for op in ops}
    return any(map(_DEVICE_CODE.fullmatch, kinds)) or any(
        op.parent in modules and op.form.kind == "llvm.func" for op in ops
    )
