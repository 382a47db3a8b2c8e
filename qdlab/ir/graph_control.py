"""The control-flow graph of a step, from its nested regions or from its labelled blocks."""

from collections import deque
from dataclasses import dataclass, field
from itertools import groupby
from typing import Final

from qdlab.ir.graphs import MOST_NODES, Body, Edge, Graph, Node, Scene, clipped, folded, size_text
from qdlab.ir.model import NOWHERE, Op, Role

ASSEMBLY: Final = "assembly"
"""The kind of a function whose blocks fall through. In one, a JUMP that is also a BRANCH may not be taken."""
_LINES_IN_A_NODE: Final = 7
_LEAVES: Final = Role.BREAK | Role.CONTINUE | Role.RETURN
_NOTABLE: Final = Role.LOOP | Role.BRANCH | Role.TASK | Role.LABEL | Role.JUMP | Role.WRITES | _LEAVES

_Exits = list[tuple[int, str]]
"""Edges that still lack a head, as (tail, label)."""


@dataclass
class _Loop:
    head: int
    breaks: _Exits = field(default_factory=_Exits)


def control_graph(scene: Scene) -> Graph:
    """Regions that do not fit stay closed, as one line each. Those around changes open first."""
    body = scene.after
    if any(op.form.role & Role.LABEL or op.form.kind == ASSEMBLY for op in body.ops):
        blocks, edges = _labelled(body)
        closed: set[int] = set()
    else:
        walk = _Walk(body, _regions_to_open(scene))
        walk.region(body.children[NOWHERE], [], None)
        blocks, edges, closed = walk.blocks, walk.edges, walk.closed
    nodes = [_node(scene, block, closed) for block in blocks]
    note = f"Closed regions: {len(closed):,}." if closed else ""
    return folded(Graph(nodes, edges, note), "blocks")


def _labelled(body: Body) -> tuple[list[list[Op]], list[Edge]]:
    blocks: list[list[Op]] = []
    falls_to: dict[int, int] = {}
    for function in _functions(body):
        is_assembly = function.form.kind == ASSEMBLY
        for at, op in enumerate(body.children[function.id]):
            before = blocks[-1][-1].form.role if at else 0
            if at == 0:
                blocks.append([function])
            elif op.form.role & Role.LABEL or (is_assembly and before & Role.JUMP):
                if is_assembly and (before & Role.BRANCH or not before & Role.JUMP):
                    falls_to[blocks[-1][0].id] = op.id
                blocks.append([])
            blocks[-1].append(op)
    key_of = {op.id: block[0].id for block in blocks for op in block}
    successors = {
        block[0].id: [
            key_of[use]
            for op in block
            if op.form.role & Role.JUMP
            for use in op.operands
            if use in key_of and body.by_id[use].form.role & Role.LABEL
        ]
        for block in blocks
    }
    for tail, head in falls_to.items():
        successors[tail].append(head)
    back = _back_edges(successors)
    return blocks, [
        Edge(tail, head, "back" if (tail, head) in back else "flow", ("true", "false")[at] if len(heads) == 2 else "")
        for tail, heads in successors.items()
        for at, head in enumerate(heads)
    ]


def _functions(body: Body) -> list[Op]:
    """The regions that are made of blocks, at any depth: a module holds functions, and no blocks of its own."""
    of_blocks = Role.LABEL | Role.JUMP | Role.RETURN
    parents = {op.parent for op in body.ops if op.form.role & of_blocks}
    return [op for op in body.ops if op.id in parents]


def _back_edges(successors: dict[int, list[int]]) -> set[tuple[int, int]]:
    """Blocks are not printed in the order in which they run, so only a search can tell a loop from a jump upwards."""
    back: set[tuple[int, int]] = set()
    on_path: dict[int, bool] = {}
    for root in successors:
        path = [] if root in on_path else [(root, iter(successors[root]))]
        while path:
            tail, heads = path[-1]
            on_path[tail] = True
            head = next(heads, None)
            if head is None:
                on_path[path.pop()[0]] = False
            elif head not in on_path:
                path.append((head, iter(successors[head])))
            elif on_path[head]:
                back.add((tail, head))
    return back


def _regions_to_open(scene: Scene) -> set[int]:
    body = scene.after
    budget = MOST_NODES // 4  # a region adds its head, up to two arms, and the block after it
    around = [identity for identity in (*scene.gone_near, *scene.kinds) if identity in body.by_id][:budget]
    wanted = [op for identity in around for op in reversed(list(body.ancestry(identity)))]
    queue = deque(body.children[NOWHERE])
    while queue:
        wanted.append(op := queue.popleft())
        queue += body.children.get(op.id, ())
    opened: set[int] = set()
    for op in wanted:
        if len(opened) < budget and _is_region(body, op):
            opened.add(op.id)
    return opened


def _is_region(body: Body, op: Op) -> bool:
    return op.id in body.children and not op.form.role & Role.SECTION


class _Walk:
    def __init__(self, body: Body, opened: set[int]) -> None:
        self.blocks: list[list[Op]] = []
        self.edges: list[Edge] = []
        self.closed: set[int] = set()
        self._body, self._opened = body, opened

    def region(self, ops: list[Op], exits: _Exits, loop: _Loop | None) -> _Exits:
        """Add the blocks of a run of siblings, entered from `exits`, and give the ways out of it."""
        block: list[Op] | None = None
        for op in ops:
            if op.id in self._opened:
                exits, block = self._compound(op, self._start([op], exits), loop), None
                continue
            if block is None:
                block = [op]
                exits = [(self._start(block, exits), "")]
            else:
                block.append(op)
            if op.id in self._body.children:
                self.closed.add(op.id)
            elif op.form.role & _LEAVES:
                exits, block = self._leave(op, block[0].id, loop), None
        return exits

    def _start(self, block: list[Op], exits: _Exits) -> int:
        self.blocks.append(block)
        self.edges += [Edge(tail, block[0].id, label=label) for tail, label in exits]
        return block[0].id

    def _leave(self, op: Op, key: int, loop: _Loop | None) -> _Exits:
        if loop and op.form.role & Role.CONTINUE:
            self.edges.append(Edge(key, loop.head, "back", "continue"))
        elif loop and op.form.role & Role.BREAK:
            loop.breaks.append((key, "break"))
        return [(key, "")] if op.form.role & Role.BREAK and op.operands else []  # with an operand, it is conditional

    def _compound(self, op: Op, key: int, loop: _Loop | None) -> _Exits:
        children = self._body.children[op.id]
        own = [child for child in children if not child.form.role & Role.SECTION]
        sections = [child for child in children if child.form.role & Role.SECTION]
        if op.form.role & Role.BRANCH:
            otherwise = [inner for section in sections for inner in self._body.children[section.id]]
            return self.region(own, [(key, "true")], loop) + self.region(otherwise, [(key, "false")], loop)
        exits: _Exits = [(key, "")]
        if not op.form.role & Role.LOOP:
            return self.region(self._inline(children), exits, loop)
        # A prologue stands before the body and an epilogue after it, and neither repeats.
        lead = children.index(own[0]) if own else len(children)
        inner = _Loop(key)
        if prologue := self._inline(children[:lead]):
            self.blocks.pop()
            entries = [(edge.tail, edge.label) for edge in self.edges if edge.head == key]
            self.edges = [edge for edge in self.edges if edge.head != key]
            self._start([op], self.region(prologue, entries, loop))
        self.edges += [Edge(tail, key, "back", label) for tail, label in self.region(own, exits, inner)]
        endless = inner.breaks and op.form.kind == "while" and not op.operands
        return self.region(self._inline(sections[lead:]), inner.breaks + ([] if endless else [(key, "done")]), loop)

    def _inline(self, ops: list[Op]) -> list[Op]:
        inside = self._body.children
        return [each for op in ops for each in ([op, *inside[op.id]] if op.form.role & Role.SECTION else [op])]


def _node(scene: Scene, block: list[Op], closed: set[int]) -> Node:
    hidden = {op.id: _descendants(scene.after, op) for op in block if op.id in closed}
    changed_inside = {identity: size_text(scene.tally(ops)) for identity, ops in hidden.items()}
    ops = [each for op in block for each in (*scene.gone_near.get(op.id, ()), op)]

    def dullness(op: Op) -> tuple[bool, ...]:
        changed = op.id in scene.kinds or changed_inside.get(op.id)
        return not changed, not op.form.role & _NOTABLE and op is not block[0]

    def line(op: Op) -> str:
        if op.id not in hidden:
            return scene.line(op)
        return clipped(f"{scene.line(op)[:32]} {len(hidden[op.id]):,} lines }} {changed_inside[op.id]}".rstrip())

    shown = {op.id for op in sorted(ops, key=dullness)[:_LINES_IN_A_NODE]}
    lines: list[str] = []
    for visible, group in groupby(ops, key=lambda op: op.id in shown):
        run = list(group)
        lines += map(line, run) if visible or len(run) == 1 else [f"  … {len(run):,} lines"]
    added = all(scene.kinds.get(op.id) == "added" for op in ops)
    mark = "added" if added else "changed" if scene.tally(block) or any(changed_inside.values()) else None
    return Node(block[0].id, tuple(lines), mark)


def _descendants(body: Body, op: Op) -> list[Op]:
    found = list(body.children[op.id])
    for child in found:
        found += body.children.get(child.id, ())
    return found
