"""Triton's tensors. Each is computed by a loop, into room of its own that no other operation writes.

A tile's lanes are its real address and its strides, in bytes. Broadcasts and transposes only change those. Strides that
have crossed a branch or a call are not constants any more, so what crosses one is first made row-major.
"""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from qdlab.languages.mlir.bindings import Value
from qdlab.languages.mlir.lower.reading import type_of
from qdlab.languages.mlir.lower.translator import Translator
from qdlab.languages.mlir.types import Type, row_major
from qdlab.run.cpu.builder import Int, Lane, Lanes, bytes_of

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Room:
    """The key of a buffer among the translator's globals."""

    size: int


def room(t: Translator, size: int) -> Lane:
    """The real address of bytes that last for the whole run. They are in the prologue's frame, so it must stay open."""
    return t.lasting(Room(size), lambda: Lane(t.code, "ptr", t.code.slot(f"[{size} x i8]")).cast("ptrtoint", "i64"))


def alternating_room(t: Translator, size: int) -> Lane:
    """Two buffers in turn, for a value whose previous instance may still be read."""
    name = t.variable(object())
    offset = t.code.emit("i64", f"load i64, ptr {name}") ^ size
    t.code.do(f"store {offset}, ptr {name}")
    return room(t, 2 * size) + offset


def offset(number: Lane, shape: Shape, strides: Sequence[int]) -> Lane:
    """Of the element that has this number in row-major order. Axes that follow on in memory count as one."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        elif size > 1:
            runs.append((size, stride))
    total, inner = number.like(0), 1
    for at, (size, stride) in enumerate(runs, 1):
        if stride:
            index = number.op("udiv", inner) if inner > 1 else number
            total += (index.op("urem", size) if at < len(runs) else index) * stride
        inner *= size
    return total


def index(number: Lane, shape: Shape, axis: int) -> Lane:
    return offset(number, shape, [int(each == axis) for each in range(len(shape))])


@dataclass(frozen=True)
class Tile:
    """A scalar is a tile with no axes."""

    t: Translator
    kind: str
    shape: Shape
    address: Lane
    strides: Shape

    @classmethod
    def new(cls, t: Translator, kind: str, shape: Shape, make: Callable[[Translator, int], Lane] = room) -> Self:
        size = bytes_of(kind)
        return cls(t, kind, shape, make(t, size * math.prod(shape)), row_major(shape, size))

    @classmethod
    def for_result(cls, t: Translator, value: Value) -> Self:
        shaped = type_of(value)
        return cls.new(t, shaped.element.lanes[0], shaped.dims)

    @classmethod
    def splat(cls, t: Translator, lane: Lane, shape: Shape = ()) -> Self:
        tile = cls.new(t, lane.kind, ())
        tile[0] = lane
        return replace(tile, shape=shape, strides=(0,) * len(shape))

    @classmethod
    def typed(cls, t: Translator, shaped: Type, lanes: Lanes) -> Self:
        if shaped.family != "tile":
            return cls.splat(t, lanes[0])
        kind, strides = shaped.element.lanes[0], tuple(lane.known for lane in lanes[1:] if lane.known is not None)
        if len(strides) < len(shaped.dims):
            strides = row_major(shaped.dims, bytes_of(kind))
        return cls(t, kind, shaped.dims, lanes[0], strides)

    @classmethod
    def of(cls, t: Translator, value: Value) -> Self:
        return cls.typed(t, type_of(value), t[value])

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def lanes(self) -> Lanes:
        return [self.address, *map(self.t.code.constant, self.strides)] if self.shape else [self[0]]

    def _place(self, number: Int) -> Lane:
        return self.address + offset(self.address.like(number), self.shape, self.strides)

    def __getitem__(self, number: Int) -> Lane:
        return self.t.code.load(self.kind, self._place(number))

    def __setitem__(self, number: Int, lane: Lane) -> None:
        self.t.code.store(lane, self._place(number))

    @property
    def is_row_major(self) -> bool:
        axes = zip(self.shape, self.strides, row_major(self.shape, bytes_of(self.kind)), strict=True)
        return all(size == 1 or stride == wanted for size, stride, wanted in axes)

    def copied(self, make: Callable[[Translator, int], Lane] = room) -> Self:
        copy = self.new(self.t, self.kind, self.shape, make)
        copy.take(self)
        return copy

    def take(self, source: "Tile") -> None:
        """Copy as many elements as it has."""
        if self.is_row_major and source.is_row_major:
            self.t.code.memmove(self.address, source.address, self.count * bytes_of(self.kind))
            return
        with self.t.code.repeat(self.count) as number:
            self[number] = source[number]

    def reshaped(self, shape: Shape) -> Self:
        """The result is row-major."""
        whole = self if self.is_row_major else self.copied()
        return replace(whole, shape=shape, strides=row_major(shape, bytes_of(self.kind)))

    def permuted(self, order: Sequence[int]) -> Self:
        shape, strides = (tuple(each[axis] for axis in order) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def with_last(self, axis: int) -> Self:
        """The same tile with one axis moved to the end."""
        return self.permuted([*(each for each in range(len(self.shape)) if each != axis), axis])

    def broadcast(self, shape: Shape) -> Self:
        if not self.shape:
            return replace(self, shape=shape, strides=(0,) * len(shape))
        strides = tuple(stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=strides)


@contextmanager
def at_lane(t: Translator, number: Lane) -> Generator[None]:
    """What goes wrong within is put down to this lane."""
    outer, t.positions = t.positions, [number]
    yield
    t.positions = outer


@contextmanager
def each_lane(t: Translator, count: int) -> Generator[Lane]:
    with t.code.repeat(count) as number, at_lane(t, number):
        yield number


def mapped(
    t: Translator, operands: Sequence[Tile], types: Sequence[Type], compute: Callable[[Lanes], Lanes]
) -> list[Tile]:
    """Elementwise. An axis along which every operand is broadcast is computed once."""
    shape = types[0].dims
    operands = [tile.broadcast(shape) for tile in operands]
    varying = tuple(size if any(tile.strides[axis] for tile in operands) else 1 for axis, size in enumerate(shape))
    results = [Tile.new(t, each.element.lanes[0], varying) for each in types]
    with t.code.repeat(math.prod(varying)) as number, at_lane(t, offset(number, varying, row_major(shape))):
        computed = compute([replace(tile, shape=varying)[number] for tile in operands])
        for tile, lane in zip(results, computed, strict=True):
            tile[number] = lane
    return [tile.broadcast(shape) for tile in results]
