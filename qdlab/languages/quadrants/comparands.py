"""The value that an `atomic cas` compares with. The printer leaves it out, so it is followed through the steps.

As the front end is lowered, it is the statement just before. A pass that replaces it leaves the replacement with no
printed user, or else makes it a statement that was there already.
"""

import itertools
import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from qdlab.ir import diff
from qdlab.ir.model import NOWHERE, Op, Role
from qdlab.languages.quadrants.reader import parts_of
from qdlab.trace import Step

_CAS: Final = "atomic cas("
_LOADS: Final = ("local load", "global load")
_STORES: Final = ("local store", "global store")
_FIRST_GHOST: Final = 1 << 23
_NOT_PURE: Final = ("alloca", "call", "internal call", "rand", "loop")
_LOOP_VARIABLE: Final = re.compile(r"atomic_cas\(.*expected=(?:<\S*?>)?(@\w+)\)")


class _Value(NamedTuple):
    op: Op
    operands: "tuple[_Value, ...] | None" = None
    """If the statement is gone, what it is computed from again."""


class _Scene:
    def __init__(self, step: Step) -> None:
        self.step, self.ops = step, list(step.ops)
        self.by_id = {op.id: op for op in self.ops}
        self.used = {operand for op in self.ops for operand in op.operands}
        self.swaps = [op for op in self.ops if _CAS in op.form.text]

    def before(self, op: Op) -> list[Op]:
        """The statements that it can use, the nearest first."""
        blocks, inner = set[int](), op
        while True:
            blocks.add(inner.parent)
            if inner.parent not in self.by_id:
                break
            inner = self.by_id[inner.parent]
        return [each for each in reversed(self.ops[: self.ops.index(op)]) if each.parent in blocks]

    def is_unused(self, op: Op) -> bool:
        is_value = not op.form.role & ~(Role.CONSTANT | Role.READS) and op.form.kind not in _NOT_PURE[:3]
        return is_value and op.id not in self.used

    def are_alike(self, first: int, second: int) -> bool:
        a, b = self.by_id[first], self.by_id[second]
        if a is b or a.form.text != b.form.text or a.form.kind in _NOT_PURE or a.form.role & Role.READS:
            return a is b
        return all(map(self.are_alike, a.operands, b.operands))


class _Change:
    """From one step to the next, for one `atomic cas`."""

    def __init__(self, old: _Scene, new: _Scene, swap: Op, successors: dict[int, int]) -> None:
        self._old, self._new, self._successors = old, new, successors
        self._usable = {op.id: op for op in new.before(swap)}

    def followed(self, value: _Value, *, is_whole: bool = True) -> _Value | None:
        op, operands = value
        if operands is None:
            now = self._usable.get(op.id)
            if now and parts_of(now.form)[1] == parts_of(op.form)[1]:
                return _Value(now)
            if found := self._usable.get(self._successors.get(op.id, NOWHERE)) or (is_whole and self._new_and_unused()):
                return _Value(found)
            if op.form.kind in _LOADS:
                return self._loaded(op)
            if op.form.kind in _NOT_PURE or op.form.role & ~Role.CONSTANT:
                return None
            operands = tuple(_Value(self._old.by_id[each]) for each in op.operands)
        found = [self.followed(each, is_whole=False) for each in operands]
        return _Value(op, tuple(filter(None, found))) if all(found) else None

    def _new_and_unused(self) -> Op | None:
        """Between this `atomic cas` and the one before, or else the only one."""
        fresh = [op for op in self._usable.values() if self._new.is_unused(op) and op.id not in self._old.by_id]
        others = len(self._new.swaps) > 1
        near = itertools.takewhile(lambda op: _CAS not in op.form.text, self._usable.values())
        fresh = [op for op in near if op in fresh] if others else fresh
        return fresh[0] if len(fresh) == 1 else None

    def _loaded(self, load: Op) -> _Value | None:
        """A load is replaced by what was last stored there, or last loaded from there."""
        for op in self._old.before(load):
            if op.form.kind in _LOADS + _STORES and self._old.are_alike(op.operands[0], load.operands[0]):
                return self.followed(
                    _Value(self._old.by_id[op.operands[1]] if op.form.kind in _STORES else op), is_whole=False
                )
        return None


def _as_lowered(front: Step, scene: _Scene) -> dict[int, _Value]:
    """A loop's variable is the one value that is passed with no statement of its own."""
    found: dict[int, _Value] = {}
    lines = front.lines
    written = [at for at, line in enumerate(lines) if "atomic_cas(" in line]
    for swap, at in zip(scene.swaps, written, strict=True) if len(written) == len(scene.swaps) else ():
        usable, variable = scene.before(swap), _LOOP_VARIABLE.search(lines[at])
        if scene.is_unused(usable[0]) and usable[0].form.kind != "loop":
            found[swap.id] = _Value(usable[0])
        for loop, line in zip(front.ops[:at], lines, strict=False) if variable and swap.id not in found else ():
            names = re.findall(r"@\w+", line.partition(" in ")[0]) if loop.form.kind == "for" else []
            wanted = f" index {names.index(variable[1])}" if variable and variable[1] in names else None
            indices = [op for op in usable if op.form.kind == "loop" and wanted and op.form.text.endswith(wanted)]
            indices = [op for op in indices if scene.by_id[op.operands[0]].where == loop.where]
            found |= {swap.id: _Value(indices[0])} if len(indices) == 1 else {}
    return found


class Comparands:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._fronts = [step for step in steps if step.language == "quadrants-frontend"]
        self._steps = [step for step in steps if step.language == "quadrants"]
        self._found: dict[int, dict[int, _Value]] = {}
        """By the step, and by the statement."""
        self._latest: tuple[_Scene, dict[int, _Value]] | None = None

    def restored(self, step: Step) -> Sequence[Op]:
        """Its statements, with that value as a third operand wherever it is known."""
        ops = step.ops
        if not any(op.form.kind == "atomic" and _CAS in op.form.text for op in ops):
            return ops
        for each in self._steps[len(self._found) :]:
            if step.number not in self._found:
                self._found[each.number] = self._advance(each)
        restored, ghosts = list[Op](), itertools.count(_FIRST_GHOST)

        def identity(value: _Value, user: Op) -> int:
            if value.operands is None:
                return value.op.id
            operands = tuple(identity(each, user) for each in value.operands)
            restored.append(value.op._replace(id=next(ghosts), operands=operands, parent=user.parent))
            return restored[-1].id

        for op in ops:
            value = self._found[step.number].get(op.id)
            restored.append(op._replace(operands=(*op.operands, identity(value, op))) if value else op)
        return restored

    def _advance(self, step: Step) -> dict[int, _Value]:
        if self._latest is None:
            scene = _Scene(step)
            self._latest = scene, _as_lowered(self._fronts[-1], scene) if self._fronts else {}
        elif step.changes:
            (old, values), new = self._latest, _Scene(step)
            successors = diff.successors(diff.changes(old.step.parts, step.parts))
            changes = {swap.id: _Change(old, new, swap, successors) for swap in new.swaps if swap.id in values}
            followed = {at: change.followed(values[at]) for at, change in changes.items()}
            self._latest = new, {at: value for at, value in followed.items() if value}
        return self._latest[1]
