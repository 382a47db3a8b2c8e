"""MLIR types as plain data, which both the engine's process and ours can hold."""

from dataclasses import dataclass
from typing import Final, Literal

FLOAT_BITS: Final = {"f16": 16, "bf16": 16, "float": 32, "double": 64}
Extent = int | None
"""A size, stride or offset. None if it is dynamic."""


class Unsupported(Exception):
    """The IR holds something that qdlab gives no meaning. The message names it."""


@dataclass(frozen=True)
class Type:
    text: str
    family: Literal["scalar", "vector", "memref", "tensor", "aggregate"]
    lanes: tuple[str, ...]
    """The scalars that hold a value: `iN` or a key of FLOAT_BITS. Indices and pointers are `i64`."""
    places: tuple[int, ...] = ()
    """Where each lane lies in memory."""
    size: int = 0
    alignment: int = 1
    shape: tuple[Extent, ...] = ()
    ranked: bool = True
    members: tuple["Type", ...] = ()
    """The fields of an aggregate, or the one element type of a shaped type."""
    strides: tuple[Extent, ...] = ()
    offset: Extent = 0

    @property
    def is_buffer(self) -> bool:
        return self.family in ("memref", "tensor")

    @property
    def element(self) -> "Type":
        return self.members[0] if self.is_buffer or self.family == "vector" else self

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape of a vector, or of anything else that has no dynamic size."""
        return tuple(size or 0 for size in self.shape)

    def cells(self) -> list[tuple[str, int, int]]:
        """Each lane with its place and its size in memory."""
        return [(lane, place, bytes_of(lane)) for lane, place in zip(self.lanes, self.places, strict=True)]


def bits_of(lane: str) -> int:
    return FLOAT_BITS.get(lane) or int(lane[1:])


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def bytes_of(lane: str) -> int:
    return power_of_two((bits_of(lane) + 7) // 8)
