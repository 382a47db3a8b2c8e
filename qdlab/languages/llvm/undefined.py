"""For each instruction that can be undefined, the IR that tells whether it was."""

import math
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from qdlab.languages.llvm import syntax
from qdlab.languages.llvm.layout import bits, is_float, is_vector, lanes
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import double, like, splat

Emit = Callable[[str], str]
"""Adds an instruction, and gives the name of its result."""


class Hazard(NamedTuple):
    holds: str
    """An `i1`, or a vector of them."""
    action: str


def traps(each: Instruction, emit: Emit) -> Iterator[Hazard]:
    """What is undefined at once. It is tested before the instruction."""
    if each.opcode not in ("sdiv", "udiv", "srem", "urem"):
        return
    left, right = each.operands
    if right.value.lstrip("-").isdecimal() and int(right.value) not in (0, -1):
        return
    yield Hazard(emit(f"icmp eq {right}, zeroinitializer"), "divides by zero{at}")
    if each.opcode[0] == "s":
        least = emit(f"icmp eq {left}, {splat(each.type, -(1 << (bits(lanes(each.type)[1]) - 1)))}")
        by_minus_one = emit(f"icmp eq {right}, {splat(each.type, -1)}")
        both = emit(f"and {like(each.type, 'i1')} {least}, {by_minus_one}")
        yield Hazard(both, "divides the most negative integer by -1{at}")


def _wraps(each: Instruction, result: str, emit: Emit) -> Iterator[Hazard]:
    wide = like(each.type, f"i{2 * bits(lanes(each.type)[1])}")
    for flag, extend in (("nsw", "sext"), ("nuw", "zext")):
        if flag in each.flags and each.type in ("i32", "i64"):  # these compile and run quickest so
            pair, (left, right) = f"{{ {each.type}, i1 }}", each.operands
            both = emit(f"call {pair} @llvm.{flag[1]}{each.opcode}.with.overflow({left}, {right})")
            yield Hazard(emit(f"extractvalue {pair} {both}, 1"), f"overflows in the `{each.opcode} {flag}`{{at}}")
        elif flag in each.flags:
            left, right = (emit(f"{extend} {operand} to {wide}") for operand in each.operands)
            true, got = emit(f"{each.opcode} {wide} {left}, {right}"), emit(f"{extend} {each.type} {result} to {wide}")
            yield Hazard(emit(f"icmp ne {wide} {true}, {got}"), f"overflows in the `{each.opcode} {flag}`{{at}}")


def _shifts(each: Instruction, result: str, emit: Emit) -> Iterator[Hazard]:
    width, (value, amount) = bits(lanes(each.type)[1]), each.operands
    if not (amount.value.isdecimal() and int(amount.value) < width):
        yield Hazard(emit(f"icmp uge {amount}, {splat(each.type, width)}"), f"shifts by {width} bits or more{{at}}")
    for flag, back in (("nsw", "ashr"), ("nuw", "lshr"), ("exact", "shl")):
        if flag in each.flags:
            restored = emit(f"{back} {each.type} {result}, {amount.value}")
            yield Hazard(emit(f"icmp ne {value}, {restored}"), f"loses bits in the `{each.opcode} {flag}`{{at}}")


def _inexact(each: Instruction, result: str, emit: Emit) -> Iterator[Hazard]:
    if "exact" in each.flags:
        product = emit(f"mul {each.operands[1]}, {result}")
        yield Hazard(emit(f"icmp ne {each.operands[0]}, {product}"), "leaves a remainder in the `exact` division{at}")


def _overlaps(each: Instruction, _: str, emit: Emit) -> Iterator[Hazard]:
    if "disjoint" in each.flags:
        common = emit(f"and {each.operands[0]}, {each.operands[1].value}")
        yield Hazard(emit(f"icmp ne {each.type} {common}, zeroinitializer"), "has common bits in the `or disjoint`{at}")


def _truncates(each: Instruction, result: str, emit: Emit) -> Iterator[Hazard]:
    for flag, extend in (("nsw", "sext"), ("nuw", "zext")):
        if flag in each.flags:
            restored = emit(f"{extend} {each.type} {result} to {each.operands[0].type}")
            yield Hazard(emit(f"icmp ne {each.operands[0]}, {restored}"), f"loses bits in the `trunc {flag}`{{at}}")


def _negative(each: Instruction, _: str, emit: Emit) -> Iterator[Hazard]:
    if "nneg" in each.flags:
        yield Hazard(emit(f"icmp slt {each.operands[0]}, zeroinitializer"), "gives `nneg` a negative number{at}")


def _signs_differ(each: Instruction, _: str, emit: Emit) -> Iterator[Hazard]:
    if "samesign" in each.flags:
        left, right = (emit(f"icmp slt {one}, zeroinitializer") for one in each.operands)
        yield Hazard(emit(f"xor {like(each.type, 'i1')} {left}, {right}"), "gives `samesign` unlike signs{at}")


def _out_of_range(each: Instruction, _: str, emit: Emit) -> Iterator[Hazard]:
    (value,), wide, span = each.operands, like(each.type, "double"), 2.0 ** min(bits(lanes(each.type)[1]), 1023)
    least, widening = -span / 2 if each.opcode == "fptosi" else 0.0, "fpext" if is_float(value.type) else "fptrunc"
    exact = value.value if value.type == wide else emit(f"{widening} {value} to {wide}")
    whole = emit(f"call {wide} @llvm.trunc({wide} {exact})")
    below = emit(f"fcmp ult {wide} {whole}, {splat(wide, double(least))}")
    above = emit(f"fcmp oge {wide} {whole}, {splat(wide, double(least + span))}")
    outside = emit(f"or {like(wide, 'i1')} {below}, {above}")
    yield Hazard(outside, f"converts a float that `{each.type}` cannot hold{{at}}")


def _edge_of_call(each: Instruction, result: str, emit: Emit) -> Iterator[Hazard]:
    name = each.callee.split(".")[1] if each.callee.startswith("@llvm.") else ""
    if name in ("sshl", "ushl"):
        yield from _shifts(each._replace(flags=()), result, emit)
    if name in ("lround", "llround", "lrint", "llrint"):
        yield from _out_of_range(each._replace(opcode="fptosi"), result, emit)
    is_promised = name in ("abs", "ctlz", "cttz") and each.operands[1].value == "true"
    if each.callee in ("@abs", "@labs", "@llabs"):  # C's own
        name, is_promised = "abs", True
    if is_promised:
        edge = -(1 << (bits(lanes(each.type)[1]) - 1)) if name == "abs" else 0
        is_edge = emit(f"icmp eq {each.operands[0]}, {splat(each.type, edge)}")
        yield Hazard(is_edge, f"gives `{name}` the value {edge}{{at}}, which it promises not to")


def not_finite(each: Instruction, result: Operand, emit: Emit) -> Iterator[Hazard]:
    """What a `select` or a `phi` does not choose may be anything."""
    flags = {"nnan", "ninf"} if "fast" in each.flags else set(each.flags)
    tests = [("uno", 0.0)] if "nnan" in flags else []
    if "ninf" in flags:
        tests += [("oeq", math.inf), ("oeq", -math.inf)]
    holds, kind = "", like(result.type, "i1")
    for value in (result,) if each.opcode in ("select", "phi") else (result, *each.operands):
        count = lanes(value.type)[0]
        for predicate, edge in tests if is_float(value.type) else ():
            found = emit(f"fcmp {predicate} {value}, {splat(value.type, double(edge))}")
            if count and kind == "i1":
                found = emit(f"icmp ne i{count} {emit(f'bitcast <{count} x i1> {found} to i{count}')}, 0")
            elif like(value.type, "i1") != kind:
                continue
            holds = emit(f"or {kind} {holds}, {found}") if holds else found
    if holds:
        yield Hazard(holds, "meets a NaN or an infinity{at}, where a fast-math flag promises none")


_POISONS: Final[dict[str, Callable[[Instruction, str, Emit], Iterator[Hazard]]]] = {
    **dict.fromkeys(("add", "sub", "mul"), _wraps),
    **dict.fromkeys(("shl", "lshr", "ashr"), _shifts),
    **dict.fromkeys(("sdiv", "udiv"), _inexact),
    **dict.fromkeys(("zext", "uitofp"), _negative),
    **dict.fromkeys(("fptosi", "fptoui"), _out_of_range),
    "or": _overlaps,
    "trunc": _truncates,
    "icmp": _signs_differ,
    "call": _edge_of_call,
}


def poisons(each: Instruction, result: Operand, emit: Emit) -> Iterator[Hazard]:
    """What makes only the result undefined. It is tested after the instruction, lane by lane."""
    if each.opcode in _POISONS:
        yield from _POISONS[each.opcode](each, result.value, emit)
    if not syntax.FAST_MATH.isdisjoint(each.flags) and (bits(result.type) or is_vector(result.type)):
        yield from not_finite(each, result, emit)
