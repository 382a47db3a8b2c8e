"""Dissolve conditionals and loops. Each value that a region takes from around it is routed in, once for each run."""

from collections.abc import Callable
from functools import cache

from qdlab.dataflow.lowering.regions import Renaming, rewrite
from qdlab.dataflow.model import Node, Region, Value, emit, outside_uses


def _route(region: Region, routed: Callable[[Value], Value]) -> None:
    for node, at in outside_uses(region):
        node.operands[at] = routed(node.operands[at])


def _conditional(node: Node, _: Renaming) -> list[Node]:
    nodes, selector = list[Node](), node.operands[0]

    @cache
    def split(value: Value) -> list[Value]:
        nodes.append(Node("dataflow.demux", [selector, value], [Value(value.type), Value(value.type)], node.line))
        return nodes[-1].results

    then, otherwise = node.regions
    _route(then, lambda value: split(value)[1])
    _route(otherwise, lambda value: split(value)[0])
    nodes += then.nodes[:-1] + otherwise.nodes[:-1]
    for at, result in enumerate(node.results):
        arms = [otherwise.nodes[-1].operands[at], then.nodes[-1].operands[at]]
        nodes.append(Node("dataflow.mux", [selector, *arms], [result], node.line))
    return nodes


def _for(node: Node, _: Renaming) -> list[Node]:
    body, phase, line = node.regions[0], Value("i1"), node.line
    unsigned = {name: text for name, text in node.attributes.items() if name == "unsignedCmp"}
    nodes = [Node("dataflow.stream", node.operands[:3], [body.arguments[0], phase], line, unsigned)]

    @cache
    def repeated(value: Value) -> Value:
        held = emit(nodes, "dataflow.invariant", [phase, value], value.type, line)
        return emit(nodes, "dataflow.gate", [phase, held], value.type, line)

    _route(body, repeated)
    carried = zip(node.operands[3:], body.nodes[-1].operands, node.results, body.arguments[1:], strict=True)
    for first, following, result, argument in carried:
        current = emit(nodes, "dataflow.carry", [phase, first, following], first.type, line)
        nodes.append(Node("dataflow.demux", [phase, current], [result, argument], line))
    return nodes + body.nodes[:-1]


def _while(node: Node, _: Renaming) -> list[Node]:
    """The condition is the phase. It is made from the very carries and invariants that it steers."""
    (before, after), line = node.regions, node.line
    heads, gates, unknown = list[Node](), list[Node](), Value("i1")

    @cache
    def held(value: Value) -> Value:
        return emit(heads, "dataflow.invariant", [unknown, value], value.type, line)

    _route(before, held)
    phase, *forwarded = before.nodes[-1].operands

    @cache
    def repeated(value: Value) -> Value:
        return emit(gates, "dataflow.gate", [phase, held(value)], value.type, line)

    _route(after, repeated)
    for invariant in heads:
        invariant.operands[0] = phase
    for first, following, argument in zip(node.operands, after.nodes[-1].operands, before.arguments, strict=True):
        heads.append(Node("dataflow.carry", [phase, first, following], [argument], line))
    for value, result, argument in zip(forwarded, node.results, after.arguments, strict=True):
        gates.append(Node("dataflow.demux", [phase, value], [result, argument], line))
    return heads + before.nodes[:-1] + gates + after.nodes[:-1]


def lower_conditionals(function: Node) -> None:
    rewrite(function, {"scf.if": _conditional})


def lower_loops(function: Node) -> None:
    rewrite(function, {"scf.for": _for, "scf.while": _while})
