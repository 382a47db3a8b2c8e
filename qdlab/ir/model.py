"""The SSA model: a listing is a sequence of operations, one to each line of the compiler's text.

An operation refers to its operands and to its enclosing operation by *identity*, a number that lasts from step to
step. Names such as `$12` belong to the listing alone, so renumbering changes no operation.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Final, NamedTuple

if TYPE_CHECKING:
    from qdlab.ir.packed_store import PackedStore

DEF: Final = "\x01"
"""Marks where a form's text holds the operation's own name."""
USE: Final = "\x02"
"""Marks where a form's text holds the name of its next operand."""
NOWHERE: Final = -1
"""The parent of an outermost operation."""


class Role:
    """What the generic diffs, graphs and checks need to know about an operation, as bits."""

    CONSTANT: Final = 1  # its place in the listing means nothing
    DECOR: Final = 2  # punctuation: a closing brace, `body {`, a comment
    LOOP: Final = 4  # its children repeat
    BRANCH: Final = 8  # its children run if operand 0 holds; those of its SECTION child, if not
    SECTION: Final = 16  # a further region of its parent: `else`, a prologue, an epilogue
    TASK: Final = 32  # an offloaded task
    READS: Final = 64  # reads memory through operand 0
    WRITES: Final = 128  # writes memory through operand 0
    POINTER: Final = 256  # points into `Form.memory`, or else into whatever operand 0 points into
    BREAK: Final = 512  # may leave the innermost loop
    CONTINUE: Final = 1024  # goes to the innermost loop's next iteration
    RETURN: Final = 2048
    LABEL: Final = 4096  # starts a basic block
    JUMP: Final = 8192  # ends a basic block; its LABEL operands are the successors
    DANGLING: Final = 16384  # uses a name that nothing defines; that name stays in the text


@dataclass(frozen=True, slots=True, eq=False)
class Form:
    """A line of IR with its names cut out. One reader gives one object for each distinct text."""

    text: str
    kind: str
    role: int = 0
    memory: tuple[str, ...] = ()
    """The storage that a POINTER points into, that an access names itself, or that a TASK reads its bounds from."""
    level: int = -1
    """For a TASK, the host loop (`graph.do_while`) that holds it."""


class Location(NamedTuple):
    file: str
    line: int


def line_name(where: Location, main: str) -> str:
    return f"line {where.line}" + ("" if where.file == main else f" of {where.file}")


def at_line(where: Location | None, main: str) -> str:
    """The end of a phrase that says where, if that is known. `main` is the file that needs no naming."""
    return f" at {line_name(where, main)}" if where else ""


class Op(NamedTuple):
    id: int
    form: Form
    operands: tuple[int, ...]
    parent: int
    indent: int
    where: Location | None


_HOLES: Final = re.compile(f"[{DEF}{USE}]")


@lru_cache(maxsize=1 << 14)
def _format_of(text: str) -> str:
    uses = iter(range(1, len(text) + 1))
    escaped = text.replace("{", "{{").replace("}", "}}")
    return _HOLES.sub(lambda hole: "{0}" if hole[0] == DEF else f"{{{next(uses)}}}", escaped)


class Listing:
    """A run of operations with the names that the compiler printed for them. Never changed once made."""

    __slots__ = ("__weakref__", "_length", "names", "ops", "stored")

    def __init__(self, ops: Sequence[Op], names: Sequence[str]) -> None:
        self.ops = ops
        self.names = names
        self.stored: tuple[PackedStore, int] | None = None
        """The store that has a packed copy, and its place there. `ops` and `names` are then loaded on demand."""
        self._length = len(ops)

    def __len__(self) -> int:
        return self._length

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name in ("ops", "names") and self.stored:
                self.stored[0].open()
            return object.__getattribute__(self, name)

    def lines(self) -> list[str]:
        """The compiler's own text, a line for each operation."""
        name_of = {op.id: name for op, name in zip(self.ops, self.names, strict=True)}
        return [
            " " * op.indent + _format_of(op.form.text).format(name, *[name_of.get(use, "?") for use in op.operands])
            for op, name in zip(self.ops, self.names, strict=True)
        ]


def ops_of(parts: Iterable[Listing]) -> list[Op]:
    return list(chain.from_iterable(part.ops for part in parts))


def memory_of(op: Op, by_id: dict[int, Op]) -> str | None:
    """Name the storage that `op` reads, writes or points into, if it is any but a local variable."""
    for _ in by_id:  # bounded, since a trace from a stranger may hold a cycle
        if op.form.role & (Role.POINTER | Role.READS | Role.WRITES) and op.form.memory:
            return op.form.memory[0]
        if not op.form.role & (Role.POINTER | Role.READS | Role.WRITES) or not op.operands:
            break
        op = by_id[op.operands[0]]
        if not op.form.role & Role.POINTER:
            break
    return None
