"""Quantized types, as the printer spells them, and where in a word a `bit_struct` or `quant_array` keeps each."""

import re
from functools import cache
from typing import Final, NamedTuple

_TYPE: Final = r"(?:q(?:fx|fl)\(d=)?q([iu])(\d+)(?: e=qu(\d+))?(?: c=(\w+))?(?: s=([^)]+))?"
_MEMBER: Final = re.compile(rf"\d+: {_TYPE}\)?@(\d+)(?: (?:shared_)?exp=(\d+))?")


class Member(NamedTuple):
    """An integer, a fixed-point number if it has a `scale`, or a float if it has `exponent_bits`."""

    signed: bool
    bits: int
    exponent_bits: int
    compute: str
    """The type that it is read as. An integer's is not printed."""
    scale: float | None
    at: int = 0
    exponent_at: int = 0
    shares_exponent: bool = False

    @property
    def digit_bits(self) -> int:
        return self.bits - self.signed

    @property
    def bias(self) -> int:
        """What turns its exponent into an f32's."""
        return 128 - (1 << self.exponent_bits - 1)


def _member(sign: str, bits: str, exponent_bits: str, compute: str, scale: str) -> Member:
    return Member(sign == "i", int(bits), int(exponent_bits or 0), compute, float(scale) if scale else None)


@cache
def element(dtype: str) -> Member:
    return _member(*re.findall(_TYPE, dtype)[0])


@cache
def members(dtype: str) -> dict[int, Member]:
    """A `bit_struct`'s fields, by their numbers in it. Exponents have numbers too, and are left out."""
    rows = _MEMBER.findall(dtype)
    exponents = [int(row[-1]) for row in rows if row[-1]]
    found: dict[int, Member] = {}
    for number, (*kind, at, exponent) in enumerate(rows):
        member = _member(*kind)._replace(at=int(at))
        if exponent:
            member = member._replace(
                exponent_at=int(rows[int(exponent)][-2]), shares_exponent=exponents.count(int(exponent)) > 1
            )
        if number not in exponents:
            found[number] = member
    return found
