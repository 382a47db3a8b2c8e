"""Matrix products. They are summed in double precision and rounded once.

Tensor cores sum in an order and a precision of their own. So with jitter, a result moves by a share of the sum of its
terms' magnitudes, however much of that cancels.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Final

from qdlab.languages.mlir.bindings import Operation, Value
from qdlab.languages.mlir.lower import tiles
from qdlab.languages.mlir.lower.arithmetic import spread
from qdlab.languages.mlir.lower.reading import attribute, number_of, type_of
from qdlab.languages.mlir.lower.scalars import combine, number, rounded, widened
from qdlab.languages.mlir.lower.tiles import Tile
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, segments
from qdlab.languages.mlir.lower.triton.elementwise import decoded, nibbles
from qdlab.languages.mlir.lower.triton.state import add_effort
from qdlab.languages.mlir.types import BYTE_FLOATS, Type, Unsupported
from qdlab.languages.ptx.lower import reals
from qdlab.run.cpu import numbers, rounding
from qdlab.run.cpu.builder import Lane

MEANINGS: Final = Table()
_TF32, _TF32_THRICE, _IEEE, _BF16_THRICE = range(4)
_TF32_SPARE: Final = (1 << 13) - 1
_TF32_ERROR: Final = 2.0**-9
_ERRORS: Final = {"f16": 2.0**-10, "bf16": 2.0**-7, "float": 2.0**-19, "double": 2.0**-48}
"""By the accumulator: the largest share of the magnitudes by which jitter moves a sum."""
_LOOSE_ERROR: Final = 2.0**-13
"""For fp8, which Hopper sums in 14 bits, and for three products of bf16."""
_PER_LANE: Final = 16
"""So many multiplications take the threads about as long as one lane of another operation."""
_E4M3, _E5M2, _E2M3, _E3M2, _E2M1, _BF16, _FP16 = range(7)


def _doubles(t: Translator, tile: Tile, convert: Callable[[Lane], Lane]) -> Tile:
    result = Tile.new(t, "double", tile.shape)
    with t.code.repeat(tile.count) as at:
        result[at] = convert(tile[at])
    return result


def _accumulate(t: Translator, a: Tile, b: Tile, c: Tile) -> None:
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    with t.code.repeat(math.prod(a.shape[:-2])) as batch:
        matrices = [t.code.pointer(each.address + batch * (8 * math.prod(each.shape[-2:]))) for each in (a, b, c)]
        t.code.call("void", "qd.multiply", *matrices, rows, columns, depth)


def _magnitudes(t: Translator, a: Tile, b: Tile, c: Tile) -> Tile:
    left, right, total = (_doubles(t, each, reals.magnitude) for each in (a, b, c))
    _accumulate(t, left, right, total)
    return total


def _jittered(t: Translator, total: Lane, magnitude: Lane, kind: str, error: float) -> Lane:
    """Where finite terms can overflow on the way, the order decides between either infinity and a NaN."""
    unit = number(t, error / numbers.MOST_JITTER)
    noise = numbers.jitter(t.code, magnitude, 0, unit, numbers.MOST_JITTER, 1).op("fsub", magnitude)
    is_finite, infinity = ~reals.is_nan(noise), number(t, math.inf)
    may_overflow = is_finite & widened(t, rounded(t, magnitude, kind)).test("oeq", infinity)
    return may_overflow.select(number(t, math.nan), is_finite.select(total.op("fadd", noise), total))


def _product(t: Translator, a: Tile, b: Tile, c: Tile, error: float = 0.0) -> Tile:
    """`a` and `b` are doubles."""
    add_effort(t, c.count * a.shape[-1] // _PER_LANE)
    is_float, result = c.kind in _ERRORS, Tile.new(t, c.kind, c.shape)
    sums = _doubles(t, c, lambda lane: widened(t, lane) if is_float else lane.cast("sitofp", "double"))
    magnitudes = _magnitudes(t, a, b, sums) if t.mode.jitter and is_float else None
    _accumulate(t, a, b, sums)
    if magnitudes:
        with t.code.repeat(c.count) as at:
            sums[at] = _jittered(t, sums[at], magnitudes[at], c.kind, max(error, _ERRORS[c.kind]))
    with t.code.repeat(c.count) as at:
        result[at] = rounded(t, sums[at], c.kind) if is_float else sums[at].cast("fptosi", "i64").resized(c.kind)
    return result


def _as_tf32(lane: Lane) -> Lane:
    """Tensor cores ignore the low bits."""
    return reals.is_nan(lane).select(lane, (lane.as_bits() & ~_TF32_SPARE).from_bits("float"))


def _about_tf32(t: Translator, lane: Lane, *, mostly_cut: bool) -> Lane:
    """As a double, for a run with jitter. The low bits may be cut off, kept or rounded."""
    usual, other = (_as_tf32(lane), lane) if mostly_cut else (lane, _as_tf32(lane))
    unit, is_inexact = number(t, _TF32_ERROR / numbers.MOST_JITTER), ~(lane.as_bits() & _TF32_SPARE).equals(0)
    chosen = widened(t, numbers.either_way(t.code).select(usual, other))
    return numbers.jitter(t.code, chosen, 0, unit, numbers.MOST_JITTER, is_inexact)


@MEANINGS("arith.mulf")
def multiply(t: Translator, op: Operation) -> Results:
    """In 3.5, `triton-combine` makes a product in tf32 of a sum over two tiles that are broadcast to three axes."""
    shaped = type_of(op.result)
    is_outer = len(shaped.dims) == 3 and all(getattr(each.owner, "name", "") == "tt.broadcast" for each in op.operands)

    def compute(t: Translator, *factors: Lane) -> Lane:
        if t.mode.jitter and is_outer and shaped.element.text == "f32":
            factors = tuple(rounded(t, _about_tf32(t, each, mostly_cut=True), each.kind) for each in factors)
        return combine(t, "mulf", *factors)

    return spread(t, op, compute)


def multiplied(t: Translator, op: Operation, a: Tile, b: Tile, c: Tile) -> Tile:
    """For an operation whose first operands are the factors."""
    given = attribute(op, "inputPrecision")
    precision = _IEEE if given is None else given.value

    def factor(tile: Tile, element: Type) -> Tile:
        if element.text == "f32" and precision == _TF32 and t.mode.jitter:
            return _doubles(t, tile, lambda lane: _about_tf32(t, lane, mostly_cut=False))
        if element.text == "f32" and precision == _TF32:
            return _doubles(t, tile, lambda lane: widened(t, _as_tf32(lane)))
        if element.text in ("i8", "i16"):
            return _doubles(t, tile, lambda lane: lane.cast("sitofp", "double"))
        if element.text.startswith("i"):
            raise Unsupported(f"a product of `{element.text}`")
        return _doubles(t, tile, lambda lane: decoded(t, lane, element))

    left, right = (type_of(value).members[0] for value in list(op.operands)[:2])
    is_loose = left.text in BYTE_FLOATS or (left.text == "f32" and precision == _BF16_THRICE)
    return _product(t, factor(a, left), factor(b, right), c, _LOOSE_ERROR if is_loose else 0.0)


@MEANINGS("tt.dot")
def dot(t: Translator, op: Operation) -> Results:
    a, b, c = (Tile.of(t, value) for value in op.operands)
    return [multiplied(t, op, a, b, c).lanes]


def _unpacked(t: Translator, value: Value, form: int, packed_axis: int) -> Tile:
    tile = Tile.of(t, value)
    if form == _E2M1:
        return nibbles(t, tile, packed_axis, "double")
    if form in (_E4M3, _E5M2):
        return _doubles(t, tile, lambda lane: widened(t, rounding.widen_8(t.code, lane.word(), int(form == _E5M2))))
    if form in (_BF16, _FP16):
        return _doubles(t, tile, lambda lane: widened(t, lane.as_bits().from_bits("f16" if form == _FP16 else "bf16")))
    raise Unsupported("a scaled product of six-bit floats")


def _scale(t: Translator, lane: Lane, element: Type) -> Lane:
    """An integer is a biased exponent."""
    if element.text != "i8":
        return decoded(t, lane, element)
    power = ((lane.word() + (1023 - 127)) << 52).from_bits("double")
    return lane.equals(-1).select(number(t, math.nan), power)


def _apply_scales(t: Translator, factor: Tile, scales: Value, kind: str) -> None:
    """The factor's last axis is the summed one. A GPU with no instruction for this computes it in 16 bits."""
    given, element = Tile.of(t, scales), type_of(scales).element
    group = factor.shape[-1] // given.shape[-1]
    spread = replace(given, shape=(*given.shape, group), strides=(*given.strides, 0))
    with tiles.each_lane(t, factor.count) as at:
        scale = _scale(t, spread[at], element)
        short = widened(t, rounded(t, scale, kind))
        if element.text == "i8":  # there, the exponent's bits are taken for a float's
            short = spread[at].equals(0).select(number(t, 0), short)
        emulated = widened(t, rounded(t, factor[at].op("fmul", short), kind))
        is_native = numbers.either_way(t.code) if t.mode.jitter else t.false
        factor[at] = is_native.select(factor[at].op("fmul", scale), emulated)


@MEANINGS("tt.dot_scaled")
def scaled_dot(t: Translator, op: Operation) -> Results:
    (a,), (b,), (c,), *scales = segments(op)
    forms, rank = [number_of(op, f"{side}_elem_type") for side in "ab"], len(type_of(c).dims)
    factors: list[Tile] = []
    for side, value, summed, other in (("lhs", a, rank - 1, rank - 2), ("rhs", b, rank - 2, rank - 1)):
        along_k, at = attribute(op, f"{side}_k_pack"), len(factors)
        factors.append(_unpacked(t, value, forms[at], summed if along_k is None or along_k.value else other))
        for given in scales[at]:
            _apply_scales(t, factors[at].with_last(summed), given, "f16" if _FP16 in forms else "bf16")
    return [_product(t, factors[0], factors[1], Tile.of(t, c)).lanes]
