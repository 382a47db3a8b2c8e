"""The part of a diff that is worth reading where it cannot be scrolled: in a terminal, or in a saved output."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Final, NamedTuple

from qdlab.ir import diff
from qdlab.ir.graphs import SIGNS, Body
from qdlab.ir.model import Location, Op
from qdlab.trace import Kernel, Snapshot, Step, Trace, partings_of
from qdlab.views.reading import AFTER, BEFORE, Reading, Said

_CONTEXT: Final = 2
_BEFORE_A_FAULT: Final = 6
_WIDEST_CODE: Final = 72
_LINE_BREAK: Final = re.compile(r"\r\n|\r|\n")


class Line(NamedTuple):
    sign: str
    """`-` or `+`, a space for context, or `…` for lines that are left out."""
    text: str
    where: Location | None = None
    remark: str = ""
    held: Said = Said()


class Quote(NamedTuple):
    where: Location
    text: str


class Excerpt(NamedTuple):
    lines: list[Line]
    quotes: list[Quote]
    """The source lines behind the changes that are shown."""
    left_out: int
    """How many changed operations are not shown."""
    point: str = ""
    """Where in the run the lines' values are from, if they have any."""
    faults: Sequence[str] = ()


class _Choice(NamedTuple):
    """Which rows an excerpt has."""

    evidence: Collection[int] = ()
    most: int | None = None
    pointed: Collection[int] = ()
    """These are there whether they changed or not."""
    context: int = _CONTEXT
    """How many rows come before each."""


def baseline(kernel: Kernel, step: Step) -> Step | None:
    """The step that this one's diff is against. Generated code is a side branch: it takes nothing from its parent."""
    if step.parent is None:
        return None
    parent = kernel.steps[step.parent]
    return None if parent.language != step.language and not step.changes.removed else parent


def opening(kernel: Kernel) -> int:
    """The step that a kernel opens on: the guilty one, the user's error or edit, or where two runs part."""
    faulty = [kernel.divergence.step] if kernel.divergence else []
    faulty += [step.number for step in kernel.steps if kernel.verdict == "user-error" and step.check == "undefined"]
    return next(number for number in (kernel.guilty, *faulty, kernel.edited, kernel.opens_at, 0) if number is not None)


def value_column(found: Excerpt) -> int:
    """Where the values start, after the code. A very long line pushes only its own to the right."""
    return max((len(line.text) for line in found.lines if line.held.text and len(line.text) <= _WIDEST_CODE), default=0)


def source_lines(trace: Trace) -> dict[str, list[str]]:
    return {name: _LINE_BREAK.split(text) for name, text in trace.sources.items()}


def quotes(trace: Trace, places: Iterable[Location]) -> list[Quote]:
    sources = source_lines(trace)
    known = [where for where in set(places) if 0 < where.line <= len(sources.get(where.file, ()))]
    return [Quote(where, sources[where.file][where.line - 1]) for where in sorted(known)]


def of_guilty(trace: Trace, kernel: Kernel, most: int) -> Excerpt | None:
    if kernel.guilty is None:
        return None
    step = kernel.steps[kernel.guilty]
    return between(trace, baseline(kernel, step), step, kernel.evidence, most)


def of_divergence(trace: Trace, kernel: Kernel, most: int) -> Excerpt | None:
    """Like `of_guilty`, with the values that the trace keeps. For a user's error, the lines around it."""
    found = kernel.divergence
    if found is None or not found.effect.snapshots:
        return of_guilty(trace, kernel, most)
    step = kernel.steps[found.step]
    before = None if kernel.guilty is None else baseline(kernel, step)
    pointed = [op for parting in partings_of(found) for op in parting.ops if op is not None]
    reading = Reading(kernel, before, step, found.effect.snapshots)
    if kernel.guilty is None:
        return _excerpt(trace, step, step, _Choice(pointed=pointed, context=_BEFORE_A_FAULT), reading)
    return _excerpt(trace, before, step, _Choice(kernel.evidence, most, pointed), reading)


def with_values(trace: Trace, kernel: Kernel, snapshots: Sequence[Snapshot]) -> Excerpt:
    """Every line of the last snapshot's step, as a diff if there is a snapshot before it."""
    after = kernel.steps[snapshots[-1].step]
    before = kernel.steps[snapshots[0].step] if len(snapshots) > 1 else None
    everything = _Choice(pointed=[op.id for op in after.ops], context=0)
    found = _excerpt(trace, before or after, after, everything, Reading(kernel, before, after, snapshots))
    return found._replace(quotes=[])


def between(
    trace: Trace, before: Step | None, after: Step, evidence: Collection[int] = (), most: int | None = None
) -> Excerpt:
    """The changes with some context: only those to the `evidence` and its users, if there are any, and `most` rows."""
    return _excerpt(trace, before, after, _Choice(evidence, most), None)


def _excerpt(trace: Trace, before: Step | None, after: Step, choice: _Choice, reading: Reading | None) -> Excerpt:
    old, new = Body(before.parts if before else ()), Body(after.parts)
    rows = diff.rows(before.parts if before else (), after.parts)

    def ops(row: diff.Row) -> list[Op]:
        return [body.ops[at] for body, at in ((old, row.before), (new, row.after)) if at is not None]

    changed = [at for at, row in enumerate(rows) if row.kind]
    wanted, pointed = set(choice.evidence), set(choice.pointed)
    relevant = [
        at for at in changed if any(op.id in wanted or wanted.intersection(op.operands) for op in ops(rows[at]))
    ]
    chosen = (relevant or changed)[: choice.most]
    chosen += [at for at, row in enumerate(rows) if pointed and ops(row)[0].id in pointed]
    shown = {near for at in chosen for near in range(max(at - choice.context, 0), min(at + _CONTEXT + 1, len(rows)))}
    shown |= {at + 1 for at in shown if at + 2 in shown}  # a gap would take as much room as the line
    lines: list[Line] = []
    end = 0
    for at in sorted(shown):
        lines += _gap(at - end)
        lines += _lines(rows[at], old, new, reading)
        end = at + 1
    lines += _gap(len(rows) - end) if shown else []
    hidden = {ops(rows[at])[0].id for at in changed} - {ops(rows[at])[0].id for at in shown}
    found = Excerpt(lines, quotes(trace, [op.where for at in chosen for op in ops(rows[at]) if op.where]), len(hidden))
    return found._replace(point=reading.point(trace.main), faults=reading.faults()) if reading else found


def _gap(count: int) -> list[Line]:
    return [Line("…", f"{count:,} line{'s' * (count > 1)}")] if count else []


def _lines(row: diff.Row, old: Body, new: Body, reading: Reading | None) -> list[Line]:
    sides = [(SIGNS["removed"], old, row.before), (SIGNS["added"], new, row.after)]
    if row.kind is None:  # a constant that only changed its place is shown once, where it is now
        sides = [(" ", new, row.after)]
    found = [(sign, body, body.ops[at]) for sign, body, at in sides if at is not None]
    # A change within a long type would be hidden by the short form of the line.
    whole = len({op.form.text for _, _, op in found}) > 1
    remark = "moved" if row.kind == "moved" else ""

    def held(body: Body, op: Op) -> Said:
        if not reading:
            return Said()
        return reading.one_side(BEFORE if body is old else AFTER, op) if row.kind else reading.both_sides(op)

    return [
        Line(sign, " " * op.indent + body.text(op, whole=whole), op.where, remark, held(body, op))
        for sign, body, op in found
    ]
