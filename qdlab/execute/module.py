"""The one executor of modules. It is made from steps, in any language, and needs no compiler."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Final

from qdlab.errors import CannotRun, OutOfTime, TooLarge
from qdlab.execute import arguments, faults, protocol, screening, search, shrinking
from qdlab.execute.exchange import Exchange
from qdlab.execute.generated import Generated, printed
from qdlab.execute.outline import Outline
from qdlab.execute.protocol import Executor, Fault, KernelInfo, Leave, Outcome
from qdlab.execute.reach import Reach
from qdlab.execute.recorded import KeptLaunches
from qdlab.execute.screening import Trial
from qdlab.ir.model import Listing
from qdlab.languages.llvm import promises
from qdlab.languages.runner import CalledOtherwise, Edit, Editor, Run, Runner, Weakening
from qdlab.run.cpu.sites import Trap
from qdlab.run.cpu.variation import Variation, patience
from qdlab.run.cuda.runner import Session
from qdlab.run.values import Inputs, Values, are_identical
from qdlab.trace import Omission, Step

Recompile = Callable[[Edit, Step], tuple[Step, Step] | None]
"""Edits the program, and runs the same passes again. Gives the first step, and the one in that step's place."""
_CUT_OFF: Final = "With the values that qdlab made up, half of its code or more did not run."
_MOST_SUSPECTS: Final = 64
_MOST_WORK_TO_SHRINK: Final = 1_000_000


class ModuleExecutor(Executor):
    def __init__(self, steps: Sequence[Step], runner: Runner, exchange: Exchange | None = None) -> None:
        super().__init__(KernelInfo(steps=[0], main=runner.main, reorders=runner.reorders))
        self.steps, self.runner, self.exchange = steps, runner, exchange or Exchange(None, None)
        self.recompile: Recompile = lambda _edit, _step: None
        self.exact_passes: frozenset[str] = frozenset()
        """Those that rely on no promise of the program's."""
        self.first = steps[0]
        self.host = [step for step in steps if step.language == self.first.language][-1]
        """The step whose host code launches what was generated from it."""
        self.sets: list[Inputs] = []
        self.is_made_up = self.is_too_large = False
        self.on_gpu: dict[int, Run] = {}
        """The real runs."""
        self.generated = Generated(runner, self.host, steps[self.host.number + 1 :])
        self._omissions: list[Omission] = []
        self._search: search.Search | None = None
        self._why_left_out = ""
        self._device_printed = False
        self._plain: dict[tuple[tuple[Listing, ...], int], Run] = {}

    def close(self) -> None:
        self.runner.close()
        self.generated.close()

    # Settling what to run

    def prepare(self, given: object, *, checked: bool = True) -> None:
        """Settle the signature, the inputs and the steps. Wrong arguments raise QdlabError."""
        info, runner = self.info, self.runner
        try:
            self._find_first()
            if isinstance(given, KeptLaunches):
                self._adopt(given)
            elif given is not None:
                self.sets = [arguments.read(given, self.exchange, runner.function, runner.parameters)]
            elif (inputs := runner.default_inputs()) is not None:
                self.sets = [inputs]
            else:
                self._invent()
            info.launches = range(1, len(self.sets) + 1)
            info.doubtful_inputs |= runner.guesses_launch or runner.makes_up_values
            self._choose_steps(checked=checked)
        except CannotRun as reason:
            info.obstacle, info.launches, self.is_too_large = str(reason), (), isinstance(reason, TooLarge)
        if runner.has_fast_math:
            info.fast_math_passes = frozenset(step.name for step in self.steps) - self.exact_passes

    def _adopt(self, recorded: KeptLaunches) -> None:
        if any(len(inputs) != len(self.runner.parameters) for inputs in recorded.sets):
            raise CannotRun(f"`@{self.runner.function}` does not take the arguments of the recorded launches")
        self.sets, self.is_made_up = list(recorded.sets), recorded.setup.is_made_up
        self.info.doubtful_inputs = recorded.setup.is_doubtful

    def _find_first(self) -> None:
        """A dialect of the user's own has no meaning to us, but what its passes make of it may."""
        try:
            self.runner.bind(self.first)
        except (OutOfTime, TooLarge):
            raise
        except CannotRun as reason:
            for step in self.steps[1 : self.host.number + 1]:
                if step.changes and not self.is_invalid(step):
                    with contextlib.suppress(CannotRun):
                        self.runner.bind(step)
                        self.first, self.info.late_start, self.info.steps = step, str(reason), [step.number]
                        said = f"The steps up to and including `{step.name}` were not judged: {reason}."
                        self._omissions.append(Omission("steps", said))
                        return
            raise

    def _invent(self) -> None:
        trials, left_out, self.info.doubtful_inputs, extreme = screening.screen(self.runner, self.first)
        self.is_made_up = True
        self._keep(trials)
        self._search = search.Search(self.runner, self.first, trials, left_out)
        self._why_left_out = self._why_undefined(left_out[0]) if left_out else ""
        for count, reason in ((len(left_out), self._why_left_out), (extreme, "floats overflow or underflow there")):
            sets = "One more set was" if count == 1 else f"{count} more sets were"
            self._omissions += [Omission("inputs", f"{sets} left out: {reason}.")] * bool(count)

    def _keep(self, trials: Sequence[Trial]) -> None:
        self.sets = [trial.inputs for trial in trials]
        self._plain = {(self.first.parts, launch): trial.run for launch, trial in enumerate(trials, 1)}

    def _why_undefined(self, trial: Trial) -> str:
        run, again = trial.run, partial(self.runner.run, self.first, trial.inputs)
        if trap := run.trap or run.overlap:
            action = faults.worded(self.runner, self.first, trap)
        else:
            fault = self._poison_that_shows(self.first, run, again) or self._computed_poison(run)
            action = fault.message if fault else "is undefined"
        given = arguments.described(self.runner.parameters, trial.inputs)
        subject = "" if run.trap and run.trap.cause == "limit" else "the program as written "
        return f"with {given}, {subject}{action}"

    def _choose_steps(self, *, checked: bool) -> None:
        every = self.steps[self.first.number : self.host.number + 1]
        steps = list(every) if self.info.invalid else self._executable(every)
        generated = self.generated
        if len(steps) < len(every) and any(map(self.runner.is_on_device, every[1 : len(steps) + 1])):
            reason, self.info.early_end = self.info.early_end, None  # that is no reason to withhold a verdict
            said = f"The device steps, from `{every[len(steps)].name}` on, were not executed: {reason}."
            self._omissions.append(Omission("steps", said))
        elif checked and len(steps) == len(every) and generated.steps:
            sets = enumerate(self.sets, 1)
            generated.choose({launch: Trial(inputs, self.plain_run(self.host, launch)) for launch, inputs in sets})
            self.info.early_end = generated.obstacle
            self.runner.meets_libdevice = any(step.language == "ptx" for step in generated.executed)
        self.info.steps = [step.number for step in (*steps, *generated.executed)]

    def _executable(self, steps: Sequence[Step]) -> list[Step]:
        """Without those at the end that cannot run, so that a fault before them is still found."""
        self.run(self.first, 1, Variation())
        kept = list(steps)
        for at, (before, step) in enumerate(itertools.pairwise(steps), 1):
            is_certain = not step.changes or self.runner.keeps_signature(before, step)
            if not is_certain and isinstance(found := self._obstacle(step), CalledOtherwise):
                kept, self.info.early_end = kept[:at], f"after `{step.name}`, {found}"
                break
        while len(kept) > 1 and (obstacle := self._obstacle(kept[-1])):
            self.info.early_end = f"after `{kept.pop().name}`, {obstacle}"
        return kept

    def _obstacle(self, step: Step) -> CannotRun | None:
        try:
            self.run(step, 1, Variation())
        except OutOfTime:
            raise
        except CannotRun as reason:
            return reason
        return None

    def run_on(self, session: Session, given: object, *, checked: bool) -> None:
        """The real runs. Kernels that qdlab cannot execute may still run there."""
        runner, device = self.runner, self.generated.through(session)
        if not self.sets:
            runner.bind(self.host, hands_over=True)
            if isinstance(given, KeptLaunches):
                raise CannotRun("its steps cannot be executed")
            if given is None and runner.parameters:
                raise CannotRun(f"it needs --args for {', '.join(each.name for each in runner.parameters)}")
            self.sets = [arguments.read(given or (), self.exchange, runner.function, runner.parameters)]
        last = self.steps[min(self.info.steps[-1], self.host.number)]
        for launch in self.info.launches if checked and not self.is_invalid(last) else ():
            first, trap = self.plain_run(self.first, launch).trap, self.plain_run(last, launch).trap
            is_long = first and first.cause == "endless" and not self.is_made_up
            if any(each and each.cause != "limit" for each in (first, trap)) and not is_long:
                raise CannotRun("its run on the CPU stops at a fault")
        runs: dict[int, Run] = {}
        for launch, inputs in enumerate(self.sets if checked else self.sets[:1], 1):
            before, runs[launch] = session.seconds, runner.run(self.host, inputs, Variation(), device=device)
            runs[launch].seconds = session.seconds - before
        if session.firsts:
            self.on_gpu, self._device_printed = runs, session.has_printed
            self.info.has_real_run = runner.meets_libdevice = True

    # Running

    def is_invalid(self, step: Step) -> bool:
        return self.info.invalid is not None and step is self.steps[-1]

    def _most_work(self, launch: int) -> int:
        """A later step gets no more patience than the first step's run suggests."""
        first, spare = self.plain_run(self.first, launch), self.runner.spare_work
        return min(first.work, spare) if first.trap and first.trap.cause == "endless" else patience(first.work) + spare

    def _standing_for(self, step: Step, launch: int) -> Step:
        """On a set of inputs that the generated steps are not run on, their host's step."""
        return self.host if step.number > self.host.number and not self.generated.covers(launch) else step

    def _varied_run(self, step: Step, launch: int, variation: Variation) -> Run:
        step = self._standing_for(step, launch)
        if not variation.journal:  # that has a limit of its own
            variation = replace(variation, most_work=self._most_work(launch))
        if step.number > self.host.number:
            return self.generated.run(step, launch, variation)
        return self.runner.run(step, self.sets[launch - 1], variation)

    def plain_run(self, step: Step, launch: int) -> Run:
        if (step := self._standing_for(step, launch)).number > self.host.number:
            return self.generated.run(step, launch)
        if (key := (step.parts, launch)) not in self._plain:
            most_work = None if step.parts == self.first.parts else self._most_work(launch)
            self._plain[key] = self.runner.run(step, self.sets[launch - 1], Variation(most_work=most_work))
        return self._plain[key]

    def run(self, step: Step, launch: int, variation: Variation) -> Outcome:
        if self.is_invalid(step):
            return Outcome({}, self.info.invalid)
        if variation.journal and self._standing_for(step, launch) is not step:
            raise CannotRun("it is not executed on these arguments")
        runner, step = self.runner, self._standing_for(step, launch)
        run = self.plain_run(step, launch) if variation.is_plain else self._varied_run(step, launch, variation)
        if run.trap and run.trap.cause == "limit" and variation.is_plain:
            raise CannotRun(faults.worded(runner, step, run.trap))
        if run.trap:
            return Outcome(run.values, faults.of_trap(runner, step, run.trap), run.work)
        return Outcome(
            run.values,
            work=run.work,
            overlap=run.overlap and faults.of_trap(runner, step, run.overlap),
            poison=next((faults.of_undefined(runner, step, site) for site in run.undefined.values()), None),
            zero_sign_is_open=runner.zero_sign_is_open,
        )

    def expect(self, steps: Sequence[Step]) -> None:
        language = self.first.language
        self.runner.expect([step for step in steps if step.language == language and not self.is_invalid(step)])

    def has_launched(self) -> bool:
        """Whether the machine has run the threads of a kernel."""
        return any(run.launches for run in self._plain.values())

    def inputs(self, launch: int) -> Values:
        return {each.name: values for each, values in zip(self.runner.parameters, self.sets[launch - 1], strict=True)}

    def real(self, launch: int) -> Values | None:
        """A GPU's threads print in any order."""
        if (run := self.on_gpu.get(launch)) is None:
            return None
        left_out = printed(run.values | self.plain_run(self.first, launch).values) if self._device_printed else {}
        return None if run.trap else {name: each for name, each in run.values.items() if name not in left_out}

    # Facts for the checks

    def omissions(self) -> Sequence[Omission]:
        steps = [Omission("steps", said) for said in (*self.generated.gaps, *self.runner.partly_blind())]
        return [*self._omissions, *steps, *self._cut_off()]

    def _cut_off(self) -> list[Omission]:
        """With one set of arguments, a made-up result may send the run past nearly everything."""
        if self._search or not self.runner.makes_up_values or len(self.first.ops) > search.MOST_OBSERVED:
            return []
        reach = Reach(self.first)
        for launch in self.info.launches:
            variation = Variation(most_work=self._most_work(launch))
            reach.add(self.runner.run(self.first, self.sets[launch - 1], variation, observes=True))
        return [] if reach.is_most else [Omission("inputs", _CUT_OFF)]

    def outline(self, step: Step, launch: int) -> Outline:
        return (
            self.generated.device(step).outline() if step.number > self.host.number else super().outline(step, launch)
        )

    def is_returned(self, name: str) -> bool:
        return name in self.runner.results

    def remarks(self) -> Sequence[str]:
        return self.runner.remarks()

    def blind_spot(self) -> str | None:
        if self._search and not self._search.reaches_most():
            return f"no made-up arguments that it takes reach most of its code, and {self._why_left_out}. Give --args"
        executed = [self.steps[number] for number in self.info.steps]
        return self.runner.blind_spot(self.plain_run(self.first, 1)) or self.runner.blind_to(executed)

    def searched(self) -> Iterator[int]:
        last = self.steps[min(self.info.steps[-1], self.host.number)]
        for inputs in self._search.suspects(last) if self._search and not self.is_invalid(last) else ():
            yield self._try(inputs, on_generated=False)

    def _try(self, inputs: Inputs, *, on_generated: bool) -> int:
        """Make this the one set after the usual ones."""
        launch = len(self.info.launches) + 1
        self.sets[launch - 1 :] = [inputs]
        self._plain = {key: run for key, run in self._plain.items() if key[1] != launch}
        most_work = patience(max(self.plain_run(self.first, usual).work for usual in self.info.launches))
        self._plain[self.first.parts, launch] = self.runner.run(self.first, inputs, Variation(most_work=most_work))
        self.generated.replace(launch, Trial(inputs, self.plain_run(self.host, launch)) if on_generated else None)
        return launch

    def shrunk(self, launch: int, still_fails: Callable[[int], bool]) -> int:
        inputs, on_generated = self.sets[launch - 1], self.generated.covers(launch)

        def fails(simpler: Inputs) -> bool:
            with contextlib.suppress(CannotRun):
                tried = self._try(simpler, on_generated=on_generated)
                trial = Trial(simpler, self.plain_run(self.first, tried))
                return screening.is_fair(self.runner, self.first, trial) and still_fails(tried)
            return False

        can_shrink = self._search and self.plain_run(self.first, launch).work <= _MOST_WORK_TO_SHRINK
        simplest = shrinking.shrunk(self.runner.parameters, inputs, fails) if can_shrink else inputs
        if simplest is inputs and launch in self.info.launches:
            return launch
        self.info.launches = range(1, self._try(simplest, on_generated=on_generated) + 1)
        return self.info.launches[-1]

    def has_run_ptx(self, launch: int) -> bool:
        return self._standing_for(self.steps[self.info.steps[-1]], launch).language == "ptx"

    def made_up(self, launch: int) -> str | None:
        return arguments.described(self.runner.parameters, self.sets[launch - 1]) if self.is_made_up else None

    def explain(self, step: Step, launch: int, fault: Fault) -> Fault:
        if fault.kind != "undefined" or (run := self.plain_run(step, launch)).trap:
            return fault
        return self._poison_that_shows(step, run, partial(self._varied_run, step, launch)) or fault

    def _poison_that_shows(self, step: Step, run: Run, again: Callable[[Variation], Run]) -> Fault | None:
        """Many undefined values are harmless. Find the one that is not."""
        found = screening.culprit(run, again, list(run.undefined)[:_MOST_SUSPECTS])
        return None if found is None else faults.of_undefined(self.runner, step, run.undefined[found])

    def _computed_poison(self, run: Run) -> Fault | None:
        traps = (faults.trap_at(site) for site in run.undefined.values() if site.cause == "poison")
        return next((faults.of_trap(self.runner, self.first, trap) for trap in traps), None)

    def diverging(self, before: Step, after: Step, launch: int) -> protocol.Diverging:
        if after.language != before.language or self.is_invalid(after) or len(after.ops) > search.MOST_OBSERVED:
            return {}
        seen: list[protocol.Digests] = []
        for step in (before, after):
            try:
                variation = Variation(most_work=self._most_work(launch))
                digests = self.runner.run(step, self.sets[launch - 1], variation, observes=True).digests
            except CannotRun:
                return {}
            seen.append({op.id: digest for op, digest in zip(step.ops, digests, strict=False)})
        return protocol.diverging(*seen)

    def _rerun(self, edit: Edit, step: Step, launch: int) -> tuple[Run, Run] | None:
        """The first step and that one, for the edited program."""
        with contextlib.suppress(CannotRun):
            if step.language == "ptx" and (remade := self.generated.run_remade(edit, launch)):
                return self.plain_run(self.first, launch), remade
            if step.language == self.first.language and (steps := self.recompile(edit, step)):
                variation = Variation(most_work=self._most_work(launch))
                inputs = self.sets[launch - 1]
                first, last = (self.runner.run(each, inputs, variation) for each in steps)
                if not last.trap and not screening.is_defined(self.runner, steps[1], Trial(inputs, last)):
                    last.trap = Trap("undefined", "has an undefined value among its results")
                return first, last
        return None

    def _editor(self, step: Step | None) -> Editor:
        """PTX is made of LLVM IR, whatever the program's language."""
        return promises if step and step.language == "ptx" else self.runner

    def without_fast_math(self, step: Step | None, launch: int) -> Values | None:
        runs = step and self._rerun(self._editor(step).without_fast_math, step, launch)
        return runs[1].values if runs and not runs[1].trap else None

    def leave_to_differ(self, step: Step | None, launch: int) -> Leave | None:
        runner, editor, plain = self.runner, self._editor(step), self.plain_run(self.first, launch)
        if step and step.name in self.exact_passes:
            return None

        def is_right(runs: tuple[Run, Run] | None) -> bool:
            if runs and step and step.language == "ptx":  # its floats need not be the first step's to the last bit
                return not runs[1].trap and not are_identical(runs[1].values, self.plain_run(step, launch).values)
            if runs is None or not are_identical(runs[1].values, plain.values):
                return False
            return not runs[1].trap and not self._computed_poison(runs[1])

        if fault := self._computed_poison(plain):
            runs = step and self._rerun(editor.without_poison_flags, step, launch)
            if runs is None or is_right(runs) or self._computed_poison(runs[0]):
                return Leave(f", but the program as written {fault.message}", fault)
        if reason := runner.leave_to_differ(step, self.sets[launch - 1], plain):
            return Leave(reason)
        fast_math = Weakening(editor.without_fast_math, ", which the fast-math flags in the IR may allow")
        if step is None:
            if self.host.number not in self.info.steps:
                return Leave(", and the last steps before the PTX were not executed")
            return Leave(fast_math.reason) if runner.has_fast_math else None
        weakenings = [*editor.weakenings, fast_math] if runner.has_fast_math else editor.weakenings
        return next(
            (Leave(each.reason) for each in weakenings if is_right(self._rerun(each.apply, step, launch))), None
        )
