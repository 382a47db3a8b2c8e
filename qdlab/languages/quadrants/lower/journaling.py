"""The calls by which a step keeps a journal. Its lines are the identities of the statements."""

from collections.abc import Iterable, Sequence
from typing import Final

from qdlab.ir.model import Op, Role
from qdlab.languages.quadrants.lower.arithmetic import bits_of, convert
from qdlab.languages.quadrants.lower.datatypes import I32, I64
from qdlab.languages.quadrants.lower.function import Function, Number, Tensor
from qdlab.run.cpu.journal import layout, routines
from qdlab.run.cpu.journal.layout import Entry
from qdlab.run.cpu.layout import MOST_SITES

_TAKERS: Final = Role.WRITES | Role.BRANCH | Role.LOOP | Role.BREAK | Role.RETURN


def host_line(level: int) -> int:
    """A `graph.do_while` loop has no statement."""
    return MOST_SITES - 1 - level


def _is_kept(f: Function) -> bool:
    """A `qd.real_func` has no lines in the step."""
    return f.mode.journals and f.site is None


def _note(f: Function, line: int, entry: Entry, values: Iterable[object]) -> None:
    for place, value in enumerate(values):
        if not isinstance(value, Tensor):
            continue
        for extent in value.shape:
            f.do(f"call void @{routines.note.name}(i64 {layout.extent_key(line, entry, place)}, i64 {extent})")
        for lane in value.lanes:
            kind = "f16" if lane.scalar.llvm == "half" else lane.scalar.llvm
            key = layout.key(line, entry, place, kind, unsigned=not lane.scalar.is_signed)
            f.do(f"call void @{routines.note.name}(i64 {key}, i64 {bits_of(f, lane)})")


def _scalars(f: Function, words: Iterable[str]) -> list[Tensor]:
    return [Tensor((convert(f, Number(I64, word), I32),)) for word in words]


def before(f: Function, op: Op) -> None:
    if _is_kept(f):
        f.do(f"call void @{routines.reach.name}(i64 {op.id})")
        is_taker = op.form.role & _TAKERS or op.form.kind in ("print", "assert", "stack push", "stack acc adj")
        if is_taker and not op.form.role & Role.TASK:
            _note(f, op.id, Entry.TAKES, map(f.values.get, op.operands))


def after(f: Function, op: Op) -> None:
    if _is_kept(f):
        _note(f, op.id, Entry.GIVES, [f.values[op.id]])


def bounds(f: Function, task: Op, begin: str, end: str) -> None:
    """A task has them in its text, or in a temporary."""
    if _is_kept(f):
        _note(f, task.id, Entry.TAKES, _scalars(f, (begin, end)))


def turn(f: Function, line: int, indices: Sequence[str], number: str | None = None) -> None:
    if _is_kept(f):
        for index in indices:
            f.do(f"call void @{routines.index.name}(i64 {index})")
        f.do(f"call void @{routines.turn.name}(i64 {line}, i64 {number or routines.COUNTED})")
        _note(f, line, Entry.CARRIES, _scalars(f, indices))
