"""The values of a run as NumPy arrays, and their bits. A scalar's kind is spelled as in `cpu.builder`."""

from typing import Any, Self

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from qdlab.run.cpu.builder import FLOAT_BITS, bits_of, bytes_of

Values = dict[str, NDArray[Any]]
"""Everything that a launch can change, return or print, by the user's names."""
Inputs = list[NDArray[Any]]
"""One value for each parameter."""


class Printed(str):
    """The name of values that were printed. It is a type, since the user's arrays may have any name."""


class ActiveCells(str):
    """The name of the flags of a sparse level, as in `active cells of x (pointer)`."""

    field: str

    def __new__(cls, field: str, level: str) -> Self:
        name = super().__new__(cls, f"active cells of {field} ({level})")
        name.field = field
        return name


def are_identical(a: Values, b: Values) -> bool:
    """Bit for bit, as two runs of one program are that nothing disturbed."""
    return a.keys() == b.keys() and all(a[name].tobytes() == b[name].tobytes() for name in a)


def dtype_of(kind: str, *, unsigned: bool = False) -> np.dtype[Any]:
    """NumPy has no bfloat16, so float32 holds it. An integer of an odd width gets the next that NumPy has."""
    if kind in FLOAT_BITS:
        return np.dtype("f4" if kind == "bf16" else f"f{bytes_of(kind)}")
    if kind == "i1":
        return np.dtype(bool)
    return np.dtype(f"{'u' if unsigned else 'i'}{bytes_of(kind)}")


def encode(values: NDArray[Any], kind: str) -> NDArray[Any]:
    """As unsigned integers."""
    values = np.asarray(values)
    if kind == "bf16":
        values = values.astype(ml_dtypes.bfloat16)
    return values.view(f"u{values.itemsize}")


def decode(bits: NDArray[Any], kind: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A new array."""
    raw = np.array(bits, f"u{bytes_of(kind)}", order="C")
    if kind == "i1":
        return np.asarray(raw & 1, bool)
    if kind == "bf16":
        return raw.view(ml_dtypes.bfloat16).astype(dtype)
    values = raw.view(dtype)
    if spare := 8 * dtype.itemsize - bits_of(kind):
        raw <<= spare
        values >>= spare
    return values


def float_bits(number: float, kind: str) -> int:
    with np.errstate(over="ignore"):
        return int(encode(np.array(number, dtype_of(kind)), kind))


def same_view(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return a.__array_interface__ == b.__array_interface__
