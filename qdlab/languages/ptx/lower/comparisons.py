"""Comparisons and selections."""

from typing import Final

from qdlab.languages.ptx.lower import reals
from qdlab.languages.ptx.lower.bits import BITS
from qdlab.languages.ptx.lower.frame import Op, Unsupported, means, packed, unpacked
from qdlab.languages.ptx.lower.integers import INTEGERS
from qdlab.languages.ptx.lower.reals import FLOATS
from qdlab.languages.ptx.model import PRED, Type
from qdlab.run.cpu.builder import Lane, bits_of

_ORDERS: Final = ("lt", "le", "gt", "ge")
_EQUALITIES: Final = {"eq": "eq", "ne": "ne"}
_PREDICATES: Final = {
    "b": _EQUALITIES,
    "s": _EQUALITIES | {name: f"s{name}" for name in _ORDERS},
    "u": _EQUALITIES | {name: f"u{name}" for name in _ORDERS} | {"lo": "ult", "ls": "ule", "hi": "ugt", "hs": "uge"},
    "f": {"num": "ord", "nan": "uno"}
    | {name: f"o{name}" for name in (*_EQUALITIES, *_ORDERS)}
    | {f"{name}u": f"u{name}" for name in (*_EQUALITIES, *_ORDERS)},
}
"""LLVM's, by the kind of type."""
_COMPARABLE: Final = f"{BITS} {INTEGERS} {FLOATS}"
_SELECTABLE: Final = f"{BITS} {INTEGERS} f32 f64"


def _compared(op: Op, kind: Type) -> list[Lane]:
    """For each element; or for a scalar, the result and that of the opposite comparison."""
    predicates = _PREDICATES["f" if kind.is_float else kind.name[0]]
    predicate, logic, flushes = predicates[op.one_of(*predicates)], op.choice("and", "or", "xor"), op.flag("ftz")
    a, b, *other = op.sources(kind, kind, *[PRED] * bool(logic))

    def elements(value: Lane) -> list[Lane]:
        lanes = unpacked(value, kind.kind) if kind.lanes > 1 else [value]
        return [reals.computable(reals.flushed(each) if flushes and kind.is_float else each) for each in lanes]

    results = [x.test(predicate, y) for x, y in zip(elements(a), elements(b), strict=True)]
    results += [~results[0]] if kind.lanes == 1 else []
    return [each.op(logic, other[0]) for each in results] if logic else results


@means("setp")
def set_predicate(op: Op) -> None:
    op.give(*_compared(op, op.type(_COMPARABLE)))


@means("set")
def set_register(op: Op) -> None:
    result, kind = op.typed("u16 s16 u32 s32 f16 f16x2 bf16 bf16x2 f32", _COMPARABLE)
    element = result.kind if result.is_float else f"i{result.bits // kind.lanes}"
    if bits_of(element) * kind.lanes != result.bits or bits_of(element) < 16:
        raise Unsupported
    zero = op.c.constant(0, element)
    true = reals.number(zero, 1) if result.is_float else ~zero
    op.give(packed([each.select(true, zero) for each in _compared(op, kind)[: kind.lanes]]))


@means("selp")
def select(op: Op) -> None:
    kind = op.type(_SELECTABLE)
    a, b, holds = op.sources(kind, kind, PRED)
    op.give(holds.select(a, b))


@means("slct")
def select_by_sign(op: Op) -> None:
    kind, tested = op.typed(_SELECTABLE, "s32 f32")
    a, b, c = op.sources(kind, kind, tested)
    holds = (reals.flushed(c) if op.flag("ftz") else c).test("oge", 0) if tested.is_float else c >= 0
    op.give(holds.select(a, b))
