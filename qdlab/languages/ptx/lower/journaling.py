"""The calls by which a function keeps a journal. Its lines are the rows of the text."""

from collections.abc import Iterable

from qdlab.languages.ptx.lower.frame import Frame
from qdlab.languages.ptx.model import TYPES, Instruction, Register, leaves
from qdlab.run.cpu.journal import layout, routines
from qdlab.run.cpu.journal.layout import Entry


def _is_kept(frame: Frame) -> bool:
    """Inline assembly has no rows of its own."""
    return frame.unit.target.mode.journals and frame.unit.row is None


def _note(frame: Frame, instruction: Instruction, entry: Entry, registers: Iterable[Register]) -> None:
    """Most registers are only bits, and the instruction says what they stand for."""
    stated = [TYPES[each] for each in instruction.modifiers if each in TYPES]
    for place, register in enumerate(registers):
        bits = register.type.bits
        kind = next((each for each in stated if each.bits == bits and each.name[0] != "b"), register.type)
        scalar = kind.kind if kind.is_float and kind.lanes == 1 else f"i{bits}"
        if bits <= 64:
            key = layout.key(instruction.row, entry, place, scalar, unsigned=kind.name[0] == "u")
            routines.note(frame.c, key, frame.peek(register).word())


def begin(frame: Frame) -> None:
    if _is_kept(frame):
        routines.turn(frame.c, frame.function.row, routines.COUNTED)


def before(frame: Frame, place: int) -> None:
    """Also where its guard keeps the instruction from doing anything."""
    if not _is_kept(frame):
        return
    body = frame.function.body
    instruction = body[place]
    if place == 0 or body[place - 1].row != instruction.row:
        routines.reach(frame.c, instruction.row)
    read = [instruction.guard] if instruction.guard else []
    if instruction.opcode in ("st", "red", "atom"):
        read += instruction.operands[-1:]
    _note(frame, instruction, Entry.TAKES, [each for one in read for each in leaves(one) if isinstance(each, Register)])


def after(frame: Frame, instruction: Instruction) -> None:
    if _is_kept(frame):
        _note(frame, instruction, Entry.GIVES, instruction.results())
