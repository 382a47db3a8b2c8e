"""Names, expressions and calls."""

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from qdlab.compilers.gpu_kernel import lists, numbers, prelude
from qdlab.compilers.gpu_kernel.code import (
    BOOL,
    INT,
    NONE,
    SPELLINGS,
    Code,
    Outside,
    Value,
    element_of,
    ir_type,
    is_float,
    unsupported,
)

if TYPE_CHECKING:
    from qdlab.compilers.gpu_kernel.program import Unit

_REGISTERS: Final = {"gpu.thread": "tid", "gpu.block": "ctaid", "gpu.block.dim": "ntid", "gpu.grid.dim": "nctaid"}


class Expressions:
    def __init__(self, unit: "Unit", symbol: str, result: str | None) -> None:
        """`result` is None until the first `return` tells it."""
        self.unit, self.symbol, self.result, self.code = unit, symbol, result, Code()
        self.is_top_level, self.on_device = True, False
        self.declared_global: set[str] = set()
        self.loops: list[tuple[str, str]] = []
        self._locals: dict[str, Value] = {}

    def dotted(self, node: ast.expr) -> str:
        """The full name of something built in or imported. Empty for anything else."""
        if isinstance(node, ast.Attribute):
            return (owner := self.dotted(node.value)) and f"{owner}.{node.attr}"
        is_free = isinstance(node, ast.Name) and node.id not in self._locals and node.id not in self.unit.globals
        return (
            self.unit.imports.get(node.id, node.id * (node.id not in ("gpu", "math")))
            if is_free and isinstance(node, ast.Name)
            else ""
        )

    def annotation(self, node: ast.expr) -> str | None:
        """None for a bare `list`, which takes the type of its value."""
        if isinstance(node, ast.Subscript) and ast.unparse(node.value) in ("list", "List"):
            return (kind := self.annotation(node.slice)) and f"list[{kind}]"
        if (name := ast.unparse(node)) not in (*SPELLINGS, NONE, "list", "List"):
            raise unsupported(node)
        return NONE if name == NONE else SPELLINGS.get(name)

    def assignable(self, name: str) -> Value | None:
        is_global = self.is_top_level or name in self.declared_global
        return self._locals.get(name) or (self.unit.globals.get(name) if is_global else None)

    def bind(self, name: str, value: Value) -> None:
        if value.type == NONE:
            raise Outside(self.code.line, f"`{name}` is given no value")
        if (place := self.assignable(name)) is None and (self.is_top_level or name in self.declared_global):
            place = self.unit.globals[name] = self.unit.variable(name, value.type, self.code.line)
        elif place is None:
            place = self._locals[name] = Value(value.type, self.code.slot(name, ir_type(value.type)))
        self.store(place, value)

    def load(self, place: Value) -> Value:
        return self.code.get(place.type, f"load {ir_type(place.type)}, ptr {place.text}")

    def store(self, place: Value, value: Value) -> None:
        self.code.do(f"store {numbers.fit(self.code, value, place.type)}, ptr {place.text}")

    def place(self, node: ast.expr) -> Value:
        """An address, with the type of what is there."""
        if isinstance(node, ast.Subscript):
            items, index = self.value(node.value), self.integer(node.slice)
            kind = lists.element(self.code, items)
            return Value(kind, lists.address(self.code, items, lists.from_end(self.code, items, index)))
        if not isinstance(node, ast.Name):
            raise unsupported(node)
        if (found := self._locals.get(node.id) or self.unit.globals.get(node.id)) is None:
            raise Outside(node, f"The variable `{node.id}` is not defined")
        return found

    def value(self, node: ast.expr) -> Value:
        owner, _, member = self.dotted(node).rpartition(".")
        if owner == "math" and member in self.unit.math:
            return self.load(self.unit.math[member])
        if owner in _REGISTERS and member in ("x", "y", "z"):
            if not self.on_device:
                raise Outside(node, f"`{owner}.{member}` has a value only in a kernel")
            register = self.code.get("i32", f"call i32 @llvm.nvvm.read.ptx.sreg.{_REGISTERS[owner]}.{member}()")
            return numbers.cast(self.code, register, INT)
        evaluate = getattr(self, f"_of_{type(node).__name__.lower()}", None)
        return evaluate(node) if evaluate else self.load(self.place(node))

    def value_as(self, node: ast.expr, kind: str | None) -> Value:
        if kind and isinstance(node, ast.List):
            return numbers.fit(self.code, self._of_list(node, element_of(kind)), kind)
        return numbers.fit(self.code, self.value(node), kind) if kind else self.value(node)

    def truth(self, node: ast.expr) -> Value:
        if isinstance(node, ast.BoolOp):  # its operands may be of unlike types
            return self._of_boolop(node, 0, self.truth)
        return numbers.cast(self.code, self.value(node), BOOL)

    def integer(self, node: ast.expr) -> Value:
        if is_float((value := self.value(node)).type):
            raise Outside(node, f"An integer is needed here, and this is a `{value.type}`")
        return numbers.cast(self.code, value, INT)

    def sequence(self, node: ast.expr) -> tuple[Value, Callable[[Value], Value]]:
        """How many items a `range` or a list has, and how to get one."""
        code = self.code
        if not (isinstance(node, ast.Call) and self.dotted(node.func) == "range" and 0 < len(node.args) < 4):
            items = self.value(node)
            return lists.length(code, items), lambda index: lists.item(code, items, index)
        given = [self.integer(each) for each in node.args]
        if len(given) == 1:
            return given[0], lambda index: index
        start, stop, step = (*given, Value(INT, "1"))[:3]
        short = numbers.binary(code, ast.FloorDiv, numbers.binary(code, ast.Sub, start, stop), step)
        count = code.get(INT, f"sub i64 0, {short.text}")
        return count, lambda index: numbers.binary(code, ast.Add, start, numbers.binary(code, ast.Mult, index, step))

    def _of_constant(self, node: ast.Constant) -> Value:
        value = node.value
        if isinstance(value, bool):
            return Value(BOOL, str(value).lower())
        if isinstance(value, int) and -(1 << 63) <= value < 1 << 64:
            return Value(INT if value < 1 << 63 else "u64", str(value))
        if not isinstance(value, float):
            raise unsupported(node)
        return numbers.real(value)

    def _of_unaryop(self, node: ast.UnaryOp) -> Value:
        code, inner = self.code, node.operand
        if isinstance(node.op, ast.Not):
            return code.get(BOOL, f"xor {self.truth(inner)}, true")
        if isinstance(node.op, ast.USub) and isinstance(inner, ast.Constant) and isinstance(inner.value, int | float):
            return self._of_constant(ast.copy_location(ast.Constant(-inner.value), node))
        value = self.value(inner)
        if isinstance(node.op, ast.USub) and is_float(value.type):
            return code.get(value.type, f"fneg {value}")
        operator = ast.BitXor if isinstance(node.op, ast.Invert) else ast.Mult
        return numbers.binary(code, operator, value, Value(INT, "1" if isinstance(node.op, ast.UAdd) else "-1"))

    def _of_binop(self, node: ast.BinOp) -> Value:
        left = self.value(node.left)
        if element_of(left.type) and isinstance(node.op, ast.Mult):
            return lists.repeated(self.code, left, self.integer(node.right))
        return numbers.binary(self.code, type(node.op), left, self.value(node.right))

    def _either(self, condition: Value, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
        code, place = self.code, None
        then, otherwise, end = map(code.name, ("yes", "no", "chosen"))
        code.do(f"br {condition}, label %{then}, label %{otherwise}")
        for label, branch in ((then, yes), (otherwise, no)):
            code.start(label)
            if (value := branch()).type == NONE:
                raise Outside(code.line, "A value is needed here")
            place = place or Value(value.type, code.slot("choice", ir_type(value.type)))
            self.store(place, value)
            code.jump(end)
        code.start(end)
        assert place
        return self.load(place)

    def _of_ifexp(self, node: ast.IfExp) -> Value:
        return self._either(self.truth(node.test), lambda: self.value(node.body), lambda: self.value(node.orelse))

    def _of_boolop(self, node: ast.BoolOp, start: int = 0, read: Callable[[ast.expr], Value] | None = None) -> Value:
        first = (read or self.value)(node.values[start])
        if start == len(node.values) - 1:
            return first
        branches = [lambda: first, lambda: self._of_boolop(node, start + 1, read)]
        yes, no = branches if isinstance(node.op, ast.Or) else reversed(branches)
        return self._either(numbers.cast(self.code, first, BOOL), yes, no)

    def _of_compare(self, node: ast.Compare, start: int = 0, left: Value | None = None) -> Value:
        left, right = left or self.value(node.left), self.value(node.comparators[start])
        holds = numbers.compare(self.code, type(node.ops[start]), left, right)
        if start == len(node.ops) - 1:
            return holds
        return self._either(holds, lambda: self._of_compare(node, start + 1, right), lambda: holds)

    def _of_list(self, node: ast.List, kind: str | None = None) -> Value:
        values = [self.value(each) for each in node.elts]
        if not (
            kind := kind or next((each.type for each in [*filter(lambda v: is_float(v.type), values), *values]), None)
        ):
            raise Outside(node, "An empty list needs its type, as in `items: list[int] = []`")
        items = lists.new(self.code, kind, Value(INT, str(len(values))))
        for at, value in enumerate(values):
            self.store(Value(kind, lists.address(self.code, items, Value(INT, str(at)))), value)
        return items

    def _of_listcomp(self, node: ast.ListComp) -> Value:
        code, loop, outer = self.code, node.generators[0], dict(self._locals)
        if len(node.generators) > 1 or loop.ifs or not isinstance(loop.target, ast.Name):
            raise unsupported(node)
        count, item = self.sequence(loop.iter)
        count = code.get(INT, f"call i64 @llvm.smax.i64({count}, i64 0)")
        # The elements' type is known only after the loop's body, so the list is made in a block that is written later.
        make, fill, slot = code.name("make"), code.name("fill"), code.slot("list", "ptr")
        code.jump(make)
        code.start(fill)
        with code.counting(count) as (index, _, _):
            each = item(index)
            self._locals[loop.target.id] = place = Value(each.type, code.slot(loop.target.id, ir_type(each.type)))
            self.store(place, each)
            value = self.value(node.elt)
            made = Value(f"list[{value.type}]", slot)
            self.store(Value(value.type, lists.address(code, self.load(made), index)), value)
        code.jump(end := code.name("filled"))
        code.start(make)
        self.store(made, lists.new(code, value.type, count))
        code.jump(fill)
        code.start(end)
        self._locals = outer
        return self.load(made)

    def _of_call(self, node: ast.Call) -> Value:
        name, function = self.dotted(node.func), node.func
        if name in self.unit.definitions:
            return self._own_call(node, name)
        if name == "print":
            return prelude.print_call(self, node)
        if not node.keywords and name:
            return prelude.call(self, node, name)
        if not (isinstance(function, ast.Attribute) and function.attr == "append" and len(node.args) == 1):
            raise unsupported(node)
        items = self.value(function.value)
        lists.append(self.code, items, self.value_as(node.args[0], lists.element(self.code, items)))
        return Value(NONE, "%")

    def _own_call(self, node: ast.Call, name: str) -> Value:
        definition, is_kernel = self.unit.definitions[name]
        wanted, keywords = definition.args.args, {each.arg: each.value for each in node.keywords}
        if len(node.args) != len(wanted) or keywords.keys() != ({"grid", "block"} if is_kernel else set()):
            raise Outside(
                node,
                f"`{name}` takes {len(wanted)} argument(s) by position"
                + (", `grid=` and `block=`" if is_kernel else ""),
            )
        if is_kernel and self.on_device:
            raise Outside(node, "A kernel cannot launch a kernel")
        kinds = [each.annotation and self.annotation(each.annotation) for each in wanted]
        values = [self.value_as(each, kind) for each, kind in zip(node.args, kinds, strict=True)]
        if any(each.type == NONE for each in values):
            raise Outside(node, f"An argument of `{name}` has no value")
        callee = self.unit.instance(name, tuple(each.type for each in values), on_device=self.on_device or is_kernel)
        if callee.result is None:
            raise Outside(node, f"`{name}` calls itself, so it needs a result type, as in `-> int`")
        text = f"call {ir_type(callee.result)} {callee.symbol}({', '.join(map(str, values))})"
        if is_kernel:
            given = [f"ptr {callee.symbol}", self.integer(keywords["grid"]), self.integer(keywords["block"]), *values]
            text = f"call void (ptr, i64, i64, ...) @qdlab_launch({', '.join(map(str, given))})"
        if callee.result != NONE:
            return self.code.get(callee.result, text)
        self.code.do(text)
        return Value(NONE, "%")
