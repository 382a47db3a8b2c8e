"""Instructions that touch no memory. The CPU computes them, without their promises, and the promises are checked."""

import math
from typing import Final

from qdlab.languages.llvm import library, poison, syntax, undefined
from qdlab.languages.llvm.layout import is_float, is_vector, is_word, lanes, machine_kind
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer, double, like, splat
from qdlab.run.cpu import numbers
from qdlab.run.cpu.layout import port

_PROMISES: Final = syntax.FAST_MATH | {"nsw", "nuw", "exact", "disjoint", "nneg", "samesign"}


def compute(w: Writer, each: Instruction) -> None:
    if w.tracks:
        poison.propagate(w, each)
    for holds, action in undefined.traps(each, w.emit):
        w.stop_if(each.line, w.any_lane(each.type, holds), "undefined", action)
    each = loosened(w, each)
    head, kind = " ".join([each.opcode, *(flag for flag in each.flags if flag not in _PROMISES)]), each.type
    if each.opcode in syntax.CASTS:
        text = f"{head} {each.operands[0]} to {kind}"
    elif each.opcode in ("fneg", "select"):
        text, kind = f"{head} {', '.join(map(str, each.operands))}", each.operands[-1].type
    else:
        text = f"{head} {each.operands[0]}, {each.operands[1].value}"
    finish(w, each, text, like(kind, "i1") if each.opcode in ("icmp", "fcmp") else kind)


def finish(w: Writer, each: Instruction, text: str, kind: str) -> None:
    """Define the result, which `text` computes, with all that is open about it."""
    plain = value = Operand(kind, w.emit(text))
    is_computed = each.opcode in syntax.BINARY or (each.opcode == "call" and not library.BITWISE.match(each.callee))
    if is_float(kind) and is_computed:  # the sign of a NaN would depend on who folds it
        is_nan, quiet = w.emit(f"fcmp uno {value}, zeroinitializer"), splat(kind, double(math.nan))
        value = Operand(kind, w.emit(f"select {like(kind, 'i1')} {is_nan}, {kind} {quiet}, {value}"))
    is_approximate = not syntax.FAST_MATH.isdisjoint(each.flags) or not library.EXACT.match(each.callee)
    value = _loosened(w, each, value, is_computed=is_computed, jitters=is_computed and is_approximate)
    for holds, action in undefined.poisons(each, plain, w.emit):
        value = poison.arise(w, each, value, holds, action)
    w.alias(each, value)


def loosened(w: Writer, each: Instruction) -> Instruction:
    if not w.image.mode.jitter:
        return each
    return each._replace(operands=tuple(_loosened(w, each, one) for one in each.operands))


def _loosened(
    w: Writer, each: Instruction, given: Operand, *, is_computed: bool = False, jitters: bool = False
) -> Operand:
    """In a run with jitter, a float is moved as far as its instruction's flags and the denormal mode allow.

    A NaN that is computed may have either sign.
    """
    if not (w.image.mode.jitter and is_float(given.type)):
        return given
    flushes = w.image.mode.flushes and each.opcode not in ("bitcast", "select", "fneg")
    has_open_zero = "nsz" in each.flags or "fast" in each.flags or bool(library.EITHER_ZERO.match(each.callee))
    if not (is_computed or flushes or has_open_zero):
        return given
    result = "zeroinitializer"
    for at, lane in enumerate(w.scalars(given)):
        kind, wide = machine_kind(lane.type), w.convert(lane, "double")
        if is_computed:
            unit = double(2.0 ** -numbers.PRECISION[kind])
            wide = w.call(numbers.jitter, wide, "0.0", unit, numbers.MOST_JITTER, int(jitters))
        if flushes:
            wide = w.call(numbers.flush, wide, double(numbers.LEAST_NORMAL[kind]))
        if has_open_zero:
            wide = w.call(numbers.either_zero, wide)
        moved = w.convert(Operand("double", wide), lane.type)
        if not is_vector(given.type):
            return Operand(given.type, moved)
        result = w.emit(f"insertelement {given.type} {result}, {lane.type} {moved}, i32 {at}")
    return Operand(given.type, result)


def observe(w: Writer, each: Instruction) -> None:
    """Addresses are left out, since they differ from step to step."""
    for place, one in enumerate(each.operands):
        scalar = lanes(one.type)[1] if is_vector(one.type) else one.type
        if is_word(scalar) and scalar != "ptr":
            for lane in w.scalars(one):
                w.call(numbers.observe, port(w.row(each.line), place), w.word(lane))
