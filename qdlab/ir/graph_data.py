"""The data flow around one value: what it is made from and what uses it, before and after the step's pass."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Final

from qdlab.ir.graphs import Body, Edge, Graph, Mark, Node, Scene, folded
from qdlab.ir.model import Role

_DEPTH: Final = 3
_MOST_ON_A_SIDE: Final = 16


def data_graph(scene: Scene, focus: int) -> Graph:
    """Empty if neither this step nor the one before holds `focus`."""
    ops = {op.id: op for op in scene.before.ops if scene.kinds.get(op.id) == "removed"} | scene.after.by_id
    if focus not in ops:
        return Graph()
    now = _uses(scene.after)
    was = _uses(scene.before) if scene.kinds else now
    links: dict[tuple[int, int], Mark | None] = {link: None if link in was else "added" for link in now}
    links |= {link: "removed" for link in was if link not in now and link[0] in ops and link[1] in ops}
    operands: defaultdict[int, list[int]] = defaultdict(list)
    users: defaultdict[int, list[int]] = defaultdict(list)
    for value, user in links:
        operands[user].append(value)
        users[value].append(user)
    kept = _reach(focus, operands) | _reach(focus, users)
    # What took a removed value's place is an operand of its users, and lies on no path through it.
    kept |= {value: None for user in users[focus] if user in kept for value in operands[user][:3]}
    nodes: list[Node] = []
    for identity in kept:
        kind = scene.kinds.get(identity)
        beyond = sum(other not in kept for other in (*operands[identity], *users[identity]))
        lines = (scene.line(ops[identity]), *([f"  … {beyond:,} more link{'s' * (beyond > 1)}"] if beyond else []))
        mark = kind if kind in ("removed", "added", None) else "changed"
        nodes.append(Node(identity, lines, identity, mark, opens=identity if beyond and identity != focus else None))
    edges = [Edge(tail, head, mark=mark) for (tail, head), mark in links.items() if tail in kept and head in kept]
    return folded(Graph(nodes, edges), focus, "values")


def _uses(body: Body) -> dict[tuple[int, int], None]:
    return {(use, op.id): None for op in body.ops for use in op.operands if not body.by_id[use].form.role & Role.LABEL}


def _reach(start: int, neighbours: Mapping[int, Sequence[int]]) -> dict[int, None]:
    depth = {start: 0}
    queue = deque([start])
    while queue and depth[queue[0]] < _DEPTH:
        here = queue.popleft()
        for other in neighbours[here]:
            if other not in depth and len(depth) <= _MOST_ON_A_SIDE:
                depth[other] = depth[here] + 1
                queue.append(other)
    return dict.fromkeys(depth)
