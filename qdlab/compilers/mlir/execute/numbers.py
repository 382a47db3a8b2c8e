"""Between NumPy's values and the bits of lanes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.mlir.types import FLOAT_BITS, Type, bits_of, bytes_of


def dtype_of(shaped: Type) -> np.dtype[Any]:
    """NumPy has no bfloat16, so float32 holds it. An integer of an odd width gets the next that NumPy has."""
    element = shaped.element.element
    return lane_dtype(element.lanes[0], unsigned=element.text.startswith("ui"))


def lane_dtype(lane: str, *, unsigned: bool = False) -> np.dtype[Any]:
    if lane in FLOAT_BITS:
        return np.dtype("f4" if lane == "bf16" else f"f{bytes_of(lane)}")
    return np.dtype(bool if lane == "i1" else f"{'u' if unsigned else 'i'}{bytes_of(lane)}")


def encode(values: NDArray[Any], lane: str) -> NDArray[Any]:
    bits = np.asarray(values).view(f"u{values.itemsize}")
    if lane == "bf16":
        return ((bits.astype("u8") + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("u2")
    return bits


def decode(bits: NDArray[Any], lane: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A new array."""
    raw = np.array(bits, f"u{dtype.itemsize}", order="C")
    spare = 8 * dtype.itemsize - bits_of(lane)
    if lane == "i1":
        return np.asarray(raw & 1, bool)
    raw <<= spare
    values = raw.view(dtype)
    if spare and lane != "bf16":
        values >>= spare
    return values


def inner_shape(shaped: Type) -> tuple[int, ...]:
    """The axes that a vector, or a complex number, adds to an array."""
    element = shaped.element if shaped.is_buffer else shaped
    return element.dims if element.family == "vector" else (len(element.lanes),) * (element.family == "aggregate")


def is_exchangeable(shaped: Type) -> bool:
    element = shaped.element if shaped.is_buffer else shaped
    plain = not element.is_buffer and not element.text.startswith(("!llvm.ptr", "("))
    return plain and len(set(element.lanes)) == 1 and bits_of(element.lanes[0]) <= 64
