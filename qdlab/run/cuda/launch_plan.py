"""Follow a plan for arrays of one layout, and get what every call with that layout does."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from qdlab.plan import Instruction, Plan
from qdlab.run.launch import Shape


class Slot(NamedTuple):
    """An array. Each call puts its address, like each scalar argument, in the slot of this number."""

    number: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Call(NamedTuple):
    kernel: str
    grid: Shape
    block: Shape
    shared: int
    parameters: list[bytes | int]
    """Bytes, or the number of a slot."""
    sizes: list[int]


class Copy(NamedTuple):
    target: int
    source: int


class Bound(NamedTuple):
    temporaries: list[Slot]
    """Their slots follow the arguments'."""
    actions: list[Call | Copy]
    results: list[Slot | np.generic]


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _remainder(a: int, b: int) -> int:
    return a - b * _quotient(a, b)


def _ceiling(a: int, b: int) -> int:
    return -(-a // b)


def _shifted(a: int, b: int) -> int:
    return a << min(b, 64)


def _selected(holds: object, a: object, b: object) -> object:
    return a if holds else b


def _table(operators: str, **others: Callable[..., Any]) -> Mapping[str, Callable[..., Any]]:
    """`a:b` gives the verb and the name of Python's operator."""
    return {verb: getattr(operator, name) for verb, name in (word.split(":") for word in operators.split())} | others


_SIGNED: Final = _table(
    "addi:add subi:sub muli:mul floordivsi:floordiv andi:and_ ori:or_ xori:xor shrsi:rshift eq:eq ne:ne slt:lt sle:le "
    "sgt:gt sge:ge index_cast:pos extsi:pos trunci:pos sitofp:pos",
    minsi=min,
    maxsi=max,
    divsi=_quotient,
    remsi=_remainder,
    ceildivsi=_ceiling,
    shli=_shifted,
)
_UNSIGNED: Final = _table(
    "divui:floordiv remui:mod shrui:rshift ult:lt ule:le ugt:gt uge:ge index_castui:pos extui:pos uitofp:pos",
    minui=min,
    maxui=max,
    ceildivui=_ceiling,
)
_AS_THEY_ARE: Final = _table("addf:add subf:sub mulf:mul divf:truediv negf:neg extf:pos truncf:pos", select=_selected)
ARITHMETIC: Final = frozenset({*_SIGNED, *_UNSIGNED, *_AS_THEY_ARE})
"""The verbs that mean what MLIR's `arith` operation, or `arith.cmpi` predicate, of that name does."""


def _number(value: Any, dtype: str) -> np.generic:
    kind = np.dtype(dtype)
    if kind.kind == "f":
        return kind.type(value)
    return np.bool_(int(value) & 1) if kind.kind == "b" else np.uint64(int(value) % (1 << 64)).astype(kind)


def _compute(each: Instruction, given: Sequence[Any]) -> np.generic:
    if each.verb in _SIGNED:
        signed = [-int(one) if one.dtype.kind == "b" else int(one) for one in given]
        return _number(_SIGNED[each.verb](*signed), each.text)
    if each.verb in _UNSIGNED:
        return _number(_UNSIGNED[each.verb](*(int(one) % (1 << 8 * one.itemsize) for one in given)), each.text)
    return _number(_AS_THEY_ARE[each.verb](*given), each.text)


def tight(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of C order, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def host_scalars(plan: Plan) -> list[int]:
    """The scalar parameters that the host computes with. The others only pass through to the kernels."""
    used = {use for each in plan.code for use in (each.operands[:7] if each.verb == "launch" else each.operands)}
    return [at for at, each in enumerate(plan.parameters) if not each.is_array and at in used]


def bind(plan: Plan, arguments: Sequence[Slot | np.generic], shapes: Mapping[str, Shape]) -> Bound:
    """`shapes` may have a `grid` and a `block` to replace those that the plan leaves open."""
    values: list[Any] = list(arguments)
    bound = Bound([], [], [])
    for each in plan.code:
        given, made = [values[use] for use in each.operands], None
        if each.verb in ARITHMETIC:
            with np.errstate(all="ignore"):
                made = _compute(each, given)
        elif each.verb == "constant":
            made = np.frombuffer(bytes.fromhex(each.literal), each.text)[0]
        elif each.verb in ("size", "stride"):
            array: Slot = given[0]
            made = np.int64((array.shape if each.verb == "size" else array.strides)[int(given[1])])
        elif each.verb in ("grid", "block"):
            made = np.int64(shapes[each.verb][int(given[0])] if each.verb in shapes else int(given[1]))
        elif each.verb == "allocate":
            sizes = tuple(map(int, given))
            made = Slot(len(arguments) + len(bound.temporaries), each.text, sizes, tight(sizes))
            bound.temporaries.append(made)
        elif each.verb == "copy":
            bound.actions.append(Copy(given[0].number, given[1].number))
        elif each.verb == "return":
            bound.results.extend(given)
        elif each.verb != "launch":
            raise KeyError(each.verb)
        elif min(given[:6]) > 0:  # an empty loop is mapped to an empty grid, which CUDA refuses
            bound.actions.append(_call(each, given, len(arguments)))
        values.append(made)
    return bound


def _call(launch: Instruction, given: Sequence[Any], arguments: int) -> Call:
    x, y, z, width, height, depth, shared = map(int, given[:7])
    parameters = [
        value.number if isinstance(value, Slot) else use if use < arguments else value.tobytes()
        for use, value in zip(launch.operands[7:], given[7:], strict=True)
    ]
    sizes = [8 if isinstance(value, Slot) else value.itemsize for value in given[7:]]
    return Call(launch.text, (x, y, z), (width, height, depth), shared, parameters, sizes)
