"""The functions of NVIDIA's libdevice: by a scalar operation, the C library, a PTX instruction or a formula."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Final

from qdlab.languages.mlir.lower import assembly, externals
from qdlab.languages.mlir.lower.scalars import approximated, combine, library, number, rounded, widened
from qdlab.languages.mlir.lower.translator import Translator
from qdlab.languages.mlir.types import Unsupported
from qdlab.languages.ptx.lower import reals
from qdlab.run.cpu import numbers
from qdlab.run.cpu.builder import Lane, Lanes

_SCALARS: Final = {
    **dict.fromkeys(("abs", "llabs"), "absi"),
    **dict.fromkeys(("powi", "powif"), "fpowi"),
    **dict.fromkeys(("isnanf", "isnand"), "isnan"),
    **dict.fromkeys(("isinff", "isinfd"), "isinf"),
    **dict.fromkeys(("finitef", "isfinited"), "isfinite"),
    **dict.fromkeys(("clz", "clzll"), "ctlz"),
    **dict.fromkeys(("popc", "popcll"), "ctpop"),
    **dict.fromkeys(("nearbyint", "nearbyintf"), "roundeven"),
    "fdividef": "divf",
    "frsqrt_rn": "rsqrt",
}
"""Where its name is not that of the C library."""
_IN_LIBC: Final = re.compile(r"(exp10|hypot|[jy][01]|[lt]gamma|remainder|fdim|logb)f?")
_ROUGH_NEAR_ZEROS: Final = re.compile(r"__nv_(fast_(sin|cos|tan|log\d*)|[jy][01]|lgamma)f?")
_ABSOLUTE_ERRORS: Final = {"float": 2.2e-6, "double": 5e-12}
"""Of those, as CUDA documents them."""
_BESSEL_TERMS: Final = 512
"""Enough for every result that a double holds."""
_WORDS: Final = {
    "f": "f32",
    "d": "f64",
    "float": "f32",
    "double": "f64",
    "int": "s32",
    "uint": "u32",
    "ll": "s64",
    "ull": "u64",
    "rd": "rm",
    "ru": "rp",
}
_INSTRUCTIONS: Final = {
    r"([fd])(add|sub|mul|div|rcp|sqrt)_(r[nzdu])": "{1}.{2}.{0}",
    r"fmaf_(r[nzdu])": "fma.{0}.f32",
    r"fma_(r[nzdu])": "fma.{0}.f64",
    r"(float|double)2(u?int|u?ll)_(r[nzdu])": "cvt.{2}i.{1}.{0}",
    r"(u?int|u?ll|double)2(float|double)_(r[nzdu])": "cvt.{2}.{1}.{0}",
    r"llrintf": "cvt.rni.s64.f32",
    r"llrint": "cvt.rni.s64.f64",
    r"saturatef": "cvt.sat.f32.f32",
    r"mulhi": "mul.hi.s32",
    r"umulhi": "mul.hi.u32",
    r"mul64hi": "mul.hi.s64",
    r"umul64hi": "mul.hi.u64",
    r"mul24": "mul24.lo.s32",
    r"umul24": "mul24.lo.u32",
    r"sad": "sad.s32",
    r"usad": "sad.u32",
    r"brev": "brev.b32",
    r"brevll": "brev.b64",
    r"byte_perm": "{{ .reg .b32 s; and.b32 s, $3, 0x7777; prmt.b32 $0, $1, $2, s; }} mov.b32 $0, $0",
}


def _libc(t: Translator, name: str, *operands: Lane) -> Lane:
    return t.code.call("double", name, *operands)


def _norm(t: Translator, first: Lane, *rest: Lane) -> Lane:
    for each in rest:
        first = _libc(t, "hypot", first, each)
    return first


def _normal_distribution(t: Translator, x: Lane) -> Lane:
    return _libc(t, "erfc", x.op("fmul", number(t, -math.sqrt(0.5)))).op("fmul", number(t, 0.5))


def _half_turns(t: Translator, x: Lane, *, is_cosine: bool = False) -> Lane:
    """The sine of pi times `x`. Whole turns are taken off first, so that its zeros are exact."""
    whole = _libc(t, "rint", x)
    rest = x.op("fsub", whole)
    if is_cosine:
        rest = number(t, 0.5).op("fsub", reals.magnitude(rest))
    result = _libc(t, "sin", rest.op("fmul", number(t, math.pi)))
    return _libc(t, "fmod", whole, number(t, 2)).test("oeq", 0).select(result, reals.negated(result))


def _least(t: Translator, holds: Callable[[Lane], Lane]) -> Lane:
    """The least double from 0 up for which something holds, by bisection on its bits."""
    low, high = t.code.variable(0), t.code.variable(number(t, math.inf).as_bits())
    with t.code.repeat(64):
        middle = low.get() + high.get() >> 1
        is_enough = holds(middle.from_bits("double"))
        low.set(is_enough.select(low.get(), middle + 1))
        high.set(is_enough.select(middle, high.get()))
    return high.get().from_bits("double")


def _inverse_tail(t: Translator, y: Lane) -> Lane:
    """Of `erfc`."""
    one, two = number(t, 1), number(t, 2)
    tail = y.test("ogt", one).select(two.op("fsub", y), y)
    near = _least(t, lambda x: _libc(t, "erf", x).test("oge", one.op("fsub", tail)))
    far = _least(t, lambda x: _libc(t, "erfc", x).test("olt", tail))
    size = tail.test("oge", 0).select(tail.test("ogt", number(t, 0.5)).select(near, far), number(t, math.nan))
    return y.test("ogt", one).select(reals.negated(size), size)


def _inverse_error(t: Translator, y: Lane) -> Lane:
    size = reals.magnitude(y)
    near, far = _least(t, lambda x: _libc(t, "erf", x).test("oge", size)), number(t, 1).op("fsub", size)
    return _libc(t, "copysign", size.test("olt", number(t, 0.5)).select(near, _inverse_tail(t, far)), y)


def _quantile(t: Translator, p: Lane) -> Lane:
    return _inverse_tail(t, p.op("fadd", p)).op("fmul", number(t, -math.sqrt(2)))


def _modified_bessel(t: Translator, x: Lane, *, order: int) -> Lane:
    """By its power series, whose terms have one sign."""
    half = x.op("fmul", number(t, 0.5))
    term, total = t.code.variable(half if order else number(t, 1)), t.code.variable(number(t, 0))
    with t.code.repeat(_BESSEL_TERMS) as turn:
        total.set(total.get().op("fadd", term.get()))
        divisor = ((turn + 1) * (turn + 1 + order)).cast("sitofp", "double")
        term.set(term.get().op("fmul", half.op("fmul", half).op("fdiv", divisor)))
    return total.get()


def _reciprocal_of(compute: Callable[..., Lane]) -> Callable[..., Lane]:
    def reciprocal(t: Translator, *operands: Lane) -> Lane:
        return number(t, 1).op("fdiv", compute(t, *operands))

    return reciprocal


def _cube_root(t: Translator, x: Lane) -> Lane:
    return _libc(t, "cbrt", x)


_FORMULAS: Final[dict[str, Callable[..., Lane]]] = {
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), _reciprocal_of(_norm)),
    "rcbrt": _reciprocal_of(_cube_root),
    "normcdf": _normal_distribution,
    "normcdfinv": _quantile,
    "erfinv": _inverse_error,
    "erfcinv": _inverse_tail,
    "sinpi": _half_turns,
    "cospi": partial(_half_turns, is_cosine=True),
    "cyl_bessel_i0": partial(_modified_bessel, order=0),
    "cyl_bessel_i1": partial(_modified_bessel, order=1),
}
"""In double precision."""


def _average(*, signed: bool, rounds_up: bool) -> Callable[..., Lane]:
    def compute(_: Translator, a: Lane, b: Lane) -> Lane:
        return a.resized("i64", signed=signed) + b.resized("i64", signed=signed) + int(rounds_up) >> 1

    return compute


def _first_set(t: Translator, a: Lane) -> Lane:
    return a.equals(0).select(0, combine(t, "cttz", a) + 1)


def _scaled(t: Translator, a: Lane, exponent: Lane) -> Lane:
    return rounded(t, _libc(t, "ldexp", widened(t, a), exponent), a.kind)


def _next_after(t: Translator, a: Lane, b: Lane) -> Lane:
    """Where denormals are flushed, the step from zero goes past them."""
    result = t.code.call(a.kind, "nextafterf" if a.kind == "float" else "nextafter", a, b)
    if not t.mode.flushes:
        return result
    least = reals.intrinsic("copysign", number(t, numbers.LEAST_NORMAL[a.kind], a.kind), result)
    return (a.test("oeq", 0) & result.test("one", 0) & numbers.either_way(t.code)).select(least, result)


def _nearest_whole(t: Translator, a: Lane) -> Lane:
    return assembly.instruction(t, "cvt.rzi.s64.f64", [_libc(t, "round", widened(t, a))], "i64")


def _sign_bit(_: Translator, a: Lane) -> Lane:
    return a.as_bits() < 0


def _bits(_: Translator, a: Lane) -> Lane:
    return a.as_bits()


def _high_word(_: Translator, a: Lane) -> Lane:
    return a.as_bits() >> 32


def _from_words(_: Translator, high: Lane, low: Lane) -> Lane:
    return high.word() << 32 | low.word()


_EXACT: Final[dict[str, Callable[..., Lane]]] = {
    "hadd": _average(signed=True, rounds_up=False),
    "uhadd": _average(signed=False, rounds_up=False),
    "rhadd": _average(signed=True, rounds_up=True),
    "urhadd": _average(signed=False, rounds_up=True),
    **dict.fromkeys(("ffs", "ffsll"), _first_set),
    **dict.fromkeys(("ldexp", "ldexpf", "scalbn", "scalbnf"), _scaled),
    **dict.fromkeys(("nextafter", "nextafterf"), _next_after),
    **dict.fromkeys(("llround", "llroundf"), _nearest_whole),
    **dict.fromkeys(("signbitf", "signbitd"), _sign_bit),
    **dict.fromkeys(("int_as_float", "float_as_int", "uint_as_float", "float_as_uint"), _bits),
    **dict.fromkeys(("longlong_as_double", "double_as_longlong", "double2loint"), _bits),
    "double2hiint": _high_word,
    "hiloint2double": _from_words,
}
"""Each gives the bits of its result."""


def _approximation(t: Translator, name: str, lanes: Lanes, kind: str) -> Lane:
    """Raises Unsupported."""
    stem = name if name in _FORMULAS else name.removesuffix("f")
    if found := _IN_LIBC.fullmatch(name):
        result = library(found[1])(t, *lanes)
    elif stem in _FORMULAS:
        result = approximated(_FORMULAS[stem])(t, *lanes)
    else:
        result = externals.call(t, name, lanes, [kind])
    return result if isinstance(result, Lane) else result[0]


def _loosened(t: Translator, result: Lane) -> Lane:
    one, unit = number(t, 1), number(t, _ABSOLUTE_ERRORS[result.kind] / numbers.MOST_JITTER)
    noise = numbers.jitter(t.code, one, 0, unit, numbers.MOST_JITTER, 1).op("fsub", one)
    return rounded(t, widened(t, result).op("fadd", noise), result.kind)


def call(t: Translator, symbol: str, lanes: Lanes, kind: str) -> Lane:
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    for pattern, spelling in _INSTRUCTIONS.items():
        if found := re.fullmatch(pattern, name):
            words = [_WORDS.get(each, each) for each in found.groups()]
            return assembly.instruction(t, spelling.format(*words), lanes, kind)
    if name in _SCALARS:
        return combine(t, _SCALARS[name], *lanes).as_bits().from_bits(kind)
    if name in _EXACT:
        return _EXACT[name](t, *lanes).as_bits().from_bits(kind)
    if not symbol.startswith("__nv_") or not lanes or not all(lane.is_float for lane in lanes):
        raise externals.unknown(symbol)
    try:
        result = _approximation(t, name, lanes, kind)
    except Unsupported:
        raise externals.unknown(symbol) from None
    return _loosened(t, result) if t.mode.jitter and _ROUGH_NEAR_ZEROS.fullmatch(symbol) else result
