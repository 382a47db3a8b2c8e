"""Casts and arithmetic. Integers wrap, and `//` and `%` round as Python's do."""

import ast
from typing import Final

import numpy as np

from qdlab.compilers.gpu_kernel.code import (
    BOOL,
    FLOAT,
    INT,
    SCALARS,
    Code,
    Outside,
    Value,
    ir_type,
    is_float,
    is_signed,
)
from qdlab.languages.llvm import scalars
from qdlab.languages.llvm.layout import bits

_PLAIN: Final = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_BITWISE: Final = {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "shr"}
_PREDICATES: Final = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}


def real(number: float) -> Value:
    return Value(FLOAT, scalars.spelled("double", int(np.float64(number).view(np.uint64))))


def cast(code: Code, value: Value, kind: str) -> Value:
    if value.type == kind:
        return value
    if value.type not in SCALARS or kind not in SCALARS:
        raise Outside(code.line, f"A `{value.type}` cannot be used as a `{kind}`")
    if kind == BOOL:
        return code.get(BOOL, f"{'fcmp une' if is_float(value.type) else 'icmp ne'} {value}, zeroinitializer")
    old, new = bits(ir_type(value.type)), bits(ir_type(kind))
    if is_float(value.type):
        verb = ("fpext" if new > old else "fptrunc") if is_float(kind) else "fptosi" if is_signed(kind) else "fptoui"
    elif is_float(kind):
        verb = "sitofp" if is_signed(value.type) else "uitofp"
    else:
        verb = "bitcast" if new == old else "trunc" if new < old else "sext" if is_signed(value.type) else "zext"
    return code.get(kind, f"{verb} {value} to {ir_type(kind)}")


def fit(code: Code, value: Value, kind: str) -> Value:
    """Convert without being asked: a literal to any type of its kind, and an integer to a float."""
    adapts = value.is_literal and (is_float(kind) or not is_float(value.type)) and kind != BOOL
    if value.type != kind and not (adapts or (is_float(kind) and not is_float(value.type))):
        raise Outside(code.line, f"A `{kind}` is needed here, and this is a `{value.type}`")
    return cast(code, value, kind)


def unify(code: Code, left: Value, right: Value) -> tuple[Value, Value]:
    """A float wins over an integer, a variable over a literal, and then the wider type."""

    def weight(value: Value) -> tuple[bool, bool, bool, int]:
        return is_float(value.type), value.type != BOOL, not value.is_literal, bits(ir_type(value.type))

    kind = max(left, right, key=weight).type
    if kind not in SCALARS:
        raise Outside(code.line, f"Numbers are needed here, and these are a `{left.type}` and a `{right.type}`")
    return cast(code, left, kind), cast(code, right, kind)


def intrinsic(code: Code, name: str, *values: Value) -> Value:
    kind = values[0].type
    suffix = f"f{bits(ir_type(kind))}"
    return code.get(kind, f"call {ir_type(kind)} @llvm.{name}.{suffix}({', '.join(map(str, values))})")


def compare(code: Code, operator: type[ast.cmpop], left: Value, right: Value) -> Value:
    if operator not in _PREDICATES:
        raise Outside(code.line, "Only `==`, `!=`, `<`, `<=`, `>` and `>=` are in the subset")
    (left, right), name = unify(code, left, right), _PREDICATES[operator]
    if is_float(left.type):
        return code.get(BOOL, f"fcmp {'u' if name == 'ne' else 'o'}{name} {left}, {right.text}")
    sign = "" if name in ("eq", "ne") else "s" if is_signed(left.type) else "u"
    return code.get(BOOL, f"icmp {sign}{name} {left}, {right.text}")


def select(code: Code, condition: Value, yes: Value, no: Value) -> Value:
    return code.get(yes.type, f"select {condition}, {yes}, {no}")


def binary(code: Code, operator: type[ast.operator], left: Value, right: Value) -> Value:
    left, right = unify(code, left, right)
    if left.type == BOOL and operator not in (ast.BitAnd, ast.BitOr, ast.BitXor):
        left, right = cast(code, left, INT), cast(code, right, INT)
    if operator is ast.Div and not is_float(left.type):
        left, right = cast(code, left, FLOAT), cast(code, right, FLOAT)
    kind, floats = left.type, is_float(left.type)
    if operator in _PLAIN or operator is ast.Div:
        return code.get(kind, f"{'f' * floats}{_PLAIN.get(operator, 'div')} {left}, {right.text}")  # pyright: ignore
    if operator in _BITWISE and not floats:
        verb = _BITWISE[operator].replace("shr", "ashr" if is_signed(kind) else "lshr")
        return code.get(kind, f"{verb} {left}, {right.text}")
    if operator in (ast.FloorDiv, ast.Mod):
        return _divide(code, left, right)[operator is ast.Mod]
    if operator is ast.Pow:
        return intrinsic(code, "pow", left, right) if floats else _power(code, left, right)
    raise Outside(code.line, f"This operator is not defined for a `{kind}`")


def _divide(code: Code, left: Value, right: Value) -> tuple[Value, Value]:
    kind, zero = left.type, Value(left.type, "zeroinitializer")
    prefix = "f" if is_float(kind) else "s" if is_signed(kind) else "u"
    quotient, rest = (code.get(kind, f"{prefix}{verb} {left}, {right.text}") for verb in ("div", "rem"))
    if prefix == "u":
        return quotient, rest
    signs = binary(code, ast.BitXor, compare(code, ast.Lt, rest, zero), compare(code, ast.Lt, right, zero))
    is_over = binary(code, ast.BitAnd, signs, compare(code, ast.NotEq, rest, zero))
    rest = select(code, is_over, binary(code, ast.Add, rest, right), rest)
    if prefix == "f":
        return intrinsic(code, "round", binary(code, ast.Div, binary(code, ast.Sub, left, rest), right)), rest
    return binary(code, ast.Sub, quotient, cast(code, is_over, kind)), rest


def _power(code: Code, base: Value, exponent: Value) -> Value:
    kind, slot = ir_type(base.type), code.slot("power", ir_type(base.type))
    code.do(f"store {kind} 1, ptr {slot}")
    with code.counting(cast(code, exponent, INT)):
        product = binary(code, ast.Mult, code.get(base.type, f"load {kind}, ptr {slot}"), base)
        code.do(f"store {product}, ptr {slot}")
    return code.get(base.type, f"load {kind}, ptr {slot}")
