"""Check `auto_diff` itself: a gradient kernel's results against dual numbers run through the kernel as written.

Forward mode is compared directly. For reverse mode, a direction `t` over the inputs gives tangents `T` of all memory,
and the adjoints must satisfy `before . T = after . t`. If they do not, `t` is halved down to one element.
"""

from collections.abc import Callable, Sequence
from typing import Any, Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.quadrants.execute.arena import Arena
from qdlab.compilers.quadrants.execute.faults import Faults
from qdlab.compilers.quadrants.execute.memory import Contents
from qdlab.compilers.quadrants.recording import Recording
from qdlab.errors import CannotRun, OutOfTime
from qdlab.execute.protocol import Derivation, Fault
from qdlab.languages.quadrants.lower.function import Mode
from qdlab.languages.quadrants.lower.runtime import Mark
from qdlab.run.cpu.variation import Variation
from qdlab.run.values import Values
from qdlab.trace import Step

_TOLERANCE: Final = 5e-4
_SMALLEST_WEIGHED: Final = 0.01
_UNITS: Final = 32
"""Of the adjoints' own precision, allowed on top of the tolerance."""

_Vector = NDArray[np.float64]


class _Run(NamedTuple):
    """Over all differentiable elements, in a row."""

    tangents: _Vector
    written: NDArray[np.bool_]
    kink: int
    overwrite: int


class Derivatives:
    def __init__(self, recording: Recording, typed: Sequence[int], first: int, execute: Callable[..., Arena]) -> None:
        steps = recording.kernel.steps
        self._recording, self._execute, self._differentiated = recording, execute, first
        self._primal = [steps[at] for at in typed if at < first and (at == typed[0] or steps[at].changes)]
        self._kind: Literal["forward", "reverse"] = (
            "forward" if recording.compiling.autodiff == "forward" else "reverse"
        )
        self._suffix = ".dual" if self._kind == "forward" else ".grad"

    def check(self, launch: int, inputs: Values, results: Values) -> Derivation:
        if self._recording.compiling.stops_gradients:
            return Derivation(gap="it uses `qd.stop_grad`, which the IR does not show")
        names = [name for name in inputs if name + self._suffix in inputs and self._is_differentiable(name)]
        if not names:
            return Derivation()
        try:
            with np.errstate(all="ignore"):
                return self._compare(launch, names, inputs, results)
        except OutOfTime:
            raise
        except CannotRun as reason:
            return Derivation(gap=str(reason))

    def _is_differentiable(self, name: str) -> bool:
        """An array can be passed with a gradient that its parameter does not have."""
        parameters = self._recording.compiling.parameters
        argument = next((f"argaddr[{at}]" for at, parameter in parameters.items() if parameter.name == name), None)
        texts = [op.form.text for op in self._primal[0].ops if argument and argument in op.form.text]
        return all("grad_ptr" in text for text in texts)

    def _run(self, step: Step, launch: int, names: Sequence[str], direction: _Vector) -> _Run:
        places: list[NDArray[Any]] = []

        def ready(arena: Arena) -> None:
            contents = Contents(
                self._recording.compiling, self._recording.records[launch].before, arena.live_segments()
            )
            addresses = contents.addresses(arena.shadowed_start)
            places.append(np.concatenate([addresses[name].reshape(-1) // 2 for name in names]))
            tangents, marks = arena.planes()
            marks[:] = 0
            tangents[places[0]], marks[places[0]] = direction, Mark.DIFFERENTIABLE

        arena = self._execute(step, launch, Variation(), Mode(dual=self._kind), ready=ready)
        if arena.stop:
            raise CannotRun(f"the kernel as written {Faults(self._recording, step).trapped(arena).message}")
        if arena["drew"]:
            raise CannotRun("it draws random numbers")
        step.executed = True
        tangents, marks = arena.planes()
        return _Run(tangents[places[0]], marks[places[0]] & Mark.WRITTEN > 0, arena["kink"], arena["overwrite"])

    def _compare(self, launch: int, names: Sequence[str], inputs: Values, results: Values) -> Derivation:
        first, keys = self._primal[0], [name + self._suffix for name in names]
        before, after = (
            np.concatenate([values[key].reshape(-1) for key in keys], dtype=float) for values in (inputs, results)
        )
        unit = _UNITS * max(float(np.finfo(inputs[key].dtype).eps) for key in keys)
        direction = before if self._kind == "forward" else np.zeros_like(before)
        plain = self._run(first, launch, names, direction)
        faults = Faults(self._recording, first)
        rule = None
        if plain.overwrite and self._kind == "reverse":
            said = "overwrites an element that it has already used, which the rules of reverse-mode autodiff forbid"
            rule = Fault("undefined", said + faults.at(plain.overwrite - 1), (plain.overwrite - 1,))
        finite = np.isfinite(after)
        floor = unit * float(np.abs(after[finite]).max(initial=0))
        if self._kind == "forward":
            wrong = np.flatnonzero(np.abs(plain.tangents - after) > _TOLERANCE * np.abs(plain.tangents) + floor)
        else:
            wrong = self._search(launch, names, before, after, np.flatnonzero(~plain.written & finite), unit)
            direction[wrong] = 1
        if not wrong.size:
            return Derivation(broken_rule=rule)

        def value_by(step: Step) -> tuple[float, _Run]:
            run = self._run(step, launch, names, direction)
            return float(
                run.tangents[wrong[0]] if self._kind == "forward" else _weighed(before, run.tangents).sum()
            ), run

        expected, run = value_by(first)
        if not np.isfinite(expected) or abs(expected - after[wrong[0]]) <= _TOLERANCE * abs(expected) + floor:
            return Derivation(broken_rule=rule)
        # A pass before `auto_diff` is to blame if the derivative is already another after it.
        guilty = self._differentiated
        for step in reversed(self._primal[1:]):
            if abs(value_by(step)[0] - expected) <= _TOLERANCE * abs(expected) + floor:
                break
            guilty = step.number
        ends = np.cumsum([results[key].size for key in keys])
        key = keys[at := int(np.count_nonzero(ends <= wrong[0]))]
        corrected = results[key].copy()
        corrected.flat[wrong[0] - (ends[at] - corrected.size)] = expected
        kink = f"has a kink{faults.at(run.kink - 1)}, where it has no one derivative" if run.kink else None
        return Derivation({key: corrected}, guilty, rule.message if rule else kink, rule)

    def _search(
        self,
        launch: int,
        names: Sequence[str],
        before: _Vector,
        after: _Vector,
        elements: NDArray[np.intp],
        unit: float,
    ) -> NDArray[np.intp]:
        """One of the elements whose adjoint is wrong, or none."""
        random = np.random.default_rng(0)
        # Each element weighs about the same, so that large adjoints do not hide a wrong small one.
        sizes = np.abs(after - before)
        sizes = np.maximum(sizes, _SMALLEST_WEIGHED * (sizes[elements].max(initial=0) or 1))
        weights = random.uniform(0.5, 1, before.size) * random.choice([-1, 1], before.size) / sizes

        def error(chosen: NDArray[np.intp]) -> float:
            """In units of what is allowed."""
            direction = np.zeros_like(before)
            direction[chosen] = weights[chosen]
            tangents = self._run(self._primal[0], launch, names, direction).tangents
            produced, gained = _weighed(before, tangents - direction), _weighed(after - before, direction)
            allowed = _TOLERANCE * (np.linalg.norm(produced) + np.linalg.norm(gained)) / 2
            allowed += unit * np.linalg.norm(_weighed(after, direction))
            return float(np.nan_to_num(abs(produced.sum() - gained.sum()) / allowed))

        if not elements.size or error(elements) <= 1:
            return elements[:0]
        while elements.size > 1:
            elements = max(np.array_split(elements, 2), key=error)
        return elements


def _weighed(adjoints: _Vector, tangents: _Vector) -> _Vector:
    return np.where((adjoints == 0) | (tangents == 0), 0.0, adjoints * tangents)
