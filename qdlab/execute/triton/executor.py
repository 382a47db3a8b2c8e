"""Choose how each step is run on each launch, and say why results may rightly differ.

Thread by thread and with every check, a launch takes many times as long as on tiles. So for a large one, the real run
on the virtual GPU stands for the PTX, once the first program alone has shown no fault. The other steps for threads are
then run only to find the one that went wrong.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Final, TypeVar

from qdlab.errors import CannotRun, OutOfTime, TooLarge
from qdlab.execute import faults
from qdlab.execute.generated import Generated
from qdlab.execute.module import ModuleExecutor
from qdlab.execute.protocol import Fault, Leave, Outcome, Written
from qdlab.execute.screening import Trial
from qdlab.execute.triton.mistakes import Mistakes
from qdlab.execute.triton.orders import OPEN_ORDER, Orders, moved
from qdlab.ir.model import Location
from qdlab.languages.mlir.triton import causes
from qdlab.languages.mlir.triton.launches import LaunchInputs
from qdlab.languages.mlir.triton.runner import LANGUAGES, SHARED, Runner, Scrutiny, ToGeneric, is_on_tiles
from qdlab.languages.runner import Run
from qdlab.run.cpu.variation import Variation
from qdlab.run.recorded import Recorded
from qdlab.run.values import Values
from qdlab.trace import Omission, Step

_SMALL: Final = 20_000_000
_LARGEST: Final = 300_000_000
"""In lanes computed: a launch that is always run on threads, and one that is if no virtual GPU has done that."""
_Found = TypeVar("_Found")
_ONE_PROGRAM: Final = (1, 1, 1)
_GUESSED_GRID: Final = (2, 1, 1)


def _attempt(run: Callable[[], _Found]) -> _Found | CannotRun:
    try:
        return run()
    except OutOfTime:
        raise
    except CannotRun as reason:
        return reason


class TritonExecutor(ModuleExecutor):
    runner: Runner

    def __init__(
        self,
        steps: Sequence[Step],
        launches: Sequence[Recorded],
        generic: ToGeneric,
        *,
        function: str,
        main: str,
        deadline: float,
    ) -> None:
        super().__init__(steps, Runner(steps, generic, function, main, deadline))
        self.host = [step for step in steps if step.language in LANGUAGES][-1]
        self.generated = Generated(self.runner, self.host, ())
        self.is_emulated = False
        """Whether the real run was on the virtual GPU."""
        self._launched = {each.number: LaunchInputs(each) for each in launches}
        self._last_on_tiles = self.runner.last_on_tiles
        later = steps[self._last_on_tiles.number + 1 : self.host.number + 1]
        self._on_threads = [step for step in later if step.changes]
        self._only_on_tiles: dict[int, str] = {}
        self._remarks: dict[str, None] = {}
        self._reorderings: dict[int, Scrutiny | None] = {}
        self._written: dict[int, Written] = {}

    def prepare_launches(self) -> None:
        info, first = self.info, next(iter(self._launched.values()))
        self.runner.bind_to(first)
        self.sets = [self._launched.get(number, first) for number in range(1, max(self._launched) + 1)]
        info.launches, info.has_real_run = list(self._launched), True
        try:
            self._choose_steps(checked=True)
        except CannotRun as reason:
            info.obstacle, info.launches, self.is_too_large = str(reason), (), isinstance(reason, TooLarge)
        if info.early_end and all(each.recorded.after is None for each in self._launched.values()):
            info.has_real_run = False  # what stopped the steps has stopped the virtual GPU too

    def prepare(self, given: object, *, checked: bool = True) -> None:
        """For a module that came with no launch. Its grid is made up, unless the runner has been given one."""
        runner = self.runner
        lacks_grid = runner.grid == _ONE_PROGRAM and "tt.get_program_id" in self.first.text
        runner.keeps_promises, runner.guesses_launch = given is None, given is None or lacks_grid
        if given is None and lacks_grid:
            runner.grid = _GUESSED_GRID
        super().prepare(given, checked=checked)

    def _executable(self, steps: Sequence[Step]) -> list[Step]:
        """No later step is needed to name a fault that stops the first."""
        trap = self.plain_run(self.first, 1).trap
        return list(steps) if trap and trap.cause != "limit" else super()._executable(steps)

    # Runs

    def values_of(self, launch: int, storages: Sequence[bytes]) -> Values:
        return self._launched[launch].results(storages)

    def real(self, launch: int) -> Values | None:
        after = self._launched[launch].recorded.after
        return None if after is None else self.values_of(launch, after)

    def add_written(self, launch: int, storages: Sequence[bytes], places: Mapping[int, Location]) -> None:
        """What the kernel's own Python left, and where it last stored to each storage."""
        views = self._launched[launch].views
        by_name = {name: places[view.storage] for name, view in views.items() if view.storage in places}
        self._written[launch] = Written(self.values_of(launch, storages), by_name)

    def as_written(self, launch: int) -> Written | None:
        if (written := self._written.get(launch)) is None:
            return None
        return Mistakes(self.runner, self._trial(launch)).beside(written)

    def _trial(self, launch: int) -> Trial:
        return Trial(self.sets[launch - 1], self.plain_run(self.first, launch))

    def _standing_for(self, step: Step, launch: int) -> Step:
        is_on_threads = bool(self._on_threads) and step.number >= self._on_threads[0].number
        return self._last_on_tiles if is_on_threads and self._why_only_on_tiles(launch) else step

    def _why_only_on_tiles(self, launch: int) -> str:
        """Empty if the steps for threads are compared too."""
        if self._on_threads and launch in self._launched and launch not in self._only_on_tiles:
            self._only_on_tiles[launch], first = "", self.plain_run(self.first, launch)
            if not self.is_emulated and first.work > _LARGEST:
                self._only_on_tiles[launch] = "a launch is too large for that"
            elif not first.trap and self._threads_take_another_order(launch):
                self._only_on_tiles[launch] = OPEN_ORDER
        return self._only_on_tiles.get(launch, "")

    def _threads_take_another_order(self, launch: int) -> bool:
        trial, last = self._trial(launch), _attempt(lambda: self.plain_run(self.host, launch))
        if isinstance(last, CannotRun) or not moved(trial.run.values, last.values):
            return False
        return Orders(self.runner, trial).explain(last.values)

    def plain_run(self, step: Step, launch: int) -> Run:
        step = self._standing_for(step, launch)
        can_stand = step.parts == self.host.parts and step.language == "ptx" and self.is_emulated
        real = self.real(launch) if can_stand and (step.parts, launch) not in self._plain else None
        if real is not None and (remark := self._why_unchecked(step, launch)):
            self._remarks[remark] = None
            self._plain[step.parts, launch] = Run(values=real)
        return super().plain_run(step, launch)

    def _varied_run(self, step: Step, launch: int, variation: Variation) -> Run:
        """An order that decides the results, as that of an atomic append does, must not pass for rounding noise."""
        is_probe = variation.jitter and variation.order and not variation.own_streams
        if not (is_probe and step is self.first and "tt.atomic" in step.text):
            return super()._varied_run(step, launch, variation)
        if launch not in self._reorderings:
            self._reorderings[launch] = Orders(self.runner, self._trial(launch)).as_rounding()
        if (scrutiny := self._reorderings[launch]) is None:
            return super()._varied_run(step, launch, replace(variation, order=0))
        variation = replace(variation, most_work=self._most_work(launch))
        return self.runner.run(step, self.sets[launch - 1], variation, scrutiny=scrutiny)

    def _why_unchecked(self, ptx: Step, launch: int) -> str:
        """A sentence, if the real run is to stand for the PTX."""
        recorded, work = self._launched[launch].recorded, self.plain_run(self.first, launch).work
        if work > _SMALL:
            # A kernel that asks for the grid's size would do other work in a smaller one.
            if "tt.get_num_programs" in self.first.text or work > _SMALL * math.prod(recorded.grid):
                return "A launch is large, so races in shared memory were not looked for."
            alone = LaunchInputs(replace(recorded, grid=_ONE_PROGRAM))
            run = _attempt(lambda: self.runner.run(ptx, alone, Variation(most_work=self._most_work(launch))))
            if isinstance(run, Run) and not (run.trap or run.overlap):
                return "A launch is large, so races in shared memory were looked for only in its first program."
        whole = super().plain_run
        run = _attempt(lambda: whole(ptx, launch))
        if isinstance(run, CannotRun):
            return f"Races in shared memory were not looked for: {run}."
        if run.trap and run.trap.cause == "limit":
            return f"Races in shared memory were not looked for: {faults.worded(self.runner, ptx, run.trap)}."
        return ""

    def run(self, step: Step, launch: int, variation: Variation) -> Outcome:
        outcome = super().run(step, launch, variation)
        if step is not self.first or not variation.is_plain or outcome.fault:
            return outcome
        if self._why_only_on_tiles(launch) == OPEN_ORDER:
            outcome = replace(outcome, unrepeatable=OPEN_ORDER)
        return Mistakes(self.runner, self._trial(launch)).with_customs(outcome)

    # Facts for the checks

    def explain(self, step: Step, launch: int, fault: Fault) -> Fault:
        fault = super().explain(step, launch, fault)
        if step is self.first:
            return Mistakes(self.runner, self._trial(launch)).explain(fault)
        barriers = next((each for each in self.steps if each.name.endswith("membar")), None)
        if barriers and fault.kind == "race" and SHARED in fault.message and step is self._on_threads[0]:
            return replace(fault, message=f"{fault.message}. Its barriers were placed earlier, by `{barriers.name}`")
        return fault

    def _race(self, step: Step, launch: int) -> Fault | None:
        if self._why_only_on_tiles(launch) or step.number not in self.info.steps:
            return None
        found = _attempt(lambda: Orders(self.runner, self._trial(launch)).race(step))
        return None if isinstance(found, CannotRun) else found

    def oddities(self, launch: int, outcome: Outcome) -> Sequence[Fault]:
        trial = self._trial(launch)
        mistakes = Mistakes(self.runner, trial)
        found = [mistakes.met(causes.LOOSE_PROMISE), mistakes.beyond_a_view()]
        may_meet_itself = Orders(self.runner, trial).may_meet_itself(self._last_on_tiles)
        if may_meet_itself or "tt.atomic" in self.first.text:
            found.append(mistakes.piles_up())
        if may_meet_itself and self._on_threads and trial.run.work <= _SMALL:
            found.append(self._race(self.host, launch))
        return [each for each in found if each]

    def omissions(self) -> Sequence[Omission]:
        reasons = dict.fromkeys(filter(None, self._only_on_tiles.values()))
        said = (f"The steps after `{self._last_on_tiles.name}` were not compared: {each}." for each in reasons)
        return [*super().omissions(), *(Omission("steps", each) for each in said)]

    def remarks(self) -> Sequence[str]:
        printed = ["What it prints was not compared."] if "tt.print" in self.first.text else []
        return [*self._remarks, *printed]

    def leave_to_differ(self, step: Step | None, launch: int) -> Leave | None:
        if step is None and self.is_emulated:
            return Leave(", though both runs are of the same PTX on qdlab's machine")
        if step is None and not self.has_run_ptx(launch):
            return Leave(", and the last steps were not executed")
        if step and step.name in self.exact_passes:
            return None
        trial, after = self._trial(launch), self.plain_run(step or self.host, launch)
        mistakes, orders = Mistakes(self.runner, trial), Orders(self.runner, trial)
        if promise := mistakes.met(causes.LOOSE_PROMISE):
            return Leave(f", but the program as written {promise.message}", promise)
        if "tt.ptr_to_int" in self.first.text:
            return Leave(", which may depend on addresses")
        if not after.trap and orders.explain(after.values):
            return Leave(f", but {OPEN_ORDER}")
        if step and is_on_tiles(step):
            return None
        if not (step and step.language == "mlir") and (division := mistakes.met(causes.DIVIDES_BY_ZERO)):
            return Leave(f", but the program as written {division.message}, which LLVM may take to be impossible")
        before = self.steps[step.number - 1] if step else self.host
        if step and (before.language, step.language) == ("mlir", "llvm") and not after.trap and "@__nv_" in before.text:
            return Leave(", which may be down to libdevice, whose own code is linked in there")
        race = self._race(self._on_threads[0], launch) if self._on_threads else None
        if race and not orders.is_wrong_in_lockstep(self._on_threads[0]):
            return Leave(f", but the kernel {race.message}. {race.advice.removesuffix('.')}")
        return None
