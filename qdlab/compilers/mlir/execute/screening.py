"""Of the made-up sets of arguments, keep those on which the program as written is defined."""

from collections.abc import Iterable, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.adapter import Variation
from qdlab.compilers.mlir.execute import inventing
from qdlab.compilers.mlir.execute.arguments import Inputs
from qdlab.compilers.mlir.execute.running import Run
from qdlab.compilers.mlir.execute.stepping import Stepper
from qdlab.trace import Step

_FIRST_PATIENCE: Final = 100_000_000
_PATIENCE: Final = 20_000_000
_ENOUGH_WORK: Final = 5_000_000
"""In loop iterations: for the first set, for any other, and for all that are kept."""


class Trial(NamedTuple):
    inputs: Inputs
    run: Run


class Screened(NamedTuple):
    trials: list[Trial]
    """If the program fails on every set, the first of them."""
    left_out: Sequence[Trial] = ()
    doubtful: bool = False
    """Whether that failure may be down to the inputs."""


def screen(stepper: Stepper, step: Step) -> Screened:
    types, kept = list(stepper.signature.parameters.values()), list[Trial]()

    def attempt(candidates: Iterable[Inputs]) -> list[Trial]:
        failed: list[Trial] = []
        for inputs in candidates:
            if _work(kept) > _ENOUGH_WORK or _work(failed) > 2 * _PATIENCE:
                break
            run = stepper.run(step, inputs, Variation(most_work=_PATIENCE if failed or kept else _FIRST_PATIENCE))
            is_defined = not run.stopped and stepper.culprit(step, inputs, run, [0]) is None
            (kept if is_defined else failed).append(Trial(inputs, run))
        return failed

    failed = attempt(inventing.usual(types))
    if not failed:
        attempt(inventing.uneven(types))
    elif not kept and not any(run.endless for _, run in failed):
        attempt(inventing.unusual(types))
    if kept:
        tame = [trial for trial in kept if not any(map(_is_extreme, trial.run.values.values()))]
        return Screened(tame or kept, failed)
    tiny = stepper.run(step, inventing.tiny(types), Variation(most_work=_PATIENCE))
    spared = failed[0].run.stopped is not None and tiny.stopped is None
    return Screened(failed[:1], doubtful=spared or _depends_on_inputs(failed))


def _work(trials: Sequence[Trial]) -> int:
    return sum(trial.run.work for trial in trials)


def _is_extreme(values: NDArray[Any]) -> bool:
    """Where floats overflow or underflow, a harmless change of order gives quite other results."""
    if values.dtype.kind != "f":
        return False
    return bool((np.isinf(values) | ((values != 0) & (np.abs(values) < np.finfo(values.dtype).tiny))).any())


def _depends_on_inputs(failed: Sequence[Trial]) -> bool:
    """Whether inputs that nobody tried might have worked. An index that follows its size past the end says not."""
    by_shapes: dict[object, set[tuple[int, int]]] = {}
    for inputs, run in failed:
        by_shapes.setdefault(tuple(each.shape for each in inputs), set()).add(run.details)
    if len({run.stopped for _, run in failed}) > 1 or any(len(details) > 1 for details in by_shapes.values()):
        return True
    indices, sizes = ({run.details[side] for _, run in failed} for side in (0, 1))
    return (len(indices) > 1) != (len(sizes) > 1) and min(indices) >= 0
