"""The phrases that verdicts are made of."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from qdlab.checks.compare import Difference
from qdlab.checks.static import Misuse, StaleLoad
from qdlab.errors import OutOfTime
from qdlab.execute.protocol import Fault
from qdlab.ir.model import at_line
from qdlab.trace import Array, Kernel, Mismatch, Parting, Step

_LARGEST_KEPT: Final = 4 << 20


def sentences(*said: str) -> str:
    """Those that are not empty."""
    return " ".join(filter(None, said))


def undecided(reason: object) -> str:
    return f"qdlab cannot judge it: {reason}."


def out_of_time(count: int, inputs: str) -> str:
    return f"{OutOfTime()} after {count:,} of its {inputs}, which agree"


def culprit(step: Step) -> str:
    return f"`{step.name}` ({step.place})"


def mismatch(difference: Difference, launch: int) -> Mismatch:
    expected, actual, index = difference.expected, difference.actual, difference.index
    texts = (
        [str(each[index]) for each in (expected, actual)]
        if difference.is_elementwise
        else [f"{each.size} values" for each in (expected, actual)]
    )
    arrays = [
        Array.of(each) if difference.is_elementwise and each.nbytes <= _LARGEST_KEPT else None
        for each in (expected, actual)
    ]
    return Mismatch(
        launch, str(difference.name), index, texts[0], texts[1], int(np.count_nonzero(difference.mask)), *arrays
    )


def contrast(found: Mismatch, first: str, second: str, *, numbered: bool = True) -> str:
    """As in `out[3]: 1 before, 0 after`."""
    element = found.name + found.subscript
    if element.startswith(("the ", "argument ", "part ")):  # it is a phrase, and no name of the user's
        element = element[0].upper() + element[1:]
    launch = f" in launch {found.launch}" if found.launch > 1 and numbered else ""
    return f"{element}{launch}: {found.expected} {first}, {found.actual} {second}."


def _when(parting: Parting, steps: Sequence[Step]) -> str:
    """As in ` in iteration (1, 0)`, or nothing outside all loops."""
    indices = ", ".join(map(str, parting.iteration))
    noun = "iteration"
    for snapshot in parting.snapshots[:1]:
        kinds = {op.id: op.form.kind for op in steps[snapshot.step].ops}
        for turn in (each for each in snapshot.turns if each.indices == parting.iteration):
            noun = "thread" if turn.kind == "thread" else "program" if kinds.get(turn.loop) == "tt.func" else noun
    if len(parting.iteration) > 1:
        return f" in {noun} ({indices})"
    return f" in {noun} {indices}" if indices else ""


def failing(kernel: Kernel, fault: Fault) -> str:
    """A race, and a fault of a thread, say when they happen themselves."""
    when = _when(kernel.divergence.effect, kernel.steps) if kernel.divergence else ""
    is_said = fault.kind == "race" or any(each in fault.message for each in (" of block ", " of program ", "(program "))
    return f"That first happens{when}." if when and not is_said else ""


def parting(kernel: Kernel, before: Step, main: str) -> str:
    """One sentence on the kernel's divergence."""
    if (found := kernel.divergence) is None:
        return ""
    effect, cause = found.effect, found.cause
    subject = f"the {found.kind}{at_line(effect.where, main)}"
    verb = {"store": "writes", "print": "shows"}.get(found.kind, "gives")
    said = f"{subject} {verb} {effect.before} before and {effect.after} after"
    if None in effect.ops and len(effect.snapshots) == 2:
        value, side = (effect.before, "before") if effect.ops[1] is None else (effect.after, "after")
        said = f"{subject} {verb} {value}{f' to {found.element}' if found.element else ''} only {side}"
    if cause:
        op = next(op for op in before.ops if op.id == cause.ops[0])
        when = _when(cause, kernel.steps) if cause.iteration != effect.iteration[: len(cause.iteration)] else ""
        said += f", since the `{op.form.kind}`{at_line(cause.where, main)} has {cause.before} before"
        said += f" and {cause.after} after{when}"
    return f"The values part{_when(effect, kernel.steps)}{',' if effect.iteration else ''} where {said}."


def oddity(found: Fault) -> str:
    return sentences(f"The kernel {found.message}.", found.advice)


def misuse(found: Misuse, main: str) -> str:
    user = f"the `{found.op.form.kind}`{at_line(found.op.where, main)}"
    return f"{culprit(found.step)} leaves {user} using a value before its definition or outside its block."


def stale(kernel: Kernel, found: StaleLoad, main: str) -> str:
    name = f"`{kernel.aliases.get(found.memory, found.memory)}`"
    load = f"the load of {name}{at_line(found.load.where, main)}"
    if found.outside.id == found.load.id:
        return f"moved {load} out of the graph loop that writes {name}"
    return (
        f"replaced {load} with the one{at_line(found.outside.where, main)}, outside the graph loop that writes {name}"
    )


def omissions(kernels: Sequence[Kernel]) -> list[str]:
    said: dict[str, list[str]] = {}
    for kernel in kernels:
        if rest := " ".join(each.message for each in kernel.omissions):
            said.setdefault(rest, []).append(f"`{kernel.label}`")
    sentences = [
        rest if len(names) == len(kernels) else f"In {', '.join(names[:3])}{', …' if len(names) > 3 else ''}: {rest}"
        for rest, names in said.items()
    ]
    return sentences if len(sentences) <= 2 else [*sentences[:2], "Other kernels were checked in part too."]
