"""Judge one kernel: compare its first step, its last step and the real run, and find the step at which they part."""

from dataclasses import replace
from typing import Final

from qdlab.checks import evidence, static, wording
from qdlab.checks.compare import Difference, Rule
from qdlab.checks.reference import Deviation, Reference
from qdlab.checks.search import Search
from qdlab.compilers.adapter import CannotRun, Executor, Fault, IllFormed, OutOfTime, Values, Variation
from qdlab.trace import Finding, Kernel, Step, Verdict

_LONGEST_TO_ASSERTION: Final = 1 << 30
_NO_FAST_MATH: Final = "fast_math=False"


class _Settled(Exception):
    """The verdict has been written into the kernel."""


class Trial:
    def __init__(self, kernel: Kernel, executor: Executor, *, quick: bool = False) -> None:
        """If `quick`, it finds the verdict and the pass, and leaves out what only explains them."""
        self._quick = quick
        self._kernel, self._executor, self._subject = kernel, executor, executor.subject
        steps = [kernel.steps[number] for number in self._subject.steps]
        self._steps = [step for at, step in enumerate(steps) if step.changes or at == 0]
        """The steps that are worth running. Each of the others is the same program as its parent."""
        located = (op.where.file for step in steps[:1] for op in step.ops if op.where)
        self._main = self._subject.main or next(located, "")
        self._search = Search(self._steps, self._warn, sweeps=not quick)
        self._stale: list[static.StaleLoad] = []
        self._reservations: dict[str, None] = {}
        self._compared_with_real = False
        self._doubt: str | None = None
        self._imprecise: tuple[Reference, Step, list[Difference]] | None = None

    def judge(self) -> None:
        try:
            self._read()
            self._run()
        except _Settled:
            pass
        except CannotRun as reason:
            self._kernel.verdict, self._kernel.message = "undecided", f"qdlab cannot judge it: {reason}."
        for number in self._subject.steps[1:]:
            step = self._kernel.steps[number]
            if not step.changes and step.parent is not None:
                step.check = self._kernel.steps[step.parent].check

    def _settle(self, verdict: Verdict, message: str) -> _Settled:
        self._kernel.verdict, self._kernel.message = verdict, message
        return _Settled()

    def _warn(self, message: str, step: Step | None = None, ops: tuple[int, ...] = ()) -> None:
        if all(finding.message != message for finding in self._kernel.findings):
            self._kernel.findings.append(Finding(message, step and step.number, ops))

    def _read(self) -> None:
        """The static checks."""
        is_rejected = self._kernel.verdict == "rejected"
        misuses = list(static.misuses(() if self._quick and not is_rejected else self._steps))
        for misuse in misuses:
            self._warn(wording.misuse(misuse, self._main), misuse.step, (misuse.op.id,))
        if is_rejected:
            if misuses and misuses[-1].lasts:
                self._convict_of_misuse(misuses[-1], "The compiler then stops.")
            raise _Settled
        self._stale = list(static.stale_loads(self._kernel, self._steps, self._executor.levels))
        for found in self._stale:
            deed = wording.stale(self._kernel, found, self._main)
            self._warn(f"{wording.culprit(found.step)} {deed}.", found.step, (found.load.id, found.outside.id))

    def _blame_first_misuse(self) -> None:
        """The first step cannot run. A real gradient can still be compared with the derivative."""
        derive, misuse = self._subject.derive, next(static.misuses(self._steps), None)
        rule = Rule(self._subject.fast_math, zero_sign_counts=False)
        for launch in self._subject.launches if self._subject.has_real_run else ():
            if derive and misuse and (real := self._executor.real(launch)) is not None:
                found = derive(launch, self._executor.inputs(launch), real)
                if not found.excuse and (wrong := rule.differences(real, found.expected, partial=True)):
                    self._convict_of_misuse(misuse, self._against_derivative(wrong[0], launch))

    def _blame_last_misuse(self, reference: Reference, real: Values | None) -> None:
        """The last step cannot run. The compiler has taken it, so a real run that is right stops the accusation."""
        misuse = next((each for each in static.misuses(self._steps) if each.lasts), None)
        if misuse and real is None:
            self._convict_of_misuse(misuse, "The IR stays invalid to its last step.")
        if misuse is None or real is None or reference.outcome.unrepeatable or reference.outcome.overlap:
            return
        if (wrong := reference.of_real(real).wrong) and not reference.order_matters():
            self._excuse(reference)
            self._kernel.mismatch = wording.mismatch(wrong[0], reference.launch)
            self._convict_of_misuse(misuse, wording.contrast(self._kernel.mismatch, "before", "in the real run"))

    def _convict_of_misuse(self, misuse: static.Misuse, outcome: str) -> None:
        """Unless the first typed IR has it, which no pass made."""
        kernel, step, said = self._kernel, misuse.step, wording.misuse(misuse, self._main)
        if step is self._steps[0] and self._subject.derive is None:
            return
        kernel.guilty, kernel.evidence, step.check = step.number, (misuse.op.id,), "undefined"
        kernel.locations = (misuse.op.where,) if misuse.op.where else ()
        kernel.findings = [finding for finding in kernel.findings if finding.message != said]
        raise self._settle("miscompiled", f"{said} {outcome}")

    def _run(self) -> None:
        if self._subject.obstacle or not self._steps or not self._subject.launches:
            raise CannotRun(self._subject.obstacle or "there is no step to execute")
        for count, launch in enumerate(self._subject.launches):
            try:
                self._launch(launch)
            except OutOfTime:
                if not count:
                    raise
                self._reservations[f"Time ran out (--timeout), so only the first {count} launches were checked."] = None
                break
        if self._imprecise:
            self._convict("imprecise", *self._imprecise)
        if self._doubt:
            raise CannotRun(self._doubt)
        count = len(self._subject.launches)
        runs = (
            "The first step, the last step and the real run" if self._compared_with_real else "The first and last steps"
        )
        inputs = "launches" if self._subject.has_real_run else "sets of inputs"
        said = f"{runs} give the same results" + (f" on {count} {inputs}." if count > 1 else ".")
        raise self._settle("agrees", " ".join([said, *self._reservations, *self._subject.gaps]))

    def _launch(self, launch: int) -> None:
        first, last = self._steps[0], self._steps[-1]
        first.check = "cannot-run"
        try:
            reference = Reference(self._executor, first, launch)
        except IllFormed:
            self._blame_first_misuse()
            raise
        first.executed, first.check = True, "same"
        if self._fails_throughout(reference):
            return
        self._require_defined(reference)
        self._require_true_derivative(reference)
        real = self._executor.real(launch) if self._subject.has_real_run else None
        unrepeatable = reference.outcome.unrepeatable
        try:
            final = self._search.check(reference, last)
        except IllFormed:
            self._blame_last_misuse(reference, real)
            raise
        if final.is_wrong:
            # With no fault to point to, a wrong last step must show in the real run, or our reading of it is suspect.
            if (
                not final.fault
                and real is not None
                and not reference.of_real(real).wrong
                and self._shows_in(final, real)
            ):
                step = self._search.locate(reference, lambda found: found.is_wrong)
                self._doubt = f"{wording.culprit(step)} seems to change the results, but the real run does not show it"
                return
            self._blame(reference)
        elif final.visible and self._subject.fast_math and not self._imprecise:
            step = self._search.locate(reference, lambda found: bool(found.visible))
            if self._is_relaxed(reference, step):
                self._imprecise = reference, step, reference.of_step(step).visible
        elif launch == self._subject.launches[0]:
            self._search.sweep(reference)
        if not self._subject.has_real_run or self._imprecise:
            return
        if real is None:
            self._doubt = (
                self._doubt or f"the steps agree with each other, but launch {launch} never ended in the real run"
            )
        elif unrepeatable:
            self._reservations[f"The real run was left out, because {unrepeatable}."] = None
        else:
            self._against_real(reference, reference.of_real(real))

    @staticmethod
    def _shows_in(deviation: Deviation, real: Values) -> bool:
        return any(difference.name in real for difference in deviation.wrong)

    def _fails_throughout(self, reference: Reference) -> bool:
        """A failed assertion is a result like any other, if the last step and the real run have it too."""
        fault = reference.outcome.fault
        if not fault or fault.kind != "assertion" or not self._subject.has_real_run or self._subject.invented_inputs:
            return False
        last = self._executor.run(self._steps[-1], reference.launch, Variation(most_work=_LONGEST_TO_ASSERTION))
        if last.fault != fault or self._executor.real(reference.launch) is not None:
            return False
        self._steps[-1].executed, self._steps[-1].check, self._compared_with_real = True, "same", True
        self._reservations[f"The kernel {fault.message} in all of them."] = None
        return True

    def _require_defined(self, reference: Reference) -> None:
        outcome = reference.outcome
        if outcome.fault:
            raise self._user_error(reference, outcome.fault)
        if outcome.poison and reference.poison_shows:
            if not outcome.poison_is_customary:
                raise self._user_error(reference, outcome.poison)
            self._warn(f"The kernel {outcome.poison.message}. The result is undefined.", None, outcome.poison.ops)
        if outcome.overlap and outcome.order_shows:
            self._warn(f"The kernel {outcome.overlap.message}, which may be a data race.", None, outcome.overlap.ops)
        elif outcome.overlap and reference.order_matters():
            raise self._user_error(reference, outcome.overlap)

    def _require_true_derivative(self, reference: Reference) -> None:
        if self._subject.derive is None:
            return
        kernel, launch = self._kernel, reference.launch
        found = self._subject.derive(launch, self._executor.inputs(launch), reference.outcome.values)
        if found.gap:
            self._reservations[f"The gradient was not compared with the true derivative, because {found.gap}."] = None
        if found.broken_rule:
            self._warn(f"The kernel {found.broken_rule.message}.", None, found.broken_rule.ops)
            self._reservations[f"The gradient may still be wrong: the kernel {found.broken_rule.message}."] = None
        if not (wrong := reference.of_real(found.expected).wrong):
            return
        seen = self._against_derivative(wrong[0], launch)
        if found.excuse:
            raise self._settle("undecided", f"No pass is to blame: the kernel {found.excuse}. {seen}")
        self._excuse(reference)
        step = kernel.steps[found.step]
        kernel.guilty, step.check = step.number, "differs"
        deed = (
            "makes a gradient that is not the kernel's derivative"
            if step is self._steps[0]
            else "changes the derivative"
        )
        raise self._settle("miscompiled", f"{wording.culprit(step)} {deed}. {seen}")

    def _against_derivative(self, found: Difference, launch: int) -> str:
        """`found` expects the gradient kernel's results."""
        self._kernel.mismatch = wording.mismatch(replace(found, expected=found.actual, actual=found.expected), launch)
        return wording.contrast(self._kernel.mismatch, "by the derivative", "by the gradient kernel")

    def _user_error(self, reference: Reference, fault: Fault) -> _Settled:
        first, launch = self._steps[0], reference.launch
        first.check = "undefined"
        fault = self._executor.explain(first, launch, fault)
        self._kernel.evidence = fault.ops
        self._kernel.locations = tuple(op.where for op in first.ops if op.id in fault.ops and op.where)
        if fault.kind == "invalid":
            return self._settle("rejected", f"The program {fault.message}.")
        if fault.kind in ("assertion", "endless"):
            return self._settle("undecided", f"qdlab cannot judge it: the kernel itself {fault.message}.")
        if self._subject.invented_inputs:
            reason = f"on made-up arguments it {fault.message}. Add a launch with real ones"
            return self._settle("undecided", wording.sentences(f"qdlab cannot judge it: {reason}.", fault.advice))
        when = f"In launch {launch}, the" if launch > 1 and self._subject.has_real_run else "The"
        aliasing = self._subject.aliased.get(launch, "")
        return self._settle("user-error", wording.sentences(f"{when} kernel {fault.message}.", fault.advice, aliasing))

    def _is_relaxed(self, reference: Reference, step: Step) -> bool:
        """Whether a step's change is one that `fast_math` allows. A real run without it decides."""
        if not self._subject.fast_math or self._subject.fast_math_passes.isdisjoint(step.name.split("+")):
            return False
        strict = self._executor.replay(reference.launch, _NO_FAST_MATH)
        if strict is None or reference.outcome.unrepeatable:
            found = reference.of_step(step)
            return all(each.expected.dtype.kind == "f" for each in found.wrong + found.visible)
        found = reference.of_real(strict)
        return not found.wrong and (bool(reference.of_step(step).wrong) or not found.visible)

    def _blame(self, reference: Reference) -> None:
        step = self._search.locate(reference, lambda found: found.is_wrong)
        found = reference.of_step(step)
        if not found.fault and self._is_relaxed(reference, step):
            self._note_imprecise(reference, step, found.wrong)
            return
        self._excuse(reference)
        self._convict("miscompiled", reference, step, found.wrong)

    def _note_imprecise(self, reference: Reference, step: Step, differences: list[Difference]) -> None:
        if not self._imprecise and (notable := reference.notable(differences)):
            self._imprecise = reference, step, notable

    def _excuse(self, reference: Reference) -> None:
        """Results differ. No pass is to blame if the program gave the compiler leave."""
        if reference.outcome.poison and reference.poison_shows:
            raise self._user_error(reference, reference.outcome.poison)
        if said := self._subject.aliased.get(reference.launch):
            raise self._settle("user-error", f"{said} Its passes assume that they differ, and change the results.")

    def _convict(self, verdict: Verdict, reference: Reference, step: Step, differences: list[Difference]) -> None:
        kernel, launch = self._kernel, reference.launch
        is_codegen = step.number not in self._subject.steps
        fault = None if is_codegen else reference.of_step(step).fault
        step.check = "undefined" if fault else "differs"
        kernel.guilty = step.number
        if fault:
            fault = self._executor.explain(step, launch, fault)
            outcome = (
                f"The IR {fault.message}." if fault.kind == "invalid" else f"After that, the kernel {fault.message}."
            )
        else:
            kernel.mismatch = wording.mismatch(differences[0], launch)
            outcome = wording.contrast(kernel.mismatch, "before", "after")
        if is_codegen:
            deed = "lets LLVM rearrange float arithmetic"
        elif stale := next((found for found in self._stale if found.step is step), None):
            deed, kernel.evidence = wording.stale(kernel, stale, self._main), (stale.load.id, stale.outside.id)
            kernel.locations = tuple(sorted({op.where for op in (stale.load, stale.outside) if op.where}))
            kernel.findings = [finding for finding in kernel.findings if finding.ops != kernel.evidence]
        else:
            trace_values = None if self._quick else self._subject.diverging
            suspects = trace_values(self._steps[self._steps.index(step) - 1], step, launch) if trace_values else ()
            name = differences[0].name if differences else None
            deed, kernel.evidence, kernel.locations = evidence.gather(
                kernel, step, self._main, name, fault.ops if fault else (), suspects
            )
        kernel.workaround = self._workaround(reference, step, verdict)
        allowed = ", as `fast_math` allows" if verdict == "imprecise" else ""
        raise self._settle(verdict, f"{wording.culprit(step)} {deed}{allowed}. {outcome}")

    def _workaround(self, reference: Reference, step: Step, verdict: Verdict) -> str | None:
        """An option is named only if the real run is wrong without it and right with it."""
        if self._quick or not self._subject.has_real_run or reference.outcome.unrepeatable:
            return None
        real = self._executor.real(reference.launch)
        if verdict != "imprecise" and real is not None and not reference.of_real(real).wrong:
            return None
        for option in [_NO_FAST_MATH] if verdict == "imprecise" else self._executor.remedies(step):
            values = self._executor.replay(reference.launch, option)
            if values is not None and not reference.of_real(values).wrong:
                return option
        return None

    def _against_real(self, reference: Reference, found: Deviation) -> None:
        launch, overlap = reference.launch, reference.outcome.overlap
        if not found.wrong:
            self._compared_with_real = True
            if found.visible:
                seen = wording.contrast(wording.mismatch(found.visible[0], launch), "executed", "in the real run")
                if not any("sensitive to rounding" in finding.message for finding in self._kernel.findings):
                    self._warn(f"The results are so sensitive to rounding that a small fault could hide. {seen}")
            return
        if reference.order_matters():
            self._reservations["The real run was left out, because it depends on the order of atomic operations."] = (
                None
            )
            return
        self._excuse(reference)
        if overlap:
            serial = self._subject.serially and self._executor.replay(launch, self._subject.serially)
            if not serial:
                raise CannotRun(f"the real run differs, and the kernel {overlap.message}, which may be why")
            if not reference.of_real(serial).wrong:
                raise self._user_error(reference, overlap)
        generated = next(
            (
                step
                for step in self._kernel.steps
                if step.number not in self._subject.steps and step.stage == "lowering"
            ),
            None,
        )
        if self._subject.fast_math:
            strict = self._executor.replay(launch, _NO_FAST_MATH)
            if strict is None and any(each.expected.dtype.kind == "f" for each in found.wrong):
                raise CannotRun("the real run's floats differ, and it could not be repeated without `fast_math`")
            if strict is not None and generated and not reference.of_real(strict).wrong:
                self._compared_with_real = True
                self._note_imprecise(reference, generated, found.wrong)
                return
        self._kernel.mismatch = wording.mismatch(found.wrong[0], launch)
        self._kernel.workaround = self._workaround(reference, self._steps[-1], "backend")
        seen = wording.contrast(self._kernel.mismatch, "executed", "in the real run")
        said = "The last executed step is right and the real run is not, so the fault lies in code generation or later."
        raise self._settle("backend", f"{said} {seen}")
