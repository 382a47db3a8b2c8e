"""`cvt`."""

from typing import Final

from qdlab.languages.ptx.lower import reals
from qdlab.languages.ptx.lower.frame import Op, Unsupported, means, packed, unpacked
from qdlab.languages.ptx.lower.integers import INTEGERS, clamped
from qdlab.languages.ptx.model import F32, S32, Type
from qdlab.run.cpu import rounding
from qdlab.run.cpu.builder import Lane
from qdlab.run.cpu.numbers import PRECISION
from qdlab.run.cpu.rounding import MODES

_WHOLE: Final = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_BYTES: Final = ("e4m3x2", "e5m2x2")
_SCALARS: Final = f"{INTEGERS} u8 s8 f16 bf16 f32 f64"
_TF32_SPARE: Final = 13


def _between_integers(op: Op, value: Lane, source: Type, result: Type) -> Lane:
    if op.flag("sat"):
        return clamped(value.resized("i128", signed=source.is_signed), result.bits, signed=result.is_signed)
    return value.resized(result.kind, signed=source.is_signed)


def _to_integer(op: Op, value: Lane, result: Type) -> Lane:
    op.ignore("sat")
    whole = reals.intrinsic(_WHOLE[op.one_of(*_WHOLE)], reals.computable(value))
    name = f"llvm.fpto{result.name[0]}i.sat.{result.kind}.f{whole.bits}"
    of_nan = 1 << (result.bits - 1) if 64 in (whole.bits, result.bits) else 0
    return reals.is_nan(whole).select(of_nan, op.c.call(result.kind, name, whole))


def _from_integer(op: Op, value: Lane, source: Type, result: Type) -> Lane:
    mode, verb = op.one_of(*MODES), "sitofp" if source.is_signed else "uitofp"
    if mode == "rn" and result.kind not in reals.HALVES:
        return value.cast(verb, result.kind)
    if source.bits < 64:
        return reals.narrowed(value.cast(verb, "double"), result.kind, mode)
    halves = (value & (-1 << 32)).cast(verb, "double"), value.resized("i32").cast("uitofp", "double")
    if result.name == "f64":
        return rounding.rounded(op.c, "fadd", mode, *halves)
    return reals.narrowed(rounding.to_odd(op.c, "fadd", *halves), result.kind, mode)


def _finite(value: Lane) -> Lane:
    """An infinity becomes the largest number of its sign."""
    real = reals.computable(value)
    is_infinite = reals.magnitude(real).test("oeq", reals.number(real, float("inf")))
    return is_infinite.select((value.as_bits() - 1).from_bits(value.kind), value)


def _to_tf32(op: Op, value: Lane) -> Lane:
    bits, mode = value.as_bits(), op.one_of("rna", "rn", "rz")
    half = 1 << (_TF32_SPARE - 1)
    bias = {"rna": bits.like(half), "rn": (bits >> _TF32_SPARE & 1) + (half - 1), "rz": bits.like(0)}[mode]
    rounded = reals.is_nan(value).select(reals.not_a_number(value), (bits + bias & -2 * half).from_bits("float"))
    rounded = _finite(rounded) if op.flag("satfinite") else rounded
    return (reals.rectified(rounded) if op.flag("relu") else rounded).as_bits() & -2 * half


def _between_floats(op: Op, values: list[Lane], result: Type) -> list[Lane]:
    if how := op.choice(*_WHOLE):
        values = [reals.intrinsic(_WHOLE[how], reals.computable(each)) for each in values]
    mode = op.choice(*MODES) or "rn"
    if result.name in _BYTES:
        if not op.flag("satfinite") or mode != "rn":
            raise Unsupported
        values = [reals.rectified(each) for each in values] if op.flag("relu") else values
        is_e5m2 = int(result.name == "e5m2x2")
        return [rounding.narrow_8(op.c, reals.widened(each), is_e5m2).resized("i8") for each in values]
    values = [reals.narrowed(each, result.kind, mode) for each in values]
    values = [_finite(each) for each in values] if op.flag("satfinite") else values
    return [reals.rectified(each) for each in values] if op.flag("relu") else values


def _pack(op: Op) -> None:
    """`cvt.pack`: two integers are held to a narrow type, and shifted in."""
    op.one_of("sat")
    narrow = op.choice("u4", "s4", "u2", "s2") or op.types.pop(0).name if op.types else ""
    if narrow not in ("u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2"):
        raise Unsupported
    bits = int(narrow[1:])
    a, b, *rest = op.sources(S32, *op.typed("s32", *["b32"] * (bits < 16)))
    pair = packed([clamped(each, bits, signed=narrow[0] == "s") for each in (b, a)]).resized("i32", signed=False)
    op.give(pair | rest[0] << 2 * bits if rest else pair)


def _elements(op: Op, source: Type, result: Type) -> list[Lane]:
    """The lowest first."""
    if result.lanes > 1 and source is F32:
        return op.sources(F32, F32)[::-1]
    if result.lanes != source.lanes:
        raise Unsupported
    op.arity(2)
    lanes = unpacked(op.bits(op.operands[1], source, wider=True), source.kind)
    if source.name in _BYTES:
        return [rounding.widen_8(op.c, each.word(), int(source.name == "e5m2x2")) for each in lanes]
    return lanes


@means("cvt")
def convert(op: Op) -> None:
    if op.flag("pack"):
        _pack(op)
        return
    pairs = "f16x2 bf16x2 e4m3x2 e5m2x2"
    result, source = op.typed(f"{_SCALARS} tf32 {pairs}", f"{_SCALARS} {pairs}")
    values, flushes = _elements(op, source, result), op.flag("ftz")
    values = [reals.flushed(each) for each in values] if flushes and source is F32 else values
    makes_float = result.kind in PRECISION or result.name in _BYTES
    if result.name == "tf32":
        values = [_to_tf32(op, *op.sources(op.typed("tf32", "f32")[1]))]
    elif values[0].is_float:
        values = _between_floats(op, values, result) if makes_float else [_to_integer(op, values[0], result)]
    else:
        values = [(_from_integer if makes_float else _between_integers)(op, values[0], source, result)]
    values = [reals.flushed(each) for each in values] if flushes and result is F32 else values
    values = [reals.saturated(each) for each in values] if result.is_float and op.flag("sat") else values
    op.write(op.operands[0], packed(values), result)
