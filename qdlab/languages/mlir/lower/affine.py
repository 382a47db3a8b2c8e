"""`affine`."""

import functools
from collections.abc import Sequence
from itertools import accumulate
from typing import Final

from qdlab.languages.mlir.bindings import Operation, Value
from qdlab.languages.mlir.lower import loops, transfers
from qdlab.languages.mlir.lower.maps import read_map
from qdlab.languages.mlir.lower.memrefs import ATOMIC_KINDS
from qdlab.languages.mlir.lower.reading import attribute, integers, type_of
from qdlab.languages.mlir.lower.scalars import combine, floor_divide, neutral
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, segments
from qdlab.languages.mlir.lower.views import View
from qdlab.run.cpu.builder import Lane, Lanes

MEANINGS: Final = Table()


def _applied(t: Translator, op: Operation, operands: Sequence[Value], name: str = "map") -> Lanes:
    return read_map(attribute(op, name)).apply(t, t.scalars(operands))


@MEANINGS("affine.apply", "affine.min", "affine.max")
def apply(t: Translator, op: Operation) -> Results:
    return [[functools.reduce(Lane.smin if op.name == "affine.min" else Lane.smax, _applied(t, op, op.operands))]]


@MEANINGS("affine.load", "affine.vector_load")
def load(t: Translator, op: Operation) -> Results:
    memref, *operands = op.operands
    view, indices = View.of(t, memref), _applied(t, op, operands)
    return [view.load(indices) if op.name == "affine.load" else transfers.load_block(view, indices, type_of(op.result))]


@MEANINGS("affine.store", "affine.vector_store")
def store(t: Translator, op: Operation) -> Results:
    value, memref, *operands = op.operands
    view, indices = View.of(t, memref), _applied(t, op, operands)
    if op.name == "affine.store":
        view.store(t[value], indices)
    else:
        transfers.store_block(view, indices, type_of(value), t[value])


@MEANINGS("affine.for")
def for_loop(t: Translator, op: Operation) -> Results:
    lowers, uppers, initial = segments(op)
    lower = functools.reduce(Lane.smax, _applied(t, op, lowers, "lowerBoundMap"))
    upper = functools.reduce(Lane.smin, _applied(t, op, uppers, "upperBoundMap"))
    step = t.code.constant(attribute(op, "step").value)
    return loops.counted(t, op, loops.trip_count(t, lower, upper, step), lower, step, initial)


@MEANINGS("affine.if")
def conditional(t: Translator, op: Operation) -> Results:
    holds = functools.reduce(Lane.__and__, _applied(t, op, op.operands, "condition"), t.true)
    return loops.one_of(t, op, [(holds, op.regions[0]), (t.true, op.regions[1])])


@MEANINGS("affine.parallel")
def parallel(t: Translator, op: Operation) -> Results:
    operands, cut = list(op.operands), len(read_map(attribute(op, "lowerBoundsMap")).inputs)

    def bounds(side: str, values: Sequence[Value]) -> Lanes:
        results, sizes = _applied(t, op, values, f"{side}BoundsMap"), integers(attribute(op, f"{side}BoundsGroups"))
        groups = [results[end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]
        return [functools.reduce(Lane.smax if side == "lower" else Lane.smin, group) for group in groups]

    kinds = [ATOMIC_KINDS[number] for number in integers(attribute(op, "reductions"))]
    totals = [
        t.code.variables([neutral(t, kind, lane) for lane in type_of(result).lanes])
        for kind, result in zip(kinds, op.results, strict=True)
    ]

    def body(indices: list[Lanes]) -> None:
        for kind, total, lanes in zip(kinds, totals, t.evaluate(op.regions[0], indices), strict=True):
            total.set([combine(t, kind, *pair) for pair in zip(total.get(), lanes, strict=True)])

    steps = [t.code.constant(step) for step in integers(attribute(op, "steps"))]
    loops.in_parallel(t, bounds("lower", operands[:cut]), bounds("upper", operands[cut:]), steps, body)
    return [total.get() for total in totals]


@MEANINGS("affine.delinearize_index")
def delinearize(t: Translator, op: Operation) -> Results:
    linear, *dynamic = op.operands
    basis, columns = t.mixed(attribute(op, "static_basis"), dynamic), list[Lanes]()
    for rest in t[linear]:
        digits: Lanes = []
        for size in basis[::-1][: len(op.results) - 1]:
            t.require(size > 0, "splits an index {at} by a size of {0}", size)
            quotient = floor_divide(t, rest, size)
            digits.append(rest - quotient * size)
            rest = quotient
        columns.append([rest, *digits[::-1]])
    return [list(row) for row in zip(*columns, strict=True)]


@MEANINGS("affine.linearize_index")
def linearize(t: Translator, op: Operation) -> Results:
    (first, *indices), dynamic = segments(op)
    basis, linear = t.mixed(attribute(op, "static_basis"), dynamic), t[first]
    broken = t.false
    for index, size in zip(indices, basis[len(basis) - len(indices) :], strict=True):
        linear = [total * size + digit for total, digit in zip(linear, t[index], strict=True)]
        if attribute(op, "disjoint") is not None and str(attribute(op, "disjoint")) != "false":
            broken |= ~t[index][0].ult(size)
    return [t.poisoned(linear, broken, "joins indices {at} that are not `disjoint`, as it promises")]
