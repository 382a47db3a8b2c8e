"""Of the made-up sets of arguments, keep those on which the program as written is defined."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import TooLarge
from qdlab.execute import edges, inventing
from qdlab.languages.runner import Run, Runner
from qdlab.run.cpu.sites import Trap
from qdlab.run.cpu.variation import Variation
from qdlab.run.values import Inputs, are_identical
from qdlab.trace import Step

_FIRST_PATIENCE: Final = 100_000_000
_PATIENCE: Final = 20_000_000
_LEAST_PATIENCE: Final = 300_000
_ENOUGH_WORK: Final = 5_000_000
"""In loop iterations: for the first set; for any other, at most and at least; and for all that are kept."""
_ENOUGH_BYTES: Final = 256 << 20
_SOME_WORK: Final = 3
_MOST_RESCUES: Final = 120
_ENOUGH_RESCUED: Final = 4


class Trial(NamedTuple):
    inputs: Inputs
    run: Run


class Screened(NamedTuple):
    trials: list[Trial]
    """If the program fails on every set, the first of them."""
    left_out: Sequence[Trial] = ()
    doubtful: bool = False
    """Whether a failure may be down to the inputs."""
    extreme: int = 0
    """How many more were left out because floats overflow or underflow."""


def culprit(plain: Run, again: Callable[[Variation], Run], suspects: Iterable[int] = (-1,)) -> int | None:
    """The first of these sites whose undefined values change the results. -1 stands for all at once."""
    for suspect, poison in itertools.product(suspects, (1, 2)) if plain.undefined else ():
        run = again(Variation(poison=poison, focus=suspect, most_work=2 * plain.work + 1000))
        if run.trap or not are_identical(plain.values, run.values):
            return suspect
    return None


def is_defined(runner: Runner, step: Step, trial: Trial) -> bool:
    return not trial.run.trap and culprit(trial.run, partial(runner.run, step, trial.inputs)) is None


def _is_clean(run: Run) -> bool:
    """A pass may make something of a race or of poison that is harmless as it stands."""
    return not run.overlap and all(site.cause != "poison" for site in run.undefined.values())


def _computes_poison(run: Run) -> bool:
    return any(site.cause in ("poison", "tracked") for site in run.undefined.values())


def is_fair(runner: Runner, step: Step, trial: Trial) -> bool:
    """Whether passes must keep its results. Infinities that were passed in are no overflow."""
    if not _is_clean(trial.run) or not is_defined(runner, step, trial):
        return False
    is_finite = all(np.isfinite(each).all() for each in trial.inputs)
    return not any(_is_extreme(each if is_finite else each[np.isfinite(each)]) for each in trial.run.values.values())


def _is_idle(runner: Runner, trial: Trial) -> bool:
    """Whether it leaves its arguments as they were, and gives nothing else."""
    given = {each.name: values for each, values in zip(runner.parameters, trial.inputs, strict=True)}
    return are_identical(trial.run.values, {name: given[name] for name in given.keys() & trial.run.values})


def _race(run: Run) -> Trap | None:
    if run.trap:
        return run.trap if run.trap.cause == "race" else None
    return run.overlap


def screen(runner: Runner, step: Step) -> Screened:
    parameters, kept, failed = runner.parameters, list[Trial](), list[Trial]()

    def attempt(candidates: Iterable[Inputs], failed: list[Trial]) -> None:
        for inputs in candidates:
            patience = min(_PATIENCE, _patience(kept)) if failed or kept else _FIRST_PATIENCE
            trial = Trial(inputs, runner.run(step, inputs, Variation(most_work=min(patience, runner.most_work))))
            (kept if is_defined(runner, step, trial) else failed).append(trial)
            size = sum(each.nbytes for trial in (*kept, *failed) for each in trial.inputs)
            if _work(kept) > _ENOUGH_WORK or _work(failed) > 2 * _PATIENCE or size > _ENOUGH_BYTES:
                return

    attempt(inventing.usual(parameters), failed)
    with contextlib.suppress(TooLarge):
        if not failed and _work(kept) <= _ENOUGH_WORK:
            attempt(inventing.uneven(parameters), [])
        elif not kept and not any(run.trap and run.trap.cause in ("endless", "limit") for _, run in failed):
            attempt(inventing.unusual(parameters), [])
        if failed and all(not run.trap and not run.overlap and _computes_poison(run) for _, run in failed):
            attempt(inventing.at_the_edges(parameters), [])
    if failed and all(_is_idle(runner, trial) for trial in kept):
        kept = _rescued(runner, step, failed[0])
    racing = [trial for trial in (*failed, *kept) if _race(trial.run)]
    # A set can miss a race by chance, as when each thread adds 0.
    if 2 * len(racing) > len(kept) + len(failed) and not _depends_on_inputs([(i, _race(run)) for i, run in racing]):
        return Screened(racing, [trial for trial in failed if not _race(trial.run)])
    if clean := [trial for trial in kept if _is_clean(trial.run)]:
        tame = [trial for trial in clean if not any(map(_is_extreme, trial.run.values.values()))]
        unclean = [trial for trial in kept if not _is_clean(trial.run)]
        return Screened(tame or clean, [*failed, *unclean], extreme=len(clean) - len(tame or clean))
    if kept:
        overlaps = [(inputs, run.overlap) for inputs, run in kept if run.overlap]
        return Screened(kept, failed, doubtful=bool(overlaps) and _depends_on_inputs(overlaps))
    trap = failed[0].run.trap
    is_spared = trap and not runner.run(step, inventing.tiny(parameters), Variation(most_work=_PATIENCE)).trap
    has_guessed_sizes = any(each.guessed_length for each in parameters)
    is_guess = trap and trap.cause in ("memory", "precondition") and has_guessed_sizes
    if trap and "null pointer" in trap.text and not any(each.holds_pointers for each in parameters):
        is_guess = False
    causes = {each.cause for each in (trap, *failed[0].run.undefined.values()) if each}
    is_guess = is_guess or (step.language == "llvm" and "precondition" in causes)
    doubtful = is_spared or is_guess or _depends_on_inputs([(inputs, run.trap) for inputs, run in failed])
    return Screened(failed[:1], doubtful=bool(doubtful))


def _rescued(runner: Runner, step: Step, failed: Trial) -> list[Trial]:
    """Sets at the edges, for code that ends, or stays within its preconditions, only on a few values.

    LLVM IR states no shapes, so its usual sets are the poorest guesses.
    """
    size = sum(each.nbytes for each in failed.inputs)
    if step.language != "llvm" or _race(failed.run) or size > _ENOUGH_BYTES // _MOST_RESCUES:
        return []
    found: list[Trial] = []
    varied = edges.Edges(runner.parameters, [failed.inputs], edges.constants(step, step), huge=False)
    candidates = itertools.chain(inventing.usual(runner.parameters), itertools.islice(varied, 2 * varied.enough))
    for inputs in itertools.islice(candidates, _MOST_RESCUES):
        trial = Trial(inputs, runner.run(step, inputs, Variation(most_work=_LEAST_PATIENCE // 10)))
        if is_defined(runner, step, trial) and not (trial.run.work <= _SOME_WORK and _is_idle(runner, trial)):
            found.append(trial)
        if len(found) == _ENOUGH_RESCUED:
            break
    return found


def _patience(kept: Sequence[Trial]) -> int:
    """A huge number may be a loop's bound, and a run that goes on and on then checks nothing more."""
    return _LEAST_PATIENCE + 64 * max(trial.run.work for trial in kept) if kept else _PATIENCE


def _work(trials: Sequence[Trial]) -> int:
    return sum(trial.run.work for trial in trials)


def _is_extreme(values: NDArray[Any]) -> bool:
    """Where floats overflow or underflow, a harmless change of order gives quite other results."""
    if values.dtype.kind != "f":
        return False
    return bool((np.isinf(values) | ((values != 0) & (np.abs(values) < np.finfo(values.dtype).tiny))).any())


def _depends_on_inputs(failed: Sequence[tuple[Inputs, Trap | None]]) -> bool:
    """Whether inputs that nobody tried might have worked. An index that follows its size past the end says not."""
    by_shapes: dict[object, set[tuple[int, int]]] = {}
    for inputs, trap in failed:
        by_shapes.setdefault(tuple(each.shape for each in inputs), set()).add(trap.details if trap else (0, 0))
    if len({trap and (trap.cause, trap.row) for _, trap in failed}) > 1 or max(map(len, by_shapes.values())) > 1:
        return True
    indices, sizes = ({details[side] for (details,) in by_shapes.values()} for side in (0, 1))
    is_race = any(trap and trap.cause == "race" for _, trap in failed)
    return not is_race and (len(indices) > 1) != (len(sizes) > 1) and min(indices) >= 0
