"""Note where a run overflows or makes a NaN, and change such values on request, to see whether they reach the results.

A run's slot `SURPRISE` chooses one kind. Its values are changed at the operation in the slot `FOCUS`, or if that is
negative, at all but the operation that is its complement.
"""

from enum import IntEnum
from typing import Final

from qdlab.languages.quadrants.lower.datatypes import F64
from qdlab.languages.quadrants.lower.function import Function, Number, constant

WRAPPED: Final = "wrapped"
SURPRISE: Final = "surprise"
FOCUS: Final = "focus"
TURN: Final = "turn"
"""With an operation, the slot that says when it first had such a value, from 1."""
_OVERFLOWING: Final = {"add": "sadd", "sub": "ssub", "mul": "smul"}


class Surprise(IntEnum):
    OVERFLOW = 1
    NON_FINITE = 2
    LITERAL = 3


def _changed(f: Function, kind: Surprise, condition: str, value: Number, other: Number) -> Number:
    happens = f.both(condition, f.let(f"icmp eq i64 {f.given(SURPRISE)}, {kind.value}"))
    turn = f.slot(TURN, f.op)
    with f.when(f.both(happens, f.let(f"icmp eq i64 {f.let(f'load i64, ptr {turn}')}, 0"))):
        count = f.add(f.let(f"load i64, ptr {f.slot(TURN)}"), 1)
        for slot in (turn, f.slot(TURN)):
            f.do(f"store i64 {count}, ptr {slot}")
    focus = f.given(FOCUS)
    spares_another = f.both(f.let(f"icmp slt i64 {focus}, 0"), f.let(f"icmp ne i64 {focus}, {~f.op}"))
    is_chosen = f.let(f"or i1 {f.let(f'icmp eq i64 {focus}, {f.op}')}, {spares_another}")
    return f.number(value.scalar, f"select i1 {f.both(happens, is_chosen)}, {other}, {value}")


def integer(f: Function, verb: str, a: Number, b: Number, result: Number) -> Number:
    scalar = result.scalar
    if not f.mode.notices or verb not in _OVERFLOWING or not scalar.is_signed or f.op not in f.setting.may_overflow:
        return result
    pair = f"{{{scalar.llvm}, i1}}"
    both = f.let(f"call {pair} @llvm.{_OVERFLOWING[verb]}.with.overflow.{scalar.llvm}({a}, {b})")
    wraps = f.let(f"extractvalue {pair} {both}, 1")
    if f.mode.probes:
        flipped = f.number(scalar, f"xor {result}, {constant(scalar, 3 << scalar.bits - 2).text}")
        return _changed(f, Surprise.OVERFLOW, wraps, result, flipped)
    slot = f.slot(WRAPPED)
    so_far = f.let(f"load i1, ptr {slot}")
    f.do(f"store i1 {f.let(f'or i1 {so_far}, {wraps}')}, ptr {slot}")
    return result


def _is_finite(f: Function, value: Number) -> str:
    return f.let(f"fcmp ord {f.number(value.scalar, f'fsub {value}, {value.text}')}, 0.0")


def real(f: Function, operands: tuple[Number, ...], result: Number) -> Number:
    if not f.mode.probes:
        return result
    condition = f.let(f"xor i1 {_is_finite(f, result)}, true")
    for each in operands:
        condition = f.both(condition, _is_finite(f, each))
    return _changed(f, Surprise.NON_FINITE, condition, result, constant(result.scalar, 1))


def widened(f: Function, result: Number) -> Number:
    for value, meant in f.setting.literals.get(f.op, ()) if f.mode.probes and result.scalar == F64 else ():
        for sign in (1, -1):
            is_it = f.let(f"fcmp oeq {result}, {constant(F64, sign * value).text}")
            result = _changed(f, Surprise.LITERAL, is_it, result, constant(F64, sign * meant))
    return result
