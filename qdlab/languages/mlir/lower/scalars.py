"""What each scalar operation computes, under the names of the `arith` and `math` dialects."""

import math
from collections.abc import Callable
from typing import Final

from qdlab.languages.mlir.lower.reading import attribute
from qdlab.languages.mlir.lower.translator import Translator
from qdlab.languages.mlir.types import Unsupported
from qdlab.run.cpu import numbers
from qdlab.run.cpu.builder import FLOAT_BITS, Lane, Lanes, bits_of, power_of_two
from qdlab.run.cpu.numbers import PRECISION
from qdlab.run.values import float_bits

Scalar = Callable[..., Lane | Lanes]
"""Takes the translator and the operands' lanes."""
Cast = Callable[[Translator, Lane, str], Lane]
TIGHT_HALVES: Final = "tight halves"
"""Among an operation's flags, if a result of 16 bits is at most one unit off in every implementation."""
_BROKEN_CAST: Final = "casts a value {at} that breaks the cast's promise"


def _unless(t: Translator, lane: Lane, broken: Lane, message: str) -> Lane:
    return t.poisoned([lane], broken, message)[0]


# Integers


def _wrapping(opcode: str) -> Scalar:
    def compute(t: Translator, a: Lane, b: Lane) -> Lane:
        result, promised, wide = a.op(opcode, b), t.flags, f"i{2 * a.bits}"
        broken = t.false
        for flag, signed in (("nsw", True), ("nuw", False)):
            if flag in promised:
                exact = a.resized(wide, signed=signed).op(opcode, b.resized(wide, signed=signed))
                broken |= ~exact.equals(result.resized(wide, signed=signed))
        return _unless(t, result, broken, "overflows {at}, in an operation that promises not to")

    return compute


def _shift(opcode: str) -> Scalar:
    def compute(t: Translator, a: Lane, amount: Lane) -> Lane:
        width, promised = max(power_of_two(a.bits), 32), t.flags  # what a CPU's shifter would do
        masked = amount.resized(f"i{width}", signed=False) & (width - 1)
        result = a.resized(f"i{width}", signed=opcode == "ashr").op(opcode, masked).resized(a.kind)
        too_far = ~amount.resized(f"i{width}", signed=False).ult(a.bits)
        if amount.known is not None and 0 <= amount.known < a.bits:
            too_far = t.false
        lost = t.false
        for flag, back in (("nsw", "ashr"), ("nuw", "lshr"), ("isExact", "shl")):
            if flag in promised:
                lost |= ~result.op(back, too_far.select(0, amount)).equals(a)
        result = _unless(t, result, lost, "shifts bits out {at}, in an operation that promises not to")
        return _unless(t, result, too_far, f"shifts an {a.kind} by {a.bits} or more {{at}}")

    return compute


def _divided(t: Translator, a: Lane, b: Lane, *, signed: bool) -> tuple[Lane, Lane]:
    """The quotient and the remainder."""
    if b.known in (None, 0):
        t.require(~b.equals(0), "divides by zero {at}")
    if not signed:
        return a.op("udiv", b), a.op("urem", b)
    if b.known in (None, -1):
        t.require(~(a.equals(1 << (a.bits - 1)) & b.equals(-1)), "divides the most negative integer by -1 {at}")
    return a.op("sdiv", b), a.op("srem", b)


def _divide(*, signed: bool) -> Scalar:
    def compute(t: Translator, a: Lane, b: Lane) -> Lane:
        quotient, rest = _divided(t, a, b, signed=signed)
        broken = ~rest.equals(0) if "isExact" in t.flags else t.false
        return _unless(t, quotient, broken, "has a remainder {at}, in a division that promises none")

    return compute


def floor_divide(t: Translator, a: Lane, b: Lane) -> Lane:
    quotient, rest = _divided(t, a, b, signed=True)
    return (~rest.equals(0) & (rest.op("xor", b) < 0)).select(quotient - 1, quotient)


def ceil_divide(t: Translator, a: Lane, b: Lane) -> Lane:
    quotient, rest = _divided(t, a, b, signed=True)
    return (~rest.equals(0) & (rest.op("xor", b) >= 0)).select(quotient + 1, quotient)


def _ceil_divide_unsigned(t: Translator, a: Lane, b: Lane) -> Lane:
    quotient, rest = _divided(t, a, b, signed=False)
    return rest.equals(0).select(quotient, quotient + 1)


def _long_product(*, signed: bool) -> Scalar:
    def compute(_: Translator, a: Lane, b: Lane) -> Lanes:
        product = a.resized(f"i{2 * a.bits}", signed=signed) * b.resized(f"i{2 * a.bits}", signed=signed)
        return [product.resized(a.kind), product.op("lshr", a.bits).resized(a.kind)]

    return compute


def _plain(opcode: str) -> Callable[..., Lane]:
    def compute(_: Translator, a: Lane, b: Lane) -> Lane:
        return a.op(opcode, b)

    return compute


def _extreme(predicate: str) -> Scalar:
    def compute(_: Translator, a: Lane, b: Lane) -> Lane:
        return a.test(predicate, b).select(a, b)

    return compute


def _counting(name: str) -> Scalar:
    def compute(t: Translator, a: Lane) -> Lane:
        if name == "ctpop":
            return t.code.call(a.kind, f"llvm.ctpop.{a.kind}", a)
        count = t.code.call(a.kind, f"llvm.{name}.{a.kind}", a, t.false)
        broken = a.equals(0) if "is_zero_poison" in t.flags else t.false
        return _unless(t, count, broken, "counts the zeros of 0 {at}, which it promises not to")

    return compute


def _integer_power(t: Translator, base: Lane, exponent: Lane) -> Lane:
    t.require(~(base.equals(0) & (exponent < 0)), "raises zero to a negative power {at}")
    state = t.code.variables([base.like(1), base, exponent])
    with t.code.repeat(base.bits):
        product, square, rest = state.get()
        state.set([rest.resized("i1").select(product * square, product), square * square, rest.op("lshr", 1)])
    return ((exponent < 0) & ~base.equals(1) & ~base.equals(-1)).select(0, state.get()[0])


def _sum_and_carry(_: Translator, a: Lane, b: Lane) -> Lanes:
    return [a + b, (a + b).test("ult", a)]


def _difference_and_borrow(_: Translator, a: Lane, b: Lane) -> Lanes:
    return [a - b, a.test("ult", b)]


def _remainder(*, signed: bool) -> Scalar:
    def compute(t: Translator, a: Lane, b: Lane) -> Lane:
        return _divided(t, a, b, signed=signed)[1]

    return compute


def _magnitude(t: Translator, a: Lane) -> Lane:
    broken = a.equals(_sign(a)) if "is_int_min_poison" in t.flags else t.false
    return _unless(t, (a < 0).select(a.like(0) - a, a), broken, "takes the magnitude of the most negative integer {at}")


def _union(t: Translator, a: Lane, b: Lane) -> Lane:
    broken = ~(a & b).equals(0) if "isDisjoint" in t.flags else t.false
    return _unless(t, a.op("or", b), broken, "has common bits in the `or disjoint` {at}")


# Floats


def widened(t: Translator, a: Lane, kind: str = "double") -> Lane:
    if a.kind in ("f16", "bf16"):
        a = numbers.widen(t.code, a.word(), PRECISION[a.kind])
    return a.cast("fpext", kind)


def rounded(t: Translator, a: Lane, kind: str) -> Lane:
    if kind in ("f16", "bf16"):
        return numbers.narrow(t.code, widened(t, a), PRECISION[kind]).from_bits(kind)
    return a.cast("fptrunc", kind)


def number(t: Translator, value: float, kind: str = "double") -> Lane:
    return t.code.constant(float_bits(value, kind), kind)


def _in_double(compute: Callable[..., Lane], inexact: Callable[..., Lane] | None = None) -> Scalar:
    """A float operation, done in double precision and rounded once more; for + - * / and sqrt, that is exact."""

    def operation(t: Translator, *operands: Lane) -> Lane:
        kind, wide = operands[0].kind, [widened(t, a) if a.is_float else a.cast("sitofp", "double") for a in operands]
        exact = compute(t, *wide)
        result = rounded(t, exact, kind)
        if t.mode.jitter:
            rough = widened(t, result).test("one", exact) | (inexact(t, exact, *wide) if inexact else t.false)
            unit = number(t, 2.0 ** -PRECISION[kind])
            most = 1 if TIGHT_HALVES in t.flags and kind in ("f16", "bf16") else numbers.MOST_JITTER
            result = rounded(t, numbers.jitter(t.code, exact, 0, unit, most, rough), kind)
        return result

    return operation


def _residue(t: Translator, a: Lane, b: Lane, product: Lane) -> Lane:
    return t.code.call("double", "fma", a, b, t.code.emit("double", f"fneg {product}")).test("one", 0)


def _sum_is_rough(_: Translator, result: Lane, a: Lane, b: Lane) -> Lane:
    return result.op("fsub", a).test("one", b) | result.op("fsub", b).test("one", a)


def _difference_is_rough(t: Translator, result: Lane, a: Lane, b: Lane) -> Lane:
    return _sum_is_rough(t, result, a, t.code.emit("double", f"fneg {b}"))


def _product_is_rough(t: Translator, result: Lane, a: Lane, b: Lane) -> Lane:
    return _residue(t, a, b, result)


def _quotient_is_rough(t: Translator, result: Lane, a: Lane, b: Lane) -> Lane:
    return _residue(t, result, b, a)


def _has_many_digits(_: Translator, result: Lane, *__: Lane) -> Lane:
    return ~(result.as_bits() & 0xFFFFF).equals(0)


def library(name: str, *, exact: bool = False) -> Scalar:
    def compute(t: Translator, *operands: Lane) -> Lane:
        return t.code.call("double", name, *operands)

    return _in_double(compute, None if exact else _is_approximated)


def approximated(compute: Callable[..., Lane]) -> Scalar:
    """A function of doubles that no implementation rounds exactly."""
    return _in_double(compute, _is_approximated)


def _is_approximated(t: Translator, *lanes: Lane) -> Lane:
    return t.true if t.mode.loose_library else _has_many_digits(t, *lanes)


def _inverse_root(t: Translator, a: Lane) -> Lane:
    return number(t, 1).op("fdiv", t.code.call("double", "sqrt", a))


def _fused(t: Translator, a: Lane, b: Lane, c: Lane) -> Lane:
    if t.mode.jitter:  # unfused, its product may round too
        return combine(t, "addf", combine(t, "mulf", a, b), c)
    if a.kind == "float":
        return t.code.call("float", "fmaf", a, b, c)
    return rounded(t, t.code.call("double", "fma", widened(t, a), widened(t, b), widened(t, c)), a.kind)


def _sign(a: Lane) -> int:
    return 1 << (a.bits - 1)


def _negated(_: Translator, a: Lane) -> Lane:
    return a.as_bits().op("xor", _sign(a)).from_bits(a.kind)


def _with_sign(_: Translator, a: Lane, b: Lane | None = None) -> Lane:
    return ((a.as_bits() & ~_sign(a)) | (b.as_bits() & _sign(a) if b else 0)).from_bits(a.kind)


def _float_extreme(predicate: str, *, nan_wins: bool) -> Scalar:
    def compute(t: Translator, a: Lane, b: Lane) -> Lane:
        x, y = widened(t, a), widened(t, b)
        tie = a.as_bits().op("and" if predicate == "ogt" else "or", b.as_bits()).from_bits(a.kind)
        ordered = x.test("oeq", y).select(tie, x.test(predicate, y).select(a, b))
        return x.test("uno", x).select(a if nan_wins else b, y.test("uno", y).select(b if nan_wins else a, ordered))

    return compute


def _clamped(t: Translator, a: Lane, low: Lane, high: Lane) -> Lane:
    return combine(t, "maximumf", combine(t, "minimumf", a, high), low)


def _classify(name: str) -> Scalar:
    def compute(t: Translator, a: Lane) -> Lane:
        unit, magnitude = 1 << PRECISION[a.kind], a.as_bits() & ~_sign(a)
        infinity = _sign(a) - unit
        finite = magnitude < infinity
        return {
            "isnan": magnitude > infinity,
            "isinf": magnitude.equals(infinity),
            "isfinite": finite,
            "isnormal": finite & (magnitude >= unit),
        }[name]

    return compute


def _sine_and_cosine(t: Translator, a: Lane) -> Lanes:
    return [combine(t, "sin", a), combine(t, "cos", a)]


def compare(t: Translator, predicate: str, a: Lane, b: Lane) -> Lane:
    return widened(t, a).test(predicate, widened(t, b)) if a.is_float else a.test(predicate, b)


def _selected(_: Translator, condition: Lane, a: Lane, b: Lane) -> Lane:
    return condition.select(a, b)


_FUNCTIONS: Final = "acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p log2"
SCALARS: Final[dict[str, Scalar]] = {
    "addi": _wrapping("add"),
    "subi": _wrapping("sub"),
    "muli": _wrapping("mul"),
    "divsi": _divide(signed=True),
    "divui": _divide(signed=False),
    "remsi": _remainder(signed=True),
    "remui": _remainder(signed=False),
    "floordivsi": floor_divide,
    "ceildivsi": ceil_divide,
    "ceildivui": _ceil_divide_unsigned,
    "shli": _shift("shl"),
    "shrsi": _shift("ashr"),
    "shrui": _shift("lshr"),
    "andi": _plain("and"),
    "ori": _union,
    "xori": _plain("xor"),
    "maxsi": _extreme("sgt"),
    "maxui": _extreme("ugt"),
    "minsi": _extreme("slt"),
    "minui": _extreme("ult"),
    "addui_extended": _sum_and_carry,
    "subui_extended": _difference_and_borrow,
    "mulsi_extended": _long_product(signed=True),
    "mului_extended": _long_product(signed=False),
    "absi": _magnitude,
    "ipowi": _integer_power,
    **{name: _counting(name) for name in ("ctlz", "cttz", "ctpop")},
    "select": _selected,
    "addf": _in_double(_plain("fadd"), _sum_is_rough),
    "subf": _in_double(_plain("fsub"), _difference_is_rough),
    "mulf": _in_double(_plain("fmul"), _product_is_rough),
    "divf": _in_double(_plain("fdiv"), _quotient_is_rough),
    "remf": library("fmod", exact=True),
    "negf": _negated,
    "absf": _with_sign,
    "copysign": _with_sign,
    "maximumf": _float_extreme("ogt", nan_wins=True),
    "minimumf": _float_extreme("olt", nan_wins=True),
    "maxnumf": _float_extreme("ogt", nan_wins=False),
    "minnumf": _float_extreme("olt", nan_wins=False),
    "clampf": _clamped,
    "fma": _fused,
    "powf": library("pow"),
    "fpowi": library("pow"),
    "rsqrt": approximated(_inverse_root),
    "sincos": _sine_and_cosine,
    "roundeven": library("rint", exact=True),
    **{name: library(name, exact=True) for name in ("ceil", "floor", "round", "trunc")},
    **{name: library(name) for name in (*_FUNCTIONS.split(), "sin", "sinh", "sqrt", "tan", "tanh")},
    **{name: _classify(name) for name in ("isnan", "isinf", "isfinite", "isnormal")},
}
_COMBINERS: Final = {"add": "addi", "mul": "muli", "and": "andi", "or": "ori", "xor": "xori"}


def combine(t: Translator, name: str, *operands: Lane) -> Lane:
    """An operation with one result, by its own name or that of a reduction's kind."""
    name = name + "f" if operands[0].is_float and name in ("add", "mul") else _COMBINERS.get(name, name)
    result = SCALARS[name](t, *operands)
    return result if isinstance(result, Lane) else result[0]


def neutral(t: Translator, name: str, kind: str) -> Lane:
    """What leaves the other operand of a reduction as it is."""
    if kind in FLOAT_BITS:
        extreme = math.nan if "num" in name else -math.inf if name.startswith("max") else math.inf
        return number(t, {"add": 0.0, "mul": 1.0}.get(name[:3], extreme), kind)
    lowest = 1 << (bits_of(kind) - 1)
    by_name = {"mul": 1, "muli": 1, "and": -1, "andi": -1, "minui": -1, "maxsi": lowest, "minsi": lowest - 1}
    return t.code.constant(by_name.get(name, 0), kind)


# Casts


def _resize(*, signed: bool) -> Cast:
    def compute(t: Translator, a: Lane, kind: str) -> Lane:
        result, promised = a.resized(kind, signed=signed), t.flags
        broken = a < 0 if "nonNeg" in promised else t.false
        for flag, sign in (("nsw", True), ("nuw", False)):
            if flag in promised:
                broken |= ~result.resized(a.kind, signed=sign).equals(a)
        return _unless(t, result, broken, _BROKEN_CAST)

    return compute


def _to_float(opcode: str) -> Cast:
    def compute(t: Translator, a: Lane, kind: str) -> Lane:
        result = rounded(t, a.cast(opcode, "float" if kind == "float" else "double"), kind)
        return _unless(t, result, a < 0 if "nonNeg" in t.flags else t.false, _BROKEN_CAST)

    return compute


def _to_integer(opcode: str) -> Cast:
    def compute(t: Translator, a: Lane, kind: str) -> Lane:
        whole, span = t.code.call("double", "trunc", widened(t, a)), 2.0 ** bits_of(kind)
        low = -span / 2 if opcode == "fptosi" else 0
        fits = whole.test("oge", number(t, low)) & whole.test("olt", number(t, low + span))
        if bits_of(kind) > 64:
            result = fits.select(whole, 0).cast(opcode, kind)
        else:
            result = t.code.call(kind, f"llvm.{opcode}.sat.{kind}.f64", whole)
        return _unless(t, result, ~fits, f"converts a float that does not fit an {kind} {{at}}")

    return compute


def _between_floats(t: Translator, a: Lane, kind: str) -> Lane:
    if (mode := attribute(t.op, "roundingmode")) is not None and mode.value != 0:
        raise Unsupported("a rounding mode other than to nearest")
    return rounded(t, widened(t, a), kind)


def _reinterpret(_: Translator, a: Lane, kind: str) -> Lane:
    return a.as_bits().from_bits(kind)


CASTS: Final[dict[str, Cast]] = {
    **dict.fromkeys(("extsi", "trunci", "index_cast"), _resize(signed=True)),
    **dict.fromkeys(("extui", "index_castui"), _resize(signed=False)),
    **{name: _to_float(name) for name in ("sitofp", "uitofp")},
    **{name: _to_integer(name) for name in ("fptosi", "fptoui")},
    **dict.fromkeys(("extf", "truncf", "convertf"), _between_floats),
    "bitcast": _reinterpret,
}


def promoted(t: Translator, a: Lane, kind: str) -> Lane:
    """An operand of a mixed-precision contraction, in the accumulator's type."""
    if a.kind == kind:
        return a
    return CASTS["extf" if a.is_float else "sitofp" if kind in FLOAT_BITS else "extsi"](t, a, kind)
