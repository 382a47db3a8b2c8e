"""Float arithmetic. An approximate instruction gives the nearest float, and its documented error shows in jitter."""

import functools
import math
from collections.abc import Callable
from typing import Final

from qdlab.languages.ptx.lower import reals
from qdlab.languages.ptx.lower.frame import Op, Unsupported, means, packed, unpacked
from qdlab.languages.ptx.lower.reals import FLOATS, HALVES, intrinsic, number
from qdlab.languages.ptx.model import Type
from qdlab.run.cpu import rounding
from qdlab.run.cpu.builder import Lane
from qdlab.run.cpu.numbers import LEAST_NORMAL, PRECISION
from qdlab.run.cpu.rounding import MODES

FLUSHING: Final = frozenset(
    {"add", "sub", "mul", "fma", "mad", "div", "rcp", "sqrt", "rsqrt", "abs", "neg", "min", "max"}
)
"""With `.ftz.f32`, their result is never denormal."""
_ERRORS: Final = {"div": -22, "rcp": -23, "sqrt": -23, "rsqrt": -22.9, "ex2": -22, "tanh": -11, "lg2": -22}
"""The logarithms of the relative errors of `.approx.f32`."""
_SINE_ERROR: Final = 2**-20.5
"""Absolute, from -pi to pi. It grows with the angle."""
_HIGH_WORD: Final = -1 << 32


def _each(op: Op, kind: Type, count: int, compute: Callable[..., Lane], *, makes_nan: bool = True) -> None:
    flushes, saturates, rectifies = op.flag("ftz"), op.flag("sat"), op.flag("relu")
    columns: list[list[Lane]] = []
    for operand, value in zip(op.operands[1:], op.sources(*[kind] * count), strict=True):
        lanes = unpacked(value, kind.kind) if kind.lanes > 1 else [value]
        is_flushed = kind.name == "f32" and operand in op.frame.flushed
        columns.append([reals.flushed(each) for each in lanes] if flushes and not is_flushed else lanes)
    results: list[Lane] = []
    for row in zip(*columns, strict=True):
        result = compute(*row)
        if makes_nan and kind.name == "f32" and op.target.is_checked:
            result = reals.is_nan(result).select(reals.not_a_number(result), result)
        result = reals.flushed(result) if flushes else result
        results.append(reals.saturated(result) if saturates else reals.rectified(result) if rectifies else result)
    op.give(packed(results))


def arithmetic(operation: str, mode: str, *operands: Lane) -> Lane:
    c, kind = operands[0].code, operands[0].kind
    if kind not in HALVES:
        return rounding.rounded(c, operation, mode, *operands)
    if mode != "rn":
        raise Unsupported
    wide = [reals.widened(each) for each in operands]
    rounds_twice = (operation, kind) == ("fma", "bf16")  # in every other case a double has the bits to spare
    return reals.nearest((rounding.to_odd if rounds_twice else rounding.compute)(c, operation, *wide), kind)


def _mixed(op: Op, count: int) -> list[Lane]:
    """The operands of a form such as `add.f32.f16`, as f32: so many halves, and then one that is whole."""
    whole, half = op.typed("f32", "f16 bf16")
    *halves, last = op.sources(*[half] * count, whole)
    return [*(reals.nearest(reals.widened(each), "float") for each in halves), last]


def _give_mixed(op: Op, result: Lane) -> None:
    result = reals.is_nan(result).select(reals.not_a_number(result), result)
    op.give(reals.saturated(result) if op.flag("sat") else result)


@means("add sub mul", floats=True)
def add_or_multiply(op: Op) -> None:
    if len(op.types) == 2 and op.opcode != "mul":
        a, b = _mixed(op, 1)
        _give_mixed(op, arithmetic("fadd", op.choice(*MODES) or "rn", a, reals.negated(b) if op.opcode == "sub" else b))
        return
    kind, mode = op.type(FLOATS), op.choice(*MODES)

    def compute(a: Lane, b: Lane) -> Lane:
        if op.opcode != "mul":
            return arithmetic("fadd", mode or "rn", a, reals.negated(b) if op.opcode == "sub" else b)
        product = arithmetic("fmul", mode or "rn", a, b)
        # With no rounding mode, `ptxas` may fuse it into a sum.
        return product if mode else reals.loosened(op, product, 16 * 2.0 ** -PRECISION[kind.kind])

    _each(op, kind, 2, compute)


@means("fma mad", floats=True)
def fused(op: Op) -> None:
    if len(op.types) == 2 and op.opcode == "fma":
        _give_mixed(op, arithmetic("fma", op.one_of(*MODES), *_mixed(op, 2)))
        return
    _each(op, op.type(FLOATS), 3, functools.partial(arithmetic, "fma", op.one_of(*MODES)))


@means("abs neg", floats=True)
def change_sign(op: Op) -> None:
    _each(op, op.type(FLOATS), 1, reals.magnitude if op.opcode == "abs" else reals.negated, makes_nan=False)


@means("copysign", floats=True)
def copy_sign(op: Op) -> None:
    def compute(sign: Lane, size: Lane) -> Lane:
        return intrinsic("copysign", size, sign)

    op.elementwise(op.type("f32 f64"), 2, compute)


def extreme(name: str, a: Lane, b: Lane, *, keeps_nan: bool = False) -> Lane:
    result = intrinsic(f"{name}imum" if keeps_nan else f"{name}imumnum", reals.computable(a), reals.computable(b))
    return reals.nearest(result, a.kind)


@means("min max", floats=True)
def least_or_most(op: Op) -> None:
    keeps_nan, xors_signs = op.flag("NaN"), op.flag("xorsign") and op.flag("abs")
    if len(op.operands) == 4:
        raise Unsupported

    def compute(a: Lane, b: Lane) -> Lane:
        if not xors_signs:
            return extreme(op.opcode, a, b, keeps_nan=keeps_nan)
        size = extreme(op.opcode, reals.magnitude(a), reals.magnitude(b), keeps_nan=keeps_nan)
        signed = size.as_bits() | (a.as_bits() ^ b.as_bits()) & reals.sign_bit(a)
        return reals.is_nan(size).select(size, signed.from_bits(a.kind))

    _each(op, op.type(FLOATS), 2, compute)


def _approximate(op: Op, value: Lane) -> Lane:
    return reals.loosened(op, value, 2.0 ** max(_ERRORS[op.opcode], -PRECISION[value.kind]))


@means("div", floats=True)
def divide(op: Op) -> None:
    mode = op.one_of(*MODES, "approx", "full")

    def compute(a: Lane, b: Lane) -> Lane:
        if mode in MODES:
            return arithmetic("fdiv", mode, a, b)
        quotient = _approximate(op, a.op("fdiv", b))
        if mode == "full":
            return quotient
        is_huge = reals.magnitude(b).test("ogt", number(b, 2.0**126))  # its reciprocal is flushed
        return is_huge.select(a.op("fmul", intrinsic("copysign", number(b, 0), b)), quotient)

    _each(op, op.type("f32 f64" if mode in MODES else "f32"), 2, compute)


def _high_word(value: Lane) -> Lane:
    return reals.is_nan(value).select(value, (value.as_bits() & _HIGH_WORD).from_bits("double"))


@means("rcp sqrt rsqrt", floats=True)
def root_or_reciprocal(op: Op) -> None:
    kind, mode = op.type("f32 f64"), op.one_of("approx", *(() if op.opcode == "rsqrt" else MODES))
    is_coarse = kind.name == "f64" and mode == "approx" and "ftz" in op.left

    def exact(a: Lane, mode: str) -> Lane:
        a = a if op.opcode == "rcp" else arithmetic("sqrt", mode, a)
        return a if op.opcode == "sqrt" else arithmetic("fdiv", mode, number(a, 1), a)

    def compute(a: Lane) -> Lane:
        if mode != "approx":
            return exact(a, mode)
        if is_coarse:
            return _high_word(reals.loosened(op, exact(_high_word(a), "rn"), 2**-20))
        if kind.name == "f64":
            return reals.loosened(op, exact(a, "rn"), 2**-51)
        return _approximate(op, reals.nearest(exact(reals.widened(a), "rn"), "float"))

    _each(op, kind, 1, compute)


@means("sin cos lg2 ex2 tanh", floats=True)
def transcendental(op: Op) -> None:
    op.one_of("approx")
    function = {"lg2": "log2", "ex2": "exp2"}.get(op.opcode, op.opcode)

    def compute(a: Lane) -> Lane:
        real = reals.computable(a)
        result = reals.nearest(intrinsic(function, real), a.kind)
        if op.opcode in ("ex2", "tanh") or not op.target.mode.jitter:
            return _approximate(op, result) if op.opcode in _ERRORS else result
        if op.opcode == "lg2":  # near 1, the error is absolute
            return reals.loosened(
                op, result, 2.0 ** _ERRORS["lg2"], extreme("max", reals.magnitude(result), number(a, 1))
            )
        return reals.loosened(op, result, _SINE_ERROR / math.pi, extreme("max", reals.magnitude(a), number(a, math.pi)))

    _each(op, op.type("f16 f16x2 bf16 bf16x2 f32" if op.opcode in ("ex2", "tanh") else "f32"), 1, compute)


@means("testp", floats=True)
def classify(op: Op) -> None:
    (a,) = op.sources(op.type("f32 f64"))
    size, infinity = reals.magnitude(a), number(a, math.inf)
    is_denormal = size.test("olt", number(a, LEAST_NORMAL[a.kind])) & size.test("one", number(a, 0))
    classes = {
        "finite": size.test("olt", infinity),
        "infinite": size.test("oeq", infinity),
        "number": ~reals.is_nan(a),
        "notanumber": reals.is_nan(a),
        "normal": size.test("olt", infinity) & ~is_denormal,  # the ISA counts zeros as normal
        "subnormal": is_denormal,
    }
    op.give(classes[op.one_of(*classes)])
