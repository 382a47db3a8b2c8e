"""MLIR types as plain data, which both our process and MLIR's can hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal

import numpy as np

from qdlab.errors import Expected
from qdlab.run.cpu.builder import bytes_of
from qdlab.run.values import dtype_of

Extent = int | None
"""A size, stride or offset. None if it is dynamic."""
BYTE_FLOATS: Final = {"f8E4M3FN": "float8_e4m3fn", "f8E5M2": "float8_e5m2"}
"""With their names in `ml_dtypes`. Their lanes are `i8`, and only Triton's operations know them for floats."""


class Unsupported(Expected):
    """The IR holds something that qdlab gives no meaning. The message names it."""


@dataclass(frozen=True)
class Type:
    text: str
    family: Literal["scalar", "vector", "memref", "tensor", "tile", "aggregate"]
    """A `tile` is one of Triton's tensors."""
    lanes: tuple[str, ...]
    """The scalars that hold a value: `iN` or a key of FLOAT_BITS. Indices and pointers are `i64`."""
    places: tuple[int, ...] = ()
    """Where each lane lies in memory."""
    size: int = 0
    alignment: int = 1
    shape: tuple[Extent, ...] = ()
    ranked: bool = True
    members: tuple["Type", ...] = ()
    """The fields of an aggregate, the one element type of a shaped type, or what a type of Triton's points to."""
    strides: tuple[Extent, ...] = ()
    offset: Extent = 0

    @property
    def is_buffer(self) -> bool:
        return self.family in ("memref", "tensor")

    @property
    def is_address(self) -> bool:
        return self.element.text.startswith(("!llvm.ptr", "!tt.ptr", "("))

    @property
    def element(self) -> "Type":
        return self.members[0] if self.is_buffer or self.family in ("vector", "tile") else self

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape of a vector, or of anything else that has no dynamic size."""
        return tuple(size or 0 for size in self.shape)

    @property
    def inner_shape(self) -> tuple[int, ...]:
        """The axes that a vector, or a complex number, adds to an array."""
        element = self.element if self.is_buffer else self
        return (len(element.lanes),) if element.family == "aggregate" else element.dims

    @property
    def dtype(self) -> np.dtype[Any]:
        scalar = self.element.element
        return dtype_of(scalar.lanes[0], unsigned=scalar.text.startswith("ui"))

    def cells(self) -> list[tuple[str, int, int]]:
        """Each lane with its place and its size in memory."""
        return [(lane, place, bytes_of(lane)) for lane, place in zip(self.lanes, self.places, strict=True)]


def row_major(shape: Sequence[int], size: int = 1) -> tuple[int, ...]:
    """The strides of elements of that size."""
    return tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
