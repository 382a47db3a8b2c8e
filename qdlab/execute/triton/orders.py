"""The orders that Triton leaves open within a program. Tiles take one and threads another, and no pass is to blame.

Lanes are unordered in an atomic, a reduction and a reshape that may reorder. Two accesses to a tensor are unordered
where different threads make them.
"""

import contextlib
import re
from collections import Counter
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.execute import faults
from qdlab.execute.protocol import Fault
from qdlab.execute.screening import Trial
from qdlab.ir.model import Role
from qdlab.languages.mlir.triton.runner import SHARED, Runner, Scrutiny
from qdlab.languages.runner import Run
from qdlab.run.cpu.variation import Variation, patience
from qdlab.run.values import Values
from qdlab.trace import Step

OPEN_ORDER: Final = "the results depend on an order that Triton leaves open, of atomics, a reduction or a reshape"
_REORDERED: Final = 0.05
"""A share of an array's largest value. Rounding in another order moves no element by that much."""
_MARGIN: Final = 4
_ACCESS: Final = re.compile(r"tt\.(load|store|atomic_\w+)|ttg\.async_copy_global_to_local")
_ADVICE: Final = "Triton orders the threads of a program only at a `tl.debug_barrier()`."


def _distance(one: NDArray[Any], other: NDArray[Any]) -> float:
    """Of the elements that are farthest apart."""
    with np.errstate(all="ignore"):
        differs = (one != other) & ((one == one) | (other == other))
        gaps = np.abs(one[differs].astype(float) - other[differs].astype(float))
    return float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))


def _is_close(one: NDArray[Any], other: NDArray[Any]) -> bool:
    if one is other or one.dtype.kind != "f":
        return one is other or np.array_equal(one, other)
    return _distance(one, other) <= _REORDERED * float(np.abs(one[np.isfinite(one)]).max(initial=0))


def moved(a: Values, b: Values) -> set[str]:
    """The names of the arrays that differ by more than any rounding would make them."""
    return {name for name in a.keys() & b.keys() if not _is_close(a[name], b[name])}


class Orders:
    """For the first step's run of one launch."""

    def __init__(self, runner: Runner, trial: Trial) -> None:
        self._runner, self._inputs, self._first = runner, trial.inputs, trial.run
        self._most_work = patience(trial.run.work) + runner.spare_work

    def _run(self, step: Step, scrutiny: Scrutiny, order: int = 0, *, stale: bool = False) -> Run:
        variation = Variation(order=order, stale=stale, most_work=self._most_work)
        return self._runner.run(step, self._inputs, variation, scrutiny=scrutiny)

    def as_rounding(self) -> Scrutiny | None:
        """How far the first step may be reordered, with no more effect than rounding has. None if not at all."""
        for scrutiny in (Scrutiny(), Scrutiny(keeps_programs_in_order=True)):
            others = (self._run(self._runner.written, scrutiny, order).values for order in (1, 2))
            if not any(moved(self._first.values, other) for other in others):
                return scrutiny
        return None

    def explain(self, values: Values) -> bool:
        """Whether the first step's lanes, in another order, move each array that is far off here, and about as far."""
        first, reach = self._first.values, dict[str, float]()
        for order in (1, 2):
            other = self._run(self._runner.written, Scrutiny(keeps_programs_in_order=True), order).values
            for name in moved(first, other):
                reach[name] = max(reach.get(name, 0), _distance(first[name], other[name]))
        return bool(reach) and all(
            name in reach and _distance(first[name], values[name]) <= _MARGIN * reach[name]
            for name in moved(first, values)
        )

    def may_meet_itself(self, on_tiles: Step) -> bool:
        """False if each storage that the kernel writes is known to be used by one operation."""
        accesses = [op.form for op in on_tiles.ops if _ACCESS.fullmatch(op.form.kind)]
        views = self._runner.launched(self._inputs).views.values()
        if len({view.storage for view in views}) < len(views) or not all(form.memory for form in accesses):
            return len(accesses) > 1
        uses = Counter(form.memory for form in accesses)
        return any(form.role & Role.WRITES and uses[form.memory] > 1 for form in accesses)

    def race(self, on_threads: Step) -> Fault | None:
        """Between two accesses to a tensor, if it matters."""
        watching = Scrutiny(watches_tensors=True)
        run = self._run(on_threads, watching)
        race = run.trap if run.trap and run.trap.cause == "race" else run.overlap
        if not race or race.cause != "race" or SHARED in race.text or race.row == race.other:
            return None
        others = (self._run(on_threads, watching, 1, stale=stale) for stale in (False, True))
        if not run.trap and not any(other.trap or moved(run.values, other.values) for other in others):
            return None
        return Fault("defined", faults.worded(self._runner, on_threads, race), advice=_ADVICE)

    def is_wrong_in_lockstep(self, on_threads: Step) -> bool:
        """If so, no missing barrier is why."""
        with contextlib.closing(self._runner.in_lockstep()) as runner:
            run = runner.run(on_threads, self._inputs, Variation())
        if run.trap:
            return run.trap.cause == "memory"
        return bool(moved(self._first.values, run.values))
