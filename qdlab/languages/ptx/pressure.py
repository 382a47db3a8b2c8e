"""How many registers are live at each line of PTX, and which lines use local memory.

A register is live where some path leads to a read of it before a certain write. The count is of 32-bit words, and
of PTX's own registers, before `ptxas` has scheduled or allocated anything.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import Final, Literal, NamedTuple

from qdlab.ir.model import NOWHERE, Op, Role

_DECLARATION: Final = re.compile(r"\.reg\s+(?:\.v(\d)\s+)?\.([a-z]+)(\d*)(x2)?\s+(.*)")
_STATEMENT: Final = re.compile(r"(@\S+\s+)?([a-z][\w.:]*)\s+(\{[^}]*\}|[^,]*)(.*)")
_NAME: Final = re.compile(r"(?<![.\w$])[%a-zA-Z_$][\w$]*")
_WRITES_NOTHING: Final = re.compile(r"br[ax]|call|nanosleep|stackrestore|bar(?:rier)?\b(?!.*\.red)")
_LOCAL: Final = re.compile(r"\b(?:ld|st)\.(?:[\w.:]*\blocal\b|\S+\s.*\[%SP\b)|\b(?:LDL|STL)\b")
_SPILL: Final = re.compile(r"SpillRefill|-byte (?:Folded )?(?:Spill|Reload)")


def local(lines: Sequence[str]) -> dict[int, Literal["local", "spill"]]:
    """For PTX, SASS or a CPU's assembly."""
    marks: dict[int, Literal["local", "spill"]] = {}
    for at, line in enumerate(lines):
        if _SPILL.search(line):
            marks[at] = "spill"
        elif _LOCAL.search(line.partition("//")[0]):
            marks[at] = "local"
    return marks


def live(lines: Sequence[str], ops: Sequence[Op]) -> tuple[int, ...]:
    """-1 for a line that is no instruction."""
    counts = [-1] * len(ops)
    for function, group in groupby(range(len(ops)), key=lambda at: ops[at].parent):
        if function != NOWHERE:
            rows = list(group)
            body = slice(rows[0], rows[-1] + 1)
            counts[body] = _in_function(lines[body], ops[body])
    return tuple(counts)


class _Words(dict[str, int]):
    """The size of each register. A predicate, or a name that is no register, has none."""

    def declare(self, found: re.Match[str]) -> None:
        bits = int(found[1] or 1) * int(found[3] or 0) * (2 if found[4] else 1)
        self.update(dict.fromkeys(_NAME.findall(found[5]), -(-bits // 32)))

    def __missing__(self, name: str) -> int:
        return self.get(name.rstrip("0123456789"), 0)

    def named(self, text: str) -> set[str]:
        return {name for name in _NAME.findall(text) if self[name]}

    def of(self, names: Iterable[str]) -> int:
        return sum(map(self.__getitem__, names))


class _Effects(NamedTuple):
    reads: tuple[str, ...]
    """Before the line itself has written them."""
    kills: tuple[str, ...]
    """Those that it surely writes."""
    writes: tuple[str, ...]


def _effects(line: str, words: _Words) -> _Effects:
    reads, kills, writes = set[str](), set[str](), set[str]()
    for statement in line.partition("//")[0].split(";"):
        statement = statement.lstrip(" \t{}")
        if found := _DECLARATION.match(statement):
            words.declare(found)
        elif (found := _STATEMENT.match(statement)) and _has_result(found[2], found[3]):
            result = words.named(found[3])
            reads |= words.named(statement if found[2].startswith("wgmma") else found[4]) - kills
            writes |= result
            if not found[1]:
                kills |= result
        elif not statement.startswith("."):
            reads |= words.named(statement) - kills
    return _Effects(tuple(reads), tuple(kills), tuple(writes))


def _has_result(instruction: str, first_operand: str) -> bool:
    return not (first_operand.startswith("[") or _WRITES_NOTHING.match(instruction))


def _in_function(lines: Sequence[str], ops: Sequence[Op]) -> list[int]:
    words = _Words()
    effects = [_effects(line, words) for line in lines]
    row_of = {op.id: at for at, op in enumerate(ops) if op.form.role & Role.LABEL}
    cuts = {0, len(ops), *row_of.values(), *(at + 1 for at, op in enumerate(ops) if op.form.role & Role.JUMP)}
    blocks = list(pairwise(sorted(cuts)))
    at_start: dict[int, tuple[str, ...]] = {}
    counts = [-1] * len(ops)
    has_grown = True
    while has_grown:
        has_grown = False
        for start, end in reversed(blocks):
            last = ops[end - 1]
            successors = [row_of[label] for label in last.operands]
            if not last.form.role & Role.JUMP or last.form.role & Role.BRANCH:
                successors.append(end)
            alive = {name for block in successors for name in at_start.get(block, ())}
            size = words.of(alive)
            for at in reversed(range(start, end)):
                reads, kills, writes = effects[at]
                size -= words.of(alive.intersection(kills))
                alive.difference_update(kills)
                size += words.of(name for name in reads if name not in alive)
                alive.update(reads)
                if writes or not ops[at].form.role & (Role.DECOR | Role.LABEL):
                    counts[at] = size + words.of(name for name in writes if name not in alive)
            has_grown |= len(alive) > len(at_start.get(start, ()))
            at_start[start] = tuple(alive)
    return counts
