"""A function as plain objects that the lowering rewrites. In a graph, a value is a stream of tokens."""

import contextlib
import sys
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

TOKEN: Final = "none"
"""The type of a token that carries no data."""
GRAPH: Final = "dataflow.graph"
COMPLETE: Final = "dataflow.complete"
MOST_DEPTH: Final = 256
TOO_DEEP: Final = f"Regions nest more than {MOST_DEPTH} deep, which is the limit of the dataflow lowering"
_BUFFER_OPERAND: Final = {"dataflow.load": 0, "dataflow.store": 1, "memref.dim": 0}


@dataclass(slots=True, eq=False)
class Value:
    type: str
    name: str = ""
    """In the text that it was read from."""
    spelled: str = ""
    """For a parameter, its name in the user's source."""
    standing: bool = False
    """A memref parameter. Accesses name it without taking a token."""


@dataclass(slots=True, eq=False)
class Region:
    arguments: list[Value]
    nodes: list["Node"]
    """The last is the terminator."""


@dataclass(slots=True, eq=False)
class Node:
    kind: str
    operands: list[Value]
    results: list[Value]
    line: int
    """In the user's source."""
    attributes: dict[str, str] = field(default_factory=dict[str, str])
    regions: list[Region] = field(default_factory=list[Region])
    row: int = 0
    """Its line in the text that it was read from."""

    def taken(self) -> list[int]:
        """The positions of the operands from which it takes tokens."""
        buffer = _BUFFER_OPERAND.get(self.kind)
        return [at for at, value in enumerate(self.operands) if at != buffer or not value.standing]


class Graph(NamedTuple):
    parameters: list[Value]
    nodes: list[Node]
    """In no particular order."""
    complete: Node
    """Its operands are the completion witnesses: the results, and then the token that joins the memory effects."""


def graph_of(function: Node) -> Graph | None:
    body = function.regions[0]
    if body.nodes[0].kind != GRAPH:
        return None
    *nodes, complete = body.nodes[0].regions[0].nodes
    return Graph(body.arguments, nodes, complete)


def walk(nodes: Sequence[Node]) -> Iterator[Node]:
    """These and all inside them, in the order of the text."""
    waiting = list(reversed(nodes))
    while waiting:
        yield (node := waiting.pop())
        for region in reversed(node.regions):
            waiting += reversed(region.nodes)


def outside_uses(region: Region) -> list[tuple[Node, int]]:
    """Each operation and position at which the region takes a token from around it."""
    nodes, own = list(walk(region.nodes)), set(region.arguments)
    for node in nodes:
        own.update(node.results, *(inner.arguments for inner in node.regions))
    return [(node, at) for node in nodes for at in node.taken() if node.operands[at] not in own]


def emit(nodes: list[Node], kind: str, operands: Sequence[Value], shaped: str, line: int, **attributes: str) -> Value:
    """Append an operation with one result."""
    nodes.append(Node(kind, list(operands), [Value(shaped)], line, attributes))
    return nodes[-1].results[0]


@contextlib.contextmanager
def room_to_nest() -> Generator[None]:
    """Walks recurse by a few frames a region, and the contract bounds the regions."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 16 * MOST_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
