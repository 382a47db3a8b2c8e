"""Shared memory as tiles see it, and the asynchronous copies that fill it.

Each element has a cell: its bits, and how many groups of copies must be complete before it may be read. A copy writes
the bits at once, since it may land at any time until it is waited for. A view is an address and strides, in cells.
"""

import math
from typing import Final

from qdlab.languages.mlir.bindings import Operation, Value
from qdlab.languages.mlir.lower import tiles
from qdlab.languages.mlir.lower.reading import attribute, integers, number_of, type_of
from qdlab.languages.mlir.lower.tiles import Tile
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, segments
from qdlab.languages.mlir.lower.triton import memory, products
from qdlab.languages.mlir.types import row_major
from qdlab.run.cpu.builder import Int, Lane, Lanes

MEANINGS: Final = Table()
_CELL, _DUE = 16, 8
"""The size of a cell, and the place of its second word."""
_NEVER: Final = 0x7F
"""Every byte of a cell that has not been written."""
_COMMITTED, _COMPLETE = "committed groups", "complete groups"


def _groups(t: Translator, which: str) -> Lane:
    return t.code.emit("i64", f"load i64, ptr {t.variable(which)}")


def _set_groups(t: Translator, which: str, count: Lane) -> None:
    t.code.do(f"store {count}, ptr {t.variable(which)}")


def _whole(t: Translator, address: Lane, shape: tiles.Shape) -> Lanes:
    return [address, *map(t.code.constant, row_major(shape, _CELL))]


def _view(t: Translator, value: Value) -> Lanes:
    """Its address is a real one, so it must be known to be good."""
    t.require(~t[value][0].equals(0), "uses {at} shared memory that is undefined, or outside its buffer")
    return t[value]


def _cell(view: Lanes, shape: tiles.Shape, number: Lane) -> Lane:
    address, *strides = view
    for axis, stride in enumerate(strides):
        address += tiles.index(number, shape, axis) * stride
    return address


def _fill(t: Translator, view: Lanes, values: Tile, due: Int = 0) -> None:
    with t.code.repeat(values.count) as number:
        cell = _cell(view, values.shape, number)
        t.code.store(values[number], cell)
        t.code.store(cell.like(due), cell + _DUE)


def _contents(t: Translator, value: Value) -> Tile:
    shaped, view, complete = type_of(value), _view(t, value), _groups(t, _COMPLETE)
    result = Tile.new(t, shaped.members[0].lanes[0], shaped.dims)
    with tiles.each_lane(t, result.count) as number:
        cell = _cell(view, result.shape, number)
        result[number], due = t.code.load(result.kind, cell), t.code.load("i64", cell + _DUE)
        with t.code.when(due > complete):
            is_blank = (due >> 56).equals(_NEVER)
            lanes = t.poisoned([result[number]], is_blank, "reads shared memory {at} that was never written", "undef")
            early = "reads shared memory {at} before the copy that fills it is waited for"
            (result[number],) = t.poisoned(lanes, ~is_blank, early, "undef")
    return result


@MEANINGS("ttg.local_alloc")
def allocate(t: Translator, op: Operation) -> Results:
    shape = type_of(op.result).dims
    size = _CELL * math.prod(shape)
    view = _whole(t, tiles.alternating_room(t, size), shape)
    if len(op.operands):
        _fill(t, view, Tile.of(t, op.operands[0]))
    else:
        t.code.memset(view[0], _NEVER, size)
    return [view]


@MEANINGS("ttg.local_dealloc")
def free(t: Translator, op: Operation) -> Results:
    t.code.memset(_view(t, op.operands[0])[0], _NEVER, _CELL * math.prod(type_of(op.operands[0]).dims))


@MEANINGS("ttg.local_load")
def load(t: Translator, op: Operation) -> Results:
    return [_contents(t, op.operands[0]).lanes]


@MEANINGS("ttg.local_store")
def store(t: Translator, op: Operation) -> Results:
    _fill(t, _view(t, op.operands[1]), Tile.of(t, op.operands[0]))


@MEANINGS("ttg.memdesc_index")
def index(t: Translator, op: Operation) -> Results:
    """A view that is outside its buffer does no harm until it is used."""
    (address, stride, *strides), (at,) = (t[value] for value in op.operands)
    is_good = at.word().ult(type_of(op.operands[0]).dims[0]) & ~address.equals(0)
    kept = strides if len(strides) == len(type_of(op.result).dims) else [stride, *strides]
    return [[is_good.select(address + at.word() * stride, 0), *kept]]


@MEANINGS("ttg.memdesc_subslice")
def part(t: Translator, op: Operation) -> Results:
    (address, *strides), starts = t[op.operands[0]], integers(attribute(op, "offsets"))
    sizes = zip(starts, type_of(op.result).dims, type_of(op.operands[0]).dims, strict=True)
    is_good = ~address.equals(0) if all(0 <= start <= whole - size for start, size, whole in sizes) else t.false
    moved = sum((stride * start for stride, start in zip(strides, starts, strict=True)), start=address)
    return [[is_good.select(moved, 0), *strides]]


@MEANINGS("ttg.memdesc_trans")
def transpose(t: Translator, op: Operation) -> Results:
    address, *strides = t[op.operands[0]]
    return [[address, *(strides[axis] for axis in integers(attribute(op, "order")))]]


@MEANINGS("ttg.memdesc_reshape")
def reshape(t: Translator, op: Operation) -> Results:
    (address, *strides), shape = t[op.operands[0]], type_of(op.operands[0]).dims
    for size, stride, wanted in zip(shape, strides, row_major(shape, _CELL), strict=True):
        if size > 1:
            t.require(stride.equals(wanted), "it reshapes {at} a strided view of shared memory", cause="limit")
    return [_whole(t, address, type_of(op.result).dims)]


@MEANINGS("ttg.async_copy_global_to_local")
def copy(t: Translator, op: Operation) -> Results:
    """With no `other`, a lane that is masked gets zero, as from `cp.async`."""
    (pointers,), (target,), masks, others = segments(op)
    places, shape = memory.pointed_to(t, pointers, masks), type_of(pointers).dims
    values = Tile.new(t, places.element.lanes[0], shape)
    other = Tile.of(t, others[0]) if others else Tile.splat(t, t.code.constant(0, values.kind), shape)
    memory.read(t, places, values, other.__getitem__)
    _fill(t, _view(t, target), values, _groups(t, _COMMITTED) + 1)


@MEANINGS("ttg.async_commit_group")
def commit(t: Translator, _: Operation) -> Results:
    _set_groups(t, _COMMITTED, _groups(t, _COMMITTED) + 1)


@MEANINGS("ttg.async_wait")
def wait(t: Translator, op: Operation) -> Results:
    _set_groups(t, _COMPLETE, _groups(t, _COMPLETE).smax(_groups(t, _COMMITTED) - number_of(op, "num")))


@MEANINGS("ttng.warp_group_dot")
def dot(t: Translator, op: Operation) -> Results:
    """Hopper's. It is taken to end at once."""
    a, b, c, *uses_c = op.operands
    left, right = (Tile.of(t, each) if type_of(each).family == "tile" else _contents(t, each) for each in (a, b))
    start = Tile.of(t, c).copied()
    for value in uses_c:
        with t.code.when(~t[value][0]):
            start.take(Tile.splat(t, t.code.constant(0, start.kind), start.shape))
    return [products.multiplied(t, op, left, right, start).lanes]


@MEANINGS("ttng.warp_group_dot_wait")
def wait_for_dot(t: Translator, op: Operation) -> Results:
    return [t[value] for value in op.operands]
