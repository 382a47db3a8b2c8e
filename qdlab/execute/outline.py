"""A step's loops and functions, as the scopes of a journal. It is read from the SSA model, for every language."""

import re
from collections.abc import Mapping, Sequence
from typing import Final

from qdlab.errors import CannotRun
from qdlab.ir.graph_control import ASSEMBLY
from qdlab.ir.loops import natural_loops
from qdlab.ir.model import NOWHERE, Op, Role
from qdlab.run.cpu.journal import layout
from qdlab.run.cpu.journal.layout import Mark, Shape
from qdlab.run.cpu.journal.request import Digit, Nesting
from qdlab.trace import HostLoop, Step

_FUNCTION: Final = re.compile(rf"define|{ASSEMBLY}|\w+\.func|gpu\.launch")
_OVER_ELEMENTS: Final = re.compile(
    r"(linalg|tosa)\.(?!yield|index|const).*|tensor\.(generate|pad)|gpu\.all_reduce|tt\.(reduce|scan|map_elementwise)"
)
_NO_CODE: Final = re.compile(r"arguments|end|decor|directive|comment|i\d+|")
"""The last two are what continues an LLVM `switch`."""


def is_code(op: Op) -> bool:
    return not (op.form.role & (Role.DECOR | Role.SECTION | Role.LABEL) or _NO_CODE.fullmatch(op.form.kind))


def is_function(op: Op) -> bool:
    return _FUNCTION.fullmatch(op.form.kind) is not None


class Outline:
    def __init__(self, step: Step, lines: Sequence[int] | None = None) -> None:
        """`lines` are the numbers by which lowered code names the operations. By default, they are the rows."""
        self.step: Final = step
        ops = step.ops
        self.ops: Final = dict(zip(range(len(ops)) if lines is None else lines, ops, strict=True))
        self.line_of: Final = {op.id: line for line, op in self.ops.items()}
        self.by_id: Final = {op.id: op for op in ops}
        self.children: Final[dict[int, list[Op]]] = {}
        for op in ops:
            self.children.setdefault(op.parent, []).append(op)
        self.scopes: Final = [Nesting(0, Shape.REGION)]
        self.owners: Final = [NOWHERE]
        """For each scope, what `Turn.loop` calls it."""
        self.marks: Final[dict[int, int]] = {}
        self.digits: Final[dict[int, Sequence[Digit]]] = {}
        """For each scope whose index stands for several of the user's."""

    def _open(self, owner: int, parent: int, shape: Shape) -> int:
        if len(self.scopes) == layout.MOST_SCOPES:
            raise CannotRun("it has too many loops and functions for its values to be followed")
        self.scopes.append(Nesting(parent, shape))
        self.owners.append(owner)
        return len(self.scopes) - 1

    def open_host_loops(self, loops: Sequence[HostLoop], lines: Sequence[int]) -> list[int]:
        """Lowered code begins their turns as those of these lines. Gives their scopes."""
        scopes: list[int] = []
        for at, (loop, line) in enumerate(zip(loops, lines, strict=True)):
            scopes.append(self._open(-1 - at, scopes[loop.parent] if loop.parent >= 0 else 0, Shape.LOOP))
            self.marks[line] = Mark.KNOWN | scopes[-1] << layout.OPENS_SHIFT
        return scopes

    def fill(self, homes: Mapping[int, int] | None = None) -> "Outline":
        """`homes` has the scope of each outermost operation that is not in the root."""
        waiting = [(op, (homes or {}).get(op.id, 0), 0, False) for op in self.children.get(NOWHERE, ())][::-1]
        while waiting:
            op, home, around, heads = waiting.pop()
            # What a task does before and after its loop is printed inside it.
            home = around if op.form.role & Role.SECTION and op.form.kind.endswith("logue") else home
            inner = self._scope_inside(op, home)
            marks = Mark.KNOWN | home << layout.SCOPE_SHIFT | inner << layout.OPENS_SHIFT
            marks |= Mark.HEADS if heads else 0
            marks |= Mark.RETURNS if op.form.role & Role.RETURN else 0
            self.marks[self.line_of[op.id]] = int(marks)
            if children := self.children.get(op.id):
                in_loops, firsts = self._loops_of_jumps(op, children, inner or home)
                inside = [(each, in_loops.get(each.id, inner or home), home, each.id in firsts) for each in children]
                waiting += reversed(inside)
        return self

    def _scope_inside(self, op: Op, home: int) -> int:
        """0 if it has none of its own."""
        if op.form.text.startswith("tt.func public"):  # its turns are the programs
            return self._open(op.id, home, Shape.LOOP)
        if is_function(op) and op.id in self.children:
            return self._open(op.id, self._open(op.id, home, Shape.CALLS), Shape.THREADS)
        if op.form.role & Role.LOOP:
            return self._open(op.id, home, Shape.LOOP)
        return self._open(op.id, home, Shape.REGION) if _OVER_ELEMENTS.fullmatch(op.form.kind) else 0

    def _loops_of_jumps(self, region: Op, ops: list[Op], scope: int) -> tuple[dict[int, int], set[int]]:
        """The scope of each operation that is in one, and those that begin a turn."""
        homes, firsts = dict[int, int](), set[int]()
        if not any(op.form.role & Role.LABEL for op in ops):
            return homes, firsts
        for loop in natural_loops(ops, falls_through=region.form.kind == ASSEMBLY):
            first = next(filter(is_code, loop.ops[loop.ops.index(loop.header[0]) :]), None)
            if first and first.id not in firsts:
                inner = self._open(loop.header[0].id, homes.get(first.id, scope), Shape.LOOP)
                homes |= dict.fromkeys((op.id for op in loop.ops), inner)
                firsts.add(first.id)
        return homes, firsts

    def ancestors(self, op: Op) -> list[Op]:
        """The innermost first."""
        found: list[Op] = []
        while op.parent in self.by_id and len(found) < len(self.by_id):
            found.append(op := self.by_id[op.parent])
        return found

    def code(self) -> list[Op]:
        """The lines that can run: not a module's globals, or its declarations."""
        has_functions, inside = any(map(is_function, self.ops.values())), set[int]()
        for op in self.ops.values():
            if not has_functions or op.parent in inside or (is_function(op) and op.id in self.children):
                inside.add(op.id)
        return [op for op in self.ops.values() if op.id in inside and is_code(op)]
