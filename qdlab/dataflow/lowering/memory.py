"""Turn a function's body into a graph, in which tokens and no longer the text say what comes before what.

Any two memrefs may be the same array, so there is one order for all. Loads wait for the last store and not for each
other. Each region takes a token and gives one back; the one that it takes also triggers its constants.
"""

from collections.abc import Callable
from typing import Final

from qdlab.dataflow.model import COMPLETE, GRAPH, TOKEN, Node, Region, Value, emit, walk
from qdlab.errors import SourceError


class _Sequence:
    """One region, while it is rewritten."""

    def __init__(self, entry: Value, constants: dict[Value, Node]) -> None:
        self.nodes: list[Node] = []
        self.constants = constants
        self.written = self._entry = entry
        self.reads: list[Value] = []
        self._made: dict[tuple[str, str], Value] = {}

    def local(self, value: Value) -> Value:
        """A constant is made again in each region that uses it, which is cheaper than routing it there."""
        if (constant := self.constants.get(value)) is None:
            return value
        key = constant.attributes["value"], value.type
        if key not in self._made:
            made = emit(self.nodes, "dataflow.constant", [self._entry], value.type, constant.line, value=key[0])
            self._made[key] = made
        return self._made[key]

    def settled(self, line: int) -> Value:
        """A token that follows every access so far."""
        if self.reads:
            only = len(self.reads) == 1
            self.written = self.reads[0] if only else emit(self.nodes, "dataflow.sync", self.reads, TOKEN, line)
            self.reads = []
        return self.written

    def follow(self, node: Node) -> None:
        self.written = Value(TOKEN)
        node.results.append(self.written)


def _thread(region: Region, entry: Value, constants: dict[Value, Node]) -> None:
    sequence = _Sequence(entry, constants)
    for node in region.nodes:
        if node.kind == "arith.constant":
            continue
        node.operands = [sequence.local(value) for value in node.operands]
        if node is region.nodes[-1]:
            node.operands.append(sequence.settled(node.line))
        elif node.kind in _EFFECTS:
            _EFFECTS[node.kind](node, sequence)
        sequence.nodes.append(node)
    region.nodes = sequence.nodes


def _load(node: Node, sequence: _Sequence) -> None:
    node.kind, node.attributes = "dataflow.load", {}
    node.operands.append(sequence.written)
    node.results.append(Value(TOKEN))
    sequence.reads.append(node.results[-1])


def _store(node: Node, sequence: _Sequence) -> None:
    node.kind, node.attributes = "dataflow.store", {}
    node.operands.append(sequence.settled(node.line))
    sequence.follow(node)


def _conditional(node: Node, sequence: _Sequence) -> None:
    entry = sequence.settled(node.line)
    for region in node.regions:
        region.nodes = region.nodes or [Node("scf.yield", [], [], node.line)]
        _thread(region, entry, sequence.constants)
    sequence.follow(node)


def _loop(node: Node, sequence: _Sequence) -> None:
    node.operands.append(sequence.settled(node.line))
    for region in node.regions:
        region.arguments.append(Value(TOKEN))
        _thread(region, region.arguments[-1], sequence.constants)
    sequence.follow(node)


def _parallel(node: Node, sequence: _Sequence) -> None:
    """Every lane starts from the same token, and one more reduction joins theirs."""
    entry, body = sequence.settled(node.line), node.regions[0]
    _thread(body, entry, sequence.constants)
    reduce = body.nodes[-1]
    for reducer in reduce.regions:
        _thread(reducer, entry, sequence.constants)
        if any(each.kind in ("dataflow.load", "dataflow.store") for each in walk(reducer.nodes)):
            raise SourceError("A reduction that uses memory cannot be part of a dataflow graph", reduce.line)
        reducer.nodes[-1].operands.pop()
    join = Region([Value(TOKEN), Value(TOKEN)], [])
    joined = emit(join.nodes, "dataflow.sync", join.arguments, TOKEN, node.line)
    join.nodes.append(Node("scf.reduce.return", [joined], [], node.line))
    reduce.regions.append(join)
    node.operands.append(entry)
    sequence.follow(node)
    rank = len(body.arguments)
    node.attributes = {"operandSegmentSizes": f"array<i32: {rank}, {rank}, {rank}, {len(node.results)}>"}


_EFFECTS: Final[dict[str, Callable[[Node, _Sequence], None]]] = {
    "memref.load": _load,
    "memref.store": _store,
    "scf.if": _conditional,
    "scf.for": _loop,
    "scf.while": _loop,
    "scf.parallel": _parallel,
}


def order(function: Node) -> None:
    body = function.regions[0]
    returned, inner = body.nodes[-1], Region([], body.nodes)
    results = [Value(value.type) for value in returned.operands]
    start = Node("dataflow.start", [], [Value(TOKEN)], function.line)
    _thread(
        inner, start.results[0], {each.results[0]: each for each in walk(body.nodes) if each.kind == "arith.constant"}
    )
    inner.nodes.insert(0, start)
    returned.kind = COMPLETE
    body.nodes = [Node(GRAPH, [], results, function.line, {}, [inner]), Node("func.return", results, [], returned.line)]
