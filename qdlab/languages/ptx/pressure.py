"""How many registers are live at each line of PTX, and which lines use local memory.

A register is live where some path leads to a read of it before a certain write. A set of registers is an integer
with a bit for each 32-bit word, so its size is a count of bits. These are PTX's own registers, before `ptxas` has
scheduled or allocated anything.
"""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Final, Literal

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


class _Registers(dict[str, int]):
    """The bits of each name, given as it is first met. A name that is no register has none."""

    def __init__(self) -> None:
        self._words: dict[str, int] = {}
        self._taken = 0

    def declare(self, found: re.Match[str]) -> None:
        bits = int(found[1] or 1) * int(found[3] or 0) * (2 if found[4] else 1)
        for name in _NAME.findall(found[5]):
            self._words[name] = -(-bits // 32)

    def __missing__(self, name: str) -> int:
        words = self._words.get(name) or self._words.get(name.rstrip("0123456789"), 0)
        self[name] = (1 << words) - 1 << self._taken
        self._taken += words
        return self[name]

    def named(self, text: str) -> int:
        found = 0
        for name in _NAME.findall(text):
            found |= self[name]
        return found


def _effects(line: str, registers: _Registers) -> tuple[int, int, int]:
    """What the line reads before it writes it, what it surely writes, and all that it may write."""
    reads = kills = writes = 0
    for statement in line.partition("//")[0].split(";"):
        statement = statement.lstrip(" \t{}")
        if found := _DECLARATION.match(statement):
            registers.declare(found)
        elif (found := _STATEMENT.match(statement)) and not _WRITES_NOTHING.match(found[2]):
            first, rest = registers.named(found[3]), registers.named(found[4])
            is_address = found[3].startswith("[")
            reads |= (rest | first if is_address or found[2].startswith("wgmma") else rest) & ~kills
            writes |= 0 if is_address else first
            kills |= 0 if is_address or found[1] else first
        elif not statement.startswith("."):
            reads |= registers.named(statement) & ~kills
    return reads, kills, writes


def _in_function(lines: Sequence[str], ops: Sequence[Op]) -> list[int]:
    registers = _Registers()
    effects = [_effects(line, registers) for line in lines]
    cuts = {at for at, op in enumerate(ops) if op.form.role & Role.LABEL}
    cuts |= {at + 1 for at, op in enumerate(ops) if op.form.role & Role.JUMP}
    blocks = list(pairwise(sorted({0, len(ops), *cuts})))
    row_of = {op.id: at for at, op in enumerate(ops) if op.form.role & Role.LABEL}
    at_start: dict[int, int] = {}
    counts = [-1] * len(ops)
    has_grown = True
    while has_grown:
        has_grown = False
        for start, end in reversed(blocks):
            last = ops[end - 1]
            falls_through = not last.form.role & Role.JUMP or last.form.role & Role.BRANCH
            alive = at_start.get(end, 0) if falls_through else 0
            for label in last.operands:
                alive |= at_start.get(row_of[label], 0)
            for at in reversed(range(start, end)):
                reads, kills, writes = effects[at]
                alive = alive & ~kills | reads
                if writes or not ops[at].form.role & (Role.DECOR | Role.LABEL):
                    counts[at] = (alive | writes).bit_count()
            has_grown |= alive != at_start.get(start, 0)
            at_start[start] = alive
    return counts
