"""What a function's head, a call or a load promises, in attributes, metadata and operand bundles.

A promise is one word, as an attribute is spelled, but for `align(8)`. A `range` may have several pairs of bounds.
"""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

from qdlab.languages.llvm import syntax
from qdlab.languages.llvm.syntax import Operand

Words = tuple[str, ...]
_ASIDE: Final = re.compile(r'("[^"]*")| addrspace\(\d+\)|,? ![\w.]+ !\d+|\s*;.*')
_METADATA: Final = re.compile(r"!(range|nonnull|noundef|align|nofpclass|dereferenceable(?:_or_null)?) (!\d+)")
_BUNDLE: Final = re.compile(r'"(\w+)"\((.*)\)')
_CONVENTION: Final = re.compile(r"\w+cc|cc\d+|\w+_(?:kernel|device|func)")


class Attributes(NamedTuple):
    result: Words = ()
    parameters: tuple[Words, ...] = ()
    function: Words = ()
    """With the numbers of its groups."""

    def of_parameter(self, at: int) -> Words:
        return self.parameters[at] if at < len(self.parameters) else ()

    def of_function(self, notes: Mapping[str, str]) -> Words:
        return tuple(each for word in self.function for each in _words(notes.get(word, word)))

    @property
    def convention(self) -> str:
        return next(filter(_CONVENTION.fullmatch, self.result), "ccc")

    @property
    def bundles(self) -> list[tuple[str, list[Operand]]]:
        listed = [each for word in self.function if word[0] == "[" for each in syntax.split(word[1:-1])]
        matches = filter(None, map(_BUNDLE.fullmatch, listed))
        return [(found[1], list(map(syntax.operand, syntax.split(found[2])))) for found in matches]


@functools.lru_cache(maxsize=1 << 12)
def _words(text: str) -> Words:
    return tuple(syntax.split(text, " "))


@functools.lru_cache(maxsize=1 << 14)
def of(printed: str) -> Attributes:
    """For the line of a `define`, a `declare` or a call."""
    text = re.sub(r"\balign (\d+)", r"align(\1)", _ASIDE.sub(lambda found: found[1] or "", printed))
    words = syntax.split(text.removesuffix("{"), " ")
    for at, word in enumerate(words):
        name, given = syntax.call_parts(word)
        if name:
            parameters = tuple(_words(each)[1:] for each in given if each != "...")
            return Attributes(tuple(words[:at]), parameters, tuple(words[at + 1 :]))
    return Attributes()


def of_metadata(printed: str, notes: Mapping[str, str]) -> Words:
    found: list[str] = []
    for name, number in _METADATA.findall(printed):
        numbers = [syntax.operand(each).value for each in syntax.split(notes.get(number, ""))]
        found.append(f"{name}({', '.join(numbers)})" if numbers else name)
    return tuple(found)


def argument(words: Iterable[str], name: str) -> str | None:
    """What is in the brackets of the first such attribute."""
    return next((word[len(name) + 1 : -1] for word in words if word.startswith(f"{name}(")), None)


def bounds(within: str) -> list[tuple[int, int]]:
    """Of a `range`: each pair is half open, and may wrap."""
    numbers = [each.split()[-1] for each in within.split(",")]
    whole = [int({"true": "1", "false": "0"}.get(each, each)) for each in numbers]
    return list(zip(whole[::2], whole[1::2], strict=True))
