"""The static view in a saved output: it needs no kernel, no script, no trust and no qdlab."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from qdlab.ir.graph_tokens import holds_graph
from qdlab.ir.graphs import Body
from qdlab.trace import WORST_FIRST, Kernel, Launch, Trace
from qdlab.views import excerpt, files, phrases, pictures, report
from qdlab.views.drawing import Saved

_MOST_KERNELS: Final = 4
_MOST_CHANGES: Final = 12
_MOST_VALUES: Final = 6
_MOST_STEPS: Final = 200
_GRAPHS: Final = {"tasks": "The tasks", "control": "The control flow"}


class _Graph(NamedTuple):
    title: str
    image: str


class _Section(NamedTuple):
    kernel: Kernel
    diff: excerpt.Excerpt | None
    quotes: list[excerpt.Quote]
    mismatch: pictures.Comparison | None
    graph: _Graph | None
    launch: Launch | None
    values: list[pictures.Comparison]
    steps: str


def render(trace: Trace, graphs: Sequence[Saved], *, spare: bool = False) -> str:
    """A `spare` summary is hidden for as long as a live viewer is beside it."""
    ranked = sorted(enumerate(trace.kernels), key=lambda each: WORST_FIRST.index(each[1].verdict))
    return files.template("summary.html").render(
        trace=trace,
        phrases=phrases,
        spare=spare,
        kernels=[
            _section(trace, kernel, [g for g in graphs if g.kernel == at]) for at, kernel in ranked[:_MOST_KERNELS]
        ],
        others=[kernel for _, kernel in ranked[_MOST_KERNELS:]],
    )


def _section(trace: Trace, kernel: Kernel, graphs: Sequence[Saved]) -> _Section:
    guilty = excerpt.of_guilty(trace, kernel, _MOST_CHANGES)
    wrong = kernel.mismatch.launch if kernel.mismatch else None
    launch = min(kernel.launches, key=lambda launch: launch.number != wrong, default=None)
    written_first = sorted(launch.values if launch else (), key=lambda value: value.after is None)
    steps = [line.plain for line in report.steps(kernel)][1:]
    return _Section(
        kernel,
        guilty,
        sorted({*(guilty.quotes if guilty else ()), *excerpt.quotes(trace, kernel.locations)}),
        kernel.mismatch and pictures.of_mismatch(kernel.mismatch),
        next((_graph(kernel, each) for each in graphs if each.kind in _GRAPHS and each.drawing.boxes), None),
        launch,
        [found for value in written_first[:_MOST_VALUES] if (found := pictures.of_value(value))],
        "\n".join(steps[:_MOST_STEPS] + ["  …"] * (len(steps) > _MOST_STEPS)),
    )


def _graph(kernel: Kernel, graph: Saved) -> _Graph:
    svg = files.template("graph.svg").render(drawing=graph.drawing)
    step = kernel.steps[graph.step]
    is_tokens = graph.kind == "control" and holds_graph(Body(step.parts))
    title = f"{'The token graph' if is_tokens else _GRAPHS[graph.kind]} at {phrases.title(step)}"
    return _Graph(title, pictures.data_url("svg+xml", svg.encode()))
