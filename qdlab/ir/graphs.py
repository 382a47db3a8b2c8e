"""What every graph of a step is made of, and how a large one is folded to a size that lays out at once.

These graphs are for the terminal and the saved summary. The viewer builds the same ones, in `views/viewer/graph*.js`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Final, Literal

from qdlab.ir import diff
from qdlab.ir.model import DEF, Listing, Op, Role, ops_of

MOST_NODES: Final = 60
MOST_EDGES: Final = 160
SIGNS: Final[Mapping[diff.Kind, str]] = {"removed": "-", "added": "+", "moved": ">", "replaced": "~"}
_WIDEST_LINE: Final = 56
_LONGEST_TYPE: Final = 28

Mark = Literal["removed", "added", "changed"]


@dataclass(frozen=True)
class Node:
    key: int
    lines: tuple[str, ...]
    mark: Mark | None = None


@dataclass(frozen=True)
class Edge:
    tail: int
    head: int
    kind: Literal["flow", "back", "data"] = "flow"
    label: str = ""
    mark: Mark | None = None


@dataclass
class Graph:
    nodes: list[Node] = field(default_factory=list[Node])
    edges: list[Edge] = field(default_factory=list[Edge])
    note: str = ""


class Body:
    """One step's operations, indexed."""

    def __init__(self, parts: Sequence[Listing]) -> None:
        self.ops: Final = ops_of(parts)
        self.by_id: Final = {op.id: op for op in self.ops}
        self.names: Final = {op.id: name for part in parts for op, name in zip(part.ops, part.names, strict=True)}
        self.children: Final[defaultdict[int, list[Op]]] = defaultdict(list)
        for op in self.ops:
            if not op.form.role & Role.DECOR:
                self.children[op.parent].append(op)

    def text(self, op: Op, *, whole: bool = False) -> str:
        """The operation's line with no indent. A long type before its name would push the rest out of sight."""
        ops = [op, *(self.by_id[use] for use in op.operands if use != op.id)]
        line = Listing(ops, [self.names[each.id] for each in ops]).lines()[0][op.indent :]
        space = op.form.text.rfind(" ", 0, max(op.form.text.find(DEF), 0))
        return f"{line[:12]}…{line[space - 1 :]}" if space > _LONGEST_TYPE and not whole else line

    def ancestry(self, identity: int) -> Iterator[Op]:
        """The operation, then those around it, outwards."""
        for _ in self.ops:  # bounded, since a trace from a stranger may hold a cycle
            if (op := self.by_id.get(identity)) is None:
                return
            yield op
            identity = op.parent


class Scene:
    """A step, and what its pass did to the step before."""

    def __init__(self, before: Sequence[Listing], after: Sequence[Listing]) -> None:
        self.before: Final = Body(before)
        self.after: Final = Body(after)
        changes = diff.changes(before, after) if before else []
        self.kinds: Final[dict[int, diff.Kind]] = {op.id: kind for kind, was, now in changes if (op := now or was)}
        self.gone_near: Final[defaultdict[int, list[Op]]] = defaultdict(list)
        """Each removed operation, under the nearest one that is still in its place."""
        heirs = self._heirs() if changes else {}
        for kind, was, _ in changes:
            if kind == "removed" and was:
                near = next((heirs[op.id] for op in self.before.ancestry(was.id) if op.id in heirs), None)
                if near is not None:
                    self.gone_near[near].append(was)

    def _heirs(self) -> dict[int, int]:
        """For each old operation, itself, or else the next or the last of its siblings that stayed."""
        heirs: dict[int, int] = {}
        for siblings in self.before.children.values():
            waiting: list[int] = []
            last = None
            for op in siblings:
                waiting.append(op.id)
                if op.id in self.after.by_id and self.kinds.get(op.id) != "moved" and not op.form.role & Role.CONSTANT:
                    heirs.update(dict.fromkeys(waiting, last := op.id))
                    waiting.clear()
            if last is not None:
                heirs.update(dict.fromkeys(waiting, last))
        return heirs

    def line(self, op: Op) -> str:
        """The operation's text after the sign of its change."""
        kind = self.kinds.get(op.id)
        body = self.before if kind == "removed" else self.after
        return clipped(f"{SIGNS[kind] if kind else ' '} {body.text(op)}")

    def tally(self, ops: Sequence[Op]) -> Counter[diff.Kind]:
        """The changes among these operations."""
        counts: Counter[diff.Kind] = Counter(self.kinds[op.id] for op in ops if op.id in self.kinds)
        counts["removed"] += sum(len(self.gone_near.get(op.id, ())) for op in ops)
        return +counts


def clipped(line: str) -> str:
    return line if len(line) <= _WIDEST_LINE else line[: _WIDEST_LINE - 1] + "…"


def size_text(counts: Mapping[diff.Kind, int]) -> str:
    return " ".join(f"{sign}{counts[kind]}" for kind, sign in SIGNS.items() if counts.get(kind))


def folded(graph: Graph, noun: str, centre: int | None = None) -> Graph:
    """Keep the run of nodes around the key `centre`, or around the first change, and fold each end into one node."""
    nodes, edges, note = graph.nodes, graph.edges, graph.note
    if len(nodes) > MOST_NODES:
        wanted = [at for at, node in enumerate(nodes) if node.key == centre]
        middle = (wanted or [at for at, node in enumerate(nodes) if node.mark] or [0])[0]
        kept = MOST_NODES - 2
        start = max(0, min(middle - kept // 2, len(nodes) - kept))
        earlier, later = nodes[:start], nodes[start + kept :]
        home = {node.key: end[0].key for end in (earlier, later) for node in end}
        nodes = [*_fold(earlier, f"earlier {noun}"), *nodes[start : start + kept], *_fold(later, f"later {noun}")]
        moved = (replace(e, tail=home.get(e.tail, e.tail), head=home.get(e.head, e.head)) for e in edges)
        edges = [edge for edge in moved if edge.tail != edge.head or edge.tail not in home]
        note = f"{len(home):,} of {len(graph.nodes):,} {noun} are folded."
    edges = list(dict.fromkeys(edges))
    if len(edges) > MOST_EDGES:
        note = f"{note} {len(edges) - MOST_EDGES:,} edges are left out.".lstrip()
        edges = sorted(edges, key=lambda edge: (edge.kind == "data", edge.mark is None))[:MOST_EDGES]
    return Graph(nodes, edges, note)


def _fold(nodes: list[Node], what: str) -> list[Node]:
    if not nodes:
        return []
    mark = "changed" if any(node.mark for node in nodes) else None
    return [Node(nodes[0].key, (f"{len(nodes):,} {what}",), mark)]
