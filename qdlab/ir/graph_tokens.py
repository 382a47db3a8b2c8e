"""A step that is itself a graph: its operations are in no order, and values flow along every edge, backwards too."""

import re
from collections.abc import Collection
from typing import Final

from qdlab.ir.graphs import Body, Edge, Graph, Node, Scene, clipped, folded
from qdlab.ir.model import USE, Op

_KIND: Final = "graph"
_TYPES: Final = re.compile(r" : [^{}]*$|(?<=\S) : \w+(?=\}+$)|\"|(?<=\d):\d+(?= = )")
_RESULT: Final = re.compile(rf"{USE}(#\d+)?")
_NAMED: Final = re.compile(r"(\.\w+)(?: |(?=\((?!\))))")
_REMARK: Final = "  // "


def holds_graph(body: Body) -> bool:
    return any(op.form.kind == _KIND for op in body.ops)


def token_graph(scene: Scene, rejected: Collection[int]) -> Graph:
    """An operation with regions is one node, which takes all that they use."""
    body = scene.after
    members = [op for holder in body.ops if holder.form.kind == _KIND for op in body.children[holder.id]]
    place = {op.id: at for at, op in enumerate(members)}
    home: dict[int, int] = {}
    for op in body.ops:
        if op.id in place or op.parent in home:
            home[op.id] = home.get(op.parent, op.id)
    edges: list[Edge] = []
    for op in (op for op in body.ops if op.id in home):
        head = home[op.id]
        for tail, result in zip(op.operands, _RESULT.findall(op.form.text), strict=False):
            if tail in place and (tail != head or op.id == head):
                edges.append(Edge(tail, head, "back" if place[tail] >= place[head] else "flow", result))
    nodes = [_node(scene, op, is_rejected=op.id in rejected) for op in members]
    note = "Heavy edges run back to the head of a loop." * any(edge.kind == "back" for edge in edges)
    return folded(Graph(nodes, edges, note), "operations", next(iter(rejected), None))


def _node(scene: Scene, op: Op, *, is_rejected: bool) -> Node:
    code = _TYPES.sub("", scene.after.text(op, whole=True).partition(_REMARK)[0])
    code = _TYPES.sub("", code) + " … }" * code.endswith("{")
    # The operands go on a line of their own, or the graph would be far wider than it is tall.
    lines = _NAMED.sub(r"\1\n  ", code, count=1).split("\n")
    if is_rejected:  # drawn like what a pass removes: red, and dashed for those who cannot tell
        return Node(op.id, (*map(clipped, lines), "✗ rejected: the count goes wrong here"), "removed")
    if scene.kinds.get(op.id) == "added":
        return Node(op.id, tuple(clipped(f"+ {line}") for line in lines), "added")
    return Node(op.id, tuple(map(clipped, lines)))
