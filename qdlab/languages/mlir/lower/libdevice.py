"""The functions of NVIDIA's libdevice: by a scalar operation, by the C library, by one PTX instruction, or by a formula."""

import math
import re
from collections.abc import Callable
from typing import Final

from qdlab.languages.mlir.lower import assembly, externals
from qdlab.languages.mlir.lower.scalars import approximated, combine, library, number, rounded, widened
from qdlab.languages.mlir.lower.translator import Translator
from qdlab.languages.mlir.types import Unsupported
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


def _inverse(t: Translator, value: Lane) -> Lane:
    return number(t, 1).op("fdiv", value)


def _normal_distribution(t: Translator, x: Lane) -> Lane:
    return _libc(t, "erfc", x.op("fmul", number(t, -math.sqrt(0.5)))).op("fmul", number(t, 0.5))


_FORMULAS: Final[dict[str, Callable[..., Lane]]] = {
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    "normcdf": _normal_distribution,
}
"""In double precision."""
_INVERSES: Final = {"rhypot": "hypot", "rcbrt": "cbrt"}


def _average(*, signed: bool, rounds_up: bool) -> Callable[..., Lane]:
    def compute(_: Translator, a: Lane, b: Lane) -> Lane:
        return a.resized("i64", signed=signed) + b.resized("i64", signed=signed) + int(rounds_up) >> 1

    return compute


def _first_set(t: Translator, a: Lane) -> Lane:
    return a.equals(0).select(0, combine(t, "cttz", a) + 1)


def _scaled(t: Translator, a: Lane, exponent: Lane) -> Lane:
    return rounded(t, _libc(t, "ldexp", widened(t, a), exponent), a.kind)


def _next_after(t: Translator, a: Lane, b: Lane) -> Lane:
    return t.code.call(a.kind, "nextafterf" if a.kind == "float" else "nextafter", a, b)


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


def _approximation(name: str) -> Callable[..., Lane | Lanes] | None:
    if found := _IN_LIBC.fullmatch(name):
        return library(found[1])
    stem = name if name in _FORMULAS else name.removesuffix("f")
    if stem in _FORMULAS:
        return approximated(_FORMULAS[stem])
    if stem in _INVERSES:

        def inverse(t: Translator, *operands: Lane) -> Lane:
            return _inverse(t, _libc(t, _INVERSES[stem], *operands))

        return approximated(inverse)
    return None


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
    if compute := _approximation(name):
        result = compute(t, *lanes)
        return result if isinstance(result, Lane) else result[0]
    try:
        return externals.call(t, name, lanes, [kind])[0]
    except Unsupported:
        raise externals.unknown(symbol) from None
