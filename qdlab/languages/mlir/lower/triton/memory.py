"""Loads, stores and atomics through tiles of pointers, block pointers and descriptors.

To the race detector, the programs are a parallel loop, and so are the lanes of each access. The accesses of one program
are in order.
"""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import Final, NamedTuple

from qdlab.languages.mlir.bindings import Operation, Value
from qdlab.languages.mlir.lower import tiles
from qdlab.languages.mlir.lower.reading import attribute, integers, number_of, type_of
from qdlab.languages.mlir.lower.scalars import combine, number
from qdlab.languages.mlir.lower.tiles import Tile
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, segments
from qdlab.languages.mlir.lower.triton.state import note_lane, word
from qdlab.languages.mlir.triton import causes, words
from qdlab.languages.mlir.types import BYTE_FLOATS, Type, Unsupported
from qdlab.run.cpu import layout, threads
from qdlab.run.cpu.builder import Lane, Lanes
from qdlab.run.cpu.layout import Manner

MEANINGS: Final = Table()
_UPDATES: Final = dict(enumerate(("and", "or", "xor", "add", "add", "maxsi", "minsi", "maxui", "minui", "exchange"), 1))
_REDUCTIONS: Final = {1: "add", 2: "min", 3: "max", 6: "and", 7: "or", 8: "xor"}
_PADS_WITH_NAN: Final = 2
_NAN_BYTE: Final = 0x7F


class Places(NamedTuple):
    """Where the lanes of an access go."""

    element: Type
    width: int
    """How many lanes it has."""
    locate: Callable[[Lane], tuple[Lane, Lane]]
    """From a lane's number, its pointer and whether it takes part."""


def pointed_to(t: Translator, pointers: Value, masks: Sequence[Value]) -> Places:
    tile, enabled = Tile.of(t, pointers), [Tile.of(t, mask) for mask in masks]

    def locate(lane: Lane) -> tuple[Lane, Lane]:
        return tile[lane], enabled[0][lane] if enabled else t.true

    return Places(type_of(pointers).element.members[0], tile.count, locate)


def _window(
    t: Translator, view: Value, shape: tiles.Shape, indices: Callable[[Lane], Lanes], checked: Sequence[int]
) -> Places:
    """Of a block pointer or a descriptor. `indices` gives a lane's in the whole tensor."""
    (base, *rest), shaped = t[view], type_of(view)
    element, rank = shaped.members[0], len(shaped.dims)

    def locate(lane: Lane) -> tuple[Lane, Lane]:
        pointer, is_inside = base, t.true
        for axis, index in enumerate(indices(lane)):
            pointer += index * rest[rank + axis] * element.size
            if axis in checked:
                is_inside &= (index >= 0) & (index < rest[axis])
        return pointer, is_inside

    return Places(element, math.prod(shape), locate)


def _block(t: Translator, view: Value, starts: Lanes, checked: Sequence[int]) -> Places:
    shape = type_of(view).dims

    def indices(lane: Lane) -> Lanes:
        return [start.resized("i64") + tiles.index(lane, shape, axis) for axis, start in enumerate(starts)]

    return _window(t, view, shape, indices, checked)


def _places(t: Translator, op: Operation, masks: Sequence[Value]) -> Places:
    pointer = op.operands[0]
    if type_of(pointer).family != "aggregate":
        return pointed_to(t, pointer, masks)
    return _block(t, pointer, t[pointer][-len(type_of(pointer).dims) :], integers(attribute(op, "boundaryCheck")))


@contextmanager
def _each_access(t: Translator, places: Places) -> Generator[tuple[Lane, Lane, Lane]]:
    """Gives a lane's number, its pointer, and whether it takes part."""
    with t.loop(t.code.constant(places.width), parallel=True) as lane, tiles.at_lane(t, lane):
        note_lane(t)
        yield lane, *places.locate(lane)


def _aligned(places: Places, manner: int = Manner.PLAIN) -> int:
    return layout.aligned(manner, places.element.size)


def _undefined(t: Translator, kind: str, text: str) -> Callable[[Lane], Lane]:
    """For a lane that takes no part. Compiled code gives 0, and the steps after the first may rely on that."""
    zero, is_open = t.code.constant(0, kind), t.true if t.mode.as_written else t.false
    return lambda _: t.poisoned([zero], is_open, text, "undef")[0]


def read(
    t: Translator, places: Places, result: Tile, other: Callable[[Lane], Lane], manner: int = Manner.PLAIN
) -> None:
    with _each_access(t, places) as (lane, pointer, is_on):
        with t.code.when(is_on):
            (result[lane],) = t.load(places.element, pointer, manner=_aligned(places, manner))
        with t.code.when(~is_on):
            result[lane] = other(lane)


def _write(t: Translator, places: Places, values: Tile, manner: int = Manner.PLAIN) -> None:
    with _each_access(t, places) as (lane, pointer, is_on), t.code.when(is_on):
        t.store([values[lane]], places.element, pointer, manner=_aligned(places, manner))


def _is_used(op: Operation) -> bool:
    return any(True for result in op.results for _ in result.uses)


def _ordering(op: Operation) -> int:
    """Locks often have a weaker `sem` than they need, and work. So whatever looks at an atomic acquires."""
    is_volatile = attribute(op, "isVolatile")
    if not op.name.startswith("tt.atomic") and not (is_volatile is not None and is_volatile.value):
        return Manner.PLAIN
    waits = _is_used(op) or op.name == "tt.atomic_poll"
    return Manner.ATOMIC | Manner.RELEASE | (Manner.ACQUIRE if waits else Manner.PLAIN)


def _note_polled(t: Translator, op: Operation, places: Places, found: Tile) -> None:
    """If it reads one flag in a `while`."""
    is_in_while = op.parent is not None and op.parent.name == "scf.while"
    if is_in_while and places.width == 1 and _ordering(op) & Manner.ACQUIRE:
        first, program = t.code.constant(0), t.code.load("i64", word(t, words.PROGRAM))
        threads.note_polled(t.code, t.site(), places.locate(first)[0] + (program << 40), found[first].word())


def _padding(t: Translator, element: Type, is_nan: Lane) -> Lane:
    zero = t.code.constant(0, element.lanes[0])
    if element.text in BYTE_FLOATS:
        return is_nan.select(zero.like(_NAN_BYTE), zero)
    return is_nan.select(number(t, math.nan, zero.kind), zero) if zero.is_float else zero


@MEANINGS("tt.load", "tt.atomic_load")
def load(t: Translator, op: Operation) -> Results:
    _, masks, others = segments(op) if op.name == "tt.load" else ([], list(op.operands)[1:], [])
    places, result = _places(t, op, masks), Tile.for_result(t, op.result)
    other = _undefined(t, result.kind, causes.NO_OTHER)
    if others:
        other = Tile.of(t, others[0]).__getitem__
    elif (padding := attribute(op, "padding")) is not None:
        is_nan = t.true if padding.value == _PADS_WITH_NAN else t.false
        other = Tile.splat(t, _padding(t, places.element, is_nan), result.shape).__getitem__
    read(t, places, result, other, _ordering(op))
    _note_polled(t, op, places, result)
    return [result.lanes]


@MEANINGS("tt.store", "tt.atomic_store")
def store(t: Translator, op: Operation) -> Results:
    _write(t, _places(t, op, list(op.operands)[2:]), Tile.of(t, op.operands[1]), _ordering(op))


def _update(t: Translator, places: Places, name: str, values: Tile, manner: int, *, is_used: bool) -> Tile:
    """Gives the old values."""
    result, element, manner = Tile.new(t, values.kind, values.shape), places.element, _aligned(places, manner)
    other = _undefined(t, values.kind, "uses the result of an atomic operation {at} that its mask leaves out")
    with _each_access(t, places) as (lane, pointer, is_on):
        with t.code.when(is_on):
            (old,) = t.load(element, pointer, manner=manner | Manner.UPDATE)
            new = values[lane] if name == "exchange" else combine(t, name, old, values[lane])
            t.store([new], element, pointer, manner=manner)
            result[lane] = old
        if is_used:
            with t.code.when(~is_on):
                result[lane] = other(lane)
    return result


@MEANINGS("tt.atomic_rmw")
def atomic(t: Translator, op: Operation) -> Results:
    places, values = _places(t, op, list(op.operands)[2:]), Tile.of(t, op.operands[1])
    name = _UPDATES[number_of(op, "atomic_rmw_op")]
    if values.kind[0] != "i" and name not in ("add", "exchange"):
        name = f"{name[:3]}numf"
    result = _update(t, places, name, values, _ordering(op), is_used=_is_used(op))
    _note_polled(t, op, places, result)
    return [result.lanes]


@MEANINGS("tt.atomic_cas")
def compare_and_swap(t: Translator, op: Operation) -> Results:
    places, result = _places(t, op, []), Tile.for_result(t, op.result)
    (expected, new), manner = (Tile.of(t, value) for value in list(op.operands)[1:]), _aligned(places, _ordering(op))
    with _each_access(t, places) as (lane, pointer, _):
        (old,) = t.load(places.element, pointer, manner=manner)
        t.store([new[lane]], places.element, pointer, old.as_bits().equals(expected[lane].as_bits()), manner)
        result[lane] = old
    _note_polled(t, op, places, result)
    return [result.lanes]


@MEANINGS("tt.atomic_poll")
def poll(t: Translator, op: Operation) -> Results:
    """No other program runs meanwhile, so a value that is not there never comes."""
    places, expected, result = _places(t, op, []), Tile.of(t, op.operands[1]), Tile.for_result(t, op.result)
    with _each_access(t, places) as (lane, pointer, _):
        result[lane] = t.load(places.element, pointer, manner=_ordering(op))[0].equals(expected[lane])
        if len(op.operands) == 2:
            t.require(result[lane], "it waits {at} for a value from a program that has not run yet", cause="limit")
    return [result.lanes]


# Block pointers, which Triton 3.7 and older have, and descriptors


@MEANINGS("tt.make_tensor_ptr")
def make_block_pointer(t: Translator, op: Operation) -> Results:
    return [[lane.resized("i64") for lane in t.scalars(op.operands)]]


@MEANINGS("tt.advance")
def advance(t: Translator, op: Operation) -> Results:
    lanes, steps = t[op.operands[0]], t.scalars(list(op.operands)[1:])
    moved = [start + step.resized("i64") for start, step in zip(lanes[-len(steps) :], steps, strict=True)]
    return [[*lanes[: -len(steps)], *moved]]


@MEANINGS("tt.make_tensor_descriptor")
def make_descriptor(t: Translator, op: Operation) -> Results:
    pads_with_nan = t.code.constant(integers(attribute(op, "padding")) == [_PADS_WITH_NAN], "i1")
    return [[*(lane.resized("i64") for lane in t.scalars(op.operands)), pads_with_nan, t.false]]


def _described(t: Translator, op: Operation) -> Places:
    """Its operands are a descriptor, then a block's indices or some rows and a column, and the values if any."""
    descriptor, *rest = op.operands
    shape = type_of(descriptor).dims
    if not op.name.endswith(("gather", "scatter")):
        return _block(t, descriptor, t.scalars(rest[-len(shape) :]), range(len(shape)))
    rows, (column,) = Tile.of(t, rest[0]), t[rest[1]]

    def indices(lane: Lane) -> Lanes:
        return [rows[lane.op("udiv", shape[1])].resized("i64"), column.resized("i64") + lane.op("urem", shape[1])]

    return _window(t, descriptor, (rows.count, shape[1]), indices, range(2))


@MEANINGS("tt.descriptor_load", "tt.descriptor_gather")
def load_described(t: Translator, op: Operation) -> Results:
    places, result = _described(t, op), Tile.for_result(t, op.result)
    *_, pads_with_nan, rounds_to_tf32 = t[op.operands[0]]
    read(t, places, result, lambda _: _padding(t, places.element, pads_with_nan))
    if result.kind == "float":
        with t.code.when(rounds_to_tf32), t.code.repeat(result.count) as lane:
            bits = result[lane].as_bits()
            is_special = (bits & 0x7F800000).equals(0x7F800000)
            result[lane] = is_special.select(bits, bits + (bits >> 13 & 1) + 0xFFF & -0x2000).from_bits("float")
    return [result.lanes]


@MEANINGS("tt.descriptor_store", "tt.descriptor_scatter")
def store_described(t: Translator, op: Operation) -> Results:
    _write(t, _described(t, op), Tile.of(t, op.operands[1 if op.name.endswith("store") else 3]))


@MEANINGS("tt.descriptor_reduce")
def reduce_described(t: Translator, op: Operation) -> Results:
    places, values = _described(t, op), Tile.of(t, op.operands[1])
    if (name := _REDUCTIONS.get(number_of(op, "kind"))) is None:
        raise Unsupported(f"this kind of `{op.name}`")
    if name in ("min", "max"):
        name += "numf" if values.kind[0] != "i" else "ui" if places.element.text.startswith("u") else "si"
    _update(t, places, name, values, Manner.ATOMIC, is_used=False)
