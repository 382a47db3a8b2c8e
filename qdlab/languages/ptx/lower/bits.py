"""Logic, shifts, and fields of bits."""

from collections.abc import Callable
from typing import Final

from qdlab.languages.ptx.lower.frame import Op, means, packed
from qdlab.languages.ptx.lower.integers import INTEGERS, extreme
from qdlab.languages.ptx.model import B32, S32, U32
from qdlab.run.cpu import threads
from qdlab.run.cpu.builder import Builder, Lane

BITS: Final = "b16 b32 b64"
_PERMUTATIONS: Final = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}
"""For each mode of `prmt`, the plain selector that each value of the last two bits stands for."""


@means("and or xor")
def logic(op: Op) -> None:
    def compute(a: Lane, b: Lane) -> Lane:
        return a.op(op.opcode, b)

    op.elementwise(op.type(f"pred {BITS}"), 2, compute)


@means("not")
def complement(op: Op) -> None:
    op.elementwise(op.type(f"pred {BITS}"), 1, Lane.__invert__)


@means("cnot")
def is_zero(op: Op) -> None:
    def compute(a: Lane) -> Lane:
        return a.equals(0).resized(a.kind, signed=False)

    op.elementwise(op.type(BITS), 1, compute)


@means("lop3")
def truth_table(op: Op) -> None:
    *inputs, _ = op.sources(*[op.type("b32")] * 4)
    table, result = op.constant(op.operands[4]), op.c.constant(0, "i32")
    for row in range(8):
        a, b, c = (each if row >> (2 - at) & 1 else ~each for at, each in enumerate(inputs))
        result |= a & b & c if table >> row & 1 else 0
    op.give(result)


def _at_most(value: Lane, most: int) -> Lane:
    if value.known is not None:
        return value.like(min(value.known % (1 << value.bits), most))
    return extreme("min", value, value.like(most), signed=False)


def _shifted(verb: str, value: Lane, amount: Lane) -> Lane:
    """By any amount, which is an `i32`."""
    result = value.op(verb, _at_most(amount, value.bits - 1).resized(value.kind, signed=False))
    return result if verb == "ashr" else amount.ult(value.bits).select(result, 0)


def _low_mask(model: Lane, count: Lane) -> Lane:
    return ~_shifted("shl", model.like(-1), count)


@means("shl shr")
def shift(op: Op) -> None:
    kind = op.type(BITS if op.opcode == "shl" else f"{BITS} {INTEGERS}")
    verb = "shl" if op.opcode == "shl" else "ashr" if kind.is_signed else "lshr"
    op.give(_shifted(verb, *op.sources(kind, U32)))


def _amount(op: Op) -> Callable[[Lane], Lane]:
    clamps = op.one_of("clamp", "wrap") == "clamp"
    return lambda value: _at_most(value, 32) if clamps else value & 31


@means("shf")
def funnel_shift(op: Op) -> None:
    direction, limited = op.one_of("l", "r"), _amount(op)
    low, high, amount = op.sources(op.type("b32"), B32, U32)
    whole, count = packed([low, high]), limited(amount).word()
    op.give((whole << count >> 32 if direction == "l" else whole >> count).resized("i32"))


def _leading_zeros(c: Builder, value: Lane) -> Lane:
    return c.call(value.kind, f"llvm.ctlz.{value.kind}", value, c.constant(0, "i1")).resized("i32")


@means("popc clz brev")
def count_or_reverse(op: Op) -> None:
    (a,) = op.sources(op.type("b32 b64"))
    if op.opcode == "brev":
        op.give(op.c.call(a.kind, f"llvm.bitreverse.{a.kind}", a))
    elif op.opcode == "clz":
        op.give(_leading_zeros(op.c, a))
    else:
        op.give(op.c.call(a.kind, f"llvm.ctpop.{a.kind}", a).resized("i32"))


@means("bfind")
def highest_bit(op: Op) -> None:
    kind = op.type("u32 u64 s32 s64")
    (a,) = op.sources(kind)
    a = (a < 0).select(~a, a) if kind.is_signed else a
    zeros = _leading_zeros(op.c, a)
    op.give(a.equals(0).select(-1, zeros if op.flag("shiftamt") else zeros.like(kind.bits - 1) - zeros))


@means("fns")
def nth_set_bit(op: Op) -> None:
    op.give(threads.nth_set_bit(op.c, *op.sources(op.type("b32"), U32, S32)).resized("i32"))


def _bit_count(given: Lane, width: int) -> Lane:
    """The ISA takes its low byte. `ptxas` does so only for fields of 32 bits."""
    return given & 0xFF if width == 32 else _at_most(given, 0xFF)


@means("bfe")
def extract(op: Op) -> None:
    kind = op.type("u32 u64 s32 s64")
    a, start, length = op.sources(kind, U32, U32)
    start, length = (_bit_count(each, kind.bits) for each in (start, length))
    mask = _low_mask(a, length)
    field = _shifted("ashr" if kind.is_signed else "lshr", a, start) & mask
    if kind.is_signed:
        is_negative = _shifted("ashr", a, start + length - 1).resized("i1") & ~length.equals(0)
        field = is_negative.select(field | ~mask, field)
    op.give(field)


@means("bfi")
def insert(op: Op) -> None:
    kind = op.type("b32 b64")
    field, whole, start, length = op.sources(kind, kind, U32, U32)
    start, length = (_bit_count(each, kind.bits) for each in (start, length))
    mask = _shifted("shl", _low_mask(whole, length), start)
    op.give(whole & ~mask | _shifted("shl", field, start) & mask)


@means("bmsk")
def bit_mask(op: Op) -> None:
    start, length = map(_amount(op), op.sources(op.type("b32"), U32))
    op.give(_shifted("shl", _low_mask(start, length), start))


@means("szext")
def extend(op: Op) -> None:
    kind, limited = op.type("u32 s32"), _amount(op)
    a, length = op.sources(kind, U32)
    spare = a.like(32) - limited(length)
    op.give(_shifted("ashr" if kind.is_signed else "lshr", _shifted("shl", a, spare), spare))


@means("prmt")
def permute(op: Op) -> None:
    low, high, selector = op.sources(*[op.type("b32")] * 3)
    if mode := op.choice(*_PERMUTATIONS):
        table = sum(each << 16 * at for at, each in enumerate(_PERMUTATIONS[mode]))
        selector = op.c.constant(table) >> (selector.word() & 3) * 16
    whole, chosen = packed([low, high]), list[Lane]()
    for at in range(4):
        digit = selector.word() >> 4 * at
        byte = (whole >> (digit & 7) * 8).resized("i8")
        chosen.append((digit & 8).equals(0).select(byte, byte.op("ashr", 7)))
    op.give(packed(chosen))
