"""Parallel loops of fixed width: their lanes side by side or, if too many, a loop that does not order them."""

import contextlib
import itertools
import math
import re
from typing import Final

from qdlab.dataflow import contract, scalars
from qdlab.dataflow.lowering.regions import Renaming, copied, rewrite
from qdlab.dataflow.model import MOST_DEPTH, TOKEN, TOO_DEEP, Node, Region, Value, emit, walk
from qdlab.errors import SourceError

MOST_UNROLLED: Final = 256
"""Operations in all the lanes of one loop. Without a bound, nested loops would grow exponentially."""
_DYNAMIC: Final = -(1 << 63)
_Known = dict[Value, scalars.Scalar]


def _constants(function: Node) -> _Known:
    """The values that are the same on every input."""
    known: _Known = {}
    for node in walk([function]):
        if node.kind == "memref.dim" and (buffer := contract.buffer_type(node.operands[0].type)):
            size = dict(enumerate(buffer[0])).get(int(known.get(node.operands[1], -1)), "?")
            known |= {} if size == "?" else {node.results[0]: int(size)}
        elif node.kind == "dataflow.constant" and not contract.malformed(node):
            known[node.results[0]] = scalars.meaning(node)()[0]
        elif node.kind.startswith("arith.") and all(value in known for value in node.operands):
            with contextlib.suppress(scalars.Undefined, scalars.Unknown):
                known.update(zip(node.results, scalars.meaning(node)(*map(known.get, node.operands)), strict=True))
    return known


def _bounds(node: Node, known: _Known) -> list[int]:
    """All the lower bounds, then the upper bounds, then the steps."""
    rank, operands = len(node.regions[0].arguments), iter(node.operands)
    written = [_DYNAMIC] * 3 * rank
    if node.kind == "scf.forall":
        arrays = (node.attributes[f"static{name}"] for name in ("LowerBound", "UpperBound", "Step"))
        written = [int(each) for text in arrays for each in re.findall(r"-?\d+", text.partition(":")[2])]
    bounds: list[int] = []
    for bound in written:
        if bound == _DYNAMIC and (value := next(operands)):
            if value not in known:
                reason = "its width is dynamic, and a graph needs constant bounds and steps; use `scf.for`"
                raise SourceError(f"`{node.kind}` cannot be part of a dataflow graph: {reason}", node.line)
            bound = scalars.signed(int(known[value]), 64)
        bounds.append(bound)
    if min(bounds[2 * rank :], default=1) <= 0:
        raise SourceError(f"`{node.kind}` has a step that is not positive", node.line)
    return bounds


def fix_widths(function: Node) -> None:
    """Refuse a dynamic width, and make each `scf.forall` an `scf.parallel`."""
    known = _constants(function)
    bounds = {node: _bounds(node, known) for node in walk([function]) if node.kind in ("scf.forall", "scf.parallel")}

    def convert(node: Node, _: Renaming) -> list[Node]:
        nodes, body, numbers = list[Node](), node.regions[0], bounds[node]
        if not body.arguments:
            body.arguments, numbers = [Value("index")], [0, 1, 1]
        made = {
            n: emit(nodes, "arith.constant", [], "index", node.line, value=f"{n} : index") for n in sorted({*numbers})
        }
        rank = len(body.arguments)
        body.nodes[-1] = Node("scf.reduce", [], [], node.line)
        sizes = {"operandSegmentSizes": f"array<i32: {rank}, {rank}, {rank}, 0>"}
        return [*nodes, Node("scf.parallel", [made[n] for n in numbers], [], node.line, sizes, [body])]

    rewrite(function, {"scf.forall": convert})


def _lane(nodes: list[Node], body: Region, indices: list[Value], totals: list[Value]) -> list[Value]:
    """Append one lane, and give the totals after it."""
    *inner, reduce = copied(body, indices)
    nodes += inner
    after: list[Value] = []
    for total, own, reducer in zip(totals, reduce.operands, reduce.regions, strict=True):
        *inner, returned = copied(reducer, [total, own])
        nodes += inner
        after.append(returned.operands[0])
    return after


def _as_loops(nodes: list[Node], node: Node, indices: list[Value], totals: list[Value]) -> list[Value]:
    rank = len(node.regions[0].arguments)
    if len(indices) == rank:
        return _lane(nodes, node.regions[0], indices, totals)
    index, *carried = arguments = [Value("index"), *(Value(each.type) for each in totals)]
    body = Region(arguments, [])
    body.nodes.append(Node("scf.yield", _as_loops(body.nodes, node, [*indices, index], carried), [], node.line))
    operands = [*node.operands[len(indices) : 3 * rank : rank], *totals]
    nodes.append(Node("scf.for", operands, [Value(each.type) for each in totals], node.line, {}, [body]))
    return nodes[-1].results


def lower(function: Node) -> None:
    known = _constants(function)
    bounds = {node: _bounds(node, known) for node in walk([function]) if node.kind == "scf.parallel"}

    def spread(node: Node, renamed: Renaming) -> list[Node]:
        nodes, body = list[Node](), node.regions[0]
        rank = len(body.arguments)
        axes = [bounds[node][axis::rank] for axis in range(rank)]
        lanes = math.prod(max(-((lower - upper) // step), 0) for lower, upper, step in axes)
        totals = node.operands[3 * rank :]
        if rank > MOST_DEPTH:
            raise SourceError(TOO_DEEP, node.line)
        if lanes > 1 and lanes * sum(1 for _ in walk(body.nodes)) > MOST_UNROLLED:
            totals = _as_loops(nodes, node, [], totals)
        elif lanes:
            trigger = totals[-1:] if totals and totals[-1].type == TOKEN else node.operands[:1]
            for point in itertools.product(*(range(*axis) for axis in axes)):
                indices = [
                    emit(nodes, "dataflow.constant", trigger, "index", node.line, value=f"{n} : index") for n in point
                ]
                totals = _lane(nodes, body, indices, totals)
        renamed.update(zip(node.results, totals, strict=True))
        return nodes

    rewrite(function, {"scf.parallel": spread})
    _drop_unused_constants(function)


def _drop_unused_constants(function: Node) -> None:
    """The bounds of an unrolled loop are left with no use."""
    used = {value for node in walk([function]) for value in node.operands}

    def if_needed(node: Node, _: Renaming) -> list[Node]:
        return [node] if contract.malformed(node) or node.results[0] in used else []

    rewrite(function, {"dataflow.constant": if_needed})
