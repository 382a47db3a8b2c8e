"""Where the values part across a guilty step, and where a program's own fault happens.

The verdict stands without it, so whatever cannot be shown is left out.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.checks import writes
from qdlab.checks.causes import Execution, Pair, Trail, Walk
from qdlab.checks.compare import Difference, Mask, Rule
from qdlab.checks.writes import Candidate, WriteComparison
from qdlab.errors import CannotRun, own_bug
from qdlab.execute.following import Followed, StepFollower, focused_on, span_of
from qdlab.execute.protocol import Executor, Fault
from qdlab.ir.model import Op, Role
from qdlab.run.cpu.journal.layout import Choose, Shape
from qdlab.run.cpu.journal.log import Log
from qdlab.run.cpu.journal.request import EVERYWHERE, Choice, Journal, Position
from qdlab.run.values import Printed
from qdlab.trace import Divergence, Held, Parting, Snapshot, Step, subscript

_PATIENCE: Final = 100_000_000
"""Lines that one run may execute, which take a few seconds."""
_MOST_LINES: Final = 40_000
_MOST_KEPT: Final = 1 << 20
"""Bytes of values in a snapshot."""


def or_none(find: Callable[[], Divergence | None]) -> Divergence | None:
    try:
        return find()
    except CannotRun:
        return None
    except Exception as error:  # the user keeps the verdict
        own_bug(error, "following the values")
        return None


def _follower(executor: Executor, step: Step, launch: int) -> StepFollower:
    if sum(map(len, step.parts)) > _MOST_LINES:
        raise CannotRun("it is too long")
    return StepFollower(executor, step, launch, _PATIENCE)


def _iteration(position: Position) -> tuple[int, ...]:
    return tuple(index for visit in position.visits for index in visit.indices)


def _kept(snapshot: Snapshot) -> Snapshot:
    """Without its largest values, if a trace would grow by too much."""
    sizes = sorted(len(each.blob.data) for held in snapshot.held for each in (*held.gives, *held.takes))
    for too_large in sizes[np.cumsum(sizes).searchsorted(_MOST_KEPT, "right") :][:1]:
        snapshot.held = [
            held if all(len(each.blob.data) < too_large for each in (*held.gives, *held.takes)) else Held(held.op)
            for held in snapshot.held
        ]
    return snapshot


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def of_error(executor: Executor, step: Step, launch: int, fault: Fault) -> Divergence | None:
    """In the program as written."""
    follower = _follower(executor, step, launch)
    position = follower.failing(fault) if fault.kind in ("undefined", "race") else None
    if position is None or (op := follower.op_at(position)) is None:
        return None
    effect = Parting(_iteration(position), op.where, (None, op.id))
    effect.snapshots = [_kept(follower.snapshot(focused_on(position))[0])]
    return _with_fault(Divergence("fault", step.number, launch, effect), fault)


def _with_fault(divergence: Divergence, fault: Fault) -> Divergence:
    """An undefined value stops no run, and looks like any other."""
    for snapshot in (each for each in divergence.effect.snapshots if each.step == divergence.step):
        snapshot.fault = snapshot.fault or f"Here it {fault.message}."
    return divergence


class _Stop(NamedTuple):
    """A run that logged its way to an operation."""

    follower: StepFollower
    settings: dict[str, Any]
    """Under which it can be repeated."""
    journal: Journal

    @property
    def trail(self) -> Trail:
        return Trail(self.follower.outline, Log(self.journal.entries))

    def position_of(self, execution: Execution) -> Position | None:
        event = execution.event
        entry = self.journal.lost_entries + (event.turned_at if event.carries and not event.gives else event.at)
        return self.follower.halted_at(**self.settings, last_entry=entry).position


Positions = tuple[Position | None, Position | None]


class Finder:
    """For one guilty step and one launch."""

    def __init__(self, executor: Executor, steps: tuple[Step, Step], launch: int, rule: Rule) -> None:
        self._executor, self._steps, self._launch, self._rule = executor, steps, launch, rule
        self._followers = [_follower(executor, step, launch) for step in steps]
        self._spans = [EVERYWHERE] * len(steps)
        self._is_translated = steps[0].language != steps[1].language

    def of_fault(self, fault: Fault) -> Divergence | None:
        position = self._followers[1].failing(fault) if fault.kind in ("undefined", "race", "assertion") else None
        return position and _with_fault(self._divergence("fault", (None, position), (None, None), lambda _: {}), fault)

    def of_results(self, differences: Sequence[Difference], *, is_executed: bool) -> Divergence | None:
        """Unless it `is_executed`, the guilty step has only its results to show."""
        if not is_executed:
            del self._followers[1:]
        runs = self._written(differences[0])
        if self._is_translated and any(differences[0].name not in run.journal.cells for run in runs[1:]):
            del self._followers[1:], runs[1:]
        if found := writes.earliest(list(self._candidates(runs, differences))):
            return self._of_write(found, runs)
        returned = [each for each in differences if self._executor.is_returned(each.name) and each.is_elementwise]
        positions = [run.journal.position for run in runs]
        ops = [follower.op_at(each) for follower, each in zip(self._followers, positions, strict=True)]
        if not returned or not all(op and op.form.role & Role.RETURN for op in ops):
            return None
        name, index = returned[0].name, returned[0].index
        values = returned[0].expected[index], returned[0].actual[index]
        found = self._divergence("return", (positions[0], [*positions, None][1]), values, lambda _: {})
        found.element = name + subscript(index) if found.kind == "return" else ""
        return found

    def _written(self, first: Difference) -> list[Followed]:
        """If there are too many writes, those to the first wrong result, or to its first wrong element, have to do."""
        runs = [follower.run(span=EVERYWHERE) for follower in self._followers]
        for element in (None, int(np.argmax(first.mask))):
            if any(run.journal.lost_writes for run in runs) and all(first.name in run.journal.cells for run in runs):
                self._spans = [span_of(run.journal.cells[first.name], element) for run in runs]
                runs = [follower.run(span=span) for follower, span in zip(self._followers, self._spans, strict=False)]
        if any(run.journal.lost_writes or run.outcome is None or run.outcome.fault for run in runs):
            raise CannotRun("it writes too much")
        return runs

    def _candidates(self, runs: list[Followed], differences: Sequence[Difference]) -> Iterator[Candidate]:
        results = [run.outcome.values for run in runs if run.outcome]
        wrong, inputs = {each.name: each for each in differences}, self._executor.inputs(self._launch)
        for name in {name: None for values in results for name in values}:
            if not isinstance(name, Printed) and any(name not in run.journal.cells for run in runs):
                continue
            finals = [values.get(name, np.zeros(0)) for values in results]
            sides = [
                writes.writes_to(run.journal, follower.outline.ops, name, final)
                for run, follower, final in zip(runs, self._followers, finals, strict=True)
            ]
            if len(sides) == 1:
                if name in wrong and wrong[name].is_elementwise:
                    yield from writes.last_of_the_wrong(
                        name, sides[0], wrong[name].mask, (finals[0], wrong[name].actual)
                    )
            elif (
                mask := self._wrong_elements(wrong.get(name), finals, is_printed=isinstance(name, Printed))
            ) is not None:
                comparison = WriteComparison(name, (sides[0], sides[1]), mask, self._rule)
                yield from comparison.pairs() if not isinstance(name, Printed) else ()
                yield from comparison.histories(inputs.get(name), (finals[0], finals[1]))
        if len(runs) == 2:
            lines = [follower.outline.ops for follower in self._followers]
            yield from writes.to_any_object([run.journal for run in runs], lines, self._rule)

    def _wrong_elements(self, wrong: Difference | None, finals: list[NDArray[Any]], *, is_printed: bool) -> Mask | None:
        before, after = finals
        if before.shape == after.shape:
            return wrong.mask if wrong and wrong.mask.shape == before.shape else np.zeros(before.shape, np.bool_)
        if not is_printed:
            return None
        mask, shared = np.ones(max(before.size, after.size), np.bool_), min(before.size, after.size)
        mask[:shared] = self._rule.mask(before[:shared], after[:shared])
        return mask

    def _of_write(self, found: Candidate, runs: list[Followed]) -> Divergence:
        def halting(side: int) -> dict[str, Any]:
            return {"span": self._spans[side], "last_write": found.numbers[side]}

        first, second = (
            None if number is None else self._followers[side].halted_at(**halting(side)).position
            for side, number in enumerate(found.numbers)
        )
        if isinstance(found.name, Printed):
            values = [chr(each) if each is not None and found.name == "printed text" else each for each in found.values]
            return self._divergence("print", (first, second), (values[0], values[1]), halting)
        divergence = self._divergence("store", (first, second), found.values, halting)
        if found.name:
            shape = runs[0].journal.cells[found.name].addresses.shape
            divergence.element = found.name + subscript(tuple(map(int, np.unravel_index(found.element, shape))))
        return divergence

    def _divergence(
        self,
        kind: Literal["store", "return", "print", "fault"],
        positions: Positions,
        values: tuple[Any, Any],
        halting: Callable[[int], dict[str, Any]],
    ) -> Divergence:
        """`halting` gives the settings under which a side's run ends at its position."""
        divergence = Divergence(kind, self._steps[1].number, self._launch, self._parting(positions, values))
        stops = self._focus(divergence.effect, positions)
        if self._is_translated:
            return divergence
        with contextlib.suppress(CannotRun):
            if positions[0] and positions[1]:
                stops = [self._all_the_way(side, each, halting(side)) for side, each in enumerate(positions) if each]
            if len(stops) == 2:
                self._walk_back(divergence, stops, positions)
        return divergence

    def _walk_back(self, divergence: Divergence, stops: list[_Stop], positions: Positions) -> None:
        """Find the cause. An earlier store may turn up on the way, to memory that is no result."""
        trails = [stop.trail for stop in stops]
        walk = Walk(trails[0], trails[1], self._rule)
        ops = [stop.follower.op_at(each) for stop, each in zip(stops, positions, strict=True)]
        start = self._start(walk, trails, ops)
        if (pair := start and walk.cause(start)) is None or (values := walk.first_unlike(pair)) is None:
            return

        def places_of(executions: Sequence[Execution | None]) -> Positions:
            first, second = (each and stop.position_of(each) for stop, each in zip(stops, executions, strict=True))
            return first, second

        if divergence.kind != "fault" and (earlier := self._earlier_store(walk, trails, pair)):
            positions = places_of(earlier[0])
            divergence.kind, divergence.element, divergence.effect = "store", "", self._parting(positions, earlier[1])
            self._focus(divergence.effect, positions)
            if not all(positions):
                return
        if any(each.op.id not in divergence.effect.ops for each in pair):
            places = places_of(pair)
            divergence.cause = self._parting(places, values)
            self._show_cause(divergence, positions, places)

    def _earlier_store(
        self, walk: Walk, trails: list[Trail], cause: Pair
    ) -> tuple[Sequence[Execution | None], tuple[Any, Any]] | None:
        """And its values. In Quadrants, all memory but variables is a result."""
        if self._steps[0].language == "quadrants":
            return None
        for pair in reversed(walk.passed):
            if pair[0].op.form.role == Role.WRITES and (values := walk.first_unlike(pair)):
                return pair, values
        if cause[0].op.form.role != Role.READS or not cause[0].op.form.memory:
            return None
        writers = [trail.writer(each) for trail, each in zip(trails, cause, strict=True)]
        known = [each.op.id in trail.outline.by_id for each in filter(None, writers) for trail in trails]
        values = walk.first_unlike(cause)
        return (writers, values) if values and sorted(known) == [False, True] else None

    def _parting(self, positions: Positions, values: tuple[Any, Any]) -> Parting:
        ops = [self._followers[side].op_at(each) if each else None for side, each in enumerate(positions)]
        position = positions[0] or positions[1]
        if position is None or not any(ops):
            raise CannotRun("it happens outside the step")
        where = next((op.where for op in ops if op and op.where), None)
        identities = [op.id if op else None for op in ops]
        return Parting(_iteration(position), where, (identities[0], identities[1]), _text(values[0]), _text(values[1]))

    def _focus(self, parting: Parting, positions: Positions, also: Positions = (None, None)) -> list[_Stop]:
        """Give it its snapshots. A side with no position of its own goes to the other's turns."""
        focus = [
            own and focused_on(own) | (focused_on(more) if more else {})
            for own, more in zip(positions, also, strict=True)
        ]
        taken: dict[int, tuple[Snapshot, _Stop]] = {}
        for side in sorted(range(len(self._followers)), key=lambda side: focus[side] is None):
            follower, choices = self._followers[side], focus[side]
            with contextlib.suppress(CannotRun):
                if choices is None and not taken:
                    break
                if choices is None:
                    choices = follower.choices_for(taken[1 - side][0].turns, [self._steps[1 - side]])
                snapshot, journal = follower.snapshot(choices)
                taken[side] = snapshot, _Stop(follower, {"choices": choices}, journal)
        parting.snapshots = [_kept(taken[side][0]) for side in sorted(taken)]
        return [taken[side][1] for side in sorted(taken)]

    def _all_the_way(self, side: int, position: Position, halting: dict[str, Any]) -> _Stop:
        """Log every turn up to there, but only of that thread."""
        follower, own = self._followers[side], focused_on(position)
        scopes = follower.outline.scopes
        choices = {scope: Choice(Choose.EVERY) for scope in range(len(scopes))}
        for visit in position.visits:
            if scopes[visit.scope].shape == Shape.THREADS and visit.indices:
                choices[visit.scope] = own[visit.scope]
        settings: dict[str, Any] = {**halting, "choices": choices}
        return _Stop(follower, settings, follower.run(**settings).journal)

    @staticmethod
    def _start(walk: Walk, trails: list[Trail], ops: list[Op | None]) -> Pair | None:
        """Where the operation runs on one side only, it is the branch that kept it from the other."""
        known = next(filter(None, ops))
        both = [op or trail.outline.by_id.get(known.id) for op, trail in zip(ops, trails, strict=True)]
        old, new = (op and trail.latest(op, len(trail.log)) for op, trail in zip(both, trails, strict=True))
        if old and new:
            return old, new
        if not (both[0] and both[1]):
            return None
        return walk.steering((old.event.at if old else len(trails[0].log), new.event.at if new else len(trails[1].log)))

    def _show_cause(self, divergence: Divergence, positions: Positions, places: Positions) -> None:
        """In the effect's snapshots, if its turns leave room for those of the cause."""
        assert divergence.cause
        pairs = [
            (focused_on(own), focused_on(more)) for own, more in zip(positions, places, strict=True) if own and more
        ]
        if any(own.get(scope, choice) != choice for own, more in pairs for scope, choice in more.items()):
            self._focus(divergence.cause, places)
        elif any(more.keys() - own.keys() for own, more in pairs):
            self._focus(divergence.effect, positions, places)
