"""The executor of a Triton kernel: on the launches that a program made, or on made-up arguments.

Thread by thread and with every check, a launch takes some hundred times as long as on tiles. So for a large one, the real
run on the virtual GPU stands for the PTX, once the first program alone has shown no fault. The other steps for threads
are then run only to find the one that went wrong.
"""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import CannotRun, OutOfTime, TooLarge
from qdlab.execute import faults, screening
from qdlab.execute.generated import Generated
from qdlab.execute.module import ModuleExecutor
from qdlab.execute.protocol import Fault, Leave, Outcome
from qdlab.ir.model import Role
from qdlab.languages.mlir.triton import causes
from qdlab.languages.mlir.triton.launches import Launched
from qdlab.languages.mlir.triton.runner import LANGUAGES, SHARED, Generic, Runner, is_on_tiles
from qdlab.languages.runner import Run
from qdlab.run.cpu.sites import Site
from qdlab.run.cpu.variation import Variation
from qdlab.run.recorded import Recorded
from qdlab.run.values import Values
from qdlab.trace import Omission, Step

_SMALL: Final = 20_000_000
_LARGEST: Final = 300_000_000
"""In lanes computed: a launch that is always run on threads, and one that is if no virtual GPU has done that."""
_GUESSED_GRID: Final = (2, 1, 1)
_REORDERED: Final = 0.05
"""A share of an array's largest value. Rounding in another order moves no element by that much."""
_OPEN_ORDER: Final = "the results depend on an order that Triton leaves open, of atomics, a reduction or a reshape"
_ACCESS: Final = re.compile(r"tt\.(load|store|atomic_\w+)|ttg\.async_copy_global_to_local")
_ADVICE: Final = {
    r"out of bounds": "Check the access's `mask`, and its offsets.",
    r"no `other`": "Give the load an `other`, or leave those lanes out with `tl.where`.",
    r"overflows int32": "Convert the index with `.to(tl.int64)` first.",
    r"^(promises|assumes)": "The compiler relies on that, so correct it or take it out.",
}


def _is(site: Site, cause: str) -> bool:
    return site.text.startswith(cause.partition("{at}")[0])


def _moved(a: Values, b: Values) -> set[str]:
    """The names of the arrays that differ by more than any rounding would make them."""

    def is_close(one: NDArray[Any], other: NDArray[Any]) -> bool:
        if one is other or one.dtype.kind != "f":
            return one is other or np.array_equal(one, other)
        largest = float(np.abs(one[np.isfinite(one)]).max(initial=0))
        with np.errstate(all="ignore"):
            return np.allclose(one, other, rtol=0, atol=_REORDERED * largest, equal_nan=True)

    return {name for name in a.keys() & b.keys() if not is_close(a[name], b[name])}


class TritonExecutor(ModuleExecutor):
    runner: Runner

    def __init__(
        self,
        steps: Sequence[Step],
        launches: Sequence[Recorded],
        generic: Generic,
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
        self._launched = {each.number: Launched(each) for each in launches}
        self._last_on_tiles = next((step for step in reversed(steps) if step.changes and is_on_tiles(step)), steps[0])
        self._only_on_tiles: dict[int, str] = {}
        self._remarks: dict[str, None] = {}

    def prepare_launches(self) -> None:
        info, first = self.info, next(iter(self._launched.values()))
        self.runner.bind_to(first)
        self.sets = [self._launched.get(number, first) for number in range(1, max(self._launched) + 1)]
        info.launches, info.has_real_run = list(self._launched), True
        try:
            self._choose_steps(checked=True)
        except CannotRun as reason:
            info.obstacle, info.launches, self.is_too_large = str(reason), (), isinstance(reason, TooLarge)

    def prepare(self, given: object, *, checked: bool = True) -> None:
        """For a module that came with no launch. Its grid is made up, unless the runner has been given one."""
        runner = self.runner
        runner.keeps_promises = given is None
        runner.guesses_launch = given is None or (runner.grid == (1, 1, 1) and "tt.get_program_id" in self.first.text)
        if given is None and runner.grid == (1, 1, 1) and "tt.get_program_id" in self.first.text:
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

    def _work(self, launch: int) -> int:
        return self.plain_run(self.first, launch).work

    def _standing_for(self, step: Step, launch: int) -> Step:
        is_on_threads = step.number > self._last_on_tiles.number and not is_on_tiles(step)
        return self._last_on_tiles if is_on_threads and self._why_only_on_tiles(launch) else step

    def _why_only_on_tiles(self, launch: int) -> str:
        """Empty if the steps for threads are compared too."""
        if launch in self._launched and launch not in self._only_on_tiles:
            self._only_on_tiles[launch] = ""
            if not self.is_emulated and self._work(launch) > _LARGEST:
                self._only_on_tiles[launch] = "a launch is too large for that"
            elif not self.plain_run(self.first, launch).trap and self._takes_another_order(self.host, launch):
                self._only_on_tiles[launch] = _OPEN_ORDER
        return self._only_on_tiles.get(launch, "")

    def _takes_another_order(self, step: Step, launch: int) -> bool:
        """Whether its results differ, and only in arrays that the first step's lanes change too, in another order."""
        try:
            moved = _moved(self.plain_run(self.first, launch).values, self.plain_run(step, launch).values)
        except OutOfTime:
            raise
        except CannotRun:
            return False
        return bool(moved) and moved <= self._moved_by_order(launch)

    def _moved_by_order(self, launch: int) -> set[str]:
        plain, self.runner.keeps_programs_in_order = self.plain_run(self.first, launch), True
        try:
            others = [self._varied_run(self.first, launch, Variation(order=order)) for order in (1, 2)]
        finally:
            self.runner.keeps_programs_in_order = False
        return {name for other in others for name in _moved(plain.values, other.values)}

    def plain_run(self, step: Step, launch: int) -> Run:
        step = self._standing_for(step, launch)
        can_stand = step is self.host and step.language == "ptx" and self.is_emulated
        if not can_stand or (step.parts, launch) in self._plain or (real := self.real(launch)) is None:
            return super().plain_run(step, launch)
        with contextlib.suppress(_Unchecked):
            return self._checked_ptx(step, launch)
        self._plain[step.parts, launch] = Run(values=real)
        return self._plain[step.parts, launch]

    def _checked_ptx(self, step: Step, launch: int) -> Run:
        if self._work(launch) > _SMALL and (how_far := self._first_program_is_clean(step, launch)):
            self._remarks[f"A launch is large, so races in shared memory were {how_far}."] = None
            raise _Unchecked
        try:
            run = super().plain_run(step, launch)
            if run.trap and run.trap.cause == "limit":
                raise CannotRun(faults.worded(self.runner, step, run.trap))
        except OutOfTime:
            raise
        except CannotRun as reason:
            self._remarks[f"Races in shared memory were not looked for: {reason}."] = None
            raise _Unchecked from None
        return run

    def _first_program_is_clean(self, step: Step, launch: int) -> str | None:
        """Gives how far that is known. A kernel that asks for the grid's size would do other work in a smaller one."""
        recorded = self._launched[launch].recorded
        if "tt.get_num_programs" in self.first.text or self._work(launch) > _SMALL * math.prod(recorded.grid):
            return "not looked for"
        alone = Launched(replace(recorded, grid=(1, 1, 1)))
        try:
            run = self.runner.run(step, alone, Variation(most_work=self._most_work(launch)))
        except OutOfTime:
            raise
        except CannotRun:
            return "not looked for"
        return None if run.trap or run.overlap else "looked for only in its first program"

    def run(self, step: Step, launch: int, variation: Variation) -> Outcome:
        outcome = super().run(step, launch, variation)
        if step is not self.first or not variation.is_plain or outcome.fault:
            return outcome
        if self._why_only_on_tiles(launch) == _OPEN_ORDER:
            outcome = replace(outcome, unrepeatable=_OPEN_ORDER)
        run = self.plain_run(step, launch)
        strict = [number for number, site in run.undefined.items() if not site.text.startswith(causes.CUSTOMARY)]
        if len(strict) < len(run.undefined):
            if screening.culprit(run, partial(self._varied_run, step, launch), strict) is None:
                site = next(site for site in run.undefined.values() if site.text.startswith(causes.CUSTOMARY))
                outcome = replace(
                    outcome, poison=faults.of_undefined(self.runner, step, site), poison_is_customary=True
                )
        return outcome

    # Facts for the checks

    def _noted(self, launch: int, cause: str) -> Fault | None:
        """That the first step met this, whether or not it mattered."""
        sites = (site for site in self.plain_run(self.first, launch).undefined.values() if _is(site, cause))
        traps = (faults.trap_at(site._replace(text=site.text.removeprefix(causes.LOOSE_PROMISE))) for site in sites)
        return next((faults.of_trap(self.runner, self.first, trap) for trap in traps), None)

    def explain(self, step: Step, launch: int, fault: Fault) -> Fault:
        fault = super().explain(step, launch, fault)
        if step is not self.first:
            return fault
        trap = self.plain_run(step, launch).trap
        for cause in (causes.WRAPS, causes.NO_OTHER) if trap and trap.cause == "memory" else ():
            if (before := self._noted(launch, cause)) and self._is_why(launch, cause):
                message = f"{before.message}, and then {fault.message}"
                fault = replace(fault, message=message, ops=(*before.ops, *fault.ops))
        advice = [said for pattern, said in _ADVICE.items() if re.search(pattern, fault.message)]
        return replace(fault, advice=advice[-1]) if advice else fault

    def _is_why(self, launch: int, cause: str) -> bool:
        """Whether an undefined value of this kind reaches the pointer at which the first step stops."""
        run = self.plain_run(self.first, launch)
        numbers = (number for number, site in run.undefined.items() if _is(site, cause))
        others = (self._varied_run(self.first, launch, Variation(poison=1, focus=number)) for number in numbers)
        return any(other.trap != run.trap for other in others)

    def oddities(self, launch: int, outcome: Outcome) -> Sequence[Fault]:
        found = [self._noted(launch, causes.LOOSE_PROMISE), self._beyond_a_view(launch, outcome)]
        if self._work(launch) <= _SMALL and not is_on_tiles(self.host) and self._may_meet_itself(launch):
            with contextlib.suppress(CannotRun):
                found.append(self._race_in_a_program(self.host, launch))
        return [each for each in found if each]

    def _may_meet_itself(self, launch: int) -> bool:
        """False if each storage that the kernel writes is known to be used by one operation."""
        accesses = [op.form for op in self._last_on_tiles.ops if _ACCESS.fullmatch(op.form.kind)]
        views = self.runner.launched(self.sets[launch - 1]).views.values()
        if len({view.storage for view in views}) < len(views) or not all(form.memory for form in accesses):
            return len(accesses) > 1
        uses = Counter(form.memory for form in accesses)
        return any(form.role & Role.WRITES and uses[form.memory] > 1 for form in accesses)

    def _beyond_a_view(self, launch: int, outcome: Outcome) -> Fault | None:
        """A kernel may be meant to use a tensor's whole storage, but more often a mask is missing."""
        if (launched := self._launched.get(launch)) is None or not launched.outside:
            return None
        advice = "That is still inside its storage. If it is not meant, check the access's `mask`."
        trap = self.runner.run(self.first, launched.confined(), Variation()).trap
        if trap and trap.cause == "memory" and "out of bounds" in trap.text:
            text = trap.text.replace("out of bounds", "outside the tensor that it was given")
            return replace(faults.of_trap(self.runner, self.first, trap._replace(text=text)), advice=advice)
        before = launched.results(launched.recorded.before)
        for name in map(launched.name_of, launched.outside):
            if before[name].tobytes() != outcome.values[name].tobytes():
                return Fault("defined", f"writes `{name}` outside the tensors that it was given", advice=advice)
        return None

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
        if promise := self._noted(launch, causes.LOOSE_PROMISE):
            return Leave(f", but the program as written {promise.message}", promise)
        if "tt.ptr_to_int" in self.first.text:
            return Leave(", which may depend on addresses")
        after = self.plain_run(step or self.host, launch)
        if not after.trap and (by_order := self._moved_by_order(launch)):
            if _moved(self.plain_run(self.first, launch).values, after.values) <= by_order:
                return Leave(f", but {_OPEN_ORDER}")
        if step is not None and is_on_tiles(step):
            return None
        if (step is None or step.language != "mlir") and (division := self._noted(launch, causes.DIVIDES_BY_ZERO)):
            return Leave(f", but the program as written {division.message}, which LLVM may take to be impossible")
        links = next((each for each in self.steps if each.language == "llvm"), None)
        if step is not None and step is links and not after.trap and "@__nv_" in self.steps[step.number - 1].text:
            return Leave(", which may be down to libdevice, whose own code is linked in there")
        return self._unordered_threads(launch)

    def _unordered_threads(self, launch: int) -> Leave | None:
        """If the threads give the right results in lockstep, the lowering's addresses and values are right."""
        later = self.steps[self._last_on_tiles.number + 1 : self.host.number + 1]
        step = next((each for each in later if each.changes and not is_on_tiles(each)), None)
        if step is None or (race := self._race_in_a_program(step, launch)) is None:
            return None
        with contextlib.closing(self.runner.in_lockstep()) as runner:
            run = runner.run(step, self.sets[launch - 1], Variation())
        if not run.trap and _moved(self.plain_run(self.first, launch).values, run.values):
            return None
        return Leave(f", but the kernel {race.message}. {race.advice.removesuffix('.')}")

    def _race_in_a_program(self, step: Step, launch: int) -> Fault | None:
        """Two accesses of one program to a tensor may be made by different threads, with nothing to order them."""
        if self._standing_for(step, launch) is not step:
            return None
        self.runner.watches_tensors = True
        try:
            run = self._varied_run(step, launch, Variation())
            race = run.trap or run.overlap
            if not race or race.cause != "race" or SHARED in race.text or race.row == race.other:
                return None
            runs = (self._varied_run(step, launch, Variation(order=1, stale=stale)) for stale in (False, True))
            if not run.trap and not any(other.trap or _moved(run.values, other.values) for other in runs):
                return None
        finally:
            self.runner.watches_tensors = False
        advice = "Triton orders the threads of a program only at a `tl.debug_barrier()`."
        return Fault("defined", faults.worded(self.runner, step, race), advice=advice)


class _Unchecked(Exception):
    """The real run stands for the PTX."""
