"""Our side of the arena: put the arguments in, and take the results out."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.mlir import arena
from qdlab.compilers.mlir.arena import State, Word
from qdlab.compilers.mlir.execute import numbers
from qdlab.compilers.mlir.types import Type, bytes_of


class Descriptor(NamedTuple):
    address: int
    offset: int
    sizes: Sequence[int]
    strides: Sequence[int]

    @property
    def lanes(self) -> list[int]:
        return [self.address, self.address, self.offset, *self.sizes, *self.strides]

    @property
    def span(self) -> tuple[int, int]:
        """The first element that it reaches and the one past the last, counted from its address."""
        reaches = [(size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True)]
        low, high = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
        return (self.offset + low, self.offset + high + 1) if math.prod(self.sizes) else (0, 0)


class Dangling(Exception):
    """A buffer to be read out lies in no live allocation."""


def _leading(states: NDArray[np.uint8]) -> int:
    """How many at the start belong to an allocation. It looks no further than it must."""
    start, size = 0, 1 << 12
    while start < len(states):
        if len(gaps := np.flatnonzero(states[start : start + size] == State.NOTHING)):
            return start + int(gaps[0])
        start, size = start + size, min(2 * size, 1 << 22)
    return len(states)


class Memory:
    def __init__(self, block: NDArray[np.uint8]) -> None:
        self._block = block
        self.words = block[: arena.JUMP_BUFFER].view(np.int64)
        self.lanes = block[arena.LANES : arena.LANES + 8 * arena.MOST_LANES].view(np.int64)
        self.touched = block[arena.TOUCHED_SITES : arena.LANES]

    def reset(self) -> None:
        top = int(self.words[Word.TOP])
        self._block[arena.HEAP : arena.HEAP + top] = self._block[arena.SHADOW : arena.SHADOW + top] = 0
        self.words[: Word.CLOCK] = self.touched[:] = 0

    @property
    def printed(self) -> NDArray[np.uint64]:
        count = min(int(self.words[Word.PRINTED]), arena.MOST_PRINTED - 1)
        return self._block[arena.OUTPUT : arena.OUTPUT + 16 * count].view(np.uint64).reshape(count, 2).copy()

    def _allocate(self, size: int, state: State) -> int:
        start = (int(self.words[Word.TOP]) + 2 * arena.GAP - 1) // arena.GAP * arena.GAP
        if start + size > arena.HEAP_SIZE - arena.GAP:
            raise MemoryError
        self.words[Word.TOP] = start + size
        self._block[arena.SHADOW + start : arena.SHADOW + start + size] = state
        return int(self.words[Word.BASE]) + arena.HEAP + start

    def allocation_around(self, address: int) -> tuple[int, int]:
        """Its first address and the one past its last. They are equal if nothing is there."""
        heap = int(self.words[Word.BASE]) + arena.HEAP
        shadow, at = self._block[arena.SHADOW : arena.SHADOW + int(self.words[Word.TOP])], address - heap
        if not 0 <= at <= len(shadow):
            return address, address
        return address - _leading(shadow[:at][::-1]), address + _leading(shadow[at:])

    def bytes_between(self, first: int, end: int) -> bytes:
        base = int(self.words[Word.BASE])
        return self._block[first - base : end - base].tobytes() if end > first else b""

    def overwrite(self, address: int, data: bytes) -> None:
        """A device does not say what it left unset, so all of it counts as set."""
        if data:
            start = address - int(self.words[Word.BASE])
            self._block[start : start + len(data)] = np.frombuffer(data, np.uint8)
            states = self._block[start + arena.HEAP_SIZE :][: len(data)]
            states[states == State.UNSET] = State.SET

    def print(self, site: int, text: bytes) -> None:
        count = int(self.words[Word.PRINTED])
        characters = np.frombuffer(text, np.uint8)[: arena.MOST_PRINTED - 1 - count]
        records = self._block[arena.OUTPUT + 16 * count :][: 16 * len(characters)].view(np.uint64)
        records[::2], records[1::2] = site, characters
        self.words[Word.PRINTED] += len(characters)

    def _window(self, shaped: Type, at: Descriptor, *, shadow: bool = False) -> NDArray[Any]:
        element, inner = shaped.element, numbers.inner_shape(shaped)
        size, (low, high) = bytes_of(element.lanes[0]), at.span
        dtype, shape = "u1" if shadow else f"u{size}", (*at.sizes, *inner)
        start = at.address - int(self.words[Word.BASE])
        if min(at.sizes, default=0) < 0 or math.prod(at.sizes) > arena.HEAP_SIZE:
            raise Dangling
        if low == high:
            return np.zeros(shape, dtype)
        if start + low * element.size < arena.HEAP or start + high * element.size > arena.SHADOW:
            raise Dangling
        within = [element.places[math.prod(inner[axis + 1 :])] if n > 1 else 0 for axis, n in enumerate(inner)]
        strides = [stride * element.size if n > 1 else 0 for n, stride in zip(at.sizes, at.strides, strict=True)]
        first = start + at.offset * element.size + shadow * arena.HEAP_SIZE
        return np.ndarray(shape, dtype, self._block.data, first, (*strides, *within))

    def reserve(self, shaped: Type, sizes: Sequence[int], wished: Sequence[int] | None, state: State) -> Descriptor:
        """A buffer with the strides that the type states; elsewhere those wished for, or else the tightest."""
        fixed, strides, reach = shaped.strides if shaped.ranked else [None] * len(sizes), list(sizes), 1
        for axis in sorted(range(len(sizes)), key=lambda axis: (fixed[axis] is None, -axis)):
            stride = fixed[axis]
            strides[axis] = reach if stride is None else stride
            reach = max(reach, abs(strides[axis]) * sizes[axis])
        if wished is not None and all(stride in (None, own) for stride, own in zip(fixed, wished, strict=True)):
            strides = list(wished)
        low, high = Descriptor(0, 0, sizes, strides).span
        # A dynamic offset is never 0, so that code which ignores it shows.
        offset = shaped.offset if shaped.offset is not None else 3 - low if shaped.family == "memref" else 0
        before, size = max(-(offset + low), 0), shaped.element.size
        return Descriptor(
            self._allocate((before + offset + high) * size, state) + before * size, offset, sizes, strides
        )

    def put(self, shaped: Type, values: NDArray[Any]) -> Descriptor:
        rank = values.ndim - len(numbers.inner_shape(shaped))
        keeps_strides = shaped.family == "memref" and rank == values.ndim and 0 not in values.strides
        wished = [stride // values.itemsize for stride in values.strides] if keeps_strides else None
        at = self.reserve(shaped, values.shape[:rank], wished, State.SET)
        self._window(shaped, at)[...] = numbers.encode(values, shaped.element.lanes[0])
        return at

    def pass_as(self, shaped: Type, at: Descriptor) -> list[int]:
        if shaped.ranked:
            return at.lanes
        address = self._allocate(8 * len(at.lanes), State.SET)
        self._words_at(address, len(at.lanes))[:] = at.lanes
        return [len(at.sizes), address]

    def _words_at(self, address: int, count: int) -> NDArray[np.int64]:
        start = address - int(self.words[Word.BASE])
        if not arena.HEAP <= start <= start + 8 * count <= arena.SHADOW:
            raise Dangling
        return self._block[start : start + 8 * count].view(np.int64)

    def descriptor(self, shaped: Type, lanes: list[int]) -> Descriptor:
        if not shaped.ranked:
            lanes = self._words_at(lanes[1], 3 + 2 * max(min(lanes[0], 32), 0)).tolist()
        rank = (len(lanes) - 3) // 2
        return Descriptor(lanes[1], lanes[2], lanes[3 : 3 + rank], lanes[3 + rank :])

    def take(self, shaped: Type, at: Descriptor, junk: int) -> tuple[NDArray[Any], bool]:
        """The elements, with junk for those that were never set, and whether there are such."""
        bits, states = self._window(shaped, at), self._window(shaped, at, shadow=True)
        unset = states == State.UNSET
        if not (unset | (states == State.SET)).all():
            raise Dangling
        if junk and unset.any():
            bits = np.where(unset, np.array(junk).astype(bits.dtype), bits)
        return numbers.decode(bits, shaped.element.lanes[0], numbers.dtype_of(shaped)), bool(unset.any())
