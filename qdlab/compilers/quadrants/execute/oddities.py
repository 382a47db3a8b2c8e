"""Find what a kernel does that is defined and still wrong, and that reaches its results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Final

import numpy as np

from qdlab.compilers.quadrants.execute.arena import Arena
from qdlab.compilers.quadrants.execute.faults import Faults
from qdlab.execute.protocol import Fault, Outcome
from qdlab.ir.model import Op
from qdlab.languages.quadrants import surprises
from qdlab.languages.quadrants.lower import probes
from qdlab.languages.quadrants.lower.probes import Surprise
from qdlab.run.values import Values, are_identical

_MOST_SUSPECTS: Final = 8
_NO_OPERATION: Final = 1 << 40
_NOUNS: Final = {"add": "sum", "sub": "difference", "mul": "product", "atomic": "atomic update"}

Probe = Callable[[int, Callable[[Arena], None], int], tuple[Arena, Values | None]]
"""Given a launch, what readies the arena and the plain run's work. There are no values if the run stops."""


def non_finite(values: Values) -> int:
    return sum(int(np.count_nonzero(~np.isfinite(each))) for each in values.values() if each.dtype.kind == "f")


class Oddities:
    def __init__(self, probe: Probe, faults: Faults, ops: Sequence[Op], literals: Mapping[int, Sequence[Op]]) -> None:
        self._probe, self._faults, self._literals = probe, faults, literals
        self._ops = {op.id: op for op in ops}
        self._told: set[Surprise] = set()
        """One warning of each kind is enough for a kernel."""

    def of(self, launch: int, outcome: Outcome, symptoms: Sequence[str]) -> Iterator[Fault]:
        for kind in Surprise:
            is_possible = kind.name in symptoms or (kind == Surprise.LITERAL and self._literals)
            if is_possible and kind not in self._told and (op := self._culprit(kind, launch, outcome)):
                self._told.add(kind)
                yield self._worded(kind, op)

    def _run(self, kind: Surprise, launch: int, work: int, focus: int) -> tuple[Arena, Values | None]:
        def ready(arena: Arena) -> None:
            arena.fill(probes.SURPRISE, kind)
            arena.fill(probes.FOCUS, focus)

        return self._probe(launch, ready, work)

    def _culprit(self, kind: Surprise, launch: int, outcome: Outcome) -> Op | None:
        """The first whose value reaches the results. Several may put a NaN into one element, so each is tried alone."""
        arena, _ = self._run(kind, launch, outcome.work, _NO_OPERATION)
        turns = {identity: turn for identity in self._ops if (turn := arena.slot(probes.TURN, identity))}
        suspects = sorted(turns, key=turns.__getitem__)[:_MOST_SUSPECTS]
        if kind == Surprise.NON_FINITE and suspects:
            least = non_finite(self._run(kind, launch, outcome.work, ~_NO_OPERATION)[1] or {})
            alone = (
                each for each in suspects if non_finite(self._run(kind, launch, outcome.work, ~each)[1] or {}) > least
            )
            return self._ops.get(next(alone, -1))
        for identity in suspects:
            values = self._run(kind, launch, outcome.work, identity)[1]
            if values is None or not are_identical(values, outcome.values):
                return self._ops[identity]
        return None

    def _worded(self, kind: Surprise, op: Op) -> Fault:
        at = self._faults.at(op.id)
        if kind == Surprise.OVERFLOW:
            said = f"overflows a signed {_NOUNS[op.form.kind]}{at}, and the wrapped value reaches the results"
            return Fault("defined", said, (op.id,))
        if kind == Surprise.NON_FINITE:
            said = (
                f"makes a NaN or an infinity of finite values in the `{op.form.kind}`{at}, and it reaches the results"
            )
            return Fault("defined", said, (op.id,))
        value, meant = surprises.readings(self._literals[op.id][0])
        said = f"widens the f32 literal {meant!r} into f64{at}, where it is {value!r}"
        return Fault(
            "defined", said, (op.id,), "Give `qd.init` `default_fp=qd.f64`, or write the literal in `qd.f64()`."
        )
