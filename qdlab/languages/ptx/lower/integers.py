"""Integer arithmetic."""

import functools
from typing import Final

from qdlab.languages.ptx.lower.frame import Op, Unsupported, means, unpacked
from qdlab.languages.ptx.model import B32, PRED, TYPES, Register, Type
from qdlab.run.cpu.builder import Lane

INTEGERS: Final = "u16 u32 u64 s16 s32 s64"
_PACKED_TOO: Final = f"{INTEGERS} u16x2 s16x2"
_CARRY: Final = Register("CC.CF", 0, PRED)


def doubled(value: Lane, *, signed: bool) -> Lane:
    return value.resized(f"i{2 * value.bits}", signed=signed)


def extreme(name: str, a: Lane, b: Lane, *, signed: bool) -> Lane:
    """`name` is `min` or `max`."""
    return a.code.call(a.kind, f"llvm.{'s' if signed else 'u'}{name}.{a.kind}", a, a.like(b))


def clamped(value: Lane, bits: int, *, signed: bool) -> Lane:
    """A wider signed value, held to the range of a type."""
    least = -(1 << (bits - 1)) if signed else 0
    return value.smax(least).smin(least + (1 << bits) - 1).resized(f"i{bits}")


def _with_carry(op: Op, verb: str, a: Lane, b: Lane) -> Lane:
    """`addc`, `subc` and `madc` take the carry or the borrow in, and `.cc` gives it out."""
    has_carry_out, has_carry_in = op.flag("cc"), op.opcode.endswith("c")
    if not (has_carry_in or has_carry_out):
        return a.op(verb, b)
    wide = doubled(a, signed=False).op(verb, doubled(b, signed=False))
    if has_carry_in:
        wide = wide.op(verb, op.frame.get(_CARRY, op.instruction.row).resized(wide.kind, signed=False))
    if has_carry_out:
        op.frame.set(_CARRY, (wide >> a.bits).resized("i1"))
    return wide.resized(a.kind)


def _sum(op: Op, verb: str, a: Lane, b: Lane) -> Lane:
    if a.bits == 32 and op.types[0].is_signed and op.flag("sat"):
        return op.c.call(a.kind, f"llvm.s{verb}.sat.{a.kind}", a, b)
    return _with_carry(op, verb, a, b)


@means("add sub addc subc")
def add(op: Op) -> None:
    op.elementwise(op.type(_PACKED_TOO), 2, functools.partial(_sum, op, op.opcode[:3]))


@means("mul mad madc mul24 mad24")
def multiply(op: Op) -> None:
    is_short = op.opcode.endswith("24")
    kind, half = op.type("u32 s32" if is_short else INTEGERS), op.one_of("lo", "hi", "wide")
    if half == "wide" and (kind.bits == 64 or is_short):
        raise Unsupported
    result = TYPES[f"{kind.name[0]}{2 * kind.bits}"] if half == "wide" else kind
    a, b, *addend = op.sources(kind, kind, *[result] * op.opcode.startswith("mad"))
    if is_short:
        a, b = (each.resized("i24").resized("i32", signed=kind.is_signed) for each in (a, b))
    product = a * b if half == "lo" else doubled(a, signed=kind.is_signed) * doubled(b, signed=kind.is_signed)
    if half == "hi":
        product = (product >> (16 if is_short else kind.bits)).resized(kind.kind)
    op.give(_sum(op, "add", product, addend[0]) if addend else product)


@means("div rem")
def divide(op: Op) -> None:
    kind = op.type(INTEGERS)
    a, b = op.sources(kind, kind)
    by_zero = b.equals(0)
    overflows = a.equals(-(1 << (kind.bits - 1))) & b.equals(-1) if kind.is_signed else op.c.constant(0, "i1")
    result = by_zero.select(-1, a.op(kind.name[0] + op.opcode, (by_zero | overflows).select(1, b)))
    if not b.known:
        result = op.target.undefined(op.c, op.site("poison", "divides by zero{at}"), result, by_zero)
    op.give(result)


@means("abs neg")
def negate(op: Op) -> None:
    (a,) = op.sources(op.type("s16 s32 s64"))
    negated = a.like(0).op("sub", a)
    op.give(negated if op.opcode == "neg" else (a < 0).select(negated, a))


@means("min max")
def least_or_most(op: Op) -> None:
    kind, is_rectified = op.type(_PACKED_TOO), op.flag("relu")

    def compute(a: Lane, b: Lane) -> Lane:
        result = extreme(op.opcode, a, b, signed=kind.is_signed)
        return result.smax(0) if is_rectified else result

    op.elementwise(kind, 2, compute)


@means("sad")
def sum_of_difference(op: Op) -> None:
    kind = op.type(INTEGERS)
    a, b, addend = op.sources(kind, kind, kind)
    op.give(addend + (extreme("max", a, b, signed=kind.is_signed) - extreme("min", a, b, signed=kind.is_signed)))


def _parts(value: Lane, part: str, kind: Type) -> list[Lane]:
    return [each.resized("i32", signed=kind.is_signed) for each in unpacked(value, part)]


@means("dp4a dp2a")
def dot_product(op: Op) -> None:
    first, second = op.typed("u32 s32", "u32 s32")
    a, b, total = op.sources(first, second, B32)
    left, right = _parts(a, "i8" if op.opcode == "dp4a" else "i16", first), _parts(b, "i8", second)
    if op.opcode == "dp2a":
        right = right[:2] if op.one_of("lo", "hi") == "lo" else right[2:]
    for x, y in zip(left, right, strict=True):
        total += x * y
    op.give(total)
