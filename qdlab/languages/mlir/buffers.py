"""Put an entry function's memrefs and tensors into the machine's memory, and take them out."""

import math
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.languages.mlir.types import Type
from qdlab.run import values
from qdlab.run.cpu import layout
from qdlab.run.cpu.builder import bytes_of
from qdlab.run.cpu.memory import Memory

_DYNAMIC_OFFSET: Final = 3
"""It is never 0, so that code which ignores it shows."""
_MOST_AXES: Final = 32


class Descriptor(NamedTuple):
    pointer: int
    offset: int
    sizes: Sequence[int]
    strides: Sequence[int]

    @property
    def lanes(self) -> list[int]:
        return [self.pointer, self.pointer, self.offset, *self.sizes, *self.strides]

    @property
    def span(self) -> tuple[int, int]:
        """The first element that it reaches and the one past the last, counted from its pointer."""
        if not math.prod(self.sizes):
            return 0, 0
        reaches = [(size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True)]
        low, high = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
        return self.offset + low, self.offset + high + 1


class Dangling(Exception):
    """A buffer to be read out lies in no live object."""


def _window(memory: Memory, shaped: Type, at: Descriptor, *, marks: bool = False) -> NDArray[Any]:
    element, inner = shaped.element, shaped.inner_shape
    dtype, shape = "u1" if marks else f"u{bytes_of(element.lanes[0])}", (*at.sizes, *inner)
    if min(at.sizes, default=0) < 0 or math.prod(at.sizes) > layout.MEMORY_LIMIT:
        raise Dangling
    low, high = at.span
    if low == high:
        return np.zeros(shape, dtype)
    if memory.at(at.pointer + low * element.size, (high - low) * element.size) is None:
        raise Dangling
    number, start = layout.locate(at.pointer)
    within = [element.places[math.prod(inner[axis + 1 :])] if n > 1 else 0 for axis, n in enumerate(inner)]
    strides = [stride * element.size if n > 1 else 0 for n, stride in zip(at.sizes, at.strides, strict=True)]
    plane = memory.marks(number) if marks else memory.data(number)
    return np.ndarray(shape, dtype, plane.data, start + at.offset * element.size, (*strides, *within))


def reserve(
    memory: Memory, name: str, shaped: Type, sizes: Sequence[int], wished: Sequence[int] | None, *, written: bool
) -> Descriptor:
    """A buffer with the strides that the type states; elsewhere those wished for, or else the tightest."""
    fixed, strides, reach = shaped.strides if shaped.ranked else [None] * len(sizes), list(sizes), 1
    for axis in sorted(range(len(sizes)), key=lambda axis: (fixed[axis] is None, -axis)):
        stride = fixed[axis]
        strides[axis] = reach if stride is None else stride
        reach = max(reach, abs(strides[axis]) * sizes[axis])
    if wished is not None and all(stride in (None, own) for stride, own in zip(fixed, wished, strict=True)):
        strides = list(wished)
    low, high = Descriptor(0, 0, sizes, strides).span
    offset = shaped.offset
    if offset is None:
        offset = _DYNAMIC_OFFSET - low if shaped.family == "memref" else 0
    before, size = max(-(offset + low), 0), shaped.element.size
    pointer = memory.allocate((before + offset + high) * size, name=name, written=written)
    return Descriptor(pointer + before * size, offset, sizes, strides)


def put(memory: Memory, name: str, shaped: Type, given: NDArray[Any]) -> Descriptor:
    rank = given.ndim - len(shaped.inner_shape)
    keeps_strides = shaped.family == "memref" and rank == given.ndim and 0 not in given.strides
    wished = [stride // given.itemsize for stride in given.strides] if keeps_strides else None
    at = reserve(memory, name, shaped, given.shape[:rank], wished, written=True)
    _window(memory, shaped, at)[...] = values.encode(given, shaped.element.lanes[0])
    return at


def lanes_of(memory: Memory, shaped: Type, at: Descriptor) -> list[int]:
    return at.lanes if shaped.ranked else [len(at.sizes), memory.put(np.array(at.lanes, np.int64).tobytes())]


def descriptor_of(memory: Memory, shaped: Type, lanes: list[int]) -> Descriptor:
    if not shaped.ranked:
        rank, pointer = lanes
        if not 0 <= rank <= _MOST_AXES or (words := memory.at(pointer, 8 * (3 + 2 * rank))) is None:
            raise Dangling
        lanes = words.view(np.int64).tolist()
    rank = (len(lanes) - 3) // 2
    return Descriptor(lanes[1], lanes[2], lanes[3 : 3 + rank], lanes[3 + rank :])


def take(memory: Memory, shaped: Type, at: Descriptor, flips: int) -> tuple[NDArray[Any], bool]:
    """The elements, with bits flipped in those that were never written, and whether there are such."""
    bits, unwritten = _window(memory, shaped, at), _window(memory, shaped, at, marks=True) == 0
    if has_unwritten := bool(unwritten.any()):
        bits = np.where(unwritten, np.array(flips).astype(bits.dtype), bits)
    return values.decode(bits, shaped.element.lanes[0], shaped.dtype), has_unwritten
