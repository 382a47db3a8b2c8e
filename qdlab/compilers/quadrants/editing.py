"""Put the user's text in a step's place. Quadrants cannot read its own IR, so the trace ends there."""

import re
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Final, NamedTuple

from msgspec.structs import replace

from qdlab.compilers import endings
from qdlab.compilers.quadrants import reopening
from qdlab.compilers.quadrants.execute.executor import KernelExecutor
from qdlab.compilers.quadrants.execute.keeping import Setup
from qdlab.errors import CannotRun, EditError, OutOfTime, QdlabError
from qdlab.execute import recorded
from qdlab.execute.protocol import Checks
from qdlab.ir import scopes
from qdlab.ir.identity import Draft, Identities
from qdlab.ir.model import Listing, Role
from qdlab.languages.quadrants.lower.control import Unsupported
from qdlab.languages.quadrants.lower.lowering import outermost
from qdlab.languages.quadrants.reader import Reader
from qdlab.options import Options
from qdlab.run.cpu.variation import Variation, patience
from qdlab.trace import EDIT, Array, Kernel, Launch, Omission, Step, Trace, Value

_TASK: Final = re.compile(r"  \$\d+ = offloaded\b")
_LEFT_OUT: Final = Omission("real-run", "The real run was left out, because Quadrants cannot compile an edited step.")


class _Line(NamedTuple):
    number: int
    """In the user's text, from 1."""
    text: str


def _indented(text: str, step: Step) -> list[_Line]:
    """The reader goes by the indents, and a person by the braces. An editor may drop the spaces that end a line."""
    printed = {line.strip(): line.lstrip() for line in step.lines}
    lines, opened = list[_Line](), list[int]()
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith(("//", "#")):
            continue
        if not opened and (lines or line != "kernel {"):
            raise EditError("this lies outside `kernel { … }`.", number)
        if line.startswith("}"):
            opened.pop()
        lines.append(_Line(number, "  " * len(opened) + printed.get(line, line)))
        if line.endswith("{"):
            opened.append(number)
    if opened or not lines:
        raise EditError("this `{` is never closed." if opened else "it is empty.", max(opened, default=None))
    return lines


def _pieces(lines: list[_Line], step: Step) -> list[list[_Line]]:
    """Once the tasks are compiled one by one, each has names of its own."""
    if len(step.parts) == 1:
        return [lines]
    cuts = [0, *(at for at, line in enumerate(lines) if _TASK.match(line.text)), len(lines) - 1, len(lines)]
    return [lines[start:end] for start, end in pairwise(cuts)]


def _draft(lines: list[_Line]) -> Draft:
    draft, seen = Reader().read([line.text for line in lines]), set[str]()
    for line, name in zip(lines, draft.names, strict=True):
        if name in seen:
            raise EditError(f"`${name}` is defined twice.", line.number)
        seen.update([name] if name else [])
    return draft


def _listing(lines: list[_Line], known: Sequence[Listing], identities: Identities) -> Listing:
    """It continues the one of the `known` that it is most like. A line that is put back has its old identity."""
    texts = [line.text for line in lines]
    likeness = {each: len(set(each.lines()).intersection(texts)) for each in known}
    base = max(known, key=likeness.__getitem__)
    if base.lines() == texts:
        return base
    ops, names = list(base.ops), list(base.names)
    if 2 * likeness[base] < len(set(texts)):
        return identities.following(base, _draft(lines), renumbered=True)
    own, taken = {op.id for op in ops}, set(names)
    for other in (each for each in known if not own.isdisjoint(op.id for op in each.ops)):
        for op, name in zip(other.ops, other.names, strict=True):
            if op.id not in own:
                ops.append(op)
                names.append("" if name in taken else name)
        own.update(op.id for op in other.ops)
    return identities.following(Listing(ops, names), _draft(lines), renumbered=False)


def _require_defined(listing: Listing, lines: list[_Line]) -> None:
    if (row := scopes.misuse(listing)) is not None:
        is_unknown = listing.ops[row].form.role & Role.DANGLING
        reason = "that nothing defines" if is_unknown else "before its definition, or outside its block"
        raise EditError(f"it uses a value {reason}.", lines[row].number)


def _steps(kernel: Kernel, step: Step, text: str, setup: Setup) -> tuple[list[Step], list[_Line]]:
    """Also brings the setup up to date."""
    lines = _indented(text, step)
    steps = endings.steps_before(
        kernel, step, is_first=step.number == setup.steps[0] and setup.compiling.autodiff == "none"
    )
    parent = steps[-1] if len(steps) > step.number else kernel.steps[step.parent or 0]
    known = list(dict.fromkeys([*step.parts, *parent.parts]))
    identities = Identities(after=endings.newest_listings(kernel, step))
    pieces = _pieces(lines, step)
    parts = tuple(_listing(piece, known, identities) for piece in pieces)
    for part, piece in zip(parts, pieces, strict=True):
        _require_defined(part, piece)
    made = endings.step_like(step, steps, parts)
    for op in outermost(made.ops):
        origin = op.id
        while origin not in setup.levels and origin in identities.donors:
            origin = identities.donors.pop(origin)
        if origin in setup.levels:
            setup.levels[op.id] = setup.levels[origin]
    setup.steps = [*(number for number in setup.steps if number < made.number), made.number]
    if made.number > step.number or step.name != EDIT:
        setup.replaced = step.name if made.number == step.number else ""
    return [*steps, made], lines


def _require_runnable(executor: KernelExecutor, step: Step, lines: list[_Line]) -> None:
    try:
        executor.compile(step)
    except OutOfTime:
        pass  # the verdict says so
    except CannotRun as reason:
        cause = reason.__context__
        rows = [row for row, op in enumerate(step.ops) if isinstance(cause, Unsupported) and op.id == cause.op.id]
        raise EditError(f"{cause if rows else reason}.", lines[rows[0]].number if rows else None) from None


def _rerun(launch: Launch, executor: KernelExecutor, step: Step) -> Launch:
    """With what the edit leaves, in place of the old real run's results."""
    try:
        first = executor.run(executor.first, launch.number, Variation())
        results = executor.run(step, launch.number, Variation(most_work=patience(first.work))).values
    except CannotRun:
        results = {}
    values: list[Value] = []
    for value in launch.values:
        after = Array.of(results[value.name]) if value.name in results else None
        is_changed = after and not (value.before and value.before.blob.data == after.blob.data)
        if value.before or after:
            values.append(Value(value.name, value.before, after if is_changed else None))
    return replace(launch, seconds=0.0, values=values, stdout="")


def edit(trace: Trace, kernel: Kernel, step: Step, text: str, options: Options, checks: Checks | None) -> Trace:
    started, setup = time.monotonic(), recorded.decoded(kernel.setup, Setup, kernel)
    if step.number not in setup.steps:
        choice = f"steps {setup.steps[0]} to {setup.steps[-1]} of its own IR can" if setup.steps else "none can"
        raise QdlabError(f"Step {step.number} cannot be executed, so it cannot be edited; {choice}.")
    launches, shown = recorded.whole_launches(kernel), {each.number for each in kernel.launches}
    steps, lines = _steps(kernel, step, text, setup)
    made = endings.trace_of(trace, kernel, steps)
    kernel = made.kernels[0]
    kernel.setup = recorded.encoded(setup)
    with reopening.executor_of(made, kernel, launches, started + options.timeout) as executor:
        _require_runnable(executor, steps[-1], lines)
        executor.left_out = [_LEFT_OUT]
        if len(launches) < kernel.launch_count:
            said = f"{len(launches)} of {kernel.launch_count:,} launches: the trace keeps no others."
            executor.left_out.append(Omission("launches", f"The edit was run on {said}"))
        if checks:
            checks.judge(kernel, executor)
        kernel.launches = [_rerun(launch, executor, steps[-1]) for launch in launches if launch.number in shown]
    made.seconds = {"capture": 0.0, "check": time.monotonic() - started}
    return made
