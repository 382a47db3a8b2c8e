"""Source lines. Only the front end's IR carries them, so it is aligned once with what `lower_ast` makes of it.

`lower_ast` keeps order and nesting: each front-end statement becomes a run of statements that ends in its store,
branch or loop.
"""

import re
from collections import defaultdict
from typing import Final

from qdlab.ir.identity import Draft
from qdlab.ir.model import DEF, NOWHERE, Role

# `print_ir_dbg_info` follows a statement with this header, and then with pairs of a source line and its carets.
_POSITION: Final = re.compile(r'\n *File "(.*)", line (\d+), in .*:(?=\n)(?:\n.*\n[ ^\t]*(?=\n))*')

_LIBRARY: Final = re.compile(r"/quadrants/(?:(?:lang|math|algorithms|types|ad|linalg)/[\w/]+|_\w+)\.py$")


def without_positions(text: str) -> str:
    return _POSITION.sub("", text)


def split_positions(text: str) -> tuple[list[str], list[tuple[str, int] | None]]:
    """The lines of a print, and the file and line that each came from."""
    lines: list[str] = []
    positions: list[tuple[str, int] | None] = []
    pieces = _POSITION.split(text)
    for at in range(0, len(pieces), 3):
        run = pieces[at].split("\n")[bool(at) : -1 if at == len(pieces) - 1 else None]
        lines += run
        positions += [None] * len(run)
        if run and at + 1 < len(pieces):
            positions[_statement_ending_at(lines)] = pieces[at + 1], int(pieces[at + 2])
    # A variable's declaration often has no position, and belongs to the assignment that follows it.
    for at in reversed(range(1, len(lines) - 1)):
        if positions[at] is None and "= alloca" in lines[at]:
            positions[at] = positions[at + 1]
    return lines, positions


def in_users_code(positions: list[tuple[str, int] | None]) -> list[tuple[str, int] | None]:
    """A function of the library, such as `@`, is inlined just before the statement that uses it, and gets its line."""
    own = [None if position and _LIBRARY.search(position[0]) else position for position in positions]
    nearest = next(filter(None, reversed(own)), None)
    found = list(positions)
    for at in reversed(range(len(found))):
        nearest = own[at] or nearest
        found[at] = found[at] and (nearest or found[at])
    return found


def _statement_ending_at(lines: list[str]) -> int:
    """A loop's or a branch's position is printed after its closing brace."""
    at = len(lines) - 1
    if lines[at].strip() != "}":
        return at
    inside = lines[at][:-1] + " "
    while at > 0 and (lines[at].startswith(inside) or lines[at].lstrip().startswith("}")):
        at -= 1
    return at


def _blocks(draft: Draft) -> dict[int, list[int]]:
    blocks: defaultdict[int, list[int]] = defaultdict(list)
    for at, parent in enumerate(draft.parents):
        if not draft.forms[at].role & Role.DECOR:
            blocks[parent].append(at)
    return blocks


def align(front: Draft, lowered: Draft) -> list[int]:
    """For each lowered line, the front-end line that it came from."""
    return _Alignment(front, lowered).origins


class _Alignment:
    def __init__(self, front: Draft, lowered: Draft) -> None:
        self._front, self._lowered = front, lowered
        self._front_blocks, self._lowered_blocks = _blocks(front), _blocks(lowered)
        self._variables: set[int] = set()
        """The allocas that the front end declared. Any other is a temporary of one expression."""
        self.origins = [NOWHERE] * len(lowered.forms)
        self._block(NOWHERE, NOWHERE)
        for at, parent in enumerate(lowered.parents):
            if self.origins[at] == NOWHERE:
                self.origins[at] = self.origins[parent] if parent != NOWHERE else 0

    def _block(self, front_parent: int, lowered_parent: int) -> None:
        forms = self._lowered.forms
        lines = [at for at in self._lowered_blocks[lowered_parent] if forms[at].kind != "else"]
        start = self._header(lines, lowered_parent)
        for statement in self._front_blocks[front_parent]:
            if self._front.forms[statement].kind == "else":
                for section in self._lowered_blocks[lowered_parent]:
                    if forms[section].kind == "else":
                        self._block(statement, section)
                continue
            end = next((at for at in range(start, len(lines)) if self._ends(statement, lines[at])), None)
            if end is None:
                continue
            for at in lines[start : end + 1]:
                self.origins[at] = statement
            start = end + 1
            if forms[lines[end]].kind == "alloca":
                self._variables.add(lines[end])
            elif forms[lines[end]].role & (Role.LOOP | Role.BRANCH):
                self._block(statement, lines[end])

    def _header(self, lines: list[int], parent: int) -> int:
        """How many lines at the top of a loop's body are the loop's own."""
        forms = self._lowered.forms
        if parent == NOWHERE or not forms[parent].role & Role.LOOP:
            return 0
        own = "while control" if forms[parent].kind == "while" else "loop"
        return next((count for count, at in enumerate(lines, 1) if forms[at].kind == own), 0)

    def _ends(self, statement: int, line: int) -> bool:
        form, lowered = self._front.forms[statement], self._lowered.forms[line]
        if form.role & Role.LOOP:
            return bool(lowered.role & Role.LOOP)
        if form.kind == "if":
            return lowered.kind == "if" and not self._is_expression(line)
        if form.kind == "break":
            return lowered.kind == "while control"
        if DEF in form.text or form.kind in ("print", "continue"):
            return lowered.kind == form.kind
        return lowered.kind in ("local store", "global store") and not self._is_temporary(line)

    def _is_expression(self, branch: int) -> bool:
        """`a and b`, `a or b` and `x if c else y` become a branch that sets a temporary."""
        arm = self._lowered_blocks[branch]
        if len(arm) == 1 and self._lowered.forms[arm[0]].kind == "else":
            arm = self._lowered_blocks[arm[0]]
        last = next((at for at in reversed(arm) if self._lowered.forms[at].kind != "else"), None)
        if last is None or self._lowered.forms[last].kind != "local store":
            return False
        return self._is_temporary(last) and self._target(last) < branch

    def _is_temporary(self, store: int) -> bool:
        target = self._target(store)
        return self._lowered.forms[target].kind == "alloca" and target not in self._variables

    def _target(self, store: int) -> int:
        at = store
        while self._lowered.operands[at] and (at == store or self._lowered.forms[at].kind in _THROUGH):
            at = self._lowered.operands[at][0]
        return at


_THROUGH: Final = ("shift ptr", "matrix of matrix ptr")
