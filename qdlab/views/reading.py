"""What the lines of a diff held at one point of a run, in words. `viewer/reading.js` and `values.js` are its twins.

A line is compared with its counterpart: the same operation on the other side, or else the one whose uses it took over
or gave up, or that the divergence pairs it with. Values that cannot be set side by side, such as a scalar and a vector,
are not said to differ. Nor are those of a line that went from one loop to another, unless both are at the same
indices.
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.ir import diff
from qdlab.ir.graphs import Body
from qdlab.ir.model import Op, Role, at_line
from qdlab.trace import Array, Kernel, Snapshot, Step, Turn, iteration_of, partings_of
from qdlab.views import phrases

BEFORE: Final = 0
AFTER: Final = 1
_MOST_LISTED: Final = 8
_NOT_RUN: Final = "not run"
_STORES: Final = "← "


class Said(NamedTuple):
    text: str = ""
    differs: bool = False
    is_idle: bool = False
    is_of_both: bool = False

    @property
    def words(self) -> str:
        """For where there may be no colour."""
        return f"{self.text} (differs)" if self.differs and not self.is_of_both else self.text


class Reading:
    def __init__(self, kernel: Kernel, before: Step | None, after: Step, snapshots: Sequence[Snapshot]) -> None:
        def taken_of(step: Step | None) -> Snapshot | None:
            """A step that changed nothing has the values of the one before."""
            alike = (each for each in snapshots if step and kernel.steps[each.step].parts == step.parts)
            return next(alike, None)

        self._kernel = kernel
        self._sides = taken_of(before), taken_of(after)
        self._held = [{held.op: held for held in side.held} if side else {} for side in self._sides]
        self._idle = [set(side.idle if side else ()) for side in self._sides]
        self._bodies = [Body(step.parts if step else ()) for step in (before, after)]
        heirs = diff.successors(diff.changes(before.parts, after.parts)) if before else {}
        pairs = (each.ops for each in partings_of(kernel.divergence))
        heirs |= {old: new for old, new in pairs if old is not None and new is not None}
        self._heirs = heirs, {new: old for old, new in heirs.items()}

    def __bool__(self) -> bool:
        return any(self._sides)

    def one_side(self, side: int, op: Op) -> Said:
        if op.id in self._idle[side]:
            return Said(_NOT_RUN, op.id in self._held[1 - side], is_idle=True)
        if (held := self._held[side].get(op.id)) is None:
            return Said()
        twin = op.id if op.id in self._bodies[1 - side].by_id else self._heirs[side].get(op.id)
        theirs = None if twin is None or self._is_out_of_step(side, op.id, twin) else self._held[1 - side].get(twin)
        # What takes another's place gives the same, from other operands.
        others = theirs.takes if theirs and twin == op.id else ()
        # What a store stores comes first, however many indices follow it.
        stored = 1 if op.form.role & Role.WRITES and (len(held.takes) == 1 or "store" in op.form.kind) else 0
        parts = {
            "{}": _compared(held.gives, theirs.gives if theirs else ()),
            _STORES + "{}": _compared(held.takes[:stored], theirs.takes[:stored] if theirs else ()),
            "({})": _compared(held.takes[stored:], others[stored:]),
        }
        text = " ".join(form.format(part.text) for form, part in parts.items() if part.text)
        return Said(text, op.id in self._idle[1 - side] or any(part.differs for part in parts.values()))

    def _is_out_of_step(self, side: int, identity: int, twin: int) -> bool:
        own, theirs = self._loops_around(side, identity), self._loops_around(1 - side, twin)
        first = iteration_of(turn for loop, turn in own.items() if loop not in theirs)
        second = iteration_of(turn for loop, turn in theirs.items() if loop not in own)
        return bool(first and second) and first != second

    def _loops_around(self, side: int, identity: int) -> dict[int, Turn]:
        around = {op.id for op in self._bodies[side].ancestry(identity)}
        snapshot = self._sides[side]
        return {turn.loop: turn for turn in snapshot.turns if turn.loop in around} if snapshot else {}

    def both_sides(self, op: Op) -> Said:
        """For a line that did not change."""
        before, after = (self.one_side(side, op) for side in (BEFORE, AFTER))
        if before.differs and not (before.text and after.text):
            return Said(f"ran only {'after' if before.is_idle else 'before'}", differs=True, is_of_both=True)
        if before.differs or after.differs:
            then = after.text.removeprefix(_STORES) if before.text.startswith(_STORES) else after.text
            return Said(f"{before.text} ⇒ {then}", differs=True, is_of_both=True)
        return after if self._sides[AFTER] else before

    def point(self, main: str) -> str:
        """The launch, and the turn of each loop that has a choice of them."""
        sides = [side for side in self._sides if side]
        alike: dict[tuple[str, int], list[Turn]] = {}
        for turn in (turn for side in sides for turn in side.turns):
            alike.setdefault((turn.kind, turn.loop), []).append(turn)
        notable = [both for both in alike.values() if both[0].count != both[-1].count or both[0].count > 1]
        turns = [f"{self._name(both[0], main)}: {_extent(both)}" for both in notable]
        return "; ".join([f"launch {sides[0].launch}", *turns])

    def faults(self) -> list[str]:
        before, after = (side.fault if side else "" for side in self._sides)
        if before == after or not all(self._sides):
            return [before or after] if before or after else []
        return [f"{name}: {fault}" for name, fault in (("Before", before), ("After", after)) if fault]

    def _name(self, turn: Turn, main: str) -> str:
        if turn.kind == "thread":
            return "thread"
        if -len(self._kernel.loops) <= turn.loop < 0:
            return f"graph loop on `{self._kernel.loops[-1 - turn.loop].condition}`"
        op = self._bodies[BEFORE].by_id.get(turn.loop) or self._bodies[AFTER].by_id.get(turn.loop)
        if op and op.form.kind == "tt.func" and turn.kind == "loop":
            return "program"
        return turn.kind + at_line(op and op.where, main)


def _extent(both: Sequence[Turn]) -> str:
    turn = next((each for each in reversed(both) if each.number < each.count), both[-1])
    index = ", ".join(map(str, turn.indices or (turn.number,)))
    if both[0].count != both[-1].count:
        return f"{index} ({phrases.counted(both[0].count, 'turn')} before, {both[-1].count:,} after)"
    if turn.number >= turn.count:
        return f"{index} (of only {phrases.counted(turn.count, 'turn')})"
    return f"{index} ({'' if turn.kind == 'thread' else 'turn '}{turn.number + 1:,} of {turn.count:,})"


def _compared(own: Sequence[Array], theirs: Sequence[Array]) -> Said:
    others = theirs if len(theirs) == len(own) else [None] * len(own)
    places = [_first_difference(array, other) for array, other in zip(own, others, strict=True)]
    text = ", ".join(_spelled(array, at) for array, at in zip(own, places, strict=True))
    return Said(text, any(at is not None for at in places))


def _first_difference(array: Array, other: Array | None) -> int | None:
    if other is None or (array.shape, array.every) != (other.shape, other.every) or array.blob.data == other.blob.data:
        return None
    own: NDArray[Any] = array.numpy().ravel()
    theirs: NDArray[Any] = other.numpy().ravel()
    is_equal = (own == theirs) & (np.signbit(own) == np.signbit(theirs))
    differing = np.flatnonzero(~(is_equal | (np.isnan(own) & np.isnan(theirs))))
    return int(differing[0]) if len(differing) else None


def _spelled(array: Array, differs_at: int | None) -> str:
    """Of many elements: the first that differs from the other side's, or else their range."""
    values: NDArray[Any] = array.numpy().ravel()
    if not array.shape:
        return str(values[0])
    if len(values) <= _MOST_LISTED and not array.every:
        return f"[{', '.join(map(str, values))}]"
    if differs_at is not None:
        index = np.multiply(np.unravel_index(differs_at, array.kept_shape), array.every or 1)
        return f"{values[differs_at]!s} {'near' if array.every else 'at'} [{', '.join(map(str, index))}]"
    about = "about " if array.every else ""
    if len(np.unique(values)) == 1:
        return f"[{about}all {values[0]!s}]"
    finite = values[np.isfinite(values)]
    if not len(finite):
        return "[none finite]"
    return f"[{about}{finite.min()!s} … {finite.max()!s}{', not all finite' if len(finite) < len(values) else ''}]"
