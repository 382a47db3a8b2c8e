"""Replace operations that have regions by what is in them."""

from collections.abc import Callable, Mapping, Sequence

from qdlab.dataflow.model import Node, Region, Value, walk

Renaming = dict[Value, Value]
Rule = Callable[[Node, Renaming], list[Node]]
"""Gives the operations that replace one. It defines that one's results again, or enters what stands for them."""


def rewrite(function: Node, rules: Mapping[str, Rule]) -> None:
    """Apply the rules, to the innermost operations first."""
    renamed: Renaming = {}

    def resolved(value: Value) -> Value:
        for _ in renamed:  # bounded, since a hand-written graph may feed an operation its own result
            if value not in renamed:
                break
            value = renamed[value]
        return value

    def visit(region: Region) -> None:
        nodes: list[Node] = []
        for node in region.nodes:
            node.operands = [resolved(value) for value in node.operands]
            for inner in node.regions:
                visit(inner)
            nodes += rules[node.kind](node, renamed) if node.kind in rules else [node]
        region.nodes = nodes

    visit(function.regions[0])
    for node in walk([function]):
        node.operands = [resolved(value) for value in node.operands]


def copied(region: Region, arguments: Sequence[Value]) -> list[Node]:
    """The region's operations, terminator and all, with fresh results and these values for its arguments."""
    fresh = dict(zip(region.arguments, arguments, strict=True))
    for node in walk(region.nodes):
        defined = (*node.results, *(each for inner in node.regions for each in inner.arguments))
        fresh.update((value, Value(value.type)) for value in defined)

    def mapped(values: list[Value]) -> list[Value]:
        return [fresh.get(value, value) for value in values]

    def copy(node: Node) -> Node:
        regions = [Region(mapped(inner.arguments), [copy(each) for each in inner.nodes]) for inner in node.regions]
        return Node(node.kind, mapped(node.operands), mapped(node.results), node.line, node.attributes, regions)

    return [copy(node) for node in region.nodes]


def _in_place(node: Node, renamed: Renaming) -> list[Node]:
    *nodes, last = node.regions[0].nodes
    renamed.update(zip(node.regions[0].arguments, node.operands, strict=True))
    renamed.update(zip(node.results, last.operands, strict=True))
    return nodes


def inline(function: Node) -> None:
    rewrite(function, {"loom.spatial_region": _in_place, "scf.execute_region": _in_place})
