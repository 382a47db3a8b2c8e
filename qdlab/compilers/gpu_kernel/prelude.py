"""The functions that a program does not define: casts, `print`, `math` and a few more."""

import ast
import functools
from typing import TYPE_CHECKING, Final

from qdlab.compilers.gpu_kernel import lists, numbers
from qdlab.compilers.gpu_kernel.code import (
    BOOL,
    FLOAT,
    INT,
    NONE,
    SPELLINGS,
    Outside,
    Value,
    element_of,
    ir_type,
    is_float,
    is_signed,
    unsupported,
)

if TYPE_CHECKING:
    from qdlab.compilers.gpu_kernel.expressions import Expressions

_UNARY: Final = ("sqrt", "exp", "log", "log2", "log10", "fabs", "floor", "ceil", "trunc", "sin", "cos", "tan")
_MATH: Final = {
    **{f"math.{name}": 1 for name in (*_UNARY, "asin", "acos", "atan", "sinh", "cosh", "tanh")},
    **{f"math.{name}": 2 for name in ("pow", "atan2", "copysign")},
}


def call(scope: "Expressions", node: ast.Call, name: str) -> Value:
    code, values = scope.code, [scope.value(each) for each in node.args]
    first, count = values[0] if values else Value(NONE, "%"), len(values)
    if name in SPELLINGS and count == 1:
        made = numbers.cast(code, first, SPELLINGS[name])
        # `float(1.5)` is a typed value, and no longer a literal that adapts to its neighbour.
        return code.get(made.type, f"bitcast {made} to {ir_type(made.type)}") if made.is_literal else made
    if _MATH.get(name) == count:
        kind = numbers.unify(code, first, values[-1])[0].type
        return numbers.intrinsic(
            code, name[5:], *(numbers.cast(code, each, kind if is_float(kind) else FLOAT) for each in values)
        )
    if name in ("min", "max") and count > 1:
        return functools.reduce(functools.partial(_extreme, scope, ast.Lt if name == "min" else ast.Gt), values)
    if (name, count) == ("gpu.syncthreads", 0) and scope.on_device:
        code.do("call void @llvm.nvvm.barrier0()")
        return first
    if (name, count) == ("len", 1):
        return lists.length(code, first)
    if (name, count) == ("abs", 1) and is_float(first.type):
        return numbers.intrinsic(code, "fabs", first)
    if (name, count) == ("abs", 1):
        negated = numbers.binary(code, ast.Mult, first, Value(INT, "-1"))
        return _extreme(scope, ast.Gt, first, negated) if is_signed(first.type) else first
    if (name, count) == ("math.isnan", 1):
        return numbers.compare(code, ast.NotEq, first, first)
    if (name, count) == ("math.isinf", 1):
        size = numbers.intrinsic(code, "fabs", numbers.cast(code, first, FLOAT))
        return numbers.compare(code, ast.Eq, size, numbers.real(float("inf")))
    raise unsupported(node)


def _extreme(scope: "Expressions", order: type[ast.cmpop], best: Value, other: Value) -> Value:
    best, other = numbers.unify(scope.code, best, other)
    return numbers.select(scope.code, numbers.compare(scope.code, order, other, best), other, best)


def print_call(scope: "Expressions", node: ast.Call) -> Value:
    if node.keywords:
        raise unsupported(node)
    given = [
        each.value if isinstance(each, ast.Constant) and isinstance(each.value, str) else scope.value(each)
        for each in node.args
    ]
    for at, each in enumerate(given):
        end = "\n" if at == len(given) - 1 else " "
        if isinstance(each, str):
            _printf(scope, each.replace("%", "%%") + end)
        else:
            _show(scope, each, end)
    if not given:
        _printf(scope, "\n")
    return Value(NONE, "%")


def _show(scope: "Expressions", value: Value, end: str) -> None:
    code, string = scope.code, scope.unit.string
    if value.type == NONE:
        raise Outside(code.line, "There is no value to print")
    if element_of(value.type):
        _printf(scope, "[")
        with code.counting(lists.length(code, value)) as (index, _, _):
            comma = f"select {numbers.cast(code, index, BOOL)}, ptr {string(', ')}, ptr {string('')}"
            _printf(scope, "%s", code.get("str", comma))
            _show(scope, lists.item(code, value, index), "")
        _printf(scope, f"]{end}")
    elif value.type == BOOL:
        _printf(scope, f"%s{end}", code.get("str", f"select {value}, ptr {string('True')}, ptr {string('False')}"))
    elif is_float(value.type):
        _printf(scope, f"%g{end}", numbers.cast(code, value, FLOAT))
    else:
        _printf(scope, f"%ll{'d' if is_signed(value.type) else 'u'}{end}", numbers.cast(code, value, INT))


def _printf(scope: "Expressions", template: str, value: Value | None = None) -> None:
    code, text = scope.code, scope.unit.string(template)
    if not scope.on_device:
        code.get("i32", f"call i32 (ptr, ...) @printf(ptr {text}{f', {value}' if value else ''})")
        return
    buffer = code.slot("printed", "i64")
    code.do(f"store {value or 'i64 0'}, ptr {buffer}")
    code.get("i32", f"call i32 @vprintf(ptr {text}, ptr {buffer})")
