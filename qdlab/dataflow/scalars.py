"""What `arith` and `math` compute in a token. An integer is held unsigned, and a float already rounded to its type."""

import math
import operator
import re
import struct
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from qdlab.dataflow.model import Node

Scalar = int | float
Compute = Callable[..., tuple[Any, ...]]
FLOATS: Final = {"f16": "e", "bf16": "f", "f32": "f", "f64": "d"}
_PRECISION: Final = {"f16": 11, "bf16": 8, "f32": 24, "f64": 53}


class Undefined(Exception):
    """The program did what has no meaning. `{at}` in the message stands for the place."""


class Unknown(Exception):
    """The simulator gives this operation no meaning."""


def is_scalar(shaped: str) -> bool:
    return shaped in FLOATS or re.fullmatch(r"index|[su]?i[1-9]\d{0,2}", shaped) is not None


def width(shaped: str) -> int:
    return 64 if shaped == "index" else int(shaped.lstrip("suibf"))


def signed(value: int, bits: int) -> int:
    return value - (value >> (bits - 1) << bits)


def _shortened(value: int, digits: int) -> int:
    """Rounded to that many binary digits, ties to even."""
    spare = max(abs(value).bit_length() - digits, 0)
    return (value + (1 << spare - 1) - 1 + (value >> spare & 1)) >> spare << spare if spare else value


def rounded(value: float, shaped: str) -> float:
    if shaped == "f64" or not math.isfinite(value):
        return value
    if shaped == "bf16":
        unit = 2.0 ** max(math.frexp(value)[1] - 8, -133)
        value = math.copysign(round(value / unit) * unit, value)
    try:
        return struct.unpack(f"<{FLOATS[shaped]}", struct.pack(f"<{FLOATS[shaped]}", value))[0]
    except OverflowError:
        return math.copysign(math.inf, value)


def _bits(value: Scalar, shaped: str) -> int:
    if shaped not in FLOATS:
        return int(value)
    if math.isnan(value):  # converting it would lose or change its payload
        wide, size, fraction = int.from_bytes(struct.pack(">d", value)), width(shaped), _PRECISION[shaped] - 1
        payload = (wide & (1 << 52) - 1) >> 52 - fraction or 1 << fraction - 1
        return wide >> 63 << size - 1 | _bits(math.inf, shaped) | payload
    return int.from_bytes(struct.pack(f">{FLOATS[shaped]}", value)) >> 16 * (shaped == "bf16")


def _from_bits(bits: int, shaped: str) -> Scalar:
    if shaped not in FLOATS:
        return bits
    form, fraction = f">{FLOATS[shaped]}", _PRECISION[shaped] - 1
    value = struct.unpack(form, (bits << 16 * (shaped == "bf16")).to_bytes(struct.calcsize(form)))[0]
    if math.isnan(value):
        wide = bits >> width(shaped) - 1 << 63 | 0x7FF << 52 | (bits & (1 << fraction) - 1) << 52 - fraction
        return struct.unpack(">d", wide.to_bytes(8))[0]
    return value


def literal(attribute: str, shaped: str) -> Scalar:
    """The value of an attribute as MLIR prints it."""
    text = attribute.partition(" : ")[0]
    if shaped in FLOATS:
        return _from_bits(int(text, 16), shaped) if text.startswith("0x") else rounded(float(text), shaped)
    return int(text == "true" if text in ("true", "false") else text) & (1 << width(shaped)) - 1


def _divisor(b: int) -> int:
    if not b:
        raise Undefined("divides by zero {at}")
    return b


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(_divisor(b)) * (1 if (a < 0) == (b < 0) else -1)


def _shift(amount: int, bits: int) -> int:
    """Past the width the result is poison, which is taken to be what a CPU's shifter gives."""
    return amount & max(1 << (bits - 1).bit_length(), 32) - 1


def _extreme(pick: Callable[..., float], *, keeps_nan: bool) -> Callable[[float, float], float]:
    def signs_count(value: float) -> tuple[float, float]:
        return value, math.copysign(1, value)

    def compute(a: float, b: float) -> float:
        if math.isnan(a) or math.isnan(b):
            return a if math.isnan(a) == keeps_nan else b
        return pick(a, b, key=signs_count)

    return compute


def _ieee(usual: Callable[..., float], special: Callable[..., Any]) -> Callable[..., float]:
    """Python raises where IEEE 754 gives an infinity or a NaN, and NumPy does not."""

    def compute(*operands: float) -> float:
        try:
            return usual(*operands)
        except (ArithmeticError, ValueError):
            with np.errstate(all="ignore"):
                return float(special(*operands))

    return compute


_UNSIGNED_PAIRS: Final[dict[str, Callable[[int, int], int]]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": int.__and__,
    "ori": int.__or__,
    "xori": int.__xor__,
    "maxui": max,
    "minui": min,
    "divui": lambda a, b: a // _divisor(b),
    "remui": lambda a, b: a % _divisor(b),
    "ceildivui": lambda a, b: -(-a // _divisor(b)),
}
_SIGNED_PAIRS: Final[dict[str, Callable[[int, int], int]]] = {
    "maxsi": max,
    "minsi": min,
    "divsi": _truncated,
    "remsi": lambda a, b: a - b * _truncated(a, b),
    "floordivsi": lambda a, b: a // _divisor(b),
    "ceildivsi": lambda a, b: -(-a // _divisor(b)),
}
_UNSIGNED: Final[dict[str, Callable[..., int]]] = {
    **_UNSIGNED_PAIRS,
    **dict.fromkeys(("extui", "trunci", "index_castui"), int),
    "ctpop": int.bit_count,
}
_SIGNED: Final[dict[str, Callable[..., int]]] = {**_SIGNED_PAIRS, "extsi": int, "index_cast": int, "absi": int.__abs__}
_SIZED: Final[dict[str, Callable[[int, int, int], tuple[int, ...]]]] = {
    "shli": lambda a, b, n: (a << _shift(b, n),),
    "shrui": lambda a, b, n: (a >> _shift(b, n),),
    "shrsi": lambda a, b, n: (signed(a, n) >> _shift(b, n),),
    "addui_extended": lambda a, b, n: (a + b, a + b >> n),
    "subui_extended": lambda a, b, _: (a - b, int(a < b)),
    "mului_extended": lambda a, b, n: (a * b, a * b >> n),
    "mulsi_extended": lambda a, b, n: (a * b, signed(a, n) * signed(b, n) >> n),
}
_LIBRARY: Final = ("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_FLOAT: Final[dict[str, Callable[..., float]]] = {
    "addf": float.__add__,
    "subf": float.__sub__,
    "mulf": float.__mul__,
    "negf": float.__neg__,
    "divf": _ieee(float.__truediv__, np.divide),
    "remf": _ieee(math.fmod, np.fmod),
    "powf": _ieee(math.pow, np.power),
    "maximumf": _extreme(max, keeps_nan=True),
    "minimumf": _extreme(min, keeps_nan=True),
    "maxnumf": _extreme(max, keeps_nan=False),
    "minnumf": _extreme(min, keeps_nan=False),
    "absf": math.fabs,
    "copysign": math.copysign,
    "erf": math.erf,
    "floor": np.floor,
    "ceil": np.ceil,
    **dict.fromkeys(("extf", "truncf"), float),
    **{name: _ieee(getattr(math, name), getattr(np, name)) for name in _LIBRARY},
}
_ORDERS: Final = (operator.lt, operator.le, operator.gt, operator.ge)
_INTEGER_TESTS: Final = (operator.eq, operator.ne, *_ORDERS, *_ORDERS)
_FLOAT_TESTS: Final = (operator.eq, operator.gt, operator.ge, operator.lt, operator.le, operator.ne)


def _predicate(node: Node) -> int:
    return int(literal(node.attributes["predicate"], "i64"))


def _cmpi(node: Node, given: str, _: str) -> Compute:
    test, flip = _INTEGER_TESTS[_predicate(node)], (2 <= _predicate(node) < 6) << width(given) - 1

    def compute(a: int, b: int) -> tuple[int]:
        return (int(test(a ^ flip, b ^ flip)),)

    return compute


def _cmpf(node: Node, *_: str) -> Compute:
    """The predicates are: false, six ordered tests, ord, the same six unordered, uno, true."""
    number = _predicate(node)

    def compute(a: float, b: float) -> tuple[int]:
        if math.isnan(a) or math.isnan(b):
            return (int(number > 7),)
        return (int(number in (7, 15) if number in (0, 7, 14, 15) else _FLOAT_TESTS[number % 7 - 1](a, b)),)

    return compute


def _to_float(node: Node, given: str, made: str) -> Compute:
    def compute(a: int) -> tuple[float]:
        whole = signed(a, width(given)) if node.kind == "arith.sitofp" else a
        return (rounded(float(_shortened(whole, _PRECISION[made])), made),)

    return compute


def _to_integer(_: Node, __: str, made: str) -> Compute:
    def compute(a: float) -> tuple[int]:
        return (int(a) & (1 << width(made)) - 1 if math.isfinite(a) else 0,)

    return compute


def _bitcast(_: Node, given: str, made: str) -> Compute:
    def compute(a: Scalar) -> tuple[Scalar]:
        return (_from_bits(_bits(a, given), made),)

    return compute


def _constant(node: Node, _: str, made: str) -> Compute:
    value = (literal(node.attributes["value"], made),)

    def compute(*_: object) -> tuple[Scalar]:
        return value

    return compute


def _select(*_: object) -> Compute:
    def compute(condition: int, a: object, b: object) -> tuple[object]:
        return (a if condition else b,)

    return compute


_SPECIAL: Final[dict[str, Callable[[Node, str, str], Compute]]] = {
    "constant": _constant,
    "select": _select,
    "cmpi": _cmpi,
    "cmpf": _cmpf,
    "bitcast": _bitcast,
    **dict.fromkeys(("sitofp", "uitofp"), _to_float),
    **dict.fromkeys(("fptosi", "fptoui"), _to_integer),
}


def meaning(node: Node) -> Compute:
    """A function from the operands to a tuple of the results. Raises Unknown."""
    name, made = node.kind.partition(".")[2], node.results[0].type
    given = node.operands[0].type if node.operands else made
    if name in _SPECIAL:
        return _SPECIAL[name](node, given, made)
    if not (name in _FLOAT or name in _UNSIGNED or name in _SIGNED or name in _SIZED):
        raise Unknown(f"`{node.kind}` at line {node.line}")
    if "roundingmode" in node.attributes:
        raise Unknown(f"the rounding mode at line {node.line}")
    bits, mask = width(given), (1 << width(made)) - 1

    def real(*operands: float) -> tuple[float]:
        return (rounded(float(_FLOAT[name](*operands)), made),)

    def unsigned(*operands: int) -> tuple[int]:
        return (_UNSIGNED[name](*operands) & mask,)

    def with_sign(*operands: int) -> tuple[int]:
        return (_SIGNED[name](*[signed(each, bits) for each in operands]) & mask,)

    def sized(a: int, b: int) -> tuple[int, ...]:
        return tuple(each & mask for each in _SIZED[name](a, b, bits))

    return real if name in _FLOAT else unsigned if name in _UNSIGNED else with_sign if name in _SIGNED else sized
