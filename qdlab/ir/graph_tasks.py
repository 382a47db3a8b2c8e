"""The task graph: offloaded tasks in order, the host loops around them, and the temporaries between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Protocol

from qdlab.ir.graphs import Body, Edge, Graph, Node, Scene, clipped, folded, size_text
from qdlab.ir.model import Op, Role, memory_of


class Loop(Protocol):
    @property
    def condition(self) -> str: ...
    @property
    def parent(self) -> int: ...


@dataclass
class _Task:
    op: Op
    members: list[Op] = field(default_factory=list[Op])
    reads: dict[str, None] = field(default_factory=dict[str, None])
    writes: dict[str, None] = field(default_factory=dict[str, None])


def task_graph(
    scene: Scene, loops: Sequence[Loop], aliases: Mapping[str, str], sources: Mapping[str, Sequence[str]]
) -> Graph:
    tasks = _tasks(scene.after)
    edges = _edges(tasks, loops, aliases)
    if scene.kinds:
        old = _edges(_tasks(scene.before), loops, aliases)
        kept = set(old) & set(edges)
        present = {task.op.id for task in tasks}
        edges = [edge if edge in kept or edge.kind != "data" else replace(edge, mark="added") for edge in edges]
        lost = [edge for edge in old if edge not in kept and edge.kind == "data" and {edge.tail, edge.head} <= present]
        edges += [replace(edge, mark="removed") for edge in lost]
    nodes = [_node(scene, number, task, aliases, sources) for number, task in enumerate(tasks)]
    return folded(Graph(nodes, edges), "tasks")


def _tasks(body: Body) -> list[_Task]:
    tasks: list[_Task] = []
    owner: dict[int, _Task] = {}
    for op in body.ops:
        if op.form.role & Role.TASK:
            tasks.append(task := _Task(op, reads=dict.fromkeys(op.form.memory)))
        elif (task := owner.get(op.parent)) is None:
            continue
        owner[op.id] = task
        task.members.append(op)
        if op.form.role & (Role.READS | Role.WRITES) and (memory := memory_of(op, body.by_id)):
            if op.form.role & Role.READS:
                task.reads[memory] = None
            if op.form.role & Role.WRITES:
                task.writes[memory] = None
    return tasks


def _edges(tasks: list[_Task], loops: Sequence[Loop], aliases: Mapping[str, str]) -> list[Edge]:
    edges = [Edge(earlier.op.id, later.op.id) for earlier, later in pairwise(tasks)]
    spans: dict[int, tuple[int, int]] = {}
    writer: dict[str, int] = {}
    for task in tasks:
        level = task.op.form.level
        while 0 <= level < len(loops):
            spans[level] = spans.get(level, (task.op.id,))[0], task.op.id
            level = loops[level].parent
        carried: dict[int, list[str]] = {}
        for memory in task.reads:
            if memory in writer and memory not in aliases:  # storage with no name of the user's is the compiler's own
                carried.setdefault(writer[memory], []).append(memory)
        edges += [Edge(tail, task.op.id, "data", _listed(names, 2)) for tail, names in carried.items()]
        writer.update(dict.fromkeys(task.writes, task.op.id))
    for level, (first, last) in spans.items():
        edges.append(Edge(last, first, "back", clipped(f"do_while {loops[level].condition}")))
    return edges


def _listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _node(
    scene: Scene, number: int, task: _Task, aliases: Mapping[str, str], sources: Mapping[str, Sequence[str]]
) -> Node:
    changes = size_text(scene.tally(task.members))
    lines = [f"task {number}" + (f"   {changes}" if changes else ""), scene.after.text(task.op).strip()]
    # A serial task is made by the compiler, and its own line is only that of whatever came first in it.
    notable = Role.READS | Role.WRITES | Role.LOOP
    where = next((op.where for op in task.members if op.where and op.form.role & notable), None)
    if where and 0 < where.line <= len(source := sources.get(where.file, ())):
        lines.append(f"line {where.line}: {source[where.line - 1].strip()}")
    for verb, memories in (("reads", task.reads), ("writes", task.writes)):
        if memories:
            lines.append(f"{verb} {_listed(list(dict.fromkeys(aliases.get(each, each) for each in memories)), 5)}")
    mark = "added" if scene.kinds.get(task.op.id) == "added" else "changed" if changes else None
    return Node(task.op.id, tuple(map(clipped, lines)), mark)
