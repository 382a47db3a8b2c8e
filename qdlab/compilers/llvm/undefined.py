"""For each instruction that can be undefined, the IR that tells whether it was."""

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from qdlab.compilers.llvm.layout import bits, lanes
from qdlab.compilers.llvm.syntax import Instruction

Emit = Callable[[str], str]
"""Adds an instruction, and gives the name of its result."""


class Hazard(NamedTuple):
    holds: str
    """An `i1`, or a vector of them."""
    deed: str


def like(kind: str, element: str) -> str:
    """A type with as many lanes as `kind`."""
    return f"<{count} x {element}>" if (count := lanes(kind)[0]) else element


def _constant(kind: str, value: object) -> str:
    count, element = lanes(kind)
    return f"splat ({element} {value})" if count else str(value)


def traps(each: Instruction, emit: Emit) -> Iterator[Hazard]:
    """What is undefined at once. It is tested before the instruction."""
    if each.opcode not in ("sdiv", "udiv", "srem", "urem"):
        return
    left, right = each.operands
    yield Hazard(emit(f"icmp eq {right}, zeroinitializer"), "divides by zero{at}")
    if each.opcode[0] == "s":
        least = emit(f"icmp eq {left}, {_constant(each.type, -(1 << (bits(lanes(each.type)[1]) - 1)))}")
        by_minus_one = emit(f"icmp eq {right}, {_constant(each.type, -1)}")
        both = emit(f"and {like(each.type, 'i1')} {least}, {by_minus_one}")
        yield Hazard(both, "divides the most negative integer by -1{at}")


def _wraps(each: Instruction, result: str, emit: Emit) -> Iterator[Hazard]:
    wide = like(each.type, f"i{2 * bits(lanes(each.type)[1])}")
    for flag, extend in (("nsw", "sext"), ("nuw", "zext")):
        if flag in each.flags:
            left, right = (emit(f"{extend} {operand} to {wide}") for operand in each.operands)
            true, got = emit(f"{each.opcode} {wide} {left}, {right}"), emit(f"{extend} {each.type} {result} to {wide}")
            yield Hazard(emit(f"icmp ne {wide} {true}, {got}"), f"overflows in the `{each.opcode} {flag}`{{at}}")


def _shifts(each: Instruction, result: str, emit: Emit) -> Iterator[Hazard]:
    width, (value, amount) = bits(lanes(each.type)[1]), each.operands
    if not (amount.value.isdecimal() and int(amount.value) < width):
        yield Hazard(emit(f"icmp uge {amount}, {_constant(each.type, width)}"), f"shifts by {width} bits or more{{at}}")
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
    if "samesign" in each.flags and "ptr" not in each.type:
        signs = emit(f"xor {each.operands[0]}, {each.operands[1].value}")
        yield Hazard(emit(f"icmp slt {each.type} {signs}, zeroinitializer"), "gives `samesign` unlike signs{at}")


def _out_of_range(each: Instruction, result: str, emit: Emit) -> Iterator[Hazard]:
    (value,) = each.operands
    back = emit(f"{each.opcode[4]}itofp {each.type} {result} to {value.type}")
    gap = emit(f"fsub {value}, {back}")
    square = emit(f"fmul {value.type} {gap}, {gap}")
    too_far = emit(f"fcmp uge {value.type} {square}, {_constant(value.type, '1.0')}")
    yield Hazard(too_far, f"converts a float that `{each.type}` cannot hold{{at}}")


POISONS: Final[dict[str, Callable[[Instruction, str, Emit], Iterator[Hazard]]]] = {
    **dict.fromkeys(("add", "sub", "mul"), _wraps),
    **dict.fromkeys(("shl", "lshr", "ashr"), _shifts),
    **dict.fromkeys(("sdiv", "udiv"), _inexact),
    **dict.fromkeys(("zext", "uitofp"), _negative),
    **dict.fromkeys(("fptosi", "fptoui"), _out_of_range),
    "or": _overlaps,
    "trunc": _truncates,
    "icmp": _signs_differ,
}
"""What makes only the result undefined. It is tested after the instruction, and is given that result."""
