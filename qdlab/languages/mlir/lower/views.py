"""A ranked memref or tensor: its descriptor, and checked access through it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, Self

from qdlab.languages.mlir.bindings import Value
from qdlab.languages.mlir.lower.reading import bit_patterns, type_of
from qdlab.languages.mlir.lower.translator import Translator
from qdlab.languages.mlir.types import Extent, Type, Unsupported
from qdlab.run.cpu.builder import Lane, Lanes
from qdlab.run.cpu.layout import Kind, Manner

_MISFIT: Final = "has an axis of size {0} {at}, where it must be {1}"


def row_major(t: Translator, sizes: Sequence[Lane]) -> Lanes:
    return [math.prod(sizes[axis + 1 :], start=t.code.constant(1)) for axis in range(len(sizes))]


def sizes_of(t: Translator, shaped: Type, dynamic: Sequence[Value]) -> Lanes:
    rest = iter(t.scalars(dynamic))
    return [next(rest) if size is None else t.code.constant(size) for size in shaped.shape]


def constant_data(t: Translator, given: Any, shaped: Type, kind: Kind) -> Lane:
    """A new object that holds a dense constant. A splat is written out only as the program runs."""
    element, count = shaped, 1
    if shaped.is_buffer:
        element, count = shaped.element, math.prod(shaped.dims)
    patterns, cells = bit_patterns(given, shaped), element.cells()
    if not patterns:
        return t.data(b"", kind)
    distinct = len(patterns) // len(cells)
    content = bytearray(element.size * distinct)
    for at, pattern in enumerate(patterns):
        _, place, size = cells[at % len(cells)]
        start = at // len(cells) * element.size + place
        content[start : start + size] = (pattern % (1 << 8 * size)).to_bytes(size, "little")
    return t.data(bytes(content), kind, count // distinct)


@dataclass(frozen=True)
class View:
    t: Translator
    element: Type
    allocated: Lane
    aligned: Lane
    offset: Lane
    sizes: Lanes
    strides: Lanes

    @classmethod
    def typed(cls, t: Translator, shaped: Type, lanes: Lanes) -> Self:
        """What the type states wins over the descriptor, as it does in compiled code."""
        if not shaped.ranked:
            raise Unsupported(f"`{t.op.name}` on an unranked value")

        def settled(extents: Sequence[Extent], given: Lanes) -> Lanes:
            return [lane if size is None else lane.like(size) for size, lane in zip(extents, given, strict=True)]

        rank = len(shaped.shape)
        (offset,) = settled([shaped.offset], lanes[2:3])
        sizes, strides = settled(shaped.shape, lanes[3 : 3 + rank]), settled(shaped.strides, lanes[3 + rank :])
        return cls(t, shaped.element, lanes[0], lanes[1], offset, sizes, strides)

    @classmethod
    def of(cls, t: Translator, value: Value) -> Self:
        return cls.typed(t, type_of(value), t[value])

    @classmethod
    def destination(cls, t: Translator, value: Value) -> Self:
        """The buffer that the current operation may write: a memref's own, or a tensor's if nothing else needs it."""
        return cls.typed(t, type_of(value), t.owned(t.op, [value])[0])

    @classmethod
    def at(cls, t: Translator, element: Type, address: Lane, sizes: Lanes) -> Self:
        return cls(t, element, address, address, t.code.constant(0), sizes, row_major(t, sizes))

    @classmethod
    def new(cls, t: Translator, shaped: Type, sizes: Lanes, kind: Kind = Kind.STATIC) -> Self:
        code = t.code
        for size in sizes:
            t.require(size >= 0, "allocates an axis of size {0} {at}", size)
        for size, stated in zip(sizes, shaped.shape, strict=True):
            if stated is not None:
                t.require(size.equals(stated), _MISFIT, size, stated)
        dense = row_major(t, sizes)
        strides = [
            own if fixed is None else code.constant(fixed) for fixed, own in zip(shaped.strides, dense, strict=True)
        ]
        offset = code.constant(shaped.offset or 0)
        span = sum(((size - 1) * stride for size, stride in zip(sizes, strides, strict=True)), start=offset + 1)
        count = math.prod(sizes, start=code.constant(1))
        address = t.allocate(count.equals(0).select(0, span) * shaped.element.size, kind)
        return cls(t, shaped.element, address, address, offset, sizes, strides)

    @property
    def lanes(self) -> Lanes:
        return [self.allocated, self.aligned, self.offset, *self.sizes, *self.strides]

    @property
    def count(self) -> Lane:
        return math.prod(self.sizes, start=self.t.code.constant(1))

    def position(self, indices: Sequence[Lane]) -> Lane:
        return sum((index * stride for index, stride in zip(indices, self.strides, strict=True)), start=self.offset)

    def address(self, indices: Sequence[Lane]) -> Lane:
        return self.aligned + self.position(indices) * self.element.size

    def checked(self, indices: Sequence[Lane], verb: str, enabled: Lane | None = None) -> Lane:
        for axis, (index, size) in enumerate(zip(indices, self.sizes, strict=True)):
            which = f"axis {axis}, whose size is" if len(indices) > 1 else "an axis of size"
            inside = index.ult(size) | ~(enabled or self.t.true)
            self.t.require(inside, f"{verb} out of bounds {{at}}: index {{0}} of {which} {{1}}", index, size)
        return self.address(indices)

    def load(self, indices: Sequence[Lane], enabled: Lane | None = None, manner: Manner = Manner.PLAIN) -> Lanes:
        return self.t.load(self.element, self.checked(indices, "reads", enabled), enabled, manner)

    def store(
        self, lanes: Lanes, indices: Sequence[Lane], enabled: Lane | None = None, manner: Manner = Manner.PLAIN
    ) -> None:
        self.t.store(lanes, self.element, self.checked(indices, "writes", enabled), enabled, manner)

    def move(self, indices: Sequence[Lane], source: "View", source_indices: Sequence[Lane]) -> None:
        addresses = self.checked(indices, "writes"), source.checked(source_indices, "reads")
        self.t.copy(*addresses, self.element.size)

    def demand_sizes(self, sizes: Sequence[Lane]) -> None:
        for own, other in zip(self.sizes, sizes, strict=True):
            self.t.require(own.equals(other), _MISFIT, own, other)

    def copy_from(self, source: "View") -> Self:
        self.demand_sizes(source.sizes)
        with self.t.nest(self.sizes) as indices:
            self.move(indices, source, indices)
        return self

    def fill(self, lanes: Lanes) -> Self:
        with self.t.nest(self.sizes) as indices:
            self.store(lanes, indices)
        return self

    def window(self, offsets: Lanes, sizes: Lanes, steps: Lanes) -> Self:
        strides = [stride * step for stride, step in zip(self.strides, steps, strict=True)]
        return replace(self, offset=self.position(offsets), sizes=sizes, strides=strides)

    def keeping(self, axes: Sequence[int]) -> Self:
        return replace(self, sizes=[self.sizes[axis] for axis in axes], strides=[self.strides[axis] for axis in axes])
