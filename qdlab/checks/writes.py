"""Find the first write that differs between two runs, from what each wrote to each element of its results.

Passes reorder, merge and drop stores at will, so two writes are compared only if they are one: by the same operation,
to the same element, in the same turns. Where an element ends up wrong and no such pair differs, its two histories are
laid side by side instead.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cmp_to_key
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.checks.compare import Mask, Rule
from qdlab.execute.following import size_of
from qdlab.ir.model import Op, Role
from qdlab.run import values
from qdlab.run.cpu.builder import bytes_of
from qdlab.run.cpu.journal.layout import LINE_SHIFT, Write
from qdlab.run.cpu.journal.log import kind_in, scalars_of
from qdlab.run.cpu.journal.request import Cells, Journal, Words
from qdlab.run.cpu.layout import OFFSET_BITS, TAG

_MOST_HISTORIES: Final = 32


class Writes(NamedTuple):
    """One run's, to one result, in columns. They are ordered by element, and then by time."""

    elements: Words
    numbers: Words
    """In the journal."""
    ops: Words
    turns: Words
    """A hash."""
    values: NDArray[Any]
    accumulates: Mask

    def at(self, rows: NDArray[Any] | slice) -> "Writes":
        return self._make(column[rows] for column in self)

    def history(self, element: int) -> "Writes":
        return self.at(slice(*self.elements.searchsorted([element, element + 1])))


class Candidate(NamedTuple):
    name: str
    """Empty for memory that is no result."""
    element: int
    numbers: tuple[int | None, int | None]
    """Of the write on each side that has one."""
    values: tuple[Any, Any]


def writes_to(journal: Journal, ops: Mapping[int, Op], name: str, final: NDArray[Any]) -> Writes:
    """`ops` are by line."""
    cells = journal.cells.get(name, Cells(np.zeros(0, np.int64), ""))
    size, order = size_of(cells), np.argsort(cells.addresses, axis=None, kind="stable")
    addresses, starts = cells.addresses.ravel()[order], journal.writes[:, Write.ADDRESS]
    # Of an element that is written in pieces, the last piece stands for the whole.
    first = addresses.searchsorted(starts - size + 1)
    counts = addresses.searchsorted(starts + journal.writes[:, Write.SIZE] - size, "right") - first
    rows = np.repeat(np.arange(len(starts)), np.maximum(counts, 0))
    places = first[rows] + np.arange(len(rows)) - rows.searchsorted(rows)
    by_element = np.argsort(order[places], kind="stable")
    rows, places = rows[by_element], places[by_element]
    log, elements = journal.writes[rows], order[places]
    offsets = addresses[places] - log[:, Write.ADDRESS]
    written = final.ravel()[elements]
    if cells.kind:
        bits = log[:, Write.BITS].view(np.uint64) >> (8 * np.maximum(offsets, 0)).astype(np.uint64)
        written = np.where(offsets >= 0, values.decode(bits, cells.kind, final.dtype), written)
    identities, reads = _writers(log, ops)
    return Writes(elements, rows + journal.lost_writes, identities, log[:, Write.HASH], written, reads)


def _writers(log: Words, ops: Mapping[int, Op]) -> tuple[Words, Mask]:
    """The operation of each write, and whether it reads as well."""
    lines, which = np.unique(log[:, Write.LINE], return_inverse=True)
    known = [ops.get(line) for line in lines.tolist()]
    identities = np.array([op.id if op else -1 for op in known], np.int64)
    reads = np.array([bool(op and op.form.role & Role.READS) for op in known], np.bool_)
    return identities[which], reads[which]


def to_any_object(journals: Sequence[Journal], ops: Sequence[Mapping[int, Op]], rule: Rule) -> Iterator[Candidate]:
    """Objects need not correspond, so a write is known by its offset, and its values by its line's operand."""
    sides: list[Writes] = []
    for journal, by_line in zip(journals, ops, strict=True):
        log = journal.writes
        identities, reads = _writers(log, by_line)
        offsets = log[:, Write.ADDRESS] % (1 << OFFSET_BITS) * 16 + log[:, Write.SIZE]
        every = Writes(offsets, np.arange(len(log)), identities, log[:, Write.HASH], log[:, Write.BITS], reads)
        sides.append(every.at((log[:, Write.TAKEN] != 0) & (log[:, Write.ADDRESS] >= TAG) & ~reads))
    before, after = sides
    _, old, new = np.intersect1d(_keys(before), _keys(after), return_indices=True)
    unlike = before.values[old] != after.values[new]
    numbers = before.numbers[old[unlike]], after.numbers[new[unlike]]
    logs = journals[0].writes[numbers[0]], journals[1].writes[numbers[1]]
    types = [log[:, Write.TAKEN] % (1 << LINE_SHIFT) for log in logs]
    for key in np.unique(types[0]).tolist():
        size = bytes_of(kind_in(key))
        for start in range(0, 8, size):
            rows = np.flatnonzero((types[0] == key) & (types[1] == key) & (logs[0][:, Write.SIZE] >= start + size))
            was, now = (scalars_of(key, log[rows, Write.BITS] >> 8 * start) for log in logs)
            if (differing := np.flatnonzero(rule.mask(was, now))).size:
                at = differing[np.argmin(numbers[0][rows[differing]])]
                yield Candidate("", 0, (int(numbers[0][rows[at]]), int(numbers[1][rows[at]])), (was[at], now[at]))


def _keys(writes: Writes) -> Words:
    """Equal for two writes that are the same one of as many, by one operation to one element, in the same turns."""
    groups = writes.elements * 0x1000_0001 + writes.ops
    order = np.argsort(groups, kind="stable")
    starts, ends = (groups[order].searchsorted(groups[order], side) for side in ("left", "right"))
    places = np.empty_like(groups)
    places[order] = (np.arange(len(groups)) - starts) << 24 | (ends - starts)
    return (groups * 0x2545F4914F6CDD1D + places) * 0x5851F42D4C957F2D + writes.turns


class WriteComparison:
    """Of the writes to one result."""

    def __init__(self, name: str, sides: tuple[Writes, Writes], wrong: Mask, rule: Rule) -> None:
        """`wrong` are the elements that end up so."""
        self._name, self._sides, self._wrong, self._rule = name, sides, wrong.ravel(), rule

    def _differ(self, before: NDArray[Any], after: NDArray[Any]) -> Mask:
        return self._rule.mask(before, after)

    def _candidate(self, element: int, sides: tuple[Writes, Writes], rows: tuple[int, int]) -> Candidate:
        numbers = [int(side.numbers[row]) for side, row in zip(sides, rows, strict=True)]
        return Candidate(
            self._name, element, (numbers[0], numbers[1]), (sides[0].values[rows[0]], sides[1].values[rows[1]])
        )

    def pairs(self) -> Iterator[Candidate]:
        """The order of a sum is open, so its terms count only where it ends up wrong."""
        before, after = self._sides
        _, old, new = np.intersect1d(_keys(before), _keys(after), return_indices=True)
        counts = self._wrong[before.elements[old]] | ~before.accumulates[old]
        differing = np.flatnonzero(self._differ(before.values[old], after.values[new]) & counts)
        if differing.size:
            first = differing[np.argmin(before.numbers[old[differing]])]
            yield self._candidate(int(before.elements[old[first]]), self._sides, (int(old[first]), int(new[first])))

    def histories(self, initial: NDArray[Any] | None, finals: tuple[NDArray[Any], NDArray[Any]]) -> Iterator[Candidate]:
        """Of the wrong elements that are written first, and of those that are done first."""
        chosen: dict[int, None] = {}
        for side in self._sides:
            wrong = side.at(self._wrong[side.elements])
            starts = np.unique(wrong.elements, return_index=True)[1]
            for rows in (starts, np.r_[starts[1:], len(wrong.elements)][: len(starts)] - 1):
                earliest = rows[np.argsort(wrong.numbers[rows], kind="stable")[:_MOST_HISTORIES]]
                chosen |= dict.fromkeys(wrong.elements[earliest].tolist())
        for element in chosen:
            ends = [each.ravel()[element] if element < each.size else None for each in finals]
            start = initial.ravel()[element] if initial is not None and element < initial.size else None
            if found := self._history(element, start, ends):
                yield found

    def _history(self, element: int, initial: Any, finals: list[Any]) -> Candidate | None:
        sides = self._sides[0].history(element), self._sides[1].history(element)
        before, after = sides
        lengths = len(before.ops), len(after.ops)
        shared = min(lengths)
        parts = self._differ(before.values[:shared], after.values[:shared])
        if lengths[0] != lengths[1]:
            parts |= (before.ops[:shared] == after.ops[:shared]) & (before.turns[:shared] != after.turns[:shared])
        at = int(np.argmax(parts)) if parts.any() else shared
        if lengths[0] == lengths[1]:
            return self._candidate(element, sides, (at, at)) if at < shared else None
        longer = int(lengths[1] > lengths[0])
        more, fewer = sides[longer], sides[1 - longer]
        if at == shared:
            is_extra = not shared or fewer.ops[-1] == more.ops[shared - 1] or fewer.ops[-1] != more.ops[-1]
            held = finals[1 - longer]
        else:  # some turns are missing from the middle
            is_extra = ((more.ops[at + 1 :] == fewer.ops[at]) & (more.turns[at + 1 :] == fewer.turns[at])).any()
            is_extra &= more.ops[at] == fewer.ops[at]
            held = fewer.values[at - 1] if at else initial
        if not is_extra:
            return self._candidate(element, sides, (-1, -1))
        if at == shared and held is not None:
            # Earlier stores may have been dead, and a later one may change nothing.
            counts = (more.ops == more.ops[-1]) & self._differ(more.values, np.full_like(more.values, held))
            at += int(np.argmax(counts[at:]))
        number, value = int(more.numbers[at]), more.values[at]
        if longer:
            return Candidate(self._name, element, (None, number), (held, value))
        return Candidate(self._name, element, (number, None), (value, held))


def last_of_the_wrong(name: str, writes: Writes, wrong: Mask, finals: tuple[Any, Any]) -> Iterator[Candidate]:
    """Where only the first run can be followed: the wrong element that it is done with first."""
    is_last = np.r_[writes.elements[1:] != writes.elements[:-1], True][: len(writes.elements)]
    lasts = writes.at(is_last & wrong.ravel()[writes.elements])
    if len(lasts.numbers):
        row = np.argmin(lasts.numbers)
        element = int(lasts.elements[row])
        held = finals[0].ravel()[element], finals[1].ravel()[element]
        yield Candidate(name, element, (int(lasts.numbers[row]), None), held)


def _order(first: Candidate, second: Candidate) -> int:
    """Times compare only within one run. Of equals, the first is taken."""
    for one, other in zip(first.numbers, second.numbers, strict=True):
        if one is not None and other is not None:
            return one - other
    return -1 if first.numbers[0] is not None else 1


def earliest(candidates: list[Candidate]) -> Candidate | None:
    return min(candidates, key=cmp_to_key(_order), default=None)
