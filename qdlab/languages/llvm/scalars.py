"""The meaning of scalar instructions, on bits. A meaning gives None where LLVM's result is undefined."""

import ctypes
import ctypes.util
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from qdlab.languages.llvm import library
from qdlab.languages.llvm.layout import bits
from qdlab.languages.llvm.syntax import FLOATS, Instruction

_DTYPES: Final[dict[str, Any]] = {"half": np.float16, "float": np.float32, "double": np.float64}
_WORDS: Final[dict[str, Any]] = {"half": np.uint16, "float": np.uint32, "double": np.uint64}


def signed(word: int, width: int) -> int:
    return word - ((word >> (width - 1)) << width)


def _real(word: int, kind: str) -> Any:
    return _WORDS[kind](word).view(_DTYPES[kind])


def _word(real: Any, kind: str) -> int:
    return int(_DTYPES[kind](real).view(_WORDS[kind]))


def literal(kind: str, text: str) -> int | None:
    if text in ("zeroinitializer", "null", "false", "true"):
        return int(text == "true")
    if text[:1] not in "-0123456789" or not text:
        return None
    if kind[0] == "i":
        return int(text) % (1 << bits(kind))
    if kind not in FLOATS:
        return None
    if text.startswith("0xH"):
        return int(text[3:], 16)
    word = int(text, 16) if text.startswith("0x") else _word(float(text), "double")
    if kind == "float" and word >> 52 & 0x7FF == 0x7FF:  # converting would make a signalling NaN quiet
        return (word >> 63) << 31 | 0xFF << 23 | word >> 29 & 0x7FFFFF
    return _word(_real(word, "double"), kind)


def spelled(kind: str, word: int) -> str:
    """The literal for these bits."""
    if kind not in FLOATS:
        return str(signed(word, bits(kind)))
    if kind == "half":
        return f"0xH{word:04X}"
    if kind == "float" and word >> 23 & 0xFF == 0xFF:
        return f"0x{(word >> 31) << 63 | 0x7FF << 52 | (word & 0x7FFFFF) << 29:016X}"
    return f"0x{_word(_real(word, kind), 'double'):016X}"


def shown(kind: str, word: int) -> str:
    """For a person."""
    if kind == "ptr":
        return "a pointer" if word else "null"
    return str(_real(word, kind)) if kind in FLOATS else str(signed(word, bits(kind)))


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_INTEGER: Final[dict[str, Callable[[int, int], int]]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": int.__and__,
    "or": int.__or__,
    "xor": int.__xor__,
    "shl": int.__lshift__,
    "lshr": int.__rshift__,
    "ashr": int.__rshift__,
    "udiv": int.__floordiv__,
    "urem": operator.mod,
    "sdiv": _quotient,
    "srem": lambda a, b: a - b * _quotient(a, b),
}
_FLOAT: Final[dict[str, Callable[..., Any]]] = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": np.divide,
    "frem": np.fmod,
}
_EXTREMES: Final = {"smax": max, "smin": min, "umax": max, "umin": min}


def _integer(each: Instruction, a: int, b: int) -> int | None:
    width, name = bits(each.type), each.opcode
    is_signed, is_shift = name in ("sdiv", "srem", "ashr") or "nsw" in each.flags, name in ("shl", "lshr", "ashr")
    if (is_shift and b >= width) or (name[1:] in ("div", "rem") and b == 0):
        return None
    left, right = (signed(a, width), b if is_shift else signed(b, width)) if is_signed else (a, b)
    true = _INTEGER[name](left, right)
    word = true % (1 << width)
    wraps = (is_signed and signed(word, width) != true) or ("nuw" in each.flags and _INTEGER[name](a, b) != word)
    return None if wraps else word


def _settled(real: Any, kind: str) -> int:
    """LLVM leaves the sign of a computed NaN open. Its own folder, the sandbox and this all choose the positive one."""
    return _word(math.nan if math.isnan(real) else real, kind)


def _float(each: Instruction, *words: int) -> int:
    return _settled(_FLOAT[each.opcode](*(_real(word, each.type) for word in words)), each.type)


def _icmp(each: Instruction, a: int, b: int) -> int:
    predicate, width = each.flags[-1], bits(each.type)
    left, right = (signed(a, width), signed(b, width)) if predicate[0] == "s" else (a, b)
    return int(getattr(operator, predicate[-2:])(left, right))


def _fcmp(each: Instruction, a: int, b: int) -> int:
    predicate, left, right = each.flags[-1], float(_real(a, each.type)), float(_real(b, each.type))
    if predicate in ("true", "false") or math.isnan(left) or math.isnan(right):
        return int(predicate[0] in "ut")
    return int(predicate == "ord" or (predicate != "uno" and getattr(operator, predicate[1:])(left, right)))


def _to_integer(each: Instruction, word: int) -> int | None:
    real, width = float(_real(word, each.operands[0].type)), bits(each.type)
    low = -(1 << (width - 1)) if each.opcode == "fptosi" else 0
    return int(real) % (1 << width) if math.isfinite(real) and low <= int(real) < low + (1 << width) else None


def _to_float(each: Instruction, word: int) -> int:
    """Rounded once, to the nearest and then to even. Going by way of a double would round twice."""
    number = signed(word, bits(each.operands[0].type)) if each.opcode == "sitofp" else word
    spare = max(abs(number).bit_length() - {"half": 11, "float": 24, "double": 53}[each.type], 0)
    kept, rest = divmod(abs(number), 1 << spare)
    kept += 2 * rest + (kept & 1) > 1 << spare
    return _word(math.copysign(kept << spare, number), each.type)


@functools.cache
def _c_function(name: str, count: int, kind: str) -> Any:
    real = ctypes.c_float if kind == "float" else ctypes.c_double
    return ctypes.CFUNCTYPE(real, *[real] * count)((name, ctypes.CDLL(ctypes.util.find_library("m"))))


def _call(each: Instruction, *words: int) -> int | None:
    """The C library is the one that the host code calls, so the bits are the same."""
    name, kind = library.math_name(each.callee), each.type
    if name and kind in ("float", "double") and all(one.type == kind for one in each.operands):
        real = _c_function(name, len(words), kind)(*(float(_real(word, kind)) for word in words))
        return _word(real, kind) if library.BITWISE.match(each.callee) else _settled(real, kind)
    intrinsic = each.callee.removeprefix("@llvm.").partition(".")[0]
    if intrinsic in _EXTREMES:
        return _EXTREMES[intrinsic](words, key=lambda word: signed(word, bits(kind)) if intrinsic[0] == "s" else word)
    return abs(signed(words[0], bits(kind))) if intrinsic == "abs" else None


def _convert(each: Instruction, word: int) -> int:
    return _word(_real(word, each.operands[0].type), each.type)


def _extend(each: Instruction, word: int) -> int:
    return signed(word, bits(each.operands[0].type)) % (1 << bits(each.type))


def _keep(each: Instruction, word: int) -> int:
    return word % (1 << bits(each.type))


def _negate(each: Instruction, word: int) -> int:
    return word ^ 1 << (bits(each.type) - 1)


_MEANINGS: Final[dict[str, Callable[..., int | None]]] = {
    **dict.fromkeys(_INTEGER, _integer),
    **dict.fromkeys(_FLOAT, _float),
    **dict.fromkeys(("fptosi", "fptoui"), _to_integer),
    **dict.fromkeys(("sitofp", "uitofp"), _to_float),
    **dict.fromkeys(("fptrunc", "fpext"), _convert),
    **dict.fromkeys(("trunc", "zext", "bitcast", "freeze"), _keep),
    "sext": _extend,
    "fneg": _negate,
    "icmp": _icmp,
    "fcmp": _fcmp,
    "call": _call,
}


def is_scalar(kind: str) -> bool:
    return kind in FLOATS or (kind[0] == "i" and bits(kind) <= 128)


def compute(each: Instruction, words: list[int]) -> int | None:
    meaning = _MEANINGS.get(each.opcode)
    if meaning is None or not all(map(is_scalar, (each.type, *(one.type for one in each.operands)))):
        return None
    return meaning(each, *words)
