"""The table of the functions whose meaning qdlab knows, by their names."""

import functools
import re
from collections.abc import Callable
from typing import Final, NamedTuple

from qdlab.languages.llvm import poison
from qdlab.languages.llvm.syntax import Instruction
from qdlab.languages.llvm.writer import Writer

Found = re.Match[str]
Meaning = Callable[[Writer, Instruction, Found], None]


class _Entry(NamedTuple):
    name: re.Pattern[str]
    parameters: str
    meaning: Meaning


_TABLE: Final[list[_Entry]] = []


def means(name: str, parameters: str = ".*") -> Callable[[Meaning], Meaning]:
    """Both are patterns. `parameters` is over the first letters of the types, since a C name may be anyone's."""

    def enter(meaning: Meaning) -> Meaning:
        _TABLE.append(_Entry(re.compile(name), parameters, meaning))
        return meaning

    return enter


@functools.lru_cache(maxsize=1 << 12)
def _looked_up(callee: str, letters: str) -> tuple[Meaning, Found] | None:
    for each in _TABLE:
        if (found := each.name.fullmatch(callee)) and re.fullmatch(each.parameters, letters):
            return each.meaning, found
    return None


def meaning_of(call: Instruction) -> tuple[Meaning, Found] | None:
    return _looked_up(call.callee, "".join(one.type[0] for one in call.operands))


def words_of(w: Writer, call: Instruction) -> list[str]:
    """The arguments of a library's function, which takes no poison."""
    for one in call.operands:
        poison.require(w, call.line, one, f"gives poison to `{call.callee}`{{at}}")
    return [w.word(one) for one in call.operands]
