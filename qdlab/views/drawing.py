"""A kernel's graph for the saved summary, with a place for every node and edge. The viewer builds its own."""

import json
import threading
from typing import Any, Final, Literal, NamedTuple, cast

import pygraphviz
from msgspec import Struct

from qdlab.ir.graph_control import control_graph
from qdlab.ir.graph_tasks import task_graph
from qdlab.ir.graph_tokens import holds_graph, token_graph
from qdlab.ir.graphs import Edge, Graph, Mark, Scene
from qdlab.ir.model import Role
from qdlab.trace import Kernel, Step, Trace
from qdlab.views import excerpt

GraphKind = Literal["tasks", "control", "tokens"]
Point = tuple[float, float]

# The size of the text that `graph.svg.jinja` writes into the nodes. `viewer/layout.js` has the same.
_CHARACTER: Final = 6.7
_LINE: Final = 14
_PADDING: Final = 8
_MARGIN: Final = 6
_graphviz: Final = threading.Lock()
"""Graphviz keeps global state, and Jupyter may answer a widget on another thread."""


class Box(Struct):
    x: float
    y: float
    width: float
    height: float
    lines: tuple[str, ...]
    mark: Mark | None


class Arrow(Struct):
    points: list[Point]
    """A cubic spline from the tail."""
    tip: Point
    kind: str
    label: str
    label_at: Point
    mark: Mark | None


class Drawing(Struct):
    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]


class Illustration(NamedTuple):
    step: Step
    kind: GraphKind
    graph: Graph


def illustration(trace: Trace, kernel: Kernel) -> Illustration:
    """The kernel's tasks. With none, the graph of the step that it opens on."""
    opening = kernel.steps[excerpt.opening(kernel)]
    tasks = step_with_tasks(kernel, opening)
    return of_step(trace, kernel, tasks or opening, as_tasks=tasks is not None)


def of_step(trace: Trace, kernel: Kernel, step: Step, *, as_tasks: bool) -> Illustration:
    before = excerpt.baseline(kernel, step)
    scene = Scene(before.parts if before and step.changes else (), step.parts)
    if as_tasks:
        return Illustration(step, "tasks", task_graph(scene, kernel.loops, kernel.aliases, excerpt.source_lines(trace)))
    if holds_graph(scene.after):
        return Illustration(step, "tokens", token_graph(scene, kernel.evidence if kernel.verdict == "rejected" else ()))
    return Illustration(step, "control", control_graph(scene))


def outline(graph: Graph) -> str:
    """The graph as text, for where a picture is not let through."""
    numbers = {node.key: at for at, node in enumerate(graph.nodes)}
    lines: list[str] = []
    for at, node in enumerate(graph.nodes):
        lines += [f"{'' if row else f'[{at}]':<5}{line}" for row, line in enumerate(node.lines)]
        heads = [
            f"{'↺' if edge.kind == 'back' else '→'} [{numbers[edge.head]}] {_label(edge)}".rstrip()
            for edge in graph.edges
            if edge.tail == node.key
        ]
        if heads:
            lines.append(f"{'':<7}{'   '.join(heads)}")
    return "\n".join(lines)


def _has_tasks(step: Step) -> bool:
    """A Triton program is one kernel, whose loops say more than a box for it would."""
    return any(op.form.role & Role.TASK and op.form.kind != "tt.func" for part in step.parts for op in part.ops)


def step_with_tasks(kernel: Kernel, step: Step) -> Step | None:
    """The step itself; for generated code, the step that it came from; before offload, the first step after it."""
    earlier = [step]
    while excerpt.baseline(kernel, earlier[-1]) is None and (parent := earlier[-1].parent) is not None:
        earlier.append(kernel.steps[parent])
    later = [each for each in kernel.steps[step.number :] if each.changes and each.stage in ("offload", "lowering")]
    return next((each for each in (*earlier, *later) if _has_tasks(each)), None)


def run_graphviz(dot: str) -> str:
    """The layout of a graph, in Graphviz's format `json0`."""
    with _graphviz:
        graph: Any = pygraphviz.AGraph(string=dot)
        try:
            return cast(bytes, graph.draw(format="json0", prog="dot")).decode()
        finally:
            graph.close()


def lay_out(graph: Graph) -> Drawing:
    """Graphviz gets sizes alone: no text from a trace reaches its parser, and it needs no fonts."""
    sizes = [
        (round(max(map(len, node.lines)) * _CHARACTER + 2 * _PADDING), len(node.lines) * _LINE + _PADDING)
        for node in graph.nodes
    ]
    number = {node.key: at for at, node in enumerate(graph.nodes)}
    statements = [
        'graph [ranksep=0.25 nodesep=0.3 nslimit=4 mclimit=0.5]; node [shape=box fixedsize=true label=""]',
        *(f"{at} [width={width / 72:.3f} height={height / 72:.3f}]" for at, (width, height) in enumerate(sizes)),
        *(_statement(at, edge, number) for at, edge in enumerate(graph.edges)),
    ]
    placed = json.loads(run_graphviz("digraph {" + ";".join(statements) + "}"))
    left, bottom, right, top = map(float, placed["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return round(float(x) - left + _MARGIN, 1), round(top - float(y) + _MARGIN, 1)

    boxes: list[Box] = []
    for node, (width, height), spot in zip(graph.nodes, sizes, placed["objects"], strict=True):
        x, y = point(spot["pos"])
        corner = round(x - width / 2, 1), round(y - height / 2, 1)
        boxes.append(Box(*corner, width, height, node.lines, node.mark))
    arrows: list[Arrow] = []
    for route in sorted(placed.get("edges", ()), key=lambda route: int(route["id"])):
        edge = graph.edges[int(route["id"])]
        tip, *points = map(point, route["pos"].partition(";")[0].split())
        label_at = point(route["lp"]) if "lp" in route else tip
        arrows.append(
            Arrow(points[:: -1 if edge.kind == "back" else 1], tip, edge.kind, _label(edge), label_at, edge.mark)
        )
    return Drawing(right - left + 2 * _MARGIN, top - bottom + 2 * _MARGIN, boxes, arrows)


def _label(edge: Edge) -> str:
    sign = {"added": "+", "removed": "-"}.get(edge.mark or "", "")
    return f"{sign} {edge.label}".strip()


def _statement(at: int, edge: Edge, number: dict[int, int]) -> str:
    tail, head = number[edge.tail], number[edge.head]
    # A back edge is laid out forwards, so that the loop's head stays above its body.
    ends = f"{head} -> {tail} [dir=back" if edge.kind == "back" else f"{tail} -> {head} ["
    width = round(len(_label(edge)) * _CHARACTER)
    room = f'<<TABLE FIXEDSIZE="TRUE" WIDTH="{width + 10}" HEIGHT="{_LINE}" BORDER="0"><TR><TD></TD></TR></TABLE>>'
    # What follows a loop goes under its body, and not beside it, or a row of loops would be a staircase.
    course = "minlen=2" if edge.label == "done" else f"weight={8 if edge.kind == 'flow' else 1}"
    return f"{ends} id={at} {course} {f'label={room}' if width else ''}]"
