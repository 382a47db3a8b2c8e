"""Search for arguments on which a module's last step does not give its first step's results."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Final

from qdlab.errors import CannotRun
from qdlab.execute import edges, screening
from qdlab.execute.reach import Reach
from qdlab.execute.screening import Trial
from qdlab.languages.runner import Run, Runner
from qdlab.run.cpu.variation import Variation, patience
from qdlab.run.values import Inputs, are_identical
from qdlab.trace import Step

MOST_OBSERVED: Final = 5_000
_ALL_WORK: Final = 2_000_000
"""In loop iterations and elements of arrays."""
_WORK_OF_A_RUN: Final = 1_000
_LEAST_PATIENCE: Final = 3_000
_LONGEST: Final = 3.0
_SETS_FOR_NEW_CODE: Final = 50
_MOST_FOUND: Final = 24
_INDICES_MUST_FIT: Final = ("affine.", "gpu.")
"""These dialects take for granted that arithmetic on indices does not overflow."""


class Search:
    def __init__(self, runner: Runner, first: Step, kept: Sequence[Trial], left_out: Sequence[Trial]) -> None:
        self._runner, self._first, self._kept, self._left_out = runner, first, kept, left_out
        self._reach = Reach(first) if len(first.ops) <= MOST_OBSERVED else None
        self._is_surveyed = False

    def _observed(self, inputs: Inputs, most_work: int) -> Run:
        return self._runner.run(self._first, inputs, Variation(most_work=most_work), observes=True)

    def _survey(self) -> None:
        if self._reach and not self._is_surveyed:
            self._is_surveyed = True
            for inputs, run in self._kept:
                self._reach.add(self._observed(inputs, min(run.work, _ALL_WORK) + _LEAST_PATIENCE))

    def reaches_most(self) -> bool:
        """Whether the sets that were run do, or else no set was left out that might have."""
        if not (self._left_out and self._reach):
            return True
        self._survey()
        self._reach.expect(self._observed(self._left_out[0].inputs, _LEAST_PATIENCE))
        return self._reach.is_most

    def suspects(self, last: Step) -> Iterator[Inputs]:
        """It is bounded by counts, and only on a slow machine by time."""
        runner, reach = self._runner, self._reach if self._reach and self._reach.has_branches else None
        affordable = [each for each in self._kept if _cost(each) <= _ALL_WORK // 4]
        if not affordable or (self._first.parts == last.parts and not self._left_out):
            return
        if reach:
            self._survey()
        kinds = {op.form.kind for step in (self._first, last) for op in step.ops}
        huge = not any(kind.startswith(_INDICES_MUST_FIT) for kind in kinds)
        bases = [each.inputs for each in affordable]
        candidates = edges.Edges(runner.parameters, bases, edges.constants(self._first, last), huge=huge)
        most_work = _LEAST_PATIENCE + 2 * max(each.run.work for each in affordable)
        sets, work, found, deadline = candidates.enough, _ALL_WORK, 0, time.monotonic() + _LONGEST
        for inputs in candidates:
            if sets <= 0 or work <= 0 or found >= _MOST_FOUND or time.monotonic() > deadline:
                return
            with contextlib.suppress(CannotRun):
                sets -= 1
                run = runner.run(self._first, inputs, Variation(most_work=most_work), observes=reach is not None)
                work -= _cost(trial := Trial(inputs, run))
                if not screening.is_fair(runner, self._first, trial):
                    continue
                if reach and reach.add(run):
                    sets += _SETS_FOR_NEW_CODE + candidates.follow(inputs)
                after = runner.run(last, inputs, Variation(most_work=patience(run.work)))
                work -= after.work
                is_same = not after.trap and are_identical(run.values, after.values)
                if not is_same or after.overlap or not screening.is_defined(runner, last, Trial(inputs, after)):
                    found += 1
                    yield inputs


def _cost(trial: Trial) -> int:
    return _WORK_OF_A_RUN + trial.run.work + sum(each.size for each in trial.inputs)
