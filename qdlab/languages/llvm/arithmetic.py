"""Instructions that touch no memory. The CPU computes them, without their promises, and the promises are checked."""

import math
import re
from typing import Final

from qdlab.languages.llvm import library, syntax, undefined
from qdlab.languages.llvm.layout import bits, is_float, is_vector, is_word, lanes, machine_kind
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer, double, like, splat
from qdlab.run.cpu import numbers
from qdlab.run.cpu.layout import port

_PROMISES: Final = syntax.FAST_MATH | {"nsw", "nuw", "exact", "disjoint", "nneg", "samesign"}
UNDEFINED: Final = re.compile(r'(?<![\w.$%@"-])(?:undef|poison)\b')


def undefined_constant(w: Writer, line: int, given: Operand) -> str:
    """A value in place of a constant that is undefined, or has lanes that are."""
    kind, is_whole = given.type, given.value in ("undef", "poison")
    value = Operand(kind, UNDEFINED.sub("zeroinitializer", given.value))
    body, w.out = w.out, w.prologue  # a phi can have nothing before it
    site = w.site(line, "undef" if bits(kind) else "filler", "uses `undef` or `poison`{at}")
    if is_whole and (bits(kind) or is_vector(kind)):
        value = w.poisoned(value, splat(like(kind, "i1"), "true"), site)
    elif is_whole:
        byte, place = w.from_word(w.call(numbers.poison, site, "true"), "i8"), w.scratch(kind)
        w.out.append(f"call void @llvm.memset.p0.i64(ptr {place}, i8 {byte}, i64 {w.module.layout.size(kind)}, i1 0)")
        value = Operand(kind, w.emit(f"load {kind}, ptr {place}, align 1"))
    elif is_vector(kind) and given.value.startswith("<"):
        value = w.poisoned(value, _undefined_lanes(given.value), site)
    w.out = body
    return value.value


def _undefined_lanes(vector: str) -> str:
    marks = (UNDEFINED.search(lane) is not None for lane in syntax.split(vector[1:-1]))
    return f"<{', '.join(f'i1 {int(mark)}' for mark in marks)}>"


def compute(w: Writer, each: Instruction) -> None:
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
    value = _loosened(w, each, value, jitters=is_computed and is_approximate)
    for holds, action in undefined.poisons(each, plain, w.emit):
        value = w.poisoned(value, holds, w.site(each.line, "poison", action))
    w.alias(each, value)


def loosened(w: Writer, each: Instruction) -> Instruction:
    if not w.image.mode.jitter:
        return each
    return each._replace(operands=tuple(_loosened(w, each, one, jitters=False) for one in each.operands))


def _loosened(w: Writer, each: Instruction, given: Operand, *, jitters: bool) -> Operand:
    """In a run with jitter, a float is moved as far as its instruction's flags and the denormal mode allow."""
    if not (w.image.mode.jitter and is_float(given.type)):
        return given
    flushes = w.image.mode.flushes and each.opcode not in ("bitcast", "select", "fneg")
    has_open_zero = "nsz" in each.flags or "fast" in each.flags
    if not (jitters or flushes or has_open_zero):
        return given
    result = "zeroinitializer"
    for at, lane in enumerate(w.leaves(given)):
        kind, wide = machine_kind(lane.type), w.convert(lane, "double")
        if jitters:
            unit = double(2.0 ** -numbers.PRECISION[kind])
            wide = w.call(numbers.jitter, wide, "0.0", unit, numbers.MOST_JITTER, "true")
        if flushes:
            wide = w.call(numbers.flush, wide, double(numbers.LEAST_NORMAL[kind]))
        if has_open_zero:
            wide = w.call(numbers.either_zero, wide)
        moved = w.convert(Operand("double", wide), lane.type)
        if not is_vector(given.type):
            return Operand(given.type, moved)
        result = w.emit(f"insertelement {given.type} {result}, {lane.type} {moved}, i32 {at}")
    return Operand(given.type, result)


def element(w: Writer, each: Instruction) -> None:
    """`extractelement` and `insertelement`."""
    *values, index = each.operands
    (count, scalar), given = lanes(values[0].type), ", ".join(map(str, values))
    if index.value.isdecimal() and int(index.value) < count:
        w.define(each, f"{each.opcode} {given}, {index}")
        return
    wide = w.convert(index, "i64")
    outside = w.emit(f"icmp uge i64 {wide}, {count}")
    result = w.emit(f"{each.opcode} {given}, i64 {w.emit(f'select i1 {outside}, i64 0, i64 {wide}')}")
    kind, verb = (scalar, "extracts from") if each.opcode == "extractelement" else (values[0].type, "inserts")
    if is_vector(kind):
        mask = like(kind, "i1")
        outside = w.emit(f"select i1 {outside}, {mask} {splat(mask, 'true')}, {mask} zeroinitializer")
    site = w.site(each.line, "poison", f"{verb} outside a vector{{at}}")
    w.alias(each, w.poisoned(Operand(kind, result), outside, site))


def shuffle(w: Writer, each: Instruction) -> None:
    first, second, mask = each.operands
    text = f"shufflevector {first}, {second}, {UNDEFINED.sub('zeroinitializer', str(mask))}"
    if not UNDEFINED.search(mask.value):
        w.define(each, text)
        return
    kind = like(mask.type, lanes(first.type)[1])
    holds = _undefined_lanes(mask.value) if mask.value.startswith("<") else "splat (i1 true)"
    site = w.site(each.line, "filler", "uses an undefined lane of a shuffle{at}")
    w.alias(each, w.poisoned(Operand(kind, w.emit(text)), holds, site))


def observe(w: Writer, each: Instruction) -> None:
    """Addresses are left out, since they differ from step to step."""
    for place, one in enumerate(each.operands):
        scalar = lanes(one.type)[1] if is_vector(one.type) else one.type
        if is_word(scalar) and scalar != "ptr":
            for lane in w.leaves(one):
                w.call(numbers.observe, port(w.row(each.line), place), w.word(lane))
