"""The sizes of types and the places of their fields, on the 64-bit little-endian targets that qdlab executes."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Final

from qdlab.compilers.llvm import syntax

_SEQUENCE: Final = re.compile(r"[\[<](\d+) x (.*)[\]>]")
_BITS: Final = {**syntax.FLOATS, "bfloat": 16, "ptr": 64, "x86_fp80": 80, "fp128": 128}


class NoLayout(Exception):
    """The message is a type with no fixed size."""


def bits(kind: str) -> int:
    """Of a scalar. 0 for any other type."""
    return int(kind[1:]) if kind[:1] == "i" else _BITS.get(kind, 0)


def lanes(kind: str) -> tuple[int, str]:
    """The length and the element of an array or a vector. A scalar has length 0."""
    found = _SEQUENCE.fullmatch(kind)
    return (int(found[1]), found[2]) if found else (0, kind)


def _rounded(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


class Layout:
    def __init__(self, types: Mapping[str, str]) -> None:
        self._types = types
        self._measure = cache(self._measure_anew)

    def resolved(self, kind: str) -> str:
        return self._types.get(kind, kind)

    def size(self, kind: str) -> int:
        return self._measure(kind)[0]

    def stored_size(self, kind: str) -> int:
        """What a load or a store touches, which is without the padding at the end of a scalar or a vector."""
        count, element = lanes(kind)
        width = 0 if kind[0] == "[" else max(count, 1) * bits(element)
        return -(-width // 8) or self.size(kind)

    def member(self, kind: str, index: int) -> tuple[int, str]:
        """Its offset and its type."""
        if found := _SEQUENCE.fullmatch(kind):
            return index * self.size(found[2]), found[2]
        return self._measure(kind)[2][index]

    def members(self, kind: str) -> Iterator[tuple[int, str]]:
        count = int(found[1]) if (found := _SEQUENCE.fullmatch(kind)) else len(self._measure(kind)[2])
        return (self.member(kind, index) for index in range(count))

    def _measure_anew(self, named: str) -> tuple[int, int, list[tuple[int, str]]]:
        kind = self.resolved(named)
        if (found := _SEQUENCE.fullmatch(kind)) and kind[0] == "[":
            size, alignment, _ = self._measure(found[2])
            return int(found[1]) * size, alignment, []
        if width := (int(found[1]) * bits(found[2]) if found else bits(kind)):
            size = 1 << (-(-width // 8) - 1).bit_length()
            return (size, size, []) if found or size <= 16 else (_rounded(-(-width // 8), 16), 16, [])
        if not kind.startswith(("{", "<{")):
            raise NoLayout(named)
        is_packed, end, widest = kind[0] == "<", 0, 1
        fields: list[tuple[int, str]] = []
        for each in syntax.split(kind[2:-2] if is_packed else kind[1:-1]):
            size, alignment, _ = self._measure(each)
            alignment = 1 if is_packed else alignment
            fields.append((_rounded(end, alignment), each))
            end, widest = fields[-1][0] + size, max(widest, alignment)
        return _rounded(end, widest), widest, fields
