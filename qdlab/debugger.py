"""Look into a step of a trace: the values of its lines, the store that wrote an element, and what an edit would do.

Each call runs the step again on a recorded launch, on the checked machine. Nothing runs until one is made.
"""

import contextlib
import operator
import time
from collections.abc import Generator, Sequence
from typing import Any, Final, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from qdlab import api
from qdlab.compilers import reopening
from qdlab.compilers.options import changed
from qdlab.errors import CannotRun, QdlabError
from qdlab.execute import recorded
from qdlab.execute.following import BY_INDICES, StepFollower
from qdlab.hunt import edits
from qdlab.run.cpu import parking
from qdlab.run.cpu.journal import layout
from qdlab.trace import Kernel, Launch, Snapshot, Step, Trace, Turn, iteration_of

At = int | Sequence[int] | Sequence[Turn] | None
EVERY: Final = "all"
_PATIENCE: Final = 2_000_000_000
_PATIENCE_WITH_A_FAULT: Final = 50_000_000
"""Lines that a run may execute. A step that has a fault may never end."""
_LONGEST: Final = 300.0
"""The least time that a question is given, in seconds."""
_MOST_STEPS: Final = 8
"""Whose code one machine is left holding."""


class Write(NamedTuple):
    op: int
    turns: tuple[Turn, ...]
    """For `snapshot`."""


def runnable_steps(trace: Trace, kernel: str | None = None) -> list[int]:
    """The steps that have values. It runs nothing."""
    chosen = edits.kernel_of(trace, kernel)
    with contextlib.suppress(QdlabError):
        reopening.driver(trace)
        recorded.whole_launches(chosen)
        return recorded.runnable_steps(chosen)
    return []


def _launch(kernel: Kernel, number: int | None) -> Launch:
    launches = recorded.whole_launches(kernel)
    if number is None:
        telling = [each.launch for each in (kernel.divergence, kernel.mismatch) if each]
        return next((each for each in launches if each.number in telling), launches[0])
    if found := next((each for each in launches if each.number == number), None):
        return found
    kept = ", ".join(str(each.number) for each in launches)
    raise QdlabError(f"The trace has no arrays for launch {number!r} of `{kernel.label}`; it keeps those of {kept}.")


class _Session(NamedTuple):
    kernel: Kernel
    launch: Launch
    opened: recorded.Reopened
    deadline: float
    followers: dict[int, StepFollower]

    def serves(self, kernel: Kernel, launch: Launch) -> bool:
        is_fresh = len(self.followers) < _MOST_STEPS and self.deadline - time.monotonic() > _LONGEST
        return self.kernel is kernel and self.launch is launch and is_fresh


@contextlib.contextmanager
def _session(trace: Trace, kernel: Kernel, launch: Launch) -> Generator[_Session]:
    """The next question is most likely about another iteration of the same step, which need not be compiled again."""
    with contextlib.ExitStack() as resources:
        session, held = parking.take() or (None, contextlib.ExitStack())
        resources.push(held)
        if not (isinstance(session, _Session) and session.serves(kernel, launch)):
            held.close()
            deadline = time.monotonic() + 2 * _LONGEST
            opened = held.enter_context(reopening.reopened(trace, kernel, launch, deadline))
            session = _Session(kernel, launch, opened, deadline, {})
        yield session
        resources.pop_all()
    parking.park(parking.Parked(session, held))


@contextlib.contextmanager
def _following(
    trace: Trace, kernel: Kernel, step: Step, launch: Launch
) -> Generator[tuple[StepFollower, recorded.Reopened]]:
    reopening.driver(trace)
    if step.number not in (steps := recorded.runnable_steps(kernel)):
        others = f"; steps {steps[0]} to {steps[-1]} can" if steps else ""
        raise QdlabError(f"Step {step.number} of `{kernel.label}` cannot be executed, so it has no values{others}.")
    is_suspect = step.check == "undefined" or (kernel.guilty is not None and not kernel.mismatch)
    try:
        with _session(trace, kernel, launch) as session:
            opened, patience = session.opened, _PATIENCE_WITH_A_FAULT if is_suspect else _PATIENCE
            if step.number not in session.followers:
                session.followers[step.number] = StepFollower(opened.executor, step, opened.launch, patience)
            yield session.followers[step.number], opened
    except CannotRun as reason:
        raise QdlabError(f"Step {step.number} of `{kernel.label}` has no values: {reason}.") from None


def _place(at: At, kernel: Kernel, step: Step, launch: Launch) -> tuple[Sequence[Turn], list[int]]:
    """As turns, or else as indices."""
    if at is None:
        kept = [each for each in kernel.snapshots if each.launch == launch.number]
        return next((each.turns for each in sorted(kept, key=lambda each: each.step != step.number)), ()), []
    given: Sequence[Any] = at if isinstance(at, Sequence) else [at]
    if all(isinstance(each, Turn) for each in given):
        return cast(Sequence[Turn], given), []
    with contextlib.suppress(TypeError):
        path = [operator.index(each) for each in given]
        if len(path) <= layout.MOST_PATH and all(abs(each) < 1 << 63 for each in path):
            return (), path
    raise QdlabError(f"at takes the indices of an iteration or a thread, as in 37 or (1, 37), not {at!r}.")


def _require_reached(taken: Snapshot, turns: Sequence[Turn], path: list[int]) -> None:
    ran = [each for each in taken.turns if each.number < each.count]
    for indices in (each.indices for each in turns if each.number == BY_INDICES):
        if all(each.indices != indices for each in ran):
            raise QdlabError(f"The loop has no iteration {', '.join(map(str, indices))}.")
    if len(iteration_of(ran)) < len(path) and not taken.fault:
        counts = " or ".join(dict.fromkeys(f"{each.count:,}" for each in taken.turns if each not in ran))
        extent = "what repeats there has one turn" if counts == "1" else f"its loops there have {counts} turns"
        known = extent if counts else "it has fewer loops than that"
        raise QdlabError(f"Step {taken.step} has no iteration {', '.join(map(str, path))}; {known}.")


def snapshot(
    trace: Trace, step: int | Step, *, kernel: str | None = None, launch: int | None = None, at: At = None
) -> Snapshot:
    """What each line of a step held. The arguments are those of `values`."""
    chosen = edits.kernel_of(trace, kernel)
    shown, recorded_launch = edits.step_of(chosen, step), _launch(chosen, launch)
    turns, path = _place(at, chosen, shown, recorded_launch)
    near = [chosen.steps[each.step] for each in chosen.snapshots]
    near += [each for each in chosen.steps if shown.number == each.parent or shown.parent == each.number]
    with _following(trace, chosen, shown, recorded_launch) as (follower, _):
        taken = follower.snapshot(follower.choices_for(turns, near), path)[0]
    taken.launch = recorded_launch.number
    _require_reached(taken, turns, path)
    return taken


def last_write(
    trace: Trace,
    step: int | Step,
    name: str,
    index: Sequence[int],
    *,
    kernel: str | None = None,
    launch: int | None = None,
) -> Write | None:
    """The store that last wrote an element of a result, and where it did. None if nothing did."""
    chosen = edits.kernel_of(trace, kernel)
    shown, recorded_launch = edits.step_of(chosen, step), _launch(chosen, launch)
    with _following(trace, chosen, shown, recorded_launch) as (follower, opened):
        try:
            position = follower.last_write(opened.names.get(name, name), tuple(index))
        except IndexError:
            raise QdlabError(f"`{name}` has no element {list(index)}.") from None
        op = follower.op_at(position)
        return Write(op.id, tuple(follower.turns_to(position))) if position and op else None


def _names(step: Step) -> dict[int, str]:
    """By identity, as the text spells them. Where that is not unique, or there is none, the line has to do."""
    sigil = "$" if step.language == "quadrants" else "%"
    names = [name for part in step.parts for name in part.names]
    counts = dict.fromkeys(names, 0)
    for name in names:
        counts[name] += 1
    return {
        op.id: f"{sigil}{name}" if name and counts[name] == 1 and step.language != "ptx" else f"line {row}"
        for row, (op, name) in enumerate(zip(step.ops, names, strict=True), 1)
    }


def values(
    trace: Trace, step: int | Step, *, kernel: str | None = None, launch: int | None = None, at: At | str = None
) -> dict[str, NDArray[Any]]:
    """What the lines of a step held in one iteration or thread, by their names in the IR: `$12`, `%3` or `line 40`.

    `at` gives the loop indices or the thread, outermost first, and other loops are at their first turn. By default
    it is where the values part, if they do. With `at="all"`, each array has a first axis for each time the line ran.
    A line that did not run is left out. A loop gives its index, and a second result is `%3#1`. The numbers that a
    store, a branch or a loop takes are `$12[0]`, `$12[1]` and so on.
    """
    chosen = edits.kernel_of(trace, kernel)
    shown = edits.step_of(chosen, step)
    if isinstance(at, str) and at == EVERY:
        with _following(trace, chosen, shown, _launch(chosen, launch)) as (follower, _):
            found = follower.everything()
    else:
        held = snapshot(trace, step, kernel=chosen.label, launch=launch, at=cast(At, at)).held
        found = {each.op: [[array.numpy() for array in group] for group in (each.gives, each.takes)] for each in held}
    named: dict[str, NDArray[Any]] = {}
    for op, name in _names(shown).items():
        gives, takes = found.get(op, ((), ()))
        named |= {f"{name}#{place}" if place else name: np.array(each) for place, each in enumerate(gives)}
        named |= {f"{name}[{place}]": np.array(each) for place, each in enumerate(takes)}
    return named


def edit(trace: Trace, step: int | Step, text: str, *, kernel: str | None = None, **options: Any) -> Trace:
    """A new trace with this text in the step's place, run on the recorded launches. The options are `explore`'s.

    A mistake in the text raises `EditError`, which has its `line`.
    """
    edits.kernel_of(trace, kernel)
    how = api.how_run(trace)
    settings = changed(how.options.quiet, options)
    return api.finish(edits.edited(trace, step, text, kernel=kernel, options=settings), how.program, settings)
