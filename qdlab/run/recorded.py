"""A launch that a program made on tensors, as plain data: its arguments are views into storages."""

from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from qdlab.run.launch import Shape

ALIGNMENT: Final = 16
"""Triton takes an address that is a multiple of this for a promise."""
DTYPES: Final = {
    "fp8e4nv": "float8_e4m3fn",
    "fp8e5": "float8_e5m2",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "f32": "float32",
    "fp64": "float64",
    "i1": "bool",
    "u1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
"""By Triton's spelling."""


def dtype_of(name: str) -> np.dtype[Any]:
    """By its name in NumPy or in `ml_dtypes`."""
    return np.dtype(getattr(ml_dtypes, name, name))


class View(NamedTuple):
    """A tensor. The kernel gets the address of its first element."""

    storage: int
    offset: int
    """In bytes, like the strides. It has the real address's remainder by 16."""
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, storages: list[bytes]) -> NDArray[Any]:
        dtype = dtype_of(self.dtype)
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
    pointees: list[Argument] = field(default_factory=list[Argument])
    """The whole of each storage that the kernel reaches only through an address, as from a table of pointers."""
    restored: list[str] | None = None
    """If the autotuner ran the kernel first, the arguments that it resets between its runs."""
