"""The user's indices of a loop that Quadrants has made flat: an `ndrange`, or one over an array or a dense field.

The first typed IR takes the flat index apart again in a fixed way. A loop stays flat where its extents are not known
before the launch starts.
"""

import contextlib
import math
import operator
from collections.abc import Callable
from typing import Final

from qdlab.compilers.quadrants.contents import field_of
from qdlab.compilers.quadrants.messages import Launching
from qdlab.compilers.quadrants.recording import Recording
from qdlab.ir.model import Op
from qdlab.languages.quadrants.layout import Trees
from qdlab.languages.quadrants.lower.storage import numbers_in
from qdlab.languages.quadrants.reader import parts_of
from qdlab.run.cpu.journal.request import Digit
from qdlab.trace import Step

_ARITHMETIC: Final[dict[str, Callable[..., int]]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "max": max,
    "min": min,
    "cast_value": int,
}


def _of_extents(extents: list[int]) -> list[Digit]:
    return [Digit(math.prod(extents[axis + 1 :]), extent, 0) for axis, extent in enumerate(extents)]


class Indices:
    def __init__(self, recording: Recording, typed: Step, launch: Launching) -> None:
        self._recording, self._launch = recording, launch
        self._ops = {op.id: op for op in typed.ops}
        self._bodies: dict[int, list[Op]] = {}
        for op in self._ops.values():
            self._bodies.setdefault(op.parent, []).append(op)

    def of(self, identity: int) -> list[Digit]:
        """Nothing if the loop's index is the user's, or theirs cannot be told."""
        with contextlib.suppress(LookupError, ValueError, ZeroDivisionError):
            loop = self._ops[identity]
            found = (
                self._of_field(loop)
                if loop.form.kind == "struct for"
                else self._of_array(loop) or self._of_ndrange(loop)
            )
            return found if all(each.unit > 0 for each in found) else []
        return []

    def _value(self, identity: int) -> int:
        op = self._ops[identity]
        text = parts_of(op.form)[1]
        match op.form.kind:
            case "const":
                return int(text.removeprefix("const "))
            case "argload":
                return int(self._launch.scalars[numbers_in(text)])
            case "external_tensor_shape_along_axis":
                axis, argument = numbers_in(text)
                return self._launch.arrays[argument, False].shape[axis]
            case kind:
                return _ARITHMETIC[kind](*map(self._value, op.operands))

    def _of_field(self, loop: Op) -> list[Digit]:
        trees = Trees(self._recording.compiling.nodes)
        node = trees.nodes[numbers_in(parts_of(loop.form)[1])[0]]
        digits = [digit for level in trees.path(node) for digit in trees.shape(level).items()]
        places = [each for each in trees.descendants(node) if each.kind == "place"]
        views = {(each.origin, field_of(self._recording.compiling, each.id).axes) for each in places}
        is_dense = all(level.kind in ("root", "dense") for level in trees.path(node))
        if len(dict(digits)) < len(digits) or len(views) != 1 or not is_dense:
            return []
        by_axis = dict(zip(dict(digits), _of_extents([count for _, count in digits]), strict=True))
        origin, stored = views.pop()
        found = [by_axis[axis]._replace(first=sum(origin[at : at + 1])) for at, axis in enumerate(sorted(by_axis))]
        return [found[stored.index(axis)] for axis in range(len(stored))] if stored else found

    def _of_array(self, loop: Op) -> list[Digit]:
        """Each index is a remainder that is marked as unique, the last first."""
        marked = [self._ops[op.operands[0]] for op in self._bodies[loop.id] if "Loop-unique" in op.form.text]
        return _of_extents([self._value(op.operands[1]) for op in reversed(marked) if op.form.kind == "mod"])

    def _of_ndrange(self, loop: Op) -> list[Digit]:
        """Each index is its beginning, added to a quotient of what is left of the flat one."""
        lines = self._recording.sources.texts[loop.where.file].split("\n") if loop.where else []
        if not loop.where or "ndrange" not in lines[loop.where.line - 1]:
            return []
        body = self._bodies[loop.id]
        flat = next((op.id for op in body if op.form.kind == "loop"), None)
        variable = next(
            (op.operands[0] for op in body if op.form.kind == "local store" and op.operands[1] == flat), None
        )
        rests = (
            {flat}
            if variable is None
            else {op.id for op in body if op.form.kind == "local load" and variable in op.operands}
        )
        found: list[Digit] = []
        for op in (each for each in body if each.form.kind == "add"):
            left = self._ops[op.operands[0]]
            is_last = left.id in rests
            if is_last or (left.form.kind == "floordiv" and left.operands[0] in rests):
                unit = 1 if is_last else self._value(left.operands[1])
                found.append(Digit(unit, found[-1].unit // unit if found else 0, self._value(op.operands[1])))
            if is_last:
                return found
        return []
