"""The memory that qdlab makes up around a module: what made-up pointers lead to, and other modules' globals."""

import functools
import math
from collections import Counter
from typing import Final

import numpy as np

from qdlab.languages.llvm import outside
from qdlab.languages.llvm.layout import Layout, NoLayout, is_aggregate, is_float, is_word, lanes, machine_kind
from qdlab.languages.llvm.module import Module
from qdlab.run import values
from qdlab.run.cpu import layout
from qdlab.run.cpu.events import POOL_BYTES
from qdlab.run.cpu.layout import Field, Kind, Word
from qdlab.run.cpu.memory import Bytes, Memory

STRIDE: Final = 256
"""Made-up pointers lie so many bytes apart."""
_VARIANTS: Final = 8
_SCATTERED: Final = 64
"""So many objects get uneven numbers, in the run that shows whether addresses matter."""


@functools.lru_cache(maxsize=64)
def _numbers(kind: str, size: int, seed: int) -> Bytes:
    random, count = np.random.default_rng(seed), size // 2 + 1 if is_float(kind) else size
    bounds = (0, 2) if kind == "i1" else (1, 16)
    drawn = 2 ** random.uniform(-1, 1, count) if is_float(kind) else random.integers(*bounds, count)
    scalar = machine_kind(kind)
    return np.resize(values.encode(drawn.astype(values.dtype_of(scalar)), scalar).view(np.uint8), size)


@functools.lru_cache(maxsize=64)
def _pointers(number: int, size: int) -> Bytes:
    return (layout.pointer_to(number) + np.arange(size // 8 + 1) % 4 * STRIDE).view(np.uint8)[:size]


@functools.cache
def _chain() -> Bytes:
    """Each block's words point to the next block."""
    following = (np.arange(POOL_BYTES // 8) * 8 // STRIDE + 1) * STRIDE
    return np.where(following < POOL_BYTES // 2, layout.pointer_to(outside.CHAIN) + following, 0).view(np.uint8)


def first_scalar(types: Layout, kind: str) -> str:
    """A byte, if it has none of 64 bits or less."""
    try:
        while is_aggregate(kind):
            kind = lanes(kind)[1] if kind[0] == "[" else next(types.members(types.resolved(kind)), (0, "i8"))[1]
    except NoLayout:
        return "i8"
    return lanes(kind)[1] if is_word(lanes(kind)[1]) else "i8"


class World:
    def __init__(self, module: Module, reached: set[str]) -> None:
        self._types = module.layout
        code = [each for name, function in module.defined.items() if name in reached for each in function]
        kinds = Counter(lanes(each.type)[1] for each in code if each.opcode in ("load", "store"))
        self.element: Final = next((kind for kind, _ in kinds.most_common() if is_word(kind) and kind != "ptr"), "i32")
        """Of the numbers that pointers lead to."""
        slots = {each.result for each in code if each.opcode == "alloca"}
        loads = [each for each in code if each.opcode == "load" and lanes(each.type)[1] == "ptr"]
        self._links = sum(each.operands[0].value not in slots for each in loads)
        declared = [each for name, each in module.functions.items() if name in reached and not each.is_defined]
        self.is_reached: Final = bool(loads) or any("ptr" in each.result for each in declared)

    def pools(self, depth: int) -> tuple[int, ...]:
        """The objects worth pointing into, for a pointer that itself takes so many loads to reach."""
        return (outside.NUMBERS, outside.LINKS, outside.CHAIN) if self._links > depth else (outside.NUMBERS,)

    def pool(self, depth: int, seed: int) -> int:
        return self.pools(depth)[seed % len(self.pools(depth))]

    def build(self, memory: Memory, seed: int) -> None:
        """The objects from `NUMBERS` on."""
        numbers = _numbers(self.element, POOL_BYTES, seed % _VARIANTS)
        for contents in (numbers, _pointers(outside.NUMBERS, POOL_BYTES), _chain()):
            memory.put(contents.tobytes() if self.is_reached else b"", "made-up memory")

    def contents(self, kind: str, size: int, seed: int) -> Bytes:
        """For a global of that type."""
        scalar = first_scalar(self._types, kind)
        return _pointers(self.pool(1, seed), size) if scalar == "ptr" else _numbers(scalar, size, seed % (1 << 10))


def scatter(memory: Memory) -> None:
    """Leave only some numbers free for the run's own objects, further and further apart."""
    first = memory.machine[Word.ROWS]
    free = {first + at * (at + 3) // 2 for at in range(1, math.isqrt(2 * _SCATTERED))}
    for number in range(first + 1, first + _SCATTERED):
        memory.allocate(0)
        memory.row(number)[Field.KIND] = Kind.DEAD if number in free else Kind.CONSTANT
    memory.machine[Word.NEWEST] = first
