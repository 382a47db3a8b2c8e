"""Find the step at which the results go wrong: by running all of them if that is cheap, and by bisection if not."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Final

from qdlab.checks import wording
from qdlab.checks.reference import Deviation, Reference
from qdlab.errors import CannotRun, OutOfTime
from qdlab.ir.model import Listing
from qdlab.trace import Step

CHEAP_LINES: Final = 40_000
_CHEAP_WORK: Final = 3_000_000
"""Every changed step is run if their lines, and their loop iterations, come to no more than these in all."""
_LLVM_WEIGHT: Final = 5
"""A step of LLVM IR is compiled whole, and then again to follow its poison."""


class Search:
    def __init__(
        self, steps: Sequence[Step], warn: Callable[[str, Step], None], *, sweeps: bool, edited: int | None = None
    ) -> None:
        """An `edited` step is the first suspect, and the only one that is asked about."""
        self._edited, sweeps = edited, sweeps and edited is None
        self._steps, self._warn, self._sweeps = steps, warn, sweeps

    def check(self, reference: Reference, step: Step) -> Deviation:
        """Run a step, and note the result on it."""
        try:
            found = reference.of_step(step)
        except OutOfTime:
            raise
        except CannotRun:
            step.check = "cannot-run"
            raise
        step.check = "undefined" if found.fault else "differs" if found.wrong else "same"
        return found

    def _try(self, reference: Reference, step: Step) -> Deviation | None:
        try:
            return self.check(reference, step)
        except OutOfTime:
            raise
        except CannotRun:
            return None

    def _costs(self) -> Iterator[int]:
        """In lines to compile. Only Quadrants compiles a part once for all the steps that share it."""
        language, seen = self._steps[0].language, set[Listing]()
        for step in self._steps:
            for part in step.parts:
                if language != "quadrants" or part not in seen:
                    yield len(part) * (_LLVM_WEIGHT if step.language == language == "llvm" else 1)
                seen.add(part)

    def sweep(self, reference: Reference, among: int = 1) -> bool:
        """Run every step, and warn of faults that a later pass undoes. False if that would cost too much.

        With no fault to find, it is `among` so many kernels that share twice the lines.
        """
        if not self._sweeps or any(lines > CHEAP_LINES * min(1, 2 / among) for lines in accumulate(self._costs())):
            return False
        if reference.outcome.work * len(self._steps) > _CHEAP_WORK:
            return False
        reference.expect(self._steps[1:])
        broke: Step | None = None
        for step in self._steps[1:]:
            found = self._try(reference, step)
            if found and found.is_wrong:
                broke = broke or step
            elif found and broke:
                fault = reference.of_step(broke).fault
                what = f"the kernel {fault.message}" if fault else "the results differ"
                self._warn(f"After {wording.culprit(broke)} {what}, until {wording.culprit(step)} undoes that.", broke)
                broke = None
        return True

    def _next_to_try(self, steps: list[Step]) -> int:
        """Between the first and the last. The edit and the step before it come first."""
        if self._edited is None or not steps[0].number < self._edited <= steps[-1].number:
            return len(steps) // 2
        return min(next(at for at, step in enumerate(steps) if step.number >= self._edited), len(steps) - 2)

    def locate(self, reference: Reference, is_bad: Callable[[Deviation], bool]) -> Step:
        """The step from which on all are bad. The first step is good and the last is bad."""
        steps = list(self._steps)
        if self.sweep(reference):
            steps = [step for step in steps if step.check != "cannot-run"]
            good = max(at for at, step in enumerate(steps) if not is_bad(reference.of_step(step)))
            steps = steps[good : good + 2]
        while len(steps) > 2:
            middle = self._next_to_try(steps)
            if (found := self._try(reference, steps[middle])) is None:
                del steps[middle]
            else:
                steps = steps[: middle + 1] if is_bad(found) else steps[middle:]
        if between := [step for step in self._steps if steps[0].number < step.number < steps[1].number]:
            span = f"{wording.culprit(between[0])} and {wording.culprit(steps[1])}"
            raise CannotRun(f"the results change between {span}, and the steps there cannot be executed")
        return steps[1]
