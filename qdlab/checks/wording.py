"""The phrases that verdicts are made of."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from qdlab.checks.compare import Difference
from qdlab.checks.static import Misuse, StaleLoad
from qdlab.ir.model import at_line
from qdlab.trace import Array, Kernel, Mismatch, Step

_LARGEST_KEPT: Final = 4 << 20


def sentences(*said: str) -> str:
    """Those that are not empty."""
    return " ".join(filter(None, said))


def undecided(reason: object) -> str:
    return f"qdlab cannot judge it: {reason}."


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


def contrast(found: Mismatch, first: str, second: str) -> str:
    """As in `out[3]: 1 before, 0 after`."""
    element = found.name + found.subscript
    launch = f" in launch {found.launch}" if found.launch > 1 else ""
    return f"{element}{launch}: {found.expected} {first}, {found.actual} {second}."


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


def reservations(kernels: Sequence[Kernel]) -> list[str]:
    """What the kernels that agree have to add, after their first sentence."""
    said: dict[str, list[str]] = {}
    for kernel in kernels:
        if rest := " ".join(kernel.reservations):
            said.setdefault(rest, []).append(f"`{kernel.label}`")
    sentences = [
        rest if len(names) == len(kernels) else f"In {', '.join(names[:3])}{', …' if len(names) > 3 else ''}: {rest}"
        for rest, names in said.items()
    ]
    return sentences if len(sentences) <= 2 else [*sentences[:2], "Other kernels have such notes too."]
