"""The translator of a step that computes on tiles. It keeps track of the program and the lane, for messages."""

import math
from collections.abc import Iterable, Mapping
from typing import Final

from qdlab.languages.mlir.bindings import Operation, Region, Value
from qdlab.languages.mlir.lower import tiles
from qdlab.languages.mlir.lower.journaling import Journaling
from qdlab.languages.mlir.lower.reading import type_of
from qdlab.languages.mlir.lower.scalars import TIGHT_HALVES
from qdlab.languages.mlir.lower.tiles import Tile
from qdlab.languages.mlir.lower.translator import Meaning, Results, Translator
from qdlab.languages.mlir.lower.triton import elementwise, promises
from qdlab.languages.mlir.lower.triton.state import add_effort, note_lane, word
from qdlab.languages.mlir.messages import Mode
from qdlab.languages.mlir.triton import words
from qdlab.languages.mlir.types import BYTE_FLOATS
from qdlab.run.cpu import layout, numbers
from qdlab.run.cpu.builder import Int, Lane, Lanes
from qdlab.run.cpu.journal import layout as entries
from qdlab.run.cpu.journal import routines
from qdlab.run.cpu.journal.layout import Entry
from qdlab.run.cpu.layout import port
from qdlab.run.cpu.sites import Cause

_THREADS: Final = 128
"""In a usual block. Each computes what is smaller than that."""
_FREE: Final = frozenset({"tt.splat", "tt.broadcast", "tt.expand_dims", "tt.trans", "arith.constant"})


class _Journaling(Journaling):
    def _note_value(self, row: int, entry: Entry, place: int, value: Value) -> None:
        t, shaped = self._t, type_of(value)
        if shaped.family == "scalar":
            super()._note_value(row, entry, place, value)
        if shaped.family != "tile" or shaped.is_address or math.prod(shaped.dims) > entries.MOST_ELEMENTS:
            return
        tile, is_byte_float = Tile.of(t, value), shaped.element.text in BYTE_FLOATS
        key = entries.key(row, entry, place, "double" if is_byte_float else tile.kind)
        with t.code.when(routines.is_wanted(t.code, key)):
            for extent in tile.shape:
                routines.note(t.code, entries.extent_key(row, entry, place), extent)
            with t.code.repeat(tile.count) as number:
                lane = elementwise.decoded(t, tile[number], shaped.element) if is_byte_float else tile[number]
                routines.note(t.code, key, lane.word())


class Programs(Translator):
    def __init__(self, module: Operation, meanings: Mapping[str, Meaning], mode: Mode, kernel: Operation) -> None:
        super().__init__(module, meanings, mode)
        self._kernel, self._combiners = kernel, set[Operation]()
        self.journal = _Journaling(self) if mode.journals else None
        self._offsets = promises.offsets(module) if mode.as_written else set[Operation]()

    def translate(self, op: Operation) -> Results:
        results = super().translate(op)
        if not self.positions and op.name not in _FREE and not len(op.successors):
            lanes = max((math.prod(type_of(value).dims) for value in (*op.results, *op.operands)), default=1)
            if lanes > 1 or self.code.name == self.functions[self._kernel]:  # a reduction counts what it calls
                add_effort(self, max(lanes, _THREADS))
        return results

    def evaluate(self, region: Region, arguments: Iterable[Lanes] = ()) -> list[Lanes]:
        """The order of a reduction is open, so its steps and what they call are left out of a journal."""
        owner = region.owner.operation
        if self.journal is None or not (owner.name in ("tt.reduce", "tt.scan") or owner in self._combiners):
            return super().evaluate(region, arguments)
        journal, self.journal, known = self.journal, None, set(self.functions)
        results = super().evaluate(region, arguments)
        self._combiners |= self.functions.keys() - known
        self.journal = journal
        return results

    def bind(self, values: Iterable[Value], lanes: Iterable[Lanes]) -> None:
        values = list(values)
        super().bind(values, lanes)
        for value in values if self.mode.as_written else ():
            promises.check_hints(self, value)

    @property
    def flags(self) -> frozenset[str]:
        flags = super().flags | {TIGHT_HALVES}
        return flags | {promises.OFFSET} if self.op.operation in self._offsets else flags

    def _copied_tile(self, value: Value) -> Lanes:
        return Tile.of(self, value).copied(tiles.alternating_room).lanes

    def owned(self, user: Operation, values: Iterable[Value]) -> list[Lanes]:
        """The operation that made a tile may run again while the tile is still needed."""
        return [self._copied_tile(value) if type_of(value).family == "tile" else self[value] for value in values]

    def _observe(self, values: Iterable[tuple[int, Value]]) -> None:
        for place, value in values:
            if type_of(value).family != "tile":
                super()._observe([(place, value)])
            elif not type_of(value).is_address:
                tile = Tile.of(self, value)
                with self.code.repeat(tile.count) as number:
                    numbers.observe(self.code, port(max(self.line - 1, 0), place), tile[number].word())

    def require(self, holds: Lane, message: str, first: Int = 0, second: Int = 0, cause: Cause = "undefined") -> None:
        if holds.known != -1:
            with self.code.when(~holds):
                note_lane(self)
                super().require(self.false, message, first, second, cause)

    def poisoned(self, lanes: Lanes, condition: Lane, message: str, cause: Cause = "poison") -> Lanes:
        if condition.known == 0:
            return lanes
        c, results, place = self.code, self.code.variables(lanes), words.ORIGINS + self.site(cause, message)
        with c.when(condition):
            if place < layout.MOST_WORDS:
                with c.when(c.load("i64", word(self, place)).equals(0)):
                    program = c.load("i64", word(self, words.PROGRAM)) << words.LANE_BITS
                    c.store(program + (self.positions[0] if self.positions else 0) + 1, word(self, place))
            results.set(super().poisoned(lanes, self.true, message, cause))
        return results.get()
