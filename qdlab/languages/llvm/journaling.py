"""The calls by which a module keeps a journal. Its lines are the rows of the text."""

from collections.abc import Iterable, Sequence
from typing import Final

from qdlab.languages.llvm.layout import bits, is_vector, is_word, lanes, machine_kind
from qdlab.languages.llvm.module import Function
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer, like
from qdlab.run.cpu.journal import layout, routines
from qdlab.run.cpu.journal.layout import Entry

_TAKERS: Final = ("store", "br", "switch", "ret", "call", "atomicrmw", "cmpxchg")


def _is_kept(w: Writer) -> bool:
    """A function that is borrowed from a library has no rows."""
    return w.image.mode.journals and w.function is not None and not w.function.is_borrowed


def _note(w: Writer, line: int, entry: Entry, values: Iterable[Operand]) -> None:
    for place, value in enumerate(values):
        count, scalar = lanes(value.type) if is_vector(value.type) else (0, value.type)
        if not is_word(scalar) or scalar == "ptr":
            continue
        if count:
            w.call(routines.note, layout.extent_key(w.row(line), entry, place), count)
        for lane in w.scalars(value):
            w.call(routines.note, layout.key(w.row(line), entry, place, machine_kind(scalar)), w.word(lane))


def _result(each: Instruction) -> Operand:
    """Its type is empty where the value is not one to note."""
    kind = each.type
    match each.opcode:
        case "icmp" | "fcmp":
            kind = like(kind, "i1")
        case "select" | "atomicrmw":
            kind = each.operands[1].type
        case "extractelement":
            kind = lanes(kind)[1]
        case "shufflevector":
            kind = like(each.operands[2].type, lanes(kind)[1])
        case "alloca" | "getelementptr" | "cmpxchg" | "extractvalue" | "landingpad":
            kind = ""
        case _:
            pass
    return Operand(kind, each.result)


def begin(w: Writer, function: Function) -> None:
    if _is_kept(w):
        w.call(routines.turn, w.row(function.line), routines.COUNTED)
        _note(w, function.line, Entry.CARRIES, function.parameters)


def _counter(function: Function, phis: Sequence[Instruction]) -> Instruction | None:
    """The first phi that a constant is added to on its way round a loop."""
    sums = {each.result: each for each in function if each.opcode == "add"} if phis else {}
    for phi in (each for each in phis if 1 < bits(each.type) <= 64 and each.type[0] == "i"):
        for step in (sums[one.value] for one in phi.operands if one.value in sums):
            if step.operands[0].value == phi.result and step.operands[1].value.lstrip("-").isdecimal():
                return phi
    return None


def after_phis(w: Writer, phis: Sequence[Instruction]) -> None:
    if not _is_kept(w) or w.function is None:
        return
    if counter := _counter(w.function, phis):
        is_wide = counter.type == "i64"
        w.call(routines.index, counter.result if is_wide else w.emit(f"sext {_result(counter)} to i64"))
    for each in phis:
        w.call(routines.reach, w.row(each.line))
        after(w, each)


def before(w: Writer, each: Instruction) -> None:
    if _is_kept(w):
        w.call(routines.reach, w.row(each.line))
        if each.opcode in _TAKERS and not (each.opcode == "call" and each.result):
            _note(w, each.line, Entry.TAKES, each.operands[:1] if each.opcode == "switch" else each.operands)


def after(w: Writer, each: Instruction) -> None:
    if _is_kept(w) and each.result and not (each.labels and each.opcode != "phi"):
        _note(w, each.line, Entry.GIVES, [_result(each)])
