"""Check a launch while its program still runs, so that most launches need not be kept for the verdict.

Nothing is decided here, since the compiler cannot yet be asked for a second opinion.
"""

from contextlib import closing
from typing import Final

from qdlab.checks import frontend
from qdlab.checks.reference import Reference
from qdlab.errors import CannotRun, OutOfTime, own_bug
from qdlab.execute.protocol import Executor, Triaged
from qdlab.trace import Kernel, Step

_SUSPECT: Final = Triaged(is_suspect=True)


def triage(kernel: Kernel, executor: Executor, launch: int) -> Triaged:
    """Raises OutOfTime."""
    steps = executor.info.worth_running(kernel)
    if executor.info.obstacle or not steps:
        return _SUSPECT
    try:
        with closing(Reference(executor, steps[0], launch)) as reference:
            traits = _traits(executor, reference, steps[0], steps[-1])
    except OutOfTime:
        raise
    except CannotRun:
        return _SUSPECT
    except Exception as error:  # the verdict meets it again, and tells the user
        own_bug(error, "checking a launch")
        return _SUSPECT
    return _SUSPECT if traits is None else Triaged(False, frozenset(name for name, holds in traits.items() if holds))


def _traits(executor: Executor, reference: Reference, first: Step, last: Step) -> dict[str, object] | None:
    """None for a suspect."""
    outcome, launch, info = reference.outcome, reference.launch, executor.info
    if outcome.fault or (reference.poison_shows and not outcome.poison_is_customary):
        return None
    if reference.race_shows(first, outcome) or frontend.differences(executor, reference):
        return None
    final, real = reference.of_step(last), executor.real(launch)
    if final.is_wrong or real is None:
        return None
    traits: dict[str, object] = dict.fromkeys(executor.symptoms(launch, outcome), True)
    traits |= {"poison": reference.poison_shows, "imprecise": final.visible, "unrepeatable": outcome.unrepeatable}
    if not outcome.unrepeatable:
        found = reference.of_real(real)
        if found.wrong and not reference.order_matters():
            return None
        traits |= {"ordered": found.wrong, "sensitive": found.visible}
    if info.derive:
        derived = info.derive(launch, executor.inputs(launch), outcome.values)
        if reference.of_real(derived.expected).wrong:
            return None
        traits |= {"underived": derived.gap, "cut": derived.cuts, "rule": derived.broken_rule}
    return traits
