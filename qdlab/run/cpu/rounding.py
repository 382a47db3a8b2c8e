"""Float arithmetic that rounds in a given direction, and floats of eight bits."""

from typing import Final

from qdlab.run.cpu import numbers
from qdlab.run.cpu.builder import Builder, Lane
from qdlab.run.cpu.routine import Body, routine

MODES: Final = ("rz", "rn", "rp", "rm")
"""As PTX names them, in the order of `llvm.set.rounding`."""
OPERATIONS: Final = ("fadd", "fmul", "fdiv", "sqrt", "fma")
_ARITIES: Final = {"sqrt": 1, "fma": 3}


def compute(c: Builder, operation: str, *operands: Lane) -> Lane:
    first = operands[0]
    if operation in _ARITIES:
        return c.call(first.kind, f"llvm.{operation}.f{first.bits}", *operands[: _ARITIES[operation]])
    return first.op(operation, operands[1])


def _directed(c: Body, operation: Lane, mode: Lane, operands: tuple[Lane, ...]) -> Lane:
    """The accesses are volatile, so that no arithmetic moves out from between the two changes of mode."""
    kind = operands[0].kind
    slots = [c.slot(kind) for _ in operands]
    for slot, operand in zip(slots, operands, strict=True):
        c.do(f"store volatile {operand}, ptr {slot}")
    c.call("void", "llvm.set.rounding", mode.resized("i32"))
    for number, name in enumerate(OPERATIONS):
        with c.when(operation.equals(number)):
            held = [c.emit(kind, f"load volatile {kind}, ptr {slot}") for slot in slots]
            c.do(f"store volatile {compute(c, name, *held)}, ptr {slots[0]}")
    c.call("void", "llvm.set.rounding", c.constant(MODES.index("rn"), "i32"))
    return c.emit(kind, f"load volatile {kind}, ptr {slots[0]}")


@routine("i64 i64 float float float -> float", "noinline")
def directed_f32(c: Body, operation: Lane, mode: Lane, *operands: Lane) -> Lane:
    return _directed(c, operation, mode, operands)


@routine("i64 i64 double double double -> double", "noinline")
def directed_f64(c: Body, operation: Lane, mode: Lane, *operands: Lane) -> Lane:
    return _directed(c, operation, mode, operands)


def rounded(c: Builder, operation: str, mode: str, *operands: Lane) -> Lane:
    if mode == "rn":
        return compute(c, operation, *operands)
    directed = directed_f32 if operands[0].kind == "float" else directed_f64
    return directed(c, OPERATIONS.index(operation), MODES.index(mode), *(3 * operands)[:3])


def to_odd(c: Builder, operation: str, *operands: Lane) -> Lane:
    """A double that can be rounded again to any narrower float, with the result of rounding once."""
    down, up = (rounded(c, operation, mode, *operands) for mode in ("rm", "rp"))
    is_odd = down.as_bits().resized("i1") & down.test("one", up)
    return is_odd.select(down, up)


_E4M3_NAN: Final = 0x7F


@routine("i64 i1 -> float")
def widen_8(c: Body, bits: Lane, is_e5m2: Lane) -> Lane:
    with c.when(is_e5m2):
        c.ret(numbers.widen(c, bits << 8, numbers.PRECISION["f16"]))
    finite = numbers.finite_value(c, bits & 0x7F, c.constant(3), c.constant(-6)).cast("fptrunc", "float").word()
    return ((bits & 0x7F).equals(_E4M3_NAN).select(0x7FC00000, finite) | (bits & 0x80) << 24).from_bits("float")


@routine("double i1 -> i64")
def narrow_8(c: Body, value: Lane, is_e5m2: Lane) -> Lane:
    """To e4m3 or e5m2. What is too large becomes the largest finite number."""
    bits = numbers.finite_bits(c, value, is_e5m2.select(2, 3), is_e5m2.select(-14, -6))
    finite = bits.smin(is_e5m2.select(0x7B, 0x7E)) | (value.as_bits() >> 56 & 0x80)
    return value.test("uno", value).select(_E4M3_NAN, finite)
