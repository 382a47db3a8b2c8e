"""A trace as styled lines of text, for a terminal and for a notebook's plain-text output."""

from collections.abc import Iterator
from itertools import groupby
from typing import Final

from rich.text import Text

from qdlab.ir.graph_tasks import task_graph
from qdlab.ir.graphs import Scene
from qdlab.text import printable
from qdlab.trace import WORST_FIRST, Kernel, Trace
from qdlab.views import drawing, excerpt, phrases, sharing
from qdlab.views.comparison import Table
from qdlab.views.reading import Said

GUILTY: Final = "  <- guilty"
_MOST_CHANGES: Final = 12
_STYLES: Final = {"good": "green", "bad": "red", "unsure": "yellow", "plain": "dim"}
_SIGN_STYLES: Final = {"-": "red", "+": "green", "…": "dim"}


def literal(text: str, style: str = "") -> Text:
    """Text from a trace. It is never read as markup, and holds no control characters."""
    return Text(printable(text), style)


def sentence(message: str, style: str = "") -> Text:
    pieces = [literal(f"`{piece}`", "cyan") if code else literal(piece) for piece, code in phrases.spans(message)]
    return Text.assemble(*pieces, style=style)


def steps(kernel: Kernel) -> Iterator[Text]:
    """The steps that changed something, under their stages and phases."""
    yield Text.assemble(literal(f"kernel {kernel.label}", "bold"), (f"  {phrases.extent(kernel)}", "dim"))
    shown = [step for step in kernel.steps if step.changes or step.number in (kernel.guilty, kernel.edited)]
    is_timed = any(step.seconds is not None for step in shown)
    width = min(max((len(step.name) for step in shown), default=0), 40)
    for (stage, place), group in groupby(shown, key=lambda step: (step.stage, step.place)):
        yield literal(f"  {stage}" if place == stage else f"  {stage} / {place}", "dim")
        for step in group:
            guilty = step.number == kernel.guilty
            text = f"  {step.number:>5}  {step.name:<{width}}  {phrases.size(step.changes):<16}"
            if is_timed:
                text += f"  {'' if step.seconds is None else phrases.duration(step.seconds):>9}"
            text += f"  {phrases.CHECKS[step.check]}{GUILTY if guilty else ''}"
            yield literal(text.rstrip(), "bold red" if guilty else "")


def overview(trace: Trace) -> Iterator[Text]:
    """A row for each kernel, the worst on top."""
    width = max(len(kernel.label) for kernel in trace.kernels)
    room = max(11, *(len(phrases.verdict_of(kernel, trace)) for kernel in trace.kernels))
    yield Text(f"  {'verdict':<{room}}  {'kernel':<{width}}  launches  compile time  lines of IR", "dim")
    for kernel in sorted(trace.kernels, key=lambda kernel: WORST_FIRST.index(kernel.verdict)):
        tone, lines = phrases.tone(kernel), sharing.largest_step(kernel)
        figures = (
            f"  {kernel.label:<{width}}  {kernel.launch_count:>8,}  {kernel.compile_seconds:>10.2f} s  {lines:>11,}"
        )
        judged = f"{phrases.SYMBOLS[tone]} {phrases.verdict_of(kernel, trace):<{room}}"
        yield Text.assemble(literal(judged, _STYLES[tone]), literal(figures))


def functions(kernel: Kernel) -> Iterator[Text]:
    for at, (name, figures) in enumerate(phrases.figures(kernel)):
        if not at:
            yield Text("  device functions", "bold")
        yield Text.assemble("    ", literal(name, "bold"), literal(f"  {figures}"))


def tasks(trace: Trace, kernel: Kernel) -> Iterator[Text]:
    step = drawing.step_with_tasks(kernel, kernel.steps[kernel.guilty or 0]) if kernel.steps else None
    if step is None:
        return
    graph = task_graph(Scene((), step.parts), kernel.loops, kernel.aliases, excerpt.source_lines(trace))
    titles = {node.key: node.lines[0] for node in graph.nodes}
    yield sentence(f"  tasks at {phrases.title(step)}", "bold")
    for node in graph.nodes:
        yield Text.assemble("    ", literal(f"{node.lines[0]:<8}", "bold"), literal(" ".join(node.lines[1:2])))
        for line in node.lines[2:]:
            yield literal(f"            {line}", "dim")
        for edge in graph.edges:
            if edge.kind == "data" and edge.head == node.key:
                yield literal(f"            <- {edge.label} from {titles[edge.tail]}", "magenta")
            elif edge.kind == "back" and edge.tail == node.key:
                yield literal(f"    ↺ {edge.label}: back to {titles[edge.head]}", "blue")


def verdict(trace: Trace) -> Iterator[Text]:
    """The verdict, then for each kernel the evidence and the advice."""
    tone = phrases.tone(trace)
    yield Text.assemble((f"{phrases.badge(trace)}: ", f"bold {_STYLES[tone]}"), sentence(trace.message))
    for heading, message in phrases.alterations(trace):
        yield Text.assemble((f"{heading}: ", "bold magenta"), sentence(message))
    yield literal(phrases.ran_on(trace), "dim")
    if trace.sides:
        yield from (Text(), literal(Table.of(trace).text()))
    for kernel in trace.kernels:
        lines = list(_evidence(trace, kernel))
        if len(trace.kernels) > 1 and (lines or phrases.TONES[kernel.verdict] in ("bad", "unsure")):
            judged = f"`{kernel.label}`: {phrases.verdict_of(kernel, trace)}. {phrases.own_message(kernel, trace)}"
            lines.insert(0, sentence(judged.rstrip(), "bold"))
        if lines:
            yield Text()
            yield from lines


def _evidence(trace: Trace, kernel: Kernel) -> Iterator[Text]:
    if found := excerpt.of_divergence(trace, kernel, _MOST_CHANGES):
        yield sentence(phrases.caption(kernel, kernel.steps[excerpt.opening(kernel)]), "bold")
        yield from changes(
            trace, found._replace(quotes=sorted({*found.quotes, *excerpt.quotes(trace, kernel.locations)}))
        )
        yield Text()
    else:
        yield from _quotes(trace, excerpt.quotes(trace, kernel.locations))
    for heading, message in phrases.advice(kernel, trace.sides):
        yield Text.assemble((f"{heading}: ", "bold yellow" if heading == "Warning" else "bold"), sentence(message))


def changes(trace: Trace, found: excerpt.Excerpt) -> Iterator[Text]:
    places = [phrases.place(line.where, trace) if line.where else "" for line in found.lines]
    width = max(map(len, places), default=0)
    column = excerpt.value_column(found)
    if found.point:
        yield sentence(f"Values in {found.point}", "dim")
    for line, place in zip(found.lines, places, strict=True):
        code = literal(f"{line.sign} {line.text}", "dim" if line.held.is_idle else _SIGN_STYLES.get(line.sign, ""))
        if line.held.text:
            code = Text.assemble(code, " " * (column - len(line.text)), _held(line.held))
        remark = f"  ({line.remark})" if line.remark else ""
        yield Text.assemble(literal(f"  {place:>{width}} │ ", "dim"), code, (remark, "dim"))
    yield from (sentence(f"  {fault}", "red") for fault in found.faults)
    if found.left_out:
        yield Text(f"  and {phrases.counted(found.left_out, 'more change')} in this step", "dim")
    if found.quotes:
        yield Text()
        yield from _quotes(trace, found.quotes)


def _held(held: Said) -> Text:
    style = "dim" if held.is_idle else "cyan"
    return Text.assemble(("  ┊ ", "dim"), literal(held.words, "bold yellow" if held.differs else style))


def _quotes(trace: Trace, quotes: list[excerpt.Quote]) -> Iterator[Text]:
    width = max((len(phrases.place(quote.where, trace)) for quote in quotes), default=0)
    for quote in quotes:
        yield Text.assemble(literal(f"  {phrases.place(quote.where, trace):>{width}} │ ", "dim"), literal(quote.text))
