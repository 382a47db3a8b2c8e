"""The part of a diff that is worth reading where it cannot be scrolled: in a terminal, or in a saved output."""

import re
from collections.abc import Collection, Iterable
from typing import Final, NamedTuple

from qdlab.ir import diff
from qdlab.ir.graphs import SIGNS, Body
from qdlab.ir.model import Location, Op
from qdlab.trace import Kernel, Step, Trace

_CONTEXT: Final = 2
_LINE_BREAK: Final = re.compile(r"\r\n|\r|\n")


class Line(NamedTuple):
    sign: str
    """`-` or `+`, a space for context, or `…` for lines that are left out."""
    text: str
    where: Location | None = None
    remark: str = ""


class Quote(NamedTuple):
    where: Location
    text: str


class Excerpt(NamedTuple):
    lines: list[Line]
    quotes: list[Quote]
    """The source lines behind the changes that are shown."""
    left_out: int
    """How many changed operations are not shown."""


def baseline(kernel: Kernel, step: Step) -> Step | None:
    """The step that this one's diff is against. Generated code is a side branch: it takes nothing from its parent."""
    if step.parent is None:
        return None
    parent = kernel.steps[step.parent]
    return None if parent.language != step.language and not step.changes.removed else parent


def opening(kernel: Kernel) -> int:
    """The step that a kernel opens on: the guilty one, the user's error or edit, or where two runs part."""
    faulty = [step.number for step in kernel.steps if kernel.verdict == "user-error" and step.check == "undefined"]
    return next(number for number in (kernel.guilty, *faulty, kernel.edited, kernel.opens_at, 0) if number is not None)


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


def between(
    trace: Trace, before: Step | None, after: Step, evidence: Collection[int] = (), most: int | None = None
) -> Excerpt:
    """The changes with some context: only those to the `evidence` and its users, if there are any, and `most` rows."""
    old, new = Body(before.parts if before else ()), Body(after.parts)
    rows = diff.rows(before.parts if before else (), after.parts)

    def ops(row: diff.Row) -> list[Op]:
        return [body.ops[at] for body, at in ((old, row.before), (new, row.after)) if at is not None]

    changed = [at for at, row in enumerate(rows) if row.kind]
    wanted = set(evidence)
    relevant = [
        at for at in changed if any(op.id in wanted or wanted.intersection(op.operands) for op in ops(rows[at]))
    ]
    chosen = (relevant or changed)[:most]
    shown = {near for at in chosen for near in range(max(at - _CONTEXT, 0), min(at + _CONTEXT + 1, len(rows)))}
    lines: list[Line] = []
    end = 0
    for at in sorted(shown):
        lines += _gap(at - end)
        lines += _lines(rows[at], old, new)
        end = at + 1
    lines += _gap(len(rows) - end) if shown else []
    hidden = {ops(rows[at])[0].id for at in changed} - {ops(rows[at])[0].id for at in shown}
    return Excerpt(lines, quotes(trace, [op.where for at in chosen for op in ops(rows[at]) if op.where]), len(hidden))


def _gap(count: int) -> list[Line]:
    return [Line("…", f"{count:,} line{'s' * (count > 1)}")] if count else []


def _lines(row: diff.Row, old: Body, new: Body) -> list[Line]:
    sides = [(SIGNS["removed"], old, row.before), (SIGNS["added"], new, row.after)]
    if row.kind is None:  # a constant that only changed its place is shown once, where it is now
        sides = [(" ", new, row.after)]
    found = [(sign, body, body.ops[at]) for sign, body, at in sides if at is not None]
    # A change within a long type would be hidden by the short form of the line.
    whole = len({op.form.text for _, _, op in found}) > 1
    return [
        Line(sign, " " * op.indent + body.text(op, whole=whole), op.where, "moved" if row.kind == "moved" else "")
        for sign, body, op in found
    ]
