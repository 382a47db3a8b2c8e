"""Run a gradient kernel's steps before `auto_diff` on dual numbers."""

import ast
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.quadrants.contents import Contents
from qdlab.compilers.quadrants.execute.arena import Arena
from qdlab.compilers.quadrants.execute.faults import Faults
from qdlab.compilers.quadrants.recording import Recording
from qdlab.errors import CannotRun
from qdlab.ir.model import Location, Op, Role, memory_of
from qdlab.languages.quadrants.lower.function import Dual, Mode
from qdlab.languages.quadrants.lower.runtime import Mark
from qdlab.run.cpu.variation import Variation
from qdlab.run.values import Values
from qdlab.trace import Step

Vector = NDArray[np.float64]


class DualRun(NamedTuple):
    """Over all the elements that carry a tangent, in a row."""

    tangents: Vector
    written: NDArray[np.bool_]
    read: NDArray[np.bool_]
    kink: int
    overwrite: int


class Duals:
    def __init__(self, recording: Recording, execute: Callable[..., Arena]) -> None:
        self.recording: Final = recording
        self._execute = execute
        self.kind: Final[Dual] = "forward" if recording.compiling.autodiff == "forward" else "reverse"

    def run(
        self, step: Step, launch: int, names: Sequence[str], direction: Vector, restored: Values | None = None
    ) -> DualRun:
        """With `restored` memory, the kernel's stores take effect, as they did in its forward launch."""
        places: list[NDArray[Any]] = []

        def ready(arena: Arena) -> None:
            contents = Contents(self.recording.compiling, self.recording.records[launch].before, arena.live_segments())
            addresses = contents.addresses(arena.shadowed_start)
            places.append(np.concatenate([addresses[name].reshape(-1) // 2 for name in names]))
            tangents, marks = arena.planes()
            marks[:] = 0
            tangents[places[0]], marks[places[0]] = direction, Mark.DIFFERENTIABLE
            for name, values in (restored or {}).items():
                arena.put(addresses[name], values)

        arena = self._execute(step, launch, Variation(), Mode(dual="undone" if restored else self.kind), ready=ready)
        if arena.stop:
            raise CannotRun(f"the kernel as written {Faults(self.recording, step).trapped(arena).message}")
        if arena["drew"]:
            raise CannotRun("it draws random numbers")
        step.executed = True
        tangents, marks = arena.planes()
        written, read = (marks[places[0]] & mark > 0 for mark in (Mark.WRITTEN, Mark.READ))
        return DualRun(tangents[places[0]], written, read, arena["kink"], arena["overwrite"])


def accumulations(recording: Recording, step: Step) -> frozenset[int]:
    """From 1.6.0 on, `x += y` is a load and a store. To a gradient it is still no more than a sum."""
    by_id = {op.id: op for op in step.ops}
    accesses: defaultdict[tuple[Location, str | None], list[Op]] = defaultdict(list)
    for op in step.ops:
        if op.where and op.form.kind in ("global load", "global store"):
            accesses[op.where, memory_of(op, by_id)].append(op)
    pairs = {key[0]: ops for key, ops in accesses.items() if [op.form.role for op in ops] == [Role.READS, Role.WRITES]}
    sums = (where for where in pairs if recording.sources.updates_at(where) in ([ast.Add], [ast.Sub]))
    return frozenset(op.id for where in sums for op in pairs[where])


def in_a_row(values: Values, names: Sequence[str]) -> Vector:
    return np.concatenate([values[name].reshape(-1) for name in names], dtype=float)


def weighed(adjoints: Vector, tangents: Vector) -> Vector:
    return np.where((adjoints == 0) | (tangents == 0), 0.0, adjoints * tangents)
