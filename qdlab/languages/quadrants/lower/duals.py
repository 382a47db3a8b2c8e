"""Dual numbers: the statements' usual meanings, with an f64 tangent beside every value.

The slopes here are taken from calculus and not from `auto_diff`, which is what they check.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Final

from qdlab.errors import CannotRun
from qdlab.ir.model import Op
from qdlab.languages.quadrants.lower import pointers, storage
from qdlab.languages.quadrants.lower.arithmetic import binary, convert, index_of, unary
from qdlab.languages.quadrants.lower.datatypes import F64, U1, Type
from qdlab.languages.quadrants.lower.function import Function, Meaning, Number, Tensor, constant, lanes_for
from qdlab.languages.quadrants.lower.pointers import Pointer
from qdlab.languages.quadrants.lower.runtime import Mark

_ZERO: Final = constant(F64, 0)


class _Real:
    """An f64 in the function being lowered, so that slopes can be written as formulas."""

    def __init__(self, f: Function, number: Number) -> None:
        self._f, self.number = f, convert(f, number, F64)

    def _with(self, name: str, other: "_Real | float") -> "_Real":
        operand = other.number if isinstance(other, _Real) else constant(F64, other)
        return _Real(self._f, binary(self._f, name, self.number, operand))

    def of(self, name: str) -> "_Real":
        return _Real(self._f, unary(self._f, name, self.number))

    def at_most(self, other: "_Real") -> "_Real":
        return self._with("cmp_le", other)

    def __add__(self, other: "_Real | float") -> "_Real":
        return self._with("add", other)

    def __mul__(self, other: "_Real | float") -> "_Real":
        return self._with("mul", other)

    def __truediv__(self, other: "_Real | float") -> "_Real":
        return self._with("div", other)

    def __pow__(self, other: "_Real | float") -> "_Real":
        return self._with("pow", other)


# From the result and the operands, the slope for each operand.
_SLOPES: Final[Mapping[str, Callable[[_Real, Sequence[_Real]], Sequence[_Real | float]]]] = {
    "add": lambda r, x: (1, 1),
    "sub": lambda r, x: (1, -1),
    "mul": lambda r, x: (x[1], x[0]),
    "div": lambda r, x: (x[1] ** -1, r / x[1] * -1),
    "mod": lambda r, x: (1, (r + x[0] * -1) / x[1]),
    "pow": lambda r, x: (x[1] * x[0] ** (x[1] + -1), r * x[0].of("log")),
    "atan2": lambda r, x: (x[1] / (x[0] ** 2 + x[1] ** 2), x[0] / (x[0] ** 2 + x[1] ** 2) * -1),
    "min": lambda r, x: (x[0].at_most(x[1]), x[0].at_most(x[1]).of("logic_not")),
    "max": lambda r, x: (x[1].at_most(x[0]), x[1].at_most(x[0]).of("logic_not")),
    "neg": lambda r, x: (-1,),
    "abs": lambda r, x: (x[0].of("sgn"),),
    "sqrt": lambda r, x: (x[0].of("rsqrt") * 0.5,),
    "rsqrt": lambda r, x: (x[0] ** -1.5 * -0.5,),
    "exp": lambda r, x: (x[0].of("exp"),),
    "log": lambda r, x: (x[0] ** -1,),
    "sin": lambda r, x: (x[0].of("cos"),),
    "cos": lambda r, x: (x[0].of("sin") * -1,),
    "tan": lambda r, x: (x[0].of("cos") ** -2,),
    "tanh": lambda r, x: (x[0].of("tanh") ** 2 * -1 + 1,),
    "asin": lambda r, x: ((x[0] ** 2 * -1 + 1).of("rsqrt"),),
    "acos": lambda r, x: ((x[0] ** 2 * -1 + 1).of("rsqrt") * -1,),
    "cast_value": lambda r, x: (1,),
    "loop_unique": lambda r, x: (1,),
}


def _tangent(f: Function, op: Op, at: int) -> Tensor:
    tangent = f.tangents.get(op.operands[at])
    return tangent if isinstance(tangent, Tensor) else Tensor((_ZERO,) * len(f.operand(op, at, Tensor).lanes))


def _chain(f: Function, kind: str, result: Number, values: Sequence[Number], tangents: Sequence[Number]) -> Number:
    if kind == "select":
        return f.number(F64, f"select {convert(f, values[0], U1)}, {tangents[1]}, {tangents[2]}")
    reals = [_Real(f, value) for value in values]
    if kind in ("min", "max", "abs"):
        other, its_tangent = (_ZERO, _ZERO) if kind == "abs" else (reals[1].number, tangents[1])
        f.do(f"call void @quadrants.note_kink({reals[0].number}, {other}, {tangents[0]}, {its_tangent}, i64 {f.op})")
    total = _ZERO
    for tangent, slope in zip(tangents, _SLOPES[kind](_Real(f, result), reals), strict=True):
        if tangent != _ZERO:
            factor = slope.number if isinstance(slope, _Real) else constant(F64, slope)
            total = binary(f, "add", total, f.number(F64, f"call double @quadrants.chain({tangent}, {factor})"))
    return total


def _arithmetic(meaning: Meaning, f: Function, op: Op, text: str) -> object:
    value = meaning(f, op, text)
    if isinstance(value, Tensor) and value.lanes[0].scalar.is_float and not f.tangents.keys().isdisjoint(op.operands):
        kind, operands = Type(F64, value.shape), range(len(op.operands))
        values = zip(*(lanes_for(f.operand(op, at, Tensor), kind) for at in operands), strict=True)
        tangents = zip(*(lanes_for(_tangent(f, op, at), kind) for at in operands), strict=True)
        name = op.form.kind.removeprefix("true")
        f.tangents[op.id] = Tensor(tuple(map(partial(_chain, f, name), value.lanes, values, tangents)), value.shape)
    return value


def _matrix(meaning: Meaning, f: Function, op: Op, text: str) -> object:
    lanes = [lane for at in range(len(op.operands)) for lane in _tangent(f, op, at).lanes]
    f.tangents[op.id] = Tensor(tuple(lanes), (len(lanes),))
    return meaning(f, op, text)


def _alloca(meaning: Meaning, f: Function, op: Op, text: str) -> object:
    variable = meaning(f, op, text)
    if isinstance(variable, Pointer) and variable.type.scalar.is_float:
        kind = Type(F64, variable.type.shape)
        f.tangents[op.id] = shadow = Pointer(kind, "private", f.variable(f"[{kind.size} x i8]"))
        pointers.clear(f, shadow.address, kind.size)
    return variable


def _shift(meaning: Meaning, f: Function, op: Op, text: str) -> object:
    pointer = meaning(f, op, text)
    if isinstance(shadow := f.tangents.get(op.operands[0]), Pointer) and isinstance(pointer, Pointer):
        f.tangents[op.id] = pointers.moved(f, shadow, f.multiply(index_of(f, op, 1), 8), pointer.inside)
    return pointer


def _shadows(f: Function, op: Op, pointer: Pointer, mark: int, forbidden: int) -> list[Pointer]:
    """Where the tangent of each lane is kept."""
    size, lanes = pointer.type.scalar.size, range(pointer.type.lanes)
    if isinstance(shadow := f.tangents.get(op.operands[0]), Pointer):
        return [pointers.moved(f, shadow, str(8 * lane), "true") for lane in lanes]
    if pointer.space == "private":
        return []
    rest = f"i1 {pointer.inside}, i8 {int(mark)}, i8 {forbidden}, i64 {op.id}"
    places = [
        f.let(f"call ptr @quadrants.tangent_of(i64 {f.add(pointer.address, lane * size)}, {rest})") for lane in lanes
    ]
    return [Pointer(Type(F64), "private", place) for place in places if pointer.type.scalar.is_float]


def _load(meaning: Meaning, f: Function, op: Op, text: str) -> object:
    pointer = storage.pointer_of(f, op, writes=False)
    if shadows := _shadows(f, op, pointer, 0 if op.id in f.setting.accumulations else Mark.READ, 0):
        f.tangents[op.id] = Tensor(tuple([pointers.load(f, shadow).lanes[0] for shadow in shadows]), pointer.type.shape)
    return meaning(f, op, text)


def _write(meaning: Meaning, f: Function, op: Op, text: str) -> object:
    """A reverse-mode kernel sees memory as the forward run left it, so there a write changes only the tangent."""
    pointer = storage.pointer_of(f, op, writes=True)
    name = text.removeprefix("atomic ").partition("(")[0] if op.form.kind == "atomic" else None
    adds = name or op.id in f.setting.accumulations
    shadows = _shadows(f, op, pointer, Mark.WRITTEN, Mark.READ | (0 if adds else Mark.WRITTEN))
    frozen = f.mode.dual == "reverse" and pointer.space == "shared"
    if name and frozen and storage.is_used(f, op.id):
        raise CannotRun("its result cannot be had again in reverse mode")
    if shadows and name not in (None, "add", "sub"):
        raise CannotRun("Quadrants differentiates only atomic sums")
    olds = [pointers.load(f, shadow).lanes[0] for shadow in shadows] if name else []
    for at, shadow in enumerate(shadows):
        tangent = lanes_for(_tangent(f, op, 1), pointer.type)[at]
        pointers.store(f, shadow, Tensor((binary(f, name, olds[at], tangent) if name else tangent,)))
    if olds:
        f.tangents[op.id] = Tensor(tuple(olds), pointer.type.shape)
    return pointers.load(f, pointer) if frozen else meaning(f, op, text)


def extended(meanings: Mapping[str, Meaning]) -> dict[str, Meaning]:
    rules = {
        **dict.fromkeys((*_SLOPES, "truediv", "select"), _arithmetic),
        **dict.fromkeys(("local load", "global load"), _load),
        **dict.fromkeys(("local store", "global store", "atomic"), _write),
        "matrix": _matrix,
        "alloca": _alloca,
        "shift ptr": _shift,
    }
    return {kind: partial(rules[kind], meaning) if kind in rules else meaning for kind, meaning in meanings.items()}
