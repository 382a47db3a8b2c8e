"""The calls by which a step keeps a journal. Its lines are the rows of the text."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Final

from qdlab.languages.mlir.bindings import Block, Operation, Value
from qdlab.languages.mlir.lower.reading import type_of
from qdlab.run.cpu.builder import Int, Lanes, bytes_of
from qdlab.run.cpu.journal import layout, routines
from qdlab.run.cpu.journal.layout import Entry

if TYPE_CHECKING:
    from qdlab.languages.mlir.lower.translator import Translator

_OVER_INDICES: Final = ("parallel", "forall", "generate", "pad")


def _row(located: Any) -> int:
    return getattr(located.location, "start_line", 0) - 1


def _has_own_line(op: Operation) -> bool:
    """The body of a named linalg operation is not printed, nor that of what a borrowed conversion makes."""
    parent = op.operation.parent
    return _row(op) >= 0 and (parent is None or parent.name == "builtin.module" or _row(parent) != _row(op))


class Journaling:
    def __init__(self, t: "Translator") -> None:
        self._t = t
        self._reached = self._noted = t.module

    def _reach(self, op: Operation) -> None:
        if self._reached != op.operation and _has_own_line(op):
            routines.reach(self._t.code, _row(op))
        self._reached = op.operation

    def before(self, op: Operation) -> None:
        """A terminator may come here twice."""
        if self._noted == op.operation or not _has_own_line(op):
            return
        self._reach(op)
        self._noted = op.operation
        if len(op.regions) or not len(op.results) or "atomic" in op.name:
            self._note(_row(op), Entry.TAKES, op.operands)

    def after(self, op: Operation) -> None:
        if _has_own_line(op):
            self._note(_row(op), Entry.GIVES, op.results)

    def enter(self, block: Block) -> None:
        """Its arguments have been bound."""
        t, first = self._t, block.operations[0]
        owner = first.operation.parent  # the bindings give a jump as the `owner` of its successor
        self._reached = self._noted = t.module
        entries = [region.blocks[0] for region in owner.regions if len(region.blocks)]
        if block == entries[0]:
            for index in self._indices(owner, block):
                routines.index(t.code, index.resized("i64"))
            routines.turn(t.code, _row(owner), routines.COUNTED)
        if _has_own_line(first):
            if block not in entries:  # its first operation may begin a turn, which they belong to
                self._reach(first)
            self._arguments(block, owner, _row(first) - 1)

    def _arguments(self, block: Block, owner: Operation, row: int) -> None:
        """`row` is the one before the block's first operation: its label, or the line that opens the region."""
        if row == _row(owner):
            self._note(row, Entry.CARRIES, block.arguments)
        elif len(block.arguments):
            routines.label(self._t.code, row)
            self._note(row, Entry.GIVES, block.arguments)

    def _indices(self, owner: Operation, block: Block) -> Lanes:
        t, name = self._t, owner.name.rpartition(".")[2]
        if owner.name.startswith("linalg."):
            return t.positions
        if name == "for":
            return t[block.arguments[0]]
        indices = [value for value in block.arguments if type_of(value).text == "index"]
        return t.scalars(indices) if name in _OVER_INDICES else []

    def _note(self, row: int, entry: Entry, values: Iterable[Value]) -> None:
        for place, value in enumerate(values):
            self._note_value(row, entry, place, value)

    def _note_value(self, row: int, entry: Entry, place: int, value: Value) -> None:
        t = self._t
        shaped = type_of(value)
        scalar = shaped.element.element
        kinds = set(shaped.element.lanes)
        if shaped.family == "memref" or not shaped.ranked or shaped.is_address or len(kinds) != 1:
            return
        kind, lanes = kinds.pop(), t[value]
        if not lanes or bytes_of(kind) > 8 or (shaped.family == "tensor" and entry == Entry.TAKES):
            return
        key = layout.key(row, entry, place, kind, unsigned=scalar.text.startswith("ui"))
        extents: list[Int] = list(shaped.inner_shape)
        if shaped.family == "tensor":
            extents[:0] = lanes[3 : 3 + len(shaped.shape)]
        for extent in extents:
            routines.note(t.code, layout.extent_key(row, entry, place), extent)
        if shaped.family == "tensor":
            count = math.prod(extents, start=t.code.constant(1))
            routines.note_elements(t.code, key, lanes[1], count, bytes_of(kind))
        else:
            for lane in lanes:
                routines.note(t.code, key, lane.word())
