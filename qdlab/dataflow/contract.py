"""What the lowering accepts, and what each token operation must look like."""

import re
from collections.abc import Callable
from typing import Final

from qdlab.dataflow import scalars
from qdlab.dataflow.model import COMPLETE, GRAPH, MOST_DEPTH, TOKEN, TOO_DEEP, Node, walk
from qdlab.errors import SourceError

_PURE: Final = re.compile(r"(arith|math)\..*|memref\.dim")
_STRUCTURED: Final = re.compile(r"scf\.(if|for|while|parallel|yield|condition|reduce|reduce\.return)")
_BEFORE_TOKENS: Final = re.compile(
    r"memref\.(load|store)|scf\.(forall|forall\.in_parallel|execute_region)|loom\.spatial_(region|yield)|func\.return"
)
_MEMREF: Final = re.compile(r"memref<((?:(?:\d+|\?)x)*)(\w+)[,>].*")
_Types = list[str]
_Signature = Callable[[_Types, _Types], bool]


def is_pure(node: Node) -> bool:
    return _PURE.fullmatch(node.kind) is not None


def buffer_type(shaped: str) -> tuple[list[str], str] | None:
    """The sizes, as written, and the element type of a ranked memref of scalars."""
    found = _MEMREF.fullmatch(shaped)
    return (found[1].split("x")[:-1], found[2]) if found and scalars.is_scalar(found[2]) else None


def _accesses(given: _Types, element: str) -> bool:
    buffer = buffer_type(given[0])
    return buffer is not None and element == buffer[1] and given[1:] == ["index"] * len(buffer[0]) + [TOKEN]


def _counts(given: _Types, made: _Types) -> bool:
    return given == made[:1] * 3 and made[1:] == ["i1"] and re.fullmatch(r"index|i\d+", made[0]) is not None


_SIGNATURES: Final[dict[str, tuple[str, _Signature]]] = {
    "start": ("() -> none", lambda given, made: not given and made == [TOKEN]),
    "constant": ("(trigger) {value = … : T} -> T", lambda given, made: len(given) == len(made) == 1),
    "sync": ("(tokens…) -> none", lambda given, made: bool(given) and made == [TOKEN]),
    "stream": ("(T, T, T) -> (T, i1)", _counts),
    "carry": ("(i1, T, T) -> T", lambda given, made: len(made) == 1 and given == ["i1", *made, *made]),
    "invariant": ("(i1, T) -> T", lambda given, made: len(made) == 1 and given == ["i1", *made]),
    "gate": ("(i1, T) -> T", lambda given, made: len(made) == 1 and given == ["i1", *made]),
    "demux": ("(i1, T) -> (T, T)", lambda given, made: len(given) == 2 and given[0] == "i1" and made == given[1:] * 2),
    "mux": ("(i1, T, T) -> T", lambda given, made: len(made) == 1 and given == ["i1", *made, *made]),
    "load": (
        "(memref, indices…, none) -> (T, none)",
        lambda given, made: bool(given) and made[1:] == [TOKEN] and _accesses(given, made[0]),
    ),
    "store": (
        "(T, memref, indices…, none) -> none",
        lambda given, made: len(given) > 1 and made == [TOKEN] and _accesses(given[1:], given[0]),
    ),
}
TOKEN_OPERATIONS: Final = {f"dataflow.{name}": signature for name, signature in _SIGNATURES.items()}


def lacks_an_arm(node: Node) -> bool:
    types = [value.type for value in node.operands]
    return node.kind == "dataflow.mux" and len(node.results) == 1 and types == ["i1", node.results[0].type]


def malformed(node: Node) -> str | None:
    """How a token operation departs from its signature. MLIR itself verifies the others."""
    if node.kind not in TOKEN_OPERATIONS:
        return None
    if lacks_an_arm(node):
        return "has only one arm, so it gives no token when its selector is true"
    written, fits = TOKEN_OPERATIONS[node.kind]
    made = [value.type for value in node.results]
    fitting = not node.regions and fits([value.type for value in node.operands], made)
    if fitting and node.kind == "dataflow.constant":
        value = re.sub("^(true|false)$", "0 : i1", node.attributes.get("value", ""))
        fitting = scalars.is_scalar(made[0]) and re.fullmatch(rf"-?\d\S* : {made[0]}", value) is not None
    return None if fitting else f"does not have the form `{written}`"


def require(function: Node) -> None:
    """Raises SourceError at the first operation that the lowering does not accept."""
    body = function.regions[0].nodes
    graph = next((node for node in walk(body) if node.kind == GRAPH), None)
    if graph:
        _require_whole_body(graph, body)
    nodes = graph.regions[0].nodes[:-1] if graph else body
    depths = dict.fromkeys(nodes, 0)
    for node in walk(nodes):
        if node.regions and depths[node] >= MOST_DEPTH:
            raise SourceError(TOO_DEEP, node.line)
        depths.update((inner, depths[node] + 1) for region in node.regions for inner in region.nodes)
        if reason := _objection(node, in_graph=graph is not None):
            raise SourceError(f"`{node.kind}` cannot be part of a dataflow graph: {reason}", node.line)
    if reason := _foreign_type(function):
        raise SourceError(f"The function cannot become a dataflow graph: {reason}", function.line)


def _require_whole_body(graph: Node, body: list[Node]) -> None:
    if len(body) != 2 or body[0] is not graph or body[1].operands != graph.results:
        raise SourceError(
            f"A `{GRAPH}` must be its function's whole body, followed by a return of its results", graph.line
        )
    if graph.operands or len(graph.regions) != 1 or graph.regions[0].arguments or not graph.regions[0].nodes:
        raise SourceError(f"A `{GRAPH}` has one region and no arguments; it uses the function's parameters", graph.line)
    *nodes, last = graph.regions[0].nodes
    wanted = [*(value.type for value in graph.results), TOKEN]
    if last.kind != COMPLETE or last.results or [value.type for value in last.operands] != wanted:
        raise SourceError(f"The graph must end in a `{COMPLETE}` of ({', '.join(wanted)})", last.line)
    for node in walk([*nodes, last]):
        if any(value in graph.results for value in node.operands):
            raise SourceError(f"`{node.kind}` uses a result of the graph that it is in", node.line)


def _foreign_type(node: Node) -> str | None:
    for value in (*node.operands, *node.results, *(each for region in node.regions for each in region.arguments)):
        if not (value.type == TOKEN or scalars.is_scalar(value.type) or buffer_type(value.type)):
            return f"a token holds an integer, a float or a ranked memref of them, and not a `{value.type}`"
    return None


def _objection(node: Node, *, in_graph: bool) -> str | None:
    if node.kind.endswith(("call", "call_indirect")):
        return "a graph makes no calls; inline the callee, for instance with --passes inline"
    if node.kind == "scf.forall" and node.results:
        return "it has `shared_outs`, and only the form that works by its effects on memory is lowered"
    if node.kind == "loom.spatial_region" and not _is_inlinable(node):
        return "its arguments must match its operands, and its `loom.spatial_yield` its results"
    if is_pure(node) or _STRUCTURED.fullmatch(node.kind):
        return _foreign_type(node)
    if node.kind in TOKEN_OPERATIONS:
        return _foreign_type(node) if in_graph else f"it stands outside any `{GRAPH}`"
    if _BEFORE_TOKENS.fullmatch(node.kind):
        return "inside a graph, only tokens order effects" if in_graph else _foreign_type(node)
    if in_graph and node.kind.startswith("dataflow."):
        return f"the token operations are {', '.join(_SIGNATURES)}"
    return "the lowering knows `scf`, `arith`, `math` and memref loads and stores, and cannot tell this one's effects"


def _is_inlinable(node: Node) -> bool:
    if len(node.regions) != 1 or not (nodes := node.regions[0].nodes) or nodes[-1].kind != "loom.spatial_yield":
        return False
    pairs = ((node.operands, node.regions[0].arguments), (node.results, nodes[-1].operands))
    return all([each.type for each in a] == [each.type for each in b] for a, b in pairs)
