"""What the instructions on floats share: widths, denormals, saturation and the error that a GPU is allowed."""

from typing import Final

from qdlab.languages.ptx.lower.frame import Op
from qdlab.run.cpu import numbers
from qdlab.run.cpu.builder import Lane
from qdlab.run.cpu.numbers import LEAST_NORMAL, PRECISION
from qdlab.run.values import float_bits

HALVES: Final = ("f16", "bf16")
FLOATS: Final = "f16 f16x2 bf16 bf16x2 f32 f64"


def number(model: Lane, value: float) -> Lane:
    return model.code.constant(float_bits(value, model.kind), model.kind)


def sign_bit(value: Lane) -> int:
    return 1 << (value.bits - 1)


def not_a_number(model: Lane) -> Lane:
    """The one that a GPU makes."""
    return model.code.constant(sign_bit(model) - 1, model.kind)


def intrinsic(name: str, *operands: Lane) -> Lane:
    first = operands[0]
    return first.code.call(first.kind, f"llvm.{name}.f{first.bits}", *operands)


def computable(value: Lane) -> Lane:
    """The same number, in a type that the CPU has."""
    return numbers.widen(value.code, value.word(), PRECISION[value.kind]) if value.kind in HALVES else value


def widened(value: Lane) -> Lane:
    return computable(value).cast("fpext", "double")


def nearest(value: Lane, kind: str) -> Lane:
    if kind not in HALVES:
        return widened(value).cast("fptrunc", kind) if value.kind != kind else value
    bits = numbers.narrow(value.code, widened(value), PRECISION[kind]).from_bits(kind)
    return is_nan(value).select(not_a_number(bits), bits)


def narrowed(value: Lane, kind: str, mode: str) -> Lane:
    """A directed rounding is the nearest float, or its neighbour if that lies on the wrong side."""
    result = nearest(value, kind)
    if mode == "rn":
        return result
    exact, near, bits = widened(value), widened(result), result.as_bits()
    is_above, is_below, is_negative = near.test("ogt", exact), near.test("olt", exact), bits < 0
    goes_down = {"rm": is_above, "rz": is_above & ~is_negative}.get(mode, value.code.constant(0, "i1"))
    goes_up = {"rp": is_below, "rz": is_below & is_negative}.get(mode, value.code.constant(0, "i1"))
    upwards = is_negative.select(bits.like(-1), 1)
    return goes_up.select(bits + upwards, goes_down.select(bits - upwards, bits)).from_bits(kind)


def is_nan(value: Lane) -> Lane:
    value = computable(value)
    return value.test("uno", value)


def magnitude(value: Lane) -> Lane:
    if value.kind in HALVES:
        return (value.as_bits() & (sign_bit(value) - 1)).from_bits(value.kind)
    return intrinsic("fabs", value)


def negated(value: Lane) -> Lane:
    if value.kind in HALVES:
        return (value.as_bits() ^ sign_bit(value)).from_bits(value.kind)
    return value.code.emit(value.kind, f"fneg {value}")


def flushed(value: Lane) -> Lane:
    least = number(value, LEAST_NORMAL[value.kind])
    if value.kind in HALVES:
        zero = (value.as_bits() & sign_bit(value)).from_bits(value.kind)
        return magnitude(value).as_bits().ult(least.as_bits()).select(zero, value)
    return magnitude(value).test("olt", least).select(intrinsic("copysign", number(value, 0), value), value)


def saturated(value: Lane) -> Lane:
    """From 0 to 1. A NaN becomes 0."""
    real = computable(value)
    low = real.test("ogt", number(real, 0)).select(value, number(value, 0))
    return real.test("ogt", number(real, 1)).select(number(value, 1), low)


def rectified(value: Lane) -> Lane:
    positive = (value.as_bits() < 0).select(number(value, 0), value)
    return is_nan(value).select(not_a_number(value), positive)


def loosened(op: Op, value: Lane, error: float, scale: Lane | None = None) -> Lane:
    """In a run with jitter, move it by up to `error` times `scale`, which is by default its own size."""
    if not op.target.mode.jitter:
        return value
    wide = widened(value)
    one = number(wide, 1)
    moved = numbers.jitter(op.c, one, 0, number(wide, error / numbers.MOST_JITTER), numbers.MOST_JITTER, 1)
    noisy = wide.op("fadd", moved.op("fsub", one).op("fmul", widened(scale) if scale else wide))
    return nearest(is_nan(noisy).select(wide, noisy), value.kind)
