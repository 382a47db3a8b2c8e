"""Judge one kernel: compare its first step, its last step and the real run, and find the step at which they part."""

import bisect
import contextlib
from typing import Final

from qdlab.checks import caches, frontend, gradients, static, wording
from qdlab.checks.blame import Blame, Ruling
from qdlab.checks.compare import Difference
from qdlab.checks.reference import Deviation, Reference
from qdlab.checks.search import Search
from qdlab.errors import CannotRun, IllFormed, OutOfTime
from qdlab.execute.protocol import Executor
from qdlab.run.cpu.variation import Variation
from qdlab.run.values import Values
from qdlab.trace import Check, Kernel, Omission, Step

_LONGEST_TO_ASSERTION: Final = 1 << 30
_ORDER_HIDES: Final = "Some results differ, and were left out because they depend on the order of atomic operations."


class Validator:
    def __init__(self, kernel: Kernel, executor: Executor, *, quick: bool = False) -> None:
        """If `quick`, it finds the verdict and the pass, and leaves out what only explains them."""
        self._kernel, self._executor, self._info, self._quick = kernel, executor, executor.info, quick
        self._steps = self._info.worth_running(kernel)
        self._blame = Blame(kernel, executor, self._steps, quick=quick)
        self._search = Search(self._steps, self._blame.warn, sweeps=not quick, edited=kernel.edited)
        self._compared_with_real = self._is_sensitive = False
        self._doubt: str | None = None
        self._remarks: dict[str, None] = {}
        self._imprecise: tuple[Reference, Step, list[Difference]] | None = None

    def judge(self) -> Ruling:
        try:
            self._read()
            ruling = self._run()
        except Ruling as early:
            ruling = early
        except CannotRun as reason:
            ruling = Ruling("undecided", wording.undecided(reason))
        for number in self._info.steps[1:]:
            step = self._kernel.steps[number]
            if not step.changes and step.parent is not None:
                step.check = self._kernel.steps[step.parent].check
        return ruling

    def _read(self) -> None:
        """The static checks."""
        blame, is_refused = self._blame, self._info.refusal is not None
        misuses = list(static.misuses(self._steps if is_refused or not self._quick else ()))
        for misuse in misuses:
            blame.warn(wording.misuse(misuse, blame.main), misuse.step, (misuse.op.id,))
        if is_refused and misuses and misuses[-1].lasts:
            blame.misuse(misuses[-1], "The compiler then stops.")
        blame.stale_loads = list(static.stale_loads(self._kernel, self._steps, self._executor.levels))
        for found in blame.stale_loads:
            action = wording.stale(self._kernel, found, blame.main)
            blame.warn(f"{wording.culprit(found.step)} {action}.", found.step, (found.load.id, found.outside.id))

    def _run(self) -> Ruling:
        info = self._info
        if info.obstacle or not self._steps or not info.launches:
            raise CannotRun(info.obstacle or "there is no step to execute")
        for count, launch in enumerate(info.launches):
            try:
                self._launch(launch)
            except OutOfTime:
                if not count + info.passed:
                    raise
                if not self._imprecise:
                    raise CannotRun(wording.out_of_time(count + info.passed, self._inputs)) from None
        if not (self._imprecise or self._doubt):
            self._look_for_trouble()
        if self._imprecise:
            return self._blame.step("imprecise", *self._imprecise)
        if self._doubt:
            raise CannotRun(self._doubt)
        return self._agreement()

    @property
    def _inputs(self) -> str:
        return "launches" if self._info.has_real_run else "sets of inputs"

    def _look_for_trouble(self) -> None:
        """Inputs at the edges count only if they prove a step wrong."""
        checks: list[Check] = [step.check for step in self._steps]
        for launch in self._executor.searched():
            with contextlib.suppress(CannotRun):
                reference = Reference(self._executor, self._steps[0], launch)
                if reference.is_defined and (final := reference.of_step(self._steps[-1])).is_wrong:
                    self._blame_on_edges(reference, final)
            for step, check in zip(self._steps, checks, strict=True):
                step.check = check

    def _blame_on_edges(self, reference: Reference, final: Deviation) -> None:
        if final.fault and final.fault.kind == "endless":
            return
        last = self._steps[-1]
        last.check = "undefined" if final.fault else "differs"
        step = self._search.locate(reference, lambda found: found.is_wrong)
        is_relaxed = not reference.of_step(step).fault and self._is_relaxed(reference, step)
        if not is_relaxed and not self._executor.leave_to_differ(step, reference.launch):
            raise self._blame.step("miscompiled", reference, step, reference.of_step(step).wrong)

    def _agreement(self) -> Ruling:
        info, count = self._info, len(self._info.launches) + self._info.passed
        if info.late_start and sum(step.executed for step in self._steps) < 2:
            raise CannotRun(info.late_start)
        if info.early_end:
            self._kernel.steps[info.steps[-1] + 1].check = "cannot-run"
            raise CannotRun(f"{info.early_end}. The steps before that agree")
        if info.is_out_of_time:
            raise CannotRun(wording.out_of_time(count, self._inputs))
        if blind_spot := self._executor.blind_spot():
            raise CannotRun(blind_spot)
        if info.unfinished:
            return Ruling("undecided", info.unfinished)
        if self._steps[0].language == "ptx":
            said = "The PTX has no fault" + (", and the GPU gives its results" if self._compared_with_real else "")
        elif self._compared_with_real:
            said = "The first step, the last step and the real run give the same results"
        else:
            said = "The first and last steps give the same results"
        said += f" on {count:,} {self._inputs}." if count > 1 else "."
        self._kernel.omissions = [*self._blame.omissions, *self._executor.omissions()]
        left_out = (each.message for each in self._kernel.omissions)
        return Ruling("agrees", wording.sentences(said, *self._remarks, *self._executor.remarks(), *left_out))

    def _launch(self, launch: int) -> None:
        first, last = self._steps[0], self._steps[-1]
        first.check = "cannot-run"
        try:
            reference = Reference(self._executor, first, launch)
        except IllFormed:
            gradients.blame_first_misuse(self._blame)
            raise
        first.executed, first.check = True, "same"
        if self._fails_throughout(reference):
            return
        frontend.require_faithful(self._blame, reference)
        self._require_defined(reference)
        for oddity in () if self._quick else self._executor.oddities(launch, reference.outcome):
            self._blame.warn(wording.oddity(oddity), None, oddity.ops)
        gradients.require_true_derivative(self._blame, reference)
        real = self._executor.real(launch) if self._info.has_real_run else None
        try:
            final = self._search.check(reference, last)
        except IllFormed:
            self._blame_last_misuse(reference, real)
            raise
        if final.is_wrong:
            if doubt := self._blame_a_step(reference, final, real):
                self._doubt = doubt
                return
        elif final.visible and self._info.fast_math_passes and not self._imprecise:
            step = self._search.locate(reference, lambda found: bool(found.visible))
            if self._is_relaxed(reference, step):
                self._imprecise = reference, step, reference.of_step(step).visible
        elif launch == self._info.launches[0]:
            self._search.sweep(reference, self._info.kernels)
        if final.visible and reference.reorders and reference.order_matters():
            self._blame.omit(Omission("steps", _ORDER_HIDES))
        if not self._info.has_real_run or self._imprecise:
            return
        if real is None:
            gradients.require_room_on_stacks(self._blame, reference, "The real run then fails.")
            never_ended = f"the steps agree with each other, but launch {launch} never ended in the real run"
            self._doubt = self._doubt or never_ended
        elif reference.outcome.unrepeatable:
            self._blame.omit(
                Omission("real-run", f"The real run was left out, because {reference.outcome.unrepeatable}.")
            )
        else:
            self._against_real(reference, reference.of_real(real))

    def _fails_throughout(self, reference: Reference) -> bool:
        """A failed assertion is a result like any other, if the last step and the real run have it too."""
        fault = reference.outcome.fault
        if not fault or fault.kind != "assertion" or not self._info.has_real_run or self._info.doubtful_inputs:
            return False
        last = self._executor.run(self._steps[-1], reference.launch, Variation(most_work=_LONGEST_TO_ASSERTION))
        if last.fault != fault or self._executor.real(reference.launch) is not None:
            return False
        self._steps[-1].executed, self._steps[-1].check, self._compared_with_real = True, "same", True
        self._remarks[f"The kernel {fault.message} in all of them."] = None
        return True

    def _require_defined(self, reference: Reference) -> None:
        """A race comes before an undefined value, since a read that comes too early finds one."""
        outcome, blame = reference.outcome, self._blame
        if outcome.fault:
            raise blame.user_error(reference, outcome.fault)
        if outcome.overlap and reference.race_shows(self._steps[0], outcome):
            raise blame.user_error(reference, outcome.overlap)
        if outcome.poison and reference.poison_shows:
            if not outcome.poison_is_customary:
                raise blame.user_error(reference, outcome.poison)
            blame.warn(f"The kernel {outcome.poison.message}. The result is undefined.", None, outcome.poison.ops)

    def _blame_last_misuse(self, reference: Reference, real: Values | None) -> None:
        """The last step cannot run. The compiler has taken it, so a real run that is right stops the accusation."""
        misuse = next((each for each in static.misuses(self._steps) if each.lasts), None)
        if misuse and real is None:
            self._blame.misuse(misuse, "The IR stays invalid to its last step.")
        if misuse is None or real is None or reference.outcome.unrepeatable or reference.outcome.overlap:
            return
        if (wrong := reference.of_real(real).wrong) and not reference.order_matters():
            self._blame.rule_out_the_program(reference)
            self._kernel.mismatch = wording.mismatch(wrong[0], reference.launch)
            self._blame.misuse(misuse, wording.contrast(self._kernel.mismatch, "before", "in the real run"))

    def _blame_a_step(self, reference: Reference, final: Deviation, real: Values | None) -> str | None:
        """The last step is wrong. If no step is certainly at fault, gives why, or nothing if fast math allows it."""
        blame, overlap = self._blame, reference.outcome.overlap
        step = self._search.locate(reference, lambda found: found.is_wrong)
        # With no fault to point to, a wrong last step must show in the real run, or our reading of it is suspect.
        would_show = not final.fault and any(difference.name in (real or ()) for difference in final.wrong)
        if real and would_show and not reference.of_real(real).wrong and not caches.hides_the_fault(blame, reference):
            return f"{wording.culprit(step)} seems to change the results, but the real run does not show it"
        if not reference.of_step(step).fault and self._is_relaxed(reference, step):
            if self._note_imprecise(reference, step, reference.of_step(step).wrong):
                return None
            if not final.fault and not reference.notable(final.wrong):
                return None
            # What that step changes is too small to see, so the results that are wrong come from a later one.
            step = self._search.locate(reference, lambda found: bool(found.fault or reference.notable(found.wrong)))
            if not reference.of_step(step).fault and self._is_relaxed(reference, step):
                self._note_imprecise(reference, step, reference.of_step(step).wrong)
                return None
        found, changes = reference.of_step(step), f"`{step.name}` changes the results"
        blame.rule_out_the_program(reference)
        if overlap and found.fault and found.fault.kind == "race":
            raise blame.user_error(reference, overlap, f"That is why {changes}.")
        is_invalid = found.fault and found.fault.kind == "invalid"
        if not is_invalid and (leave := self._executor.leave_to_differ(step, reference.launch)):
            if leave.fault and not self._executor.made_up(reference.launch):
                raise blame.user_error(reference, leave.fault, f"That is undefined, and is why {changes}.")
            return changes + leave.reason
        raise blame.step("miscompiled", reference, step, found.wrong)

    def _is_relaxed(self, reference: Reference, step: Step) -> bool:
        """Whether a step's change is one that fast math allows. A run without it decides."""
        if self._info.fast_math_passes.isdisjoint(step.name.split("+")):
            return False
        strict = self._executor.without_fast_math(step, reference.launch)
        if strict is None or reference.outcome.unrepeatable:
            found = reference.of_step(step)
            return all(each.expected.dtype.kind == "f" for each in found.wrong + found.visible)
        found = reference.of_real(strict)
        return not found.wrong and (bool(reference.of_step(step).wrong) or not found.visible)

    def _note_imprecise(self, reference: Reference, step: Step, differences: list[Difference]) -> bool:
        """False if they are too small to see."""
        notable = reference.notable(differences)
        if notable and not self._imprecise:
            self._imprecise = reference, step, notable
        return bool(notable)

    def _against_real(self, reference: Reference, found: Deviation) -> None:
        blame, launch, overlap = self._blame, reference.launch, reference.outcome.overlap
        emulated = [self._kernel.steps[number] for number in self._info.emulated]
        for step in emulated:
            step.executed = True
            step.check = step.check if found.wrong else "same"
        if not found.wrong:
            self._compared_with_real = True
            if found.visible and not self._is_sensitive:
                self._is_sensitive = True
                seen = wording.contrast(wording.mismatch(found.visible[0], launch), "executed", "in the real run")
                blame.warn(f"The results are so sensitive to rounding that a small fault could hide. {seen}")
            return
        if reference.order_matters():
            blame.omit(
                Omission("real-run", "The real run was left out, because it depends on the order of atomic operations.")
            )
            return
        blame.rule_out_the_program(reference)
        if overlap:
            serial = self._info.serial_option and self._executor.replay(launch, self._info.serial_option)
            if not serial:
                raise CannotRun(f"the real run differs, and the kernel {overlap.message}, which may be why")
            if not reference.of_real(serial).wrong:
                raise blame.user_error(reference, overlap)
        caches.require_fresh(blame, reference, found.wrong[0])
        if leave := self._executor.leave_to_differ(None, launch):
            raise CannotRun(f"the GPU's results differ{leave.reason}")
        if self._info.fast_math_passes and self._is_relaxed_in_code_generation(reference, found):
            return
        if step := self._wrong_ptx(reference, emulated):
            raise blame.step("miscompiled", reference, step, found.wrong)
        self._kernel.mismatch = wording.mismatch(found.wrong[0], launch)
        seen = wording.contrast(self._kernel.mismatch, "executed", "in the real run")
        gradients.require_room_on_stacks(blame, reference, seen)
        self._kernel.workaround = blame.workaround(reference, self._steps[-1], "backend")
        said = "The last executed step is right and the real run is not, so the fault lies in code generation or later."
        if self._executor.has_run_ptx(launch):
            said = "The PTX is right and the GPU's results are not, so the fault lies in `ptxas` or the driver."
        raise Ruling("backend", wording.sentences(said, seen, blame.given(launch)))

    def _wrong_ptx(self, reference: Reference, emulated: list[Step]) -> Step | None:
        """The LLVM IR before these steps is not executed, so it must first be shown to be right."""

        def is_right_without(steps: list[Step]) -> bool:
            values = self._executor.without_back_end(reference.launch, steps)
            return values is not None and not reference.of_real(values).wrong

        if not emulated or not is_right_without(emulated):
            return None
        needed = bisect.bisect_left(range(1, len(emulated)), True, key=lambda count: is_right_without(emulated[:count]))
        return emulated[needed]

    def _is_relaxed_in_code_generation(self, reference: Reference, found: Deviation) -> bool:
        strict = self._executor.without_fast_math(None, reference.launch)
        if strict is None and any(each.expected.dtype.kind == "f" for each in found.wrong):
            raise CannotRun("the real run's floats differ, and it could not be repeated without `fast_math`")
        unexecuted = (step for step in self._kernel.steps if step.number not in self._info.steps)
        generated = next((step for step in unexecuted if step.stage == "lowering"), None)
        if strict is None or generated is None or reference.of_real(strict).wrong:
            return False
        self._compared_with_real = True
        self._note_imprecise(reference, generated, found.wrong)
        return True
