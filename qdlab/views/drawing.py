"""Graphs with a place for every node and edge. They travel as numbers and text, never as SVG, so they stay data."""

import json
import threading
from typing import Any, Final, Literal, cast

import pygraphviz
from msgspec import Struct

from qdlab.ir.graph_control import control_graph
from qdlab.ir.graph_data import data_graph
from qdlab.ir.graph_tasks import task_graph
from qdlab.ir.graph_tokens import holds_graph, token_graph
from qdlab.ir.graphs import Edge, Graph, Mark, Scene
from qdlab.ir.model import Role
from qdlab.trace import WORST_FIRST, Kernel, Step, Trace
from qdlab.views import excerpt

GraphKind = Literal["tasks", "control", "data"]
Point = tuple[float, float]

# The size of the text that `graph.js` and `graph.svg.jinja` write into the nodes.
_CHARACTER: Final = 6.7
_LINE: Final = 14
_PADDING: Final = 8
_MARGIN: Final = 6
_KERNELS_WITH_SAVED_GRAPHS: Final = 24
_LINES_FOR_EVERY_STEP: Final = 150_000
"""How much IR is read to draw the graphs of further steps. It bounds the time that a page takes to write."""
_LINES_THAT_A_LAYOUT_COSTS: Final = 1000
_graphviz: Final = threading.Lock()
"""Graphviz keeps global state, and Jupyter may answer a widget on another thread."""


class Box(Struct):
    x: float
    y: float
    width: float
    height: float
    lines: tuple[str, ...]
    op: int | None
    mark: Mark | None
    opens: int | None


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
    note: str


class Saved(Struct):
    kernel: int
    step: int
    kind: GraphKind
    focus: int | None
    drawing: Drawing


def draw(trace: Trace, at: int, number: int, kind: GraphKind, focus: int | None = None) -> Saved:
    """A graph of one step of kernel `at`. A step with no tasks gives those of the nearest step that has some."""
    kernel = trace.kernels[at]
    step = kernel.steps[number]
    if kind == "tasks":
        step = step_with_tasks(kernel, step) or step
    scene = _scene(kernel, step)
    if kind == "data" and focus is None:
        focus = next(iter(_telling(kernel, step, scene)), None)
    return Saved(at, step.number, kind, focus, _draw(trace, kernel, scene, kind, focus))


def saved(trace: Trace, *, every_step: bool = False) -> list[Saved]:
    """The graphs that go with an output, for readers who have no kernel to ask."""
    found: list[Saved] = []
    by_urgency = sorted(enumerate(trace.kernels), key=lambda each: WORST_FIRST.index(each[1].verdict))
    kernels = [(at, kernel) for at, kernel in by_urgency if kernel.steps][:_KERNELS_WITH_SAVED_GRAPHS]
    for at, kernel in kernels:
        opening = kernel.steps[excerpt.opening(kernel)]
        tasks = step_with_tasks(kernel, opening)
        if tasks:
            found.append(draw(trace, at, tasks.number, "tasks"))
        if opening.number or kernel.guilty is not None or not tasks:
            found += _of_step(trace, at, opening, 3)
    lines = 0
    for at, kernel in kernels if every_step else ():
        drawn = {(each.step, each.kind) for each in found if each.kernel == at}
        for step in (step for step in kernel.steps if step.changes):
            lines += sum(map(len, step.parts)) + _LINES_THAT_A_LAYOUT_COSTS
            if lines > _LINES_FOR_EVERY_STEP:
                return found
            if (step.number, "control") not in drawn:
                found += _of_step(trace, at, step, 1)
            if (step.number, "tasks") not in drawn and _has_tasks(step):
                found.append(draw(trace, at, step.number, "tasks"))
    return found


def _of_step(trace: Trace, at: int, step: Step, values: int) -> list[Saved]:
    kernel = trace.kernels[at]
    scene = _scene(kernel, step)
    wanted: list[tuple[GraphKind, int | None]] = [("control", None)]
    wanted.extend(("data", focus) for focus in _telling(kernel, step, scene)[:values])
    return [Saved(at, step.number, kind, focus, _draw(trace, kernel, scene, kind, focus)) for kind, focus in wanted]


def _telling(kernel: Kernel, step: Step, scene: Scene) -> list[int]:
    """The values that say most about what a step did."""
    return list(kernel.evidence if step.number == excerpt.opening(kernel) and kernel.evidence else scene.kinds)


def _has_tasks(step: Step) -> bool:
    return any(op.form.role & Role.TASK for part in step.parts for op in part.ops)


def step_with_tasks(kernel: Kernel, step: Step) -> Step | None:
    """The step itself; for generated code, the step that it came from; before offload, the first step after it."""
    earlier = [step]
    while excerpt.baseline(kernel, earlier[-1]) is None and (parent := earlier[-1].parent) is not None:
        earlier.append(kernel.steps[parent])
    later = [each for each in kernel.steps[step.number :] if each.changes and each.stage in ("offload", "lowering")]
    return next((each for each in (*earlier, *later) if _has_tasks(each)), None)


def _scene(kernel: Kernel, step: Step) -> Scene:
    before = excerpt.baseline(kernel, step)
    return Scene(before.parts if before and step.changes else (), step.parts)


def _draw(trace: Trace, kernel: Kernel, scene: Scene, kind: GraphKind, focus: int | None) -> Drawing:
    if kind == "tasks":
        return lay_out(task_graph(scene, kernel.loops, kernel.aliases, excerpt.source_lines(trace), focus))
    if kind == "control" and holds_graph(scene.after):
        return lay_out(token_graph(scene, kernel.evidence if kernel.verdict == "rejected" else (), focus))
    if kind == "control":
        return lay_out(control_graph(scene, focus))
    return lay_out(Graph() if focus is None else data_graph(scene, focus))


def lay_out(graph: Graph) -> Drawing:
    """Graphviz gets sizes alone: no text from a trace reaches its parser, and it needs no fonts."""
    if not graph.nodes:
        return Drawing(0, 0, [], [], graph.note)
    sizes = [
        (round(max(map(len, node.lines)) * _CHARACTER + 2 * _PADDING), len(node.lines) * _LINE + _PADDING)
        for node in graph.nodes
    ]
    number = {node.key: at for at, node in enumerate(graph.nodes)}
    statements = [
        'graph [ranksep=0.25 nodesep=0.35 nslimit=4 mclimit=0.5]; node [shape=box fixedsize=true label=""]',
        *(f"{at} [width={width / 72:.3f} height={height / 72:.3f}]" for at, (width, height) in enumerate(sizes)),
        *(_statement(at, edge, number) for at, edge in enumerate(graph.edges)),
    ]
    with _graphviz:
        dot: Any = pygraphviz.AGraph(string="digraph {" + ";".join(statements) + "}")
        placed = json.loads(cast(bytes, dot.draw(format="json0", prog="dot")))
        dot.close()
    left, bottom, right, top = map(float, placed["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return round(float(x) - left + _MARGIN, 1), round(top - float(y) + _MARGIN, 1)

    boxes: list[Box] = []
    for node, (width, height), spot in zip(graph.nodes, sizes, placed["objects"], strict=True):
        x, y = point(spot["pos"])
        corner = round(x - width / 2, 1), round(y - height / 2, 1)
        boxes.append(Box(*corner, width, height, node.lines, node.op, node.mark, node.opens))
    arrows: list[Arrow] = []
    for route in sorted(placed.get("edges", ()), key=lambda route: int(route["id"])):
        edge = graph.edges[int(route["id"])]
        tip, *points = map(point, route["pos"].partition(";")[0].split())
        label_at = point(route["lp"]) if "lp" in route else tip
        arrows.append(
            Arrow(points[:: -1 if edge.kind == "back" else 1], tip, edge.kind, _label(edge), label_at, edge.mark)
        )
    return Drawing(right - left + 2 * _MARGIN, top - bottom + 2 * _MARGIN, boxes, arrows, graph.note)


def _label(edge: Edge) -> str:
    sign = {"added": "+", "removed": "-"}.get(edge.mark or "", "")
    return f"{sign} {edge.label}".strip()


def _statement(at: int, edge: Edge, number: dict[int, int]) -> str:
    tail, head = number[edge.tail], number[edge.head]
    # A back edge is laid out forwards, so that the loop's head stays above its body.
    ends = f"{head} -> {tail} [dir=back" if edge.kind == "back" else f"{tail} -> {head} ["
    width = round(len(_label(edge)) * _CHARACTER)
    room = f'<<TABLE FIXEDSIZE="TRUE" WIDTH="{width + 10}" HEIGHT="{_LINE}" BORDER="0"><TR><TD></TD></TR></TABLE>>'
    return f"{ends} id={at} weight={8 if edge.kind == 'flow' else 1} {f'label={room}' if width else ''}]"
