"""How quantized floats are kept as bits (`codegen/llvm/codegen_llvm_quant.cpp`).

The formulas that read them serve both a lowered step, on `Word`s, and the comparison of results, on NumPy arrays.
"""

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

import numpy as np
from numpy.typing import NDArray

from qdlab.languages.quadrants.bitfields import Member
from qdlab.languages.quadrants.lower.datatypes import SCALARS
from qdlab.languages.quadrants.lower.function import Function

_FRACTION_BITS: Final = 23


class Word:
    """An i64 in the function being lowered, so that bit operations can be written as formulas."""

    def __init__(self, f: Function, text: str) -> None:
        self._f, self.text = f, text

    def __str__(self) -> str:
        return self.text

    def _with(self, verb: str, other: "Word | int") -> "Word":
        operand = other if isinstance(other, Word) or other < 1 << 63 else other - (1 << 64)
        return Word(self._f, self._f.let(f"{verb} i64 {self}, {operand}"))

    def _call(self, name: str, second: str) -> "Word":
        return Word(self._f, self._f.let(f"call i64 @llvm.{name}.i64(i64 {self}, {second})"))

    def __add__(self, other: "Word | int") -> "Word":
        return self._with("add", other)

    def __sub__(self, other: "Word | int") -> "Word":
        return self._with("sub", other)

    def __mul__(self, other: "Word | int") -> "Word":
        return self._with("mul", other)

    def __and__(self, other: "Word | int") -> "Word":
        return self._with("and", other)

    def __or__(self, other: "Word | int") -> "Word":
        return self._with("or", other)

    def __xor__(self, other: "Word | int") -> "Word":
        return self._with("xor", other)

    def __lshift__(self, other: "Word | int") -> "Word":
        return self._with("shl", other)

    def __rshift__(self, other: "Word | int") -> "Word":
        return self._with("ashr", other)

    def at_least(self, other: "Word | int") -> "Word":
        return self._call("smax", f"i64 {other}")

    def at_most(self, other: "Word | int") -> "Word":
        return self._call("smin", f"i64 {other}")

    def length(self) -> "Word":
        return self._call("ctlz", "i1 false") * -1 + 64


_W = TypeVar("_W", Word, NDArray[np.int64])


def ones(count: int) -> int:
    return (1 << count) - 1


def digits_of(member: Member, shifted: _W) -> _W:
    """The integer in the lowest bits."""
    if member.bits == 64:
        return shifted
    return shifted << 64 - member.bits >> 64 - member.bits if member.signed else shifted & ones(member.bits)


def float_in(member: Member, word: _W, length: Callable[[_W], _W]) -> _W:
    """The bits of an f32. `length` counts the binary digits of a number."""

    def is_set(value: _W) -> _W:
        return length(value) + 63 >> 6

    stored = word >> member.at & ones(member.bits)
    exponent = word >> member.exponent_at & ones(member.exponent_bits)
    digits, sign = stored & ones(member.digit_bits), stored >> member.digit_bits << 31
    if not member.shares_exponent:
        exponent = exponent + is_set(exponent) * member.bias
        return sign | exponent << _FRACTION_BITS | digits << _FRACTION_BITS - member.digit_bits
    # These digits have their leading one. A negative number with no digits left reads as a quarter of a unit (1.3.3).
    digits = digits << int(member.signed)
    top = length(digits) - 1
    scaled = exponent + top + (member.bias - member.digit_bits + (not member.signed))
    fraction = digits << top * -1 + _FRACTION_BITS & ones(_FRACTION_BITS)
    return sign | (scaled << _FRACTION_BITS | fraction) * is_set(exponent) * is_set(stored) & ones(32)


def _exponent(bits: Word) -> Word:
    return bits >> _FRACTION_BITS & 0xFF


def _sign(member: Member, bits: Word) -> Word:
    return (bits >> 31 & int(member.signed)) << member.digit_bits


def lone_float(member: Member, bits: Word) -> tuple[Word, Word]:
    """The exponent and the digits for the bits of an f32. It rounds to the nearest, and what is too small is +0."""
    dropped = _FRACTION_BITS - member.digit_bits
    bits = bits + (1 << dropped >> 1)
    exponent = (_exponent(bits) - member.bias).at_least(0)
    return exponent, (bits >> dropped & ones(member.digit_bits) | _sign(member, bits)) * exponent.at_most(1)


def shared_floats(group: Sequence[Member], floats: Sequence[Word]) -> tuple[Word, list[Word]]:
    """The largest exponent, and each float's digits against it. Rounding up stops at the largest digits."""
    largest = _exponent(floats[0])
    for bits in floats[1:]:
        largest = largest.at_least(_exponent(bits))
    found: list[Word] = []
    for member, bits in zip(group, floats, strict=True):
        dropped = _FRACTION_BITS + 1 - member.digit_bits
        aligned = (bits & ones(_FRACTION_BITS) | 1 << _FRACTION_BITS) >> (largest - _exponent(bits)).at_most(31)
        found.append((aligned + (1 << dropped >> 1)).at_most(ones(_FRACTION_BITS + 1)) >> dropped | _sign(member, bits))
    return (largest - group[0].bias).at_least(0), found


def _lengths(values: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.frexp(values)[1].astype(np.int64)


def values_in(member: Member, containers: NDArray[np.uint8], count: int) -> NDArray[Any]:
    """A member's values. The last axis of `containers` is the bytes of a word, and becomes its `count` elements."""
    words = containers.view(f"u{containers.shape[-1]}").astype(np.int64)
    if member.exponent_bits:
        return float_in(member, words, _lengths).astype(np.uint32).view(np.float32)
    digits = digits_of(member, words >> member.at + member.bits * np.arange(count))
    if member.scale is None:
        return digits.astype(f"{'i' if member.signed else 'u'}{4 if member.bits <= 32 else 8}")
    real = np.dtype(SCALARS[member.compute].dtype).type
    return digits.astype(real) * real(member.scale)
