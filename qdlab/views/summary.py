"""The static view in a saved output: it needs no kernel, no script, no trust and no qdlab."""

from typing import Final, NamedTuple

from qdlab.trace import WORST_FIRST, Kernel, Launch, Step, Trace
from qdlab.views import drawing, excerpt, files, phrases, pictures, report
from qdlab.views.comparison import Table

_MOST_KERNELS: Final = 4
_MOST_CHANGES: Final = 12
_MOST_VALUES: Final = 6
_MOST_STEPS: Final = 30
_WIDEST_GRAPH: Final = 960
_GRAPHS: Final = {"tasks": "The tasks", "control": "The control flow", "tokens": "The token graph"}


class _Graph(NamedTuple):
    title: str
    image: str
    width: int
    height: int
    outline: str


class _Section(NamedTuple):
    kernel: Kernel
    step: Step | None
    """The guilty one, that of the user's error or edit, or where two runs part."""
    diff: excerpt.Excerpt | None
    quotes: list[excerpt.Quote]
    mismatch: pictures.Comparison | None
    graph: _Graph | None
    launch: Launch | None
    values: list[pictures.Comparison]
    steps: str


def render(trace: Trace) -> str:
    ranked = sorted(trace.kernels, key=lambda kernel: WORST_FIRST.index(kernel.verdict))
    return files.template("summary.html").render(
        trace=trace,
        phrases=phrases,
        value_column=excerpt.value_column,
        table=Table.of(trace) if trace.sides else None,
        kernels=[_section(trace, kernel) for kernel in ranked[:_MOST_KERNELS]],
        others=ranked[_MOST_KERNELS:],
    )


def _section(trace: Trace, kernel: Kernel) -> _Section:
    step, diff = _telling(trace, kernel)
    wrong = kernel.mismatch.launch if kernel.mismatch else None
    launch = min(kernel.launches, key=lambda launch: launch.number != wrong, default=None)
    written_first = sorted(launch.values if launch else (), key=lambda value: value.after is None)
    captions = [side.label for side in trace.sides] or ["expected", "actual"]
    return _Section(
        kernel=kernel,
        step=step,
        diff=diff,
        quotes=sorted({*(diff.quotes if diff else ()), *excerpt.quotes(trace, kernel.locations)}),
        mismatch=kernel.mismatch and pictures.of_mismatch(kernel.mismatch, captions),
        graph=_graph(trace, kernel) if kernel.steps else None,
        launch=launch,
        values=[found for value in written_first[:_MOST_VALUES] if (found := pictures.of_value(value))],
        steps=_steps(kernel),
    )


def _telling(trace: Trace, kernel: Kernel) -> tuple[Step | None, excerpt.Excerpt | None]:
    if found := excerpt.of_divergence(trace, kernel, _MOST_CHANGES):
        return kernel.steps[excerpt.opening(kernel)], found
    number = kernel.opens_at if trace.is_comparison else kernel.edited
    if number is None:
        return None, None
    step = kernel.steps[number]
    return step, excerpt.between(trace, excerpt.baseline(kernel, step), step, kernel.evidence, _MOST_CHANGES)


def _steps(kernel: Kernel) -> str:
    """Of a long list, the part around the guilty step."""
    lines = [line.plain for line in report.steps(kernel)][1:]
    guilty = next((at for at, line in enumerate(lines) if line.endswith(report.GUILTY)), 0)
    start = max(0, min(guilty - _MOST_STEPS // 2, len(lines) - _MOST_STEPS))
    shown = lines[start : start + _MOST_STEPS]
    if start:
        shown.insert(0, "  …")
    if start + _MOST_STEPS < len(lines):
        shown.append("  …")
    return "\n".join(shown)


def _graph(trace: Trace, kernel: Kernel) -> _Graph | None:
    step, kind, graph = drawing.illustration(trace, kernel)
    if not graph.nodes:
        return None
    placed = drawing.lay_out(graph)
    scale = min(1, _WIDEST_GRAPH / placed.width)
    return _Graph(
        title=f"{_GRAPHS[kind]} at {phrases.title(step)}",
        image=pictures.data_url("svg+xml", files.template("graph.svg").render(drawing=placed).encode()),
        width=round(scale * placed.width),
        height=round(scale * placed.height),
        outline=drawing.outline(graph),
    )
