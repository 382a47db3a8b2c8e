"""Follow one step through one launch: what its lines held, where it stopped, and what it wrote.

Each question is answered by running again, with a journal. Runs are repeatable, so a write or an entry that one run
has found can be halted at in the next.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from qdlab.errors import CannotRun
from qdlab.execute.protocol import Executor, Fault, Outcome
from qdlab.ir.model import Op
from qdlab.run import values
from qdlab.run.cpu.builder import bytes_of
from qdlab.run.cpu.journal import layout
from qdlab.run.cpu.journal.layout import Choose, Entry, Shape, Write
from qdlab.run.cpu.journal.log import Event, Log, Value
from qdlab.run.cpu.journal.request import EVERYWHERE, Cells, Choice, Halted, Journal, Position, Tally
from qdlab.run.cpu.variation import Variation
from qdlab.trace import Array, Held, Snapshot, Step, Turn

Choices = Mapping[int, Choice]
"""By scope."""
BY_INDICES: Final = -1
"""As the number of a turn to choose: it is the one with these indices."""
_CUT_SHORT: Final = "The run was cut short, so loops may have more turns, and later lines may yet run."


class Followed(NamedTuple):
    journal: Journal
    outcome: Outcome | None
    """None if the run was halted."""


def focused_on(position: Position) -> dict[int, Choice]:
    return {visit.scope: Choice(Choose.BY_SERIAL, visit.serial) for visit in position.visits}


def span_of(cells: Cells, element: int | None = None) -> range:
    addresses = cells.addresses.ravel() if element is None else cells.addresses.ravel()[element : element + 1]
    return range(int(addresses.min()), int(addresses.max()) + size_of(cells))


def size_of(cells: Cells) -> int:
    return bytes_of(cells.kind) if cells.kind else 1


class StepFollower:
    def __init__(self, executor: Executor, step: Step, launch: int, patience: int) -> None:
        """`patience` is how many lines a run may execute."""
        self.step: Final = step
        self.launch: Final = launch
        self.outline: Final = executor.outline(step, launch)
        self._executor, self._patience = executor, patience

    def run(self, *, watches_races: bool = False, **settings: Any) -> Followed:
        """The settings are a `Journal`'s. Raises CannotRun."""
        outline = self.outline
        journal = Journal(outline.scopes, outline.marks, outline.digits, patience=self._patience, **settings)
        outcome = None
        with contextlib.suppress(Halted):
            variation = Variation(journal=journal, watches_races=watches_races)
            outcome = self._executor.run(self.step, self.launch, variation)
        if not journal.is_kept:
            raise CannotRun("qdlab does not record the values of such a step")
        return Followed(journal, outcome)

    def op_at(self, position: Position | None) -> Op | None:
        return self.outline.ops.get(position.line) if position else None

    # Places

    def halted_at(self, **settings: Any) -> Journal:
        journal = self.run(**settings).journal
        if not journal.has_arrived:
            raise CannotRun("its run cannot be repeated")
        return journal

    def failing(self, fault: Fault) -> Position | None:
        """Where a run meets the fault. An undefined value counts from when it is made."""
        lines = [self.outline.line_of[op] for op in fault.ops if op in self.outline.line_of]
        if not lines:
            return None
        is_race = fault.kind == "race"
        journal, outcome = self.run(watches_races=is_race)
        if outcome and not outcome.fault and is_race:  # a read that races stops no run by itself
            journal, outcome = self.run(watches_races=True, stops_at_race=True)
        if outcome and not outcome.fault and not is_race:
            journal = self.halted_at(suspect=lines[0])
        elif outcome is None or outcome.fault is None:
            return None
        return journal.position if journal.position and journal.position.line in lines else None

    def last_write(self, name: str, index: tuple[int, ...]) -> Position | None:
        """Of one element of a result. Raises IndexError."""
        span = EVERYWHERE
        journal, outcome = self.run(span=span)
        if outcome is None or outcome.fault:
            raise CannotRun("its run does not end")
        if (cells := journal.cells.get(name)) is None:
            if name in outcome.values and self._executor.is_returned(name):
                return journal.position
            raise CannotRun(f"the stores to `{name}` are not followed")
        shape = cells.addresses.shape
        if len(index) != len(shape) or not all(0 <= at < size for at, size in zip(index, shape, strict=True)):
            raise IndexError(index)
        element = span_of(cells, int(np.ravel_multi_index(index, shape)) if index else 0)

        def touching(journal: Journal) -> list[int]:
            starts = journal.writes[:, Write.ADDRESS]
            touches = (starts < element.stop) & (starts + journal.writes[:, Write.SIZE] > element.start)
            return (np.flatnonzero(touches)[-1:] + journal.lost_writes).tolist()

        if not touching(journal) and journal.lost_writes:
            journal = self.run(span=(span := element)).journal
        given = self._executor.inputs(self.launch).get(name)
        final, lasts = outcome.values[name][index], touching(journal)
        known = given[index] if given is not None and given.shape == shape else final
        for _, address, size, bits, *_ in (journal.writes[last - journal.lost_writes].tolist() for last in lasts):
            is_whole = cells.kind and address <= element.start and element.stop <= address + size
            word = np.array(bits >> 8 * (element.start - address) if is_whole else 0, np.int64).view(np.uint64)
            known = values.decode(word, cells.kind, final.dtype) if is_whole else final
        if known.tobytes() != final.tobytes():
            raise CannotRun(f"what wrote `{name}` last is not followed")
        return next((self.halted_at(span=span, last_write=last).position for last in lasts), None)

    # Turns

    def _kind(self, scope: int, tallies: Sequence[Tally]) -> Turn | None:
        """A turn of that scope with no number yet, or None if it is not worth showing."""
        shape, tally, owner = self.outline.scopes[scope].shape, tallies[scope], self.outline.owners[scope]
        if shape == Shape.THREADS:
            return Turn(owner, "thread", 0) if tally.axes else None
        if shape == Shape.LOOP or tally.axes:
            return Turn(owner, "loop", 0)
        if tally.count_ <= 1 or shape == Shape.CHUNKS:
            return None
        return Turn(owner, "launch" if shape == Shape.CALLS and self._is_launched(scope, tallies) else "call", 0)

    @staticmethod
    def _is_launched(scope: int, tallies: Sequence[Tally]) -> bool:
        return bool(tallies[scope + 1].axes)

    def turns(self, journal: Journal, ran: set[int]) -> dict[int, Turn]:
        """By scope. `ran` are the lines that did."""
        found: dict[int, Turn] = {}
        for scope, tally in enumerate(journal.tallies):
            is_reached = tally.count_ or self.outline.line_of.get(self.outline.owners[scope]) in ran
            if scope == 0 or not is_reached or (blank := self._kind(scope, journal.tallies)) is None:
                continue
            number, indices = tally.count_, tuple[int, ...]()
            if tally.taken:
                number, indices = tally.taken.number, tally.taken.indices
            elif (choice := journal.choices.get(scope)) and choice.by == Choose.BY_NUMBER:
                number = choice.number
            found[scope] = Turn(blank.loop, blank.kind, number, indices, tally.count_)
        return found

    def turns_to(self, position: Position) -> list[Turn]:
        """Those that lead there, the outermost first."""
        turns = self.turns(self.run(choices=focused_on(position)).journal, set())
        return [turns[visit.scope] for visit in position.visits if visit.scope in turns]

    def choices_for(self, turns: Sequence[Turn], others: Sequence[Step] = ()) -> dict[int, Choice]:
        """A turn of a loop that only one of the `others` has goes to the loop from the same source line."""
        outline, found = self.outline, dict[int, Choice]()
        for turn in turns:
            shapes = {"loop": (Shape.LOOP, Shape.REGION), "thread": (Shape.THREADS,), "launch": (Shape.CALLS,)}
            wanted = shapes.get(turn.kind, (Shape.CALLS, Shape.REGION))
            alike = [scope for scope, each in enumerate(outline.scopes) if scope and each.shape in wanted]
            choice = Choice(Choose.BY_NUMBER, turn.number)
            if turn.number == BY_INDICES:
                choice = Choice(Choose.BY_INDICES, layout.folded(turn.indices))
            if own := [scope for scope in alike if outline.owners[scope] == turn.loop]:
                found[own[0]] = choice
            elif len(kin := self._kin(turn, alike, others)) == 1:
                found.setdefault(kin[0], choice)
        return found

    def _kin(self, turn: Turn, scopes: list[int], others: Sequence[Step]) -> list[int]:
        outline = self.outline
        if turn.loop < 0:
            return []
        where = next((op.where for step in others for op in step.ops if op.id == turn.loop), None)
        owners = {scope: outline.by_id.get(outline.owners[scope]) for scope in scopes}
        return [scope for scope, op in owners.items() if where and op and op.where == where]

    # Values

    def snapshot(self, choices: Choices, path: Sequence[int] = ()) -> tuple[Snapshot, Journal]:
        journal, outcome = self.run(choices=choices, path=path)
        if journal.lost_entries:
            raise CannotRun(f"its lines hold more than {layout.MOST_ENTRIES:,} numbers there")
        events = Log(journal.entries).lasts()
        ran = {event.line for event in events}
        fault = _CUT_SHORT if outcome is None else ""
        if outcome and outcome.fault:
            fault = f"The run stops early: it {outcome.fault.message}."
        snapshot = Snapshot(
            self.step.number,
            self.launch,
            turns=list(self.turns(journal, ran).values()),
            held=[held for event in events for held in self._held(event)],
            idle=tuple(op.id for op in self.outline.code() if self.outline.line_of[op.id] not in ran),
            fault=fault,
        )
        return snapshot, journal

    def everything(self) -> dict[int, list[list[Value]]]:
        """By identity, what each line gives and what it takes, with a first axis for each time that it ran."""
        choices = dict.fromkeys(range(len(self.outline.scopes)), Choice(Choose.EVERY))
        journal, outcome = self.run(choices=choices, last_entry=layout.MOST_ENTRIES - 1)
        if outcome is None:
            raise CannotRun(f"its lines hold more than {layout.MOST_ENTRIES:,} numbers in all; choose an iteration")
        log, found = Log(journal.entries), dict[int, list[list[Value]]]()
        for line in self.outline.ops.keys() & log.lines():
            own = log.every(line)
            found[self.outline.ops[line].id] = [own[Entry.GIVES] + own[Entry.CARRIES], own[Entry.TAKES]]
        return found

    def _held(self, event: Event) -> list[Held]:
        if (op := self.outline.ops.get(event.line)) is None:
            return []
        gives, takes = tuple(map(Array.of, (*event.gives, *event.carries))), tuple(map(Array.of, event.takes))
        return [Held(op.id, gives, takes)]
