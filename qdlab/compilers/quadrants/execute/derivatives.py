"""Check `auto_diff` itself: a gradient kernel's results against dual numbers run through the kernel as written.

Forward mode is compared directly. For reverse mode, a direction `t` over the inputs gives tangents `T` of all memory,
and the adjoints must satisfy `before . T = after . t`. If they do not, `t` is halved down to one element.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Final

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.quadrants.execute.bench import Bench
from qdlab.compilers.quadrants.execute.cuts import Cuts
from qdlab.compilers.quadrants.execute.duals import DualRun, Duals, Vector, in_a_row, weighed
from qdlab.compilers.quadrants.execute.faults import Faults
from qdlab.errors import CannotRun, OutOfTime
from qdlab.execute.protocol import Derivation, Fault
from qdlab.ir.model import Role
from qdlab.run.values import Values
from qdlab.trace import Step

_TOLERANCE: Final = 5e-4
_SMALLEST_WEIGHED: Final = 0.01
_UNITS: Final = 32
"""Of the adjoints' own precision, allowed on top of the tolerance."""
_FORBIDDEN: Final = "which the rules of reverse-mode autodiff forbid"


class Derivatives:
    def __init__(self, duals: Duals, typed: Sequence[int], first: int, bench: Bench) -> None:
        self._duals, self._differentiated, self._recorded = duals, first, bench.recorded
        self._recording, self._kind = duals.recording, duals.kind
        steps = self._recording.kernel.steps
        self._primal = [steps[at] for at in typed if at < first and (at == typed[0] or steps[at].changes)]
        self._suffix = ".dual" if self._kind == "forward" else ".grad"
        self._is_dense = self._recording.compiling.is_dense
        self._cuts = None
        if self._kind == "reverse" and self._primal and self._is_dense:
            self._cuts = Cuts(duals, self._primal[0], self._inputs, bench.cuts)
            bench.cuts.append(self._cuts)

    def _inputs(self, launch: int) -> Values:
        return self._recorded.values_before(self._recording.compiling, self._recording.records[launch].before)

    def check(self, launch: int, inputs: Values, results: Values) -> Derivation:
        if self._recording.compiling.stops_gradients:
            return Derivation(gap="it uses `qd.stop_grad`, which the IR does not show")
        names = [name for name in inputs if name + self._suffix in inputs and self._is_differentiable(name)]
        if not names:
            return Derivation()
        try:
            with np.errstate(all="ignore"):
                found = self._compare(launch, names, inputs, results)
                found = found if found.expected else self._against_forward(launch, names, inputs, results, found)
                return replace(found, cuts=self._cuts.found(launch, inputs, names) if self._cuts else ())
        except OutOfTime:
            raise
        except CannotRun as reason:
            return Derivation(gap=str(reason))

    def _restored(self, launch: int, inputs: Values) -> Values | None:
        """What the forward launch saw, where the gradient kernel sees something else. None if that is not known."""
        record = self._recording.records[launch]
        if record.forward is None or record.forward[1].after is None or not self._is_dense:
            return None
        compiling, forward = record.forward
        if forward.before.scalars != record.before.scalars:
            return None

        def changed(values: Values) -> Values:
            shared = (name for name in values if name in inputs and not name.endswith(self._suffix))
            alike = (name for name in shared if values[name].shape == inputs[name].shape)
            return {name: values[name] for name in alike if values[name].tobytes() != inputs[name].tobytes()}

        # With no tape, a program may have put back the memory of some earlier launch.
        if not record.before.is_taped and changed(
            self._recorded.values_after(compiling, forward.before, record.forward[1].after)
        ):
            return None
        return changed(self._recorded.values_before(compiling, forward.before))

    def _against_forward(
        self, launch: int, names: Sequence[str], inputs: Values, results: Values, found: Derivation
    ) -> Derivation:
        """The gradient is right for the memory that it sees. It may not be for the memory that its launch had."""
        if (restored := self._restored(launch, inputs)) is None:
            return found
        faults = Faults(self._recording, self._primal[0])
        reads = {faults.storage(op): op for op in reversed(self._primal[0].ops) if op.form.role == Role.READS}
        restored = {name: each for name, each in restored.items() if f"`{name}`" in reads}
        if not restored or not (truth := self._compare(launch, names, inputs, results, restored)).expected:
            return replace(found, broken_rule=None)
        if truth.leave:
            return found
        alone = (
            name for name in restored if self._compare(launch, names, inputs, results, {name: restored[name]}).expected
        )
        name = f"`{next(alone, next(iter(restored)))}`"
        said = f"reads {name}{faults.at(reads[name].id)}, and that is overwritten before the gradient, {_FORBIDDEN}"
        own = {faults.storage(op) for op in self._primal[0].ops if op.form.role & Role.WRITES}
        rule = found.broken_rule if name in own else None
        return Derivation(truth.expected, broken_rule=rule or Fault("undefined", said, (reads[name].id,)))

    def _is_differentiable(self, name: str) -> bool:
        """An array can be passed with a gradient that its parameter does not have."""
        parameters = self._recording.compiling.parameters
        argument = next((f"argaddr[{at}]" for at, parameter in parameters.items() if parameter.name == name), None)
        texts = [op.form.text for op in self._primal[0].ops if argument and argument in op.form.text]
        return all("grad_ptr" in text for text in texts)

    def _compare(
        self, launch: int, names: Sequence[str], inputs: Values, results: Values, restored: Values | None = None
    ) -> Derivation:
        first, keys = self._primal[0], [name + self._suffix for name in names]
        before, after = in_a_row(inputs, keys), in_a_row(results, keys)

        def tangents_by(step: Step, direction: Vector) -> DualRun:
            return self._duals.run(step, launch, names, direction, restored)

        unit = _UNITS * max(float(np.finfo(inputs[key].dtype).eps) for key in keys)
        direction = before if self._kind == "forward" else np.zeros_like(before)
        plain = tangents_by(first, direction)
        faults = Faults(self._recording, first)
        rule = None
        if plain.overwrite and self._kind == "reverse":
            said = f"overwrites an element{faults.at(plain.overwrite - 1)} that it has already used, {_FORBIDDEN}"
            rule = Fault("undefined", said, (plain.overwrite - 1,))
        finite = np.isfinite(after)
        floor = unit * float(np.abs(after[finite]).max(initial=0))
        is_input = ~plain.written | (plain.read if restored and plain.overwrite else False)
        if self._kind == "forward":
            wrong = np.flatnonzero(np.abs(plain.tangents - after) > _TOLERANCE * np.abs(plain.tangents) + floor)
        else:
            wrong = _search(partial(tangents_by, first), before, after, np.flatnonzero(is_input & finite), unit)
            direction[wrong] = 1
        if not wrong.size:
            return Derivation(broken_rule=rule)

        def value_by(step: Step) -> tuple[float, DualRun]:
            run = tangents_by(step, direction)
            return float(
                run.tangents[wrong[0]] if self._kind == "forward" else weighed(before, run.tangents).sum()
            ), run

        expected, run = value_by(first)
        if not np.isfinite(expected) or abs(expected - after[wrong[0]]) <= _TOLERANCE * abs(expected) + floor:
            return Derivation(broken_rule=rule)
        # A pass before `auto_diff` is to blame if the derivative is already another after it.
        guilty = self._differentiated
        for step in () if restored else reversed(self._primal[1:]):
            if abs(value_by(step)[0] - expected) <= _TOLERANCE * abs(expected) + floor:
                break
            guilty = step.number
        ends = np.cumsum([results[key].size for key in keys])
        key = keys[at := int(np.count_nonzero(ends <= wrong[0]))]
        corrected = results[key].copy()
        corrected.flat[wrong[0] - (ends[at] - corrected.size)] = expected
        kink = f"has a kink{faults.at(run.kink - 1)}, where it has no one derivative" if run.kink else None
        return Derivation({key: corrected}, guilty, kink, rule)


def _search(
    run: Callable[[Vector], DualRun],
    before: Vector,
    after: Vector,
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
        tangents = run(direction).tangents
        produced, gained = weighed(before, tangents - direction), weighed(after - before, direction)
        allowed = _TOLERANCE * (np.linalg.norm(produced) + np.linalg.norm(gained)) / 2
        allowed += unit * np.linalg.norm(weighed(after, direction))
        return float(np.nan_to_num(abs(produced.sum() - gained.sum()) / allowed))

    if not elements.size or error(elements) <= 1:
        return elements[:0]
    while elements.size > 1:
        elements = max(np.array_split(elements, 2), key=error)
    return elements
