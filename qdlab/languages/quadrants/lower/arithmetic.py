"""What the arithmetic statements mean (`codegen/llvm/codegen_llvm.cpp`, `transforms/demote_operations.cpp`).

Later passes leave statements untyped or mistyped until the next `type_check`, so a result's type is worked out from
its operands, as that pass would, and not read from the text.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Final

from qdlab.errors import CannotRun
from qdlab.ir.model import Op
from qdlab.languages.quadrants.lower import datatypes, probes
from qdlab.languages.quadrants.lower.datatypes import F16, F32, F64, I32, I64, SCALARS, U1, U64, Scalar, Type
from qdlab.languages.quadrants.lower.function import Function, Meaning, Number, Tensor, constant, lanes_for
from qdlab.languages.quadrants.lower.runtime import Trap
from qdlab.languages.quadrants.reader import parts_of

_UNIT: Final = {16: 2.0**-10, 32: 2.0**-23, 64: 2.0**-52}
_LEAST_NORMAL: Final = {32: 2.0**-126, 64: 2.0**-1022}
_BASIC: Final = {"fadd": "sum", "fsub": "sum", "fmul": "product"}
"""These are jittered by one unit. More would hide real errors in a long reduction."""
_LIBRARY_UNITS: Final = 16


def convert(f: Function, value: Number, to: Scalar) -> Number:
    source = value.scalar
    if source == to:
        return value
    if to == U1:
        return f.number(U1, f"fcmp une {value}, 0.0" if source.is_float else f"icmp ne {value}, 0")
    if value.literal is not None and not to.is_float:
        return constant(to, value.literal)
    if to == F16 and source != F32:  # the compiler rounds twice, too
        return convert(f, convert(f, value, F32), F16)
    if source == F16 and to != F32:
        return convert(f, convert(f, value, F32), to)
    if source.is_float and not to.is_float:
        least, beyond = (-(2.0 ** (to.bits - 1)), 2.0 ** (to.bits - 1)) if to.is_signed else (0.0, 2.0**to.bits)
        limits = f"{constant(F64, least)}, {constant(F64, beyond)}, i1 {int(to.bits < 32 or to == I32)}"
        return convert(
            f, f.number(I64, f"call i64 @quadrants.to_integer({convert(f, value, F64)}, {limits}, i64 {f.op})"), to
        )
    if source.is_float:
        verb = "fpext" if to.bits > source.bits else "fptrunc"
    elif to.is_float:
        verb = "sitofp" if source.is_signed else "uitofp"
    elif to.bits == source.bits:
        return Number(to, value.text)
    else:
        verb = "trunc" if to.bits < source.bits else "sext" if source.is_signed else "zext"
    return f.number(to, f"{verb} {value} to {to.llvm}")


def _flushed(f: Function, value: Number, *, is_operand: bool = False) -> Number:
    """Quadrants has the hardware flush denormal results, and on a GPU operands too. Folded constants keep them."""
    if not f.mode.jitter or value.scalar not in (F32, F64) or (is_operand and not f.setting.on_gpu):
        return value
    least = constant(F64, _LEAST_NORMAL[value.scalar.bits])
    return convert(f, f.number(F64, f"call double @qd.flush({convert(f, value, F64)}, {least})"), value.scalar)


def _cast(f: Function, value: Number, to: Scalar) -> Number:
    if not (value.scalar.is_float and to.is_float):
        return convert(f, value, to)
    result = convert(f, _flushed(f, value, is_operand=True), to)
    return _flushed(f, probes.real(f, (value,), result) if to.bits < value.scalar.bits else probes.widened(f, result))


def bits_of(f: Function, value: Number) -> str:
    """The value's bits, in an i64."""
    raw = SCALARS[f"u{value.scalar.bits}"]
    text = f.let(f"bitcast {value} to {raw.llvm}") if value.scalar.is_float else value.text
    return convert(f, Number(raw, text), U64).text


def from_bits(f: Function, word: str, scalar: Scalar) -> Number:
    raw = Number(
        SCALARS[f"u{scalar.bits}"], word if scalar.bits == 64 else f.let(f"trunc i64 {word} to i{scalar.bits}")
    )
    return f.number(scalar, f"bitcast {raw} to {scalar.llvm}")


def index_of(f: Function, op: Op, at: int) -> str:
    return convert(f, f.scalar(op, at), I64).text


def _poison_if(f: Function, bad: str, value: Number, *, customary: bool = False) -> Number:
    if f.mode.journals:
        f.do(f"call void @qd.undefined_if(i1 {bad})")
    call = f"call i64 @quadrants.poison_if(i1 {bad}, {convert(f, value, I64)}, i1 {int(customary)}, i64 {f.op})"
    return convert(f, f.number(I64, call), value.scalar)


def _intrinsic(f: Function, name: str, *values: Number) -> Number:
    scalar = values[0].scalar
    suffix = f"{'f' if scalar.is_float else 'i'}{scalar.bits}"
    return f.number(scalar, f"call {scalar.llvm} @llvm.{name}.{suffix}({', '.join(map(str, values))})")


def _float(f: Function, name: str, *values: Number) -> Number:
    """A float instruction or intrinsic. This is where results are rounded, and so where they are jittered."""
    scalar = values[0].scalar
    values = tuple([_flushed(f, value, is_operand=True) for value in values])
    if f.mode.jitter and name in _BASIC:
        return _jittered_basic(f, name, *values)

    def compute(within: Scalar) -> Number:
        operands = [convert(f, value, within) for value in values]
        if name in (*_BASIC, "fdiv", "frem"):
            return f.number(within, f"{name} {operands[0]}, {operands[1].text}")
        return _intrinsic(f, name, *operands)

    rounded = probes.real(f, values, convert(f, compute(F32 if scalar == F16 else scalar), scalar))
    if not f.mode.jitter or name in ("floor", "ceil", "round", "fabs", "minnum", "maxnum", "frem"):
        return rounded
    # A quotient may become a product with a reciprocal, and a library function may be folded by another library.
    always = f.setting.fast_math or scalar == F64 or name not in ("fdiv", "sqrt")
    jitter = (
        f"call double @quadrants.jitter({compute(F64)}, double 0.0, {convert(f, rounded, F64)},"
        f" {constant(F64, _UNIT[scalar.bits])}, i64 {_LIBRARY_UNITS}, i1 {int(always)})"
    )
    return _flushed(f, convert(f, f.number(F64, jitter), scalar))


def _jittered_basic(f: Function, name: str, a: Number, b: Number) -> Number:
    """These are most of a kernel, so each is one call."""
    scalar = a.scalar
    if scalar != F16:
        b = f.number(scalar, f"fneg {b}") if name == "fsub" else b
        return f.number(scalar, f"call {scalar.llvm} @quadrants.jittered_{_BASIC[name]}_{scalar.name}({a}, {b})")
    wide = f.number(F64, f"{name} {convert(f, a, F64)}, {convert(f, b, F64).text}")  # which is exact
    rounded, unit = convert(f, convert(f, wide, F16), F64), constant(F64, _UNIT[16])
    return convert(
        f, f.number(F64, f"call double @quadrants.jitter({wide}, double 0.0, {rounded}, {unit}, i64 1, i1 0)"), F16
    )


def _real(f: Function, value: Number) -> Number:
    default = F64 if f.setting.compiling.options.get("default_fp") == "f64" else F32
    return value if value.scalar.is_float else convert(f, value, default)


# ---- Two operands, of one type


def _plain(integer: str, real: str | None, f: Function, a: Number, b: Number) -> Number:
    if not a.scalar.is_float:
        return probes.integer(f, integer, a, b, f.number(a.scalar, f"{integer} {a}, {b.text}"))
    if real is None:
        raise CannotRun("it is a bit operation on floats")
    return _float(f, real, a, b)


def _divide(verb: str, f: Function, a: Number, b: Number) -> Number:
    scalar = a.scalar
    if scalar.is_float:
        return _float(f, f"f{verb}", a, b)
    if b.literal in (None, 0, -1):
        bad = f.let(f"icmp eq {b}, 0")
        f.fail_if(bad, Trap.DIVISION_BY_ZERO)
        if scalar.is_signed:
            overflows = f.both(f.let(f"icmp eq {a}, {-(1 << scalar.bits - 1)}"), f.let(f"icmp eq {b}, -1"))
            f.fail_if(overflows, Trap.DIVISION_OVERFLOW)
    return f.number(scalar, f"{'s' if scalar.is_signed else 'u'}{verb} {a}, {b.text}")


def _floor_divide(f: Function, a: Number, b: Number) -> Number:
    quotient, scalar = _divide("div", f, a, b), a.scalar
    if scalar.is_float or not scalar.is_signed:
        return _float(f, "floor", quotient) if scalar.is_float else quotient
    inexact = f.let(f"icmp ne {f.number(scalar, f'mul {quotient}, {b.text}')}, {a.text}")
    opposite = f.let(f"icmp slt {f.number(scalar, f'xor {a}, {b.text}')}, 0")
    return f.number(scalar, f"sub {quotient}, {convert(f, Number(U1, f.both(inexact, opposite)), scalar).text}")


def _extreme(name: str, f: Function, a: Number, b: Number) -> Number:
    if not a.scalar.is_float:
        return _intrinsic(f, ("s" if a.scalar.is_signed else "u") + name, a, b)
    if not f.setting.fast_math:
        f.do(f"call void @quadrants.note_tie({convert(f, a, F64)}, {convert(f, b, F64)}, i64 {f.op})")
    return _float(f, f"{name}num", a, b)


def _compare(name: str, f: Function, a: Number, b: Number) -> Number:
    if a.scalar.is_float:
        a, b = _flushed(f, a, is_operand=True), _flushed(f, b, is_operand=True)
        return f.number(U1, f"fcmp {'u' if name == 'ne' else 'o'}{name} {a}, {b.text}")
    sign = "" if name in ("eq", "ne") else "s" if a.scalar.is_signed else "u"
    return f.number(U1, f"icmp {sign}{name} {a}, {b.text}")


def _logical(verb: str, f: Function, a: Number, b: Number) -> Number:
    return f.number(U1, f"{verb} {convert(f, a, U1)}, {convert(f, b, U1).text}")


Binary = Callable[[Function, Number, Number], Number]
_SAME_TYPE: Final[dict[str, Binary]] = {
    "add": partial(_plain, "add", "fadd"),
    "sub": partial(_plain, "sub", "fsub"),
    "mul": partial(_plain, "mul", "fmul"),
    "div": partial(_divide, "div"),
    "mod": partial(_divide, "rem"),
    "floordiv": _floor_divide,
    "truediv": lambda f, a, b: _float(f, "fdiv", _real(f, a), _real(f, b)),
    "atan2": lambda f, a, b: _float(f, "atan2", _real(f, a), _real(f, b)),
    **{name: partial(_extreme, name) for name in ("min", "max")},
    **{f"bit_{name}": partial(_plain, name, None) for name in ("and", "or", "xor")},
    **{f"cmp_{name}": partial(_compare, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{f"logical_{name}": partial(_logical, name) for name in ("and", "or")},
}


# ---- Two operands, each of its own type


def _shift(verb: str, f: Function, a: Number, b: Number) -> Number:
    scalar = a.scalar
    if scalar.is_float:
        raise CannotRun("it shifts a float")
    verb, b = "lshr" if verb == "ashr" and not scalar.is_signed else verb, convert(f, b, scalar)
    if b.literal is not None and 0 <= b.literal < scalar.bits:
        return f.number(scalar, f"{verb} {a}, {b.text}")
    shifted = f.number(scalar, f"{verb} {a}, {f.let(f'and {b}, {scalar.bits - 1}')}")
    return _poison_if(f, f.let(f"icmp uge {b}, {scalar.bits}"), shifted)


def _power(f: Function, a: Number, b: Number) -> Number:
    if a.scalar.is_float or b.scalar.is_float:
        scalar = datatypes.promoted(a.scalar, b.scalar)
        return _float(f, "pow", convert(f, a, scalar), convert(f, b, scalar))
    exponent = convert(f, b, I64)
    size = _absolute(f, exponent) if b.scalar.is_signed else exponent
    power = convert(f, f.number(I64, f"call i64 @quadrants.integer_power({convert(f, a, I64)}, {size})"), a.scalar)
    # Only debug mode refuses a negative exponent, and the passes do not agree on its result.
    return _poison_if(f, f.let(f"icmp ne {size}, {exponent.text}"), power, customary=True)


_OWN_TYPES: Final[dict[str, Binary]] = {
    "bit_shl": partial(_shift, "shl"),
    "bit_shr": partial(_shift, "lshr"),
    "bit_sar": partial(_shift, "ashr"),
    "pow": _power,
}


def binary(f: Function, name: str, a: Number, b: Number) -> Number:
    if name in _OWN_TYPES:
        return _OWN_TYPES[name](f, a, b)
    scalar = datatypes.promoted(a.scalar, b.scalar)
    return _SAME_TYPE[name](f, convert(f, a, scalar), convert(f, b, scalar))


# ---- One operand


def _absolute(f: Function, a: Number) -> Number:
    if a.scalar.is_float:
        return _float(f, "fabs", a)
    return _intrinsic(f, "abs", a, constant(U1, 0)) if a.scalar.is_signed else a


def _sign(f: Function, a: Number) -> Number:
    above, below = (convert(f, _compare(name, f, a, constant(a.scalar, 0)), I32) for name in ("gt", "lt"))
    return convert(f, f.number(I32, f"sub {above}, {below.text}"), a.scalar)


def _first_set(f: Function, a: Number) -> Number:
    place = f.let(f"add {convert(f, _intrinsic(f, 'cttz', a, constant(U1, 0)), I32)}, 1")
    return f.number(I32, f"select {convert(f, a, U1)}, i32 {place}, i32 0")


def unary(f: Function, name: str, a: Number) -> Number:
    return _UNARY[name](f, a)


def _reciprocal(f: Function, a: Number) -> Number:
    return _float(f, "fdiv", constant(a.scalar, 1), a)


def _library(name: str, f: Function, a: Number) -> Number:
    return _float(f, name, _real(f, a))


def _whole(name: str, f: Function, a: Number) -> Number:
    return _float(f, name, a) if a.scalar.is_float else a


_UNARY: Final[dict[str, Callable[[Function, Number], Number]]] = {
    "neg": lambda f, a: f.number(a.scalar, f"fneg {a}" if a.scalar.is_float else f"sub {a.scalar.llvm} 0, {a.text}"),
    "abs": _absolute,
    "sgn": _sign,
    "rsqrt": lambda f, a: _reciprocal(f, _library("sqrt", f, a)),
    "bit_not": lambda f, a: _plain("xor", None, f, a, constant(a.scalar, -1)),
    "logic_not": lambda f, a: f.number(U1, f"xor {convert(f, a, U1)}, true"),
    "popcnt": lambda f, a: convert(f, _intrinsic(f, "ctpop", a), I32),
    "clz": lambda f, a: convert(f, _intrinsic(f, "ctlz", a, constant(U1, 0)), I32),
    "ffs": _first_set,
    **{name: partial(_whole, name) for name in ("floor", "ceil", "round")},
    **{name: partial(_library, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "asin", "acos", "tanh")},
}


def _reinterpret(f: Function, a: Number, to: Scalar) -> Number:
    if a.scalar.bits != to.bits:
        raise CannotRun("it reinterprets bits as a type of another size")
    return f.number(to, f"bitcast {a} to {to.llvm}")


def _select(f: Function, condition: Number, a: Number, b: Number) -> Number:
    scalar = datatypes.promoted(a.scalar, b.scalar)
    return f.number(scalar, f"select {convert(f, condition, U1)}, {convert(f, a, scalar)}, {convert(f, b, scalar)}")


# ---- Statements


def _each_lane(meaning: Callable[..., Number], f: Function, op: Op, _: str) -> Tensor:
    operands = [f.operand(op, at, Tensor) for at in range(len(op.operands))]
    if not any(value.shape for value in operands):
        return Tensor((meaning(f, *[value.lanes[0] for value in operands]),))
    shape = max(operands, key=lambda value: (len(value.lanes), len(value.shape))).shape
    columns = [lanes_for(value, Type(U1, shape)) for value in operands]
    return Tensor(tuple([meaning(f, *lane) for lane in zip(*columns, strict=True)]), shape)


def _to(meaning: Callable[[Function, Number, Scalar], Number], target: Scalar, f: Function, a: Number) -> Number:
    return meaning(f, a, target)


def _conversion(meaning: Callable[[Function, Number, Scalar], Number], f: Function, op: Op, text: str) -> Tensor:
    target = datatypes.parse(text[text.index("<") + 1 : text.rindex(">")]).scalar
    return _each_lane(partial(_to, meaning, target), f, op, text)


def _constant(f: Function, op: Op, text: str) -> Tensor:
    scalar, word = datatypes.parse(parts_of(op.form)[0]).scalar, text.removeprefix("const ")
    if scalar.is_float:
        return Tensor((constant(scalar, float(word)),))
    return Tensor((constant(scalar, word == "true" if word in ("true", "false") else int(word)),))


def _matrix(f: Function, op: Op, _: str) -> Tensor:
    lanes = [lane for at in range(len(op.operands)) for lane in f.operand(op, at, Tensor).lanes]
    printed = parts_of(op.form)[0]
    kind = datatypes.parse(printed) if printed else Type(lanes[0].scalar, (len(lanes),))
    shape = kind.shape if kind.lanes == len(lanes) else (len(lanes),)
    return Tensor(tuple([convert(f, lane, kind.scalar) for lane in lanes]), shape)


def _random(f: Function, op: Op, _: str) -> Tensor:
    scalar = datatypes.parse(parts_of(op.form)[0]).scalar
    bits = f.number(U64, f"call i64 @quadrants.random(ptr {f.slot('draws', op.id)}, i64 {op.id})")
    if not scalar.is_float:
        return Tensor((convert(f, bits, scalar),))
    digits = {16: 11, 32: 24, 64: 53}[scalar.bits]
    whole = convert(f, f.number(U64, f"lshr {bits}, {64 - digits}"), F64)
    return Tensor((convert(f, f.number(F64, f"fmul {whole}, {constant(F64, 2.0**-digits).text}"), scalar),))


def _linearized(f: Function, op: Op, text: str) -> Tensor:
    total = constant(I32, 0)
    for at, stride in enumerate(re.findall(r"\d+", text.partition("stride")[2])):
        total = binary(f, "add", binary(f, "mul", total, constant(I32, int(stride))), f.scalar(op, at))
    return Tensor((total,))


def _named(name: str, f: Function, a: Number, b: Number) -> Number:
    return binary(f, name, a, b)


MEANINGS: Final[dict[str, Meaning]] = {
    **{name: partial(_each_lane, partial(_named, name)) for name in (*_SAME_TYPE, *_OWN_TYPES)},
    **{name: partial(_each_lane, meaning) for name, meaning in _UNARY.items()},
    "select": partial(_each_lane, _select),
    "cast_value": partial(_conversion, _cast),
    "cast_bits": partial(_conversion, _reinterpret),
    "const": _constant,
    "matrix": _matrix,
    "rand": _random,
    "linearized": _linearized,
    "offset": lambda f, op, text: Tensor((binary(f, "add", f.scalar(op, 0), constant(I32, int(text.split()[-1]))),)),
    "assume_in_range": lambda f, op, _: f.operand(op, 1, Tensor),
    "loop_unique": lambda f, op, _: f.operand(op, 0, Tensor),
    "decorate": lambda f, op, _: None,
}
