"""A launch that a program made on tensors, as plain data: its arguments are views into storages."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from qdlab.run.launch import Shape


class View(NamedTuple):
    """A tensor. The kernel gets the address of its first element."""

    storage: int
    offset: int
    """In bytes, like the strides. It has the real address's remainder by 16."""
    dtype: str
    """Its name in NumPy or in `ml_dtypes`."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, storages: list[bytes]) -> NDArray[Any]:
        dtype = np.dtype(getattr(ml_dtypes, self.dtype, self.dtype))
        if 0 in self.shape:
            return np.zeros(self.shape, dtype)
        return np.ndarray(self.shape, dtype, storages[self.storage], self.offset, self.strides)


class Argument(NamedTuple):
    name: str
    """As in `x_ptr`, `shape[1]` or `desc.base`."""
    type: str
    """As the compiler spells it: `*fp16`, `i32`, `u1`."""
    value: View | bytes
    """Bytes are a number, little-endian, or a bare address."""


@dataclass
class Recorded:
    number: int
    """Among the kernel's launches, from 1."""
    grid: Shape
    warps: int
    shared: int
    """Bytes of dynamic shared memory."""
    scratch: int
    """Bytes of global scratch memory, for the whole grid."""
    arguments: list[Argument]
    """One for each parameter of the first step's function."""
    addresses: list[int]
    """Where each storage really lay. No two overlap."""
    before: list[bytes]
    after: list[bytes] | None = None
    """None if the real run never ended."""
    printed: str = ""
    seconds: float = 0.0
