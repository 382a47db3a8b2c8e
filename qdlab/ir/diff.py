"""The difference between any two steps of a kernel, as look-ups by identity."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import compress, filterfalse
from operator import is_not, itemgetter
from typing import Final, Literal, NamedTuple

from qdlab.ir.model import Form, Listing, Op, Role, ops_of

Kind = Literal["removed", "added", "moved", "replaced"]
"""`replaced`: the operation stays, with another operand, type or attribute. `moved` wins if both hold."""

_UNPLACED: Final = Role.CONSTANT | Role.DECOR
_ID: Final = itemgetter(0)


class Change(NamedTuple):
    kind: Kind
    before: Op | None
    after: Op | None


class Row(NamedTuple):
    """One row of a drawn diff. A moved operation has two rows: where it was, and where it is."""

    kind: Kind | None
    before: int | None
    after: int | None
    """`before` and `after` are line numbers in the two steps, from 0."""


def changes(before: Sequence[Listing], after: Sequence[Listing]) -> list[Change]:
    """What differs. Empty exactly when the steps are equal apart from names and the places of constants."""
    old = ops_of(part for part in before if part not in after)
    new = ops_of(part for part in after if part not in before)
    old_by_id = dict(zip(map(_ID, old), old, strict=True))
    new_by_id = dict(zip(map(_ID, new), new, strict=True))
    reordered = _reordered(old, new, old_by_id, new_by_id)
    gone = map(old_by_id.__getitem__, filterfalse(new_by_id.__contains__, old_by_id))
    found = [Change("removed", op, None) for op in gone if not op.form.role & Role.DECOR]
    touched = map(is_not, map(old_by_id.get, new_by_id), new)
    for op in compress(new, map(bool.__or__, touched, map(reordered.__contains__, new_by_id))):
        was = old_by_id.get(op.id)
        if op.form.role & Role.DECOR:
            continue
        if was is None:
            found.append(Change("added", None, op))
        elif op.id in reordered or (was.parent != op.parent and not op.form.role & Role.CONSTANT):
            found.append(Change("moved", was, op))
        elif was.form.text != op.form.text or _values(was, old_by_id) != _values(op, new_by_id):
            found.append(Change("replaced", was, op))
    return found


def _values(op: Op, by_id: dict[int, Op]) -> list[int | str]:
    """An operation's operands, with equal constants made equal."""
    forms: list[Form] = [by_id[use].form for use in op.operands]
    return [form.text if form.role & Role.CONSTANT else use for form, use in zip(forms, op.operands, strict=True)]


def _reordered(old: list[Op], new: list[Op], old_by_id: dict[int, Op], new_by_id: dict[int, Op]) -> set[int]:
    """The fewest operations whose moves explain the new order."""
    if list(filter(new_by_id.__contains__, old_by_id)) == list(filter(old_by_id.__contains__, new_by_id)):
        return set()
    was = [op.id for op in old if op.id in new_by_id and not op.form.role & _UNPLACED]
    now = [op.id for op in new if op.id in old_by_id and not op.form.role & _UNPLACED]
    if was == now:
        return set()
    # What crossed a boundary has moved anyway, and must not make its old neighbours look moved.
    stayed = [identity for identity in now if old_by_id[identity].parent == new_by_id[identity].parent]
    position = {identity: at for at, identity in enumerate(was)}
    in_order = _longest_rising([position[identity] for identity in stayed])
    return set(stayed) - {was[at] for at in in_order}


def _longest_rising(numbers: list[int]) -> list[int]:
    tails: list[int] = []
    earlier: dict[int, int | None] = {}
    for number in numbers:
        length = bisect_left(tails, number)
        earlier[number] = tails[length - 1] if length else None
        tails[length : length + 1] = [number]
    rising: list[int] = []
    last = tails[-1] if tails else None
    while last is not None:
        rising.append(last)
        last = earlier[last]
    return rising[::-1]


def rows(before: Sequence[Listing], after: Sequence[Listing]) -> list[Row]:
    """Both steps in full, merged in reading order. Every line of each step is in exactly one row."""
    old, new = ops_of(before), ops_of(after)
    kinds: dict[int, Kind] = {op.id: kind for kind, was, now in changes(before, after) if (op := now or was)}
    old_at = {op.id: at for at, op in enumerate(old)}
    new_at = {op.id: at for at, op in enumerate(new)}
    anchors = [
        old_at[op.id] for op in new if op.id in old_at and kinds.get(op.id) != "moved" and not op.form.role & _UNPLACED
    ]
    merged: list[Row] = []
    old_end = new_end = 0
    for old_stop, new_stop in [*((at, new_at[old[at].id]) for at in _longest_rising(anchors)), (len(old), len(new))]:
        gap = range(new_end, new_stop)
        kept = [
            old_at[new[at].id]
            for at in gap
            if old_end <= old_at.get(new[at].id, -1) < old_stop and kinds.get(new[at].id) != "moved"
        ]
        for old_next, new_next in [*((at, new_at[old[at].id]) for at in _longest_rising(kept)), (old_stop, new_stop)]:
            merged += [Row(kinds.get(old[at].id), at, None) for at in range(old_end, old_next)]
            merged += [Row(kinds.get(new[at].id), None, at) for at in range(new_end, new_next)]
            if old_next < len(old):
                merged.append(Row(kinds.get(old[old_next].id), old_next, new_next))
            old_end, new_end = old_next + 1, new_next + 1
    return merged


def successors(found: Sequence[Change]) -> dict[int, int]:
    """For each removed value whose uses now name another value, that other value."""
    removed = {was.id for kind, was, _ in found if kind == "removed" and was}
    return {
        old: new
        for _, was, now in found
        if was and now and len(was.operands) == len(now.operands)
        for old, new in zip(was.operands, now.operands, strict=True)
        if old in removed
    }
