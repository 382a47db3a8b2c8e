"""Operations that make tiles, or move their elements about."""

from dataclasses import replace
from typing import Final

from qdlab.languages.mlir.bindings import Operation
from qdlab.languages.mlir.lower import tiles
from qdlab.languages.mlir.lower.reading import attribute, integers, number_of, type_of
from qdlab.languages.mlir.lower.tiles import Tile
from qdlab.languages.mlir.lower.translator import Results, Table, Translator
from qdlab.languages.mlir.types import row_major
from qdlab.run.cpu import races

MEANINGS: Final = Table()


@MEANINGS("tt.make_range")
def make_range(t: Translator, op: Operation) -> Results:
    tile = Tile.for_result(t, op.result)
    with t.code.repeat(tile.count) as number:
        tile[number] = (number + number_of(op, "start")).resized(tile.kind)
    return [tile.lanes]


@MEANINGS("ttg.convert_layout", "gluon.set_auto_layout")
def same(t: Translator, op: Operation) -> Results:
    return [t[op.operands[0]]]


@MEANINGS("tt.splat", "tt.broadcast")
def broadcast(t: Translator, op: Operation) -> Results:
    return [Tile.of(t, op.operands[0]).broadcast(type_of(op.result).dims).lanes]


@MEANINGS("tt.unsplat")
def only_element(t: Translator, op: Operation) -> Results:
    return [[Tile.of(t, op.operands[0])[0]]]


@MEANINGS("tt.expand_dims")
def expand(t: Translator, op: Operation) -> Results:
    tile, axis = Tile.of(t, op.operands[0]), number_of(op, "axis")
    strides = (*tile.strides[:axis], 0, *tile.strides[axis:])
    return [replace(tile, shape=type_of(op.result).dims, strides=strides).lanes]


@MEANINGS("tt.trans")
def transpose(t: Translator, op: Operation) -> Results:
    return [Tile.of(t, op.operands[0]).permuted(integers(attribute(op, "order"))).lanes]


def _in_any_order(t: Translator, tile: Tile) -> Tile:
    """The program must not depend on it. A pass that brings such an operation in knows the order from the layouts."""
    if not t.mode.as_written:
        return tile
    result = Tile.new(t, tile.kind, tile.shape)
    with t.code.repeat(tile.count) as number:
        result[number] = tile[races.permuted(t.code, number, tile.count)]
    return result


@MEANINGS("tt.reshape")
def reshape(t: Translator, op: Operation) -> Results:
    tile = Tile.of(t, op.operands[0])
    if attribute(op, "allow_reorder") is not None:
        tile = _in_any_order(t, tile)
    return [tile.reshaped(type_of(op.result).dims).lanes]


@MEANINGS("tt.cat")
def concatenate(t: Translator, op: Operation) -> Results:
    whole = Tile.for_result(t, op.result)
    for at, value in enumerate(op.operands):
        part = Tile.of(t, value)
        replace(whole, shape=part.shape, address=whole.address + at * part.shape[0] * whole.strides[0]).take(part)
    return [_in_any_order(t, whole).lanes]


def _halves(pair: Tile) -> list[Tile]:
    """Along the last axis."""
    first = replace(pair, shape=pair.shape[:-1], strides=pair.strides[:-1])
    return [first, replace(first, address=pair.address + pair.strides[-1])]


@MEANINGS("tt.join")
def join(t: Translator, op: Operation) -> Results:
    pair = Tile.for_result(t, op.result)
    for half, value in zip(_halves(pair), op.operands, strict=True):
        half.take(Tile.of(t, value))
    return [pair.lanes]


@MEANINGS("tt.split")
def split(t: Translator, op: Operation) -> Results:
    return [half.lanes for half in _halves(Tile.of(t, op.operands[0]))]


@MEANINGS("tt.gather")
def gather(t: Translator, op: Operation) -> Results:
    (source, indices), axis = (Tile.of(t, value) for value in op.operands), number_of(op, "axis")
    result, strides = Tile.for_result(t, op.result), list(row_major(source.shape))
    along, strides[axis] = strides[axis], 0
    with tiles.each_lane(t, result.count) as number:
        index = indices[number].word()
        is_inside = index.ult(source.shape[axis])
        found = source[tiles.offset(number, result.shape, strides) + is_inside.select(index, 0) * along]
        said = f"gathers {{at}} from outside an axis of {source.shape[axis]} elements"
        (result[number],) = t.poisoned([found], ~is_inside, said)
    return [result.lanes]


@MEANINGS("tt.histogram")
def histogram(t: Translator, op: Operation) -> Results:
    """A value that has no bin is dropped."""
    source, *masks = (Tile.of(t, value) for value in op.operands)
    bins = Tile.for_result(t, op.result)
    bins.take(Tile.splat(t, t.code.constant(0, bins.kind), bins.shape))
    with t.code.repeat(source.count) as number:
        index = source[number].word()
        with t.code.when(index.ult(bins.count) & (masks[0][number] if masks else t.true)):
            bins[index] = bins[index] + 1
    return [bins.lanes]
