"""The sizes of types and the places of their fields, on the 64-bit little-endian targets that qdlab executes."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Final, NamedTuple

from qdlab.errors import CannotRun
from qdlab.languages.llvm import syntax

_SEQUENCE: Final = re.compile(r"[\[<](\d+) x (.*)[\]>]")
_BITS: Final = {**syntax.FLOATS, "bfloat": 16, "ptr": 64, "x86_fp80": 80, "fp128": 128}
_KINDS: Final = {"half": "f16", "bfloat": "bf16", "float": "float", "double": "double"}
_MOST_LEAF_BYTES: Final = 2048


class NoLayout(CannotRun):
    """The argument is a type with no fixed size."""

    def __str__(self) -> str:
        return f"`{self.args[0]}` has no fixed size"


class Leaf(NamedTuple):
    """A scalar in a struct, an array or a vector, or a word of a wide integer."""

    path: tuple[int, ...]
    offset: int
    type: str


def is_float(kind: str) -> bool:
    """Or a vector of floats."""
    return lanes(kind)[1] in _KINDS and not kind.startswith("[")


def is_vector(kind: str) -> bool:
    return kind.startswith("<") and not kind.startswith("<{")


def is_word(kind: str) -> bool:
    """Whether it is a scalar that fits 64 bits."""
    return 0 < bits(kind) <= 64


def is_aggregate(kind: str) -> bool:
    return kind.startswith(("{", "<{", "[", "%"))


def word_widths(kind: str) -> list[int]:
    """Of a scalar's words, the lowest first."""
    return [min(bits(kind) - start, 64) for start in range(0, bits(kind), 64)]


def machine_kind(kind: str) -> str:
    """A scalar, as `run.cpu.builder` spells it."""
    return _KINDS.get(kind) or f"i{bits(kind)}"


@cache
def bits(kind: str) -> int:
    """Of a scalar. 0 for any other type."""
    return int(kind[1:]) if kind[:1] == "i" else _BITS.get(kind, 0)


@cache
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

    def leaves(self, kind: str) -> list[Leaf]:
        def walk(leaf: Leaf) -> Iterator[Leaf]:
            if is_word(leaf.type):
                yield leaf
            elif leaf.type[0] == "i":
                for at, width in enumerate(word_widths(leaf.type)):
                    yield Leaf((*leaf.path, at), leaf.offset + 8 * at, f"i{width}")
            elif bits(leaf.type) or self.size(leaf.type) > _MOST_LEAF_BYTES:
                raise CannotRun(f"it cannot pass or receive a `{leaf.type}`")
            else:
                for at, (offset, member) in enumerate(self.members(leaf.type)):
                    yield from walk(Leaf((*leaf.path, at), leaf.offset + offset, member))

        return [] if kind == "void" else list(walk(Leaf((), 0, kind)))

    def padding(self, kind: str) -> list[tuple[int, int]]:
        """The offset and the size of each gap in an aggregate."""
        if not is_aggregate(kind):
            return []
        gaps, end = list[tuple[int, int]](), 0
        for offset, member in self.members(self.resolved(kind)):
            gaps.append((end, offset - end))
            gaps += [(offset + within, size) for within, size in self.padding(member)]
            end = offset + self.stored_size(member)
        return [gap for gap in (*gaps, (end, self.size(kind) - end)) if gap[1]]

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
