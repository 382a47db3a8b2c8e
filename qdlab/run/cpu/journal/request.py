"""Our side of a journal: say what a run is to record and where it is to halt, and read that back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import CannotRun
from qdlab.run.cpu import output
from qdlab.run.cpu.journal import layout
from qdlab.run.cpu.journal.layout import ROW, Choose, Halt, Head, Scope, Shape, State, Walker, Write
from qdlab.run.cpu.layout import OFFSET_BITS, TAG, Stop, Word
from qdlab.run.cpu.machine import Machine

Words = NDArray[np.int64]
EVERYWHERE: Final = range((1 << 63) - 1)
_ROW_WORDS: Final = ROW // 8


class Halted(Exception):
    """The run has come to where its journal was to end. It has no results."""


class Nesting(NamedTuple):
    parent: int
    shape: Shape


class Digit(NamedTuple):
    """One of the indices that a flat one stands for: `flat // unit % extent + first`."""

    unit: int
    extent: int
    """0 for no limit."""
    first: int


class Choice(NamedTuple):
    by: Choose
    number: int = 0


class Visit(NamedTuple):
    """One turn of a scope."""

    scope: int
    number: int
    serial: int
    """Among all the scope's turns in the run."""
    indices: tuple[int, ...]


class Position(NamedTuple):
    line: int
    visits: list[Visit]
    """The outermost first."""


class Tally(NamedTuple):
    """Of a scope's turns inside the focus."""

    count_: int
    axes: int
    taken: Visit | None


class Cells(NamedTuple):
    """Where a result lies."""

    addresses: NDArray[Any]
    """One for each element."""
    kind: str
    """Of its scalars, as in `builder`. Empty for what was printed."""


@dataclass(eq=False)
class Journal:
    """For one run. A program that launches kernels may take several of one machine, and the journal goes on."""

    scopes: Sequence[Nesting]
    """The first is the root."""
    lines: Mapping[int, int]
    """The word of each line, as `layout.Mark` says."""
    digits: Mapping[int, Sequence[Digit]] = field(default_factory=dict[int, Sequence[Digit]])
    choices: Mapping[int, Choice] = field(default_factory=dict[int, Choice])
    path: Sequence[int] = ()
    """The indices that the other scopes are to have, the outermost first."""
    span: range = range(0)
    """The addresses at which writes are noted."""
    last_entry: int = -1
    last_write: int = -1
    suspect: int = -1
    stops_at_race: bool = False
    patience: int = 1 << 62

    is_kept: bool = field(default=False, init=False)
    """Whether the run was of code that keeps a journal."""
    has_arrived: bool = field(default=False, init=False)
    """Whether it halted where it was to, and not for lack of patience."""
    entries: Words = field(default_factory=lambda: np.zeros((0, 2), np.int64), init=False)
    writes: Words = field(default_factory=lambda: np.zeros((0, len(Write)), np.int64), init=False)
    lost_entries: int = field(default=0, init=False)
    lost_writes: int = field(default=0, init=False)
    """How many came before those that are kept."""
    tallies: list[Tally] = field(default_factory=list[Tally], init=False)
    position: Position | None = field(default=None, init=False)
    """Of the last line that ran."""
    cells: dict[str, Cells] = field(default_factory=dict[str, Cells], init=False)
    """By the names of the results. The language fills it in, if there is a `span`."""

    def arm(self, machine: Machine) -> None:
        """After the machine's `reset`."""
        head, base = machine.words(layout.HEAD, len(Head)), machine[Word.BASE]
        machine.words(layout.LINES, max(self.lines, default=0) + 1)[list(self.lines)] = list(self.lines.values())
        if not self.tallies:
            self._start(machine, head)
        host = machine.words(layout.WALKERS, len(Walker))
        host[:] = 0
        host[[Walker.CURRENT, Walker.PLACE, Walker.LINE]] = base + layout.STATES, base + layout.STATES, -2
        head[Head.CLOCK] += 1
        head[[Head.STARTED, Head.LATEST]] = head[Head.CLOCK], base + layout.WALKERS
        head[[Head.UNDEFINED_SEEN, Head.PENDING_AXES]] = 0
        machine[Word.STOPS_AT_RACE] = self.stops_at_race

    def _start(self, machine: Machine, head: Words) -> None:
        head[Head.CLOCK] += 1
        head[[Head.PATIENCE, Head.LOGGED, Head.WRITTEN]] = self.patience, 0, 0
        head[[Head.LOW, Head.HIGH]] = (self.span.start, self.span.stop) if self.span else (0, -1 << 63)
        head[[Head.LAST_ENTRY, Head.LAST_WRITE, Head.SUSPECT]] = self.last_entry, self.last_write, self.suspect
        head[Head.PATH_LENGTH] = len(self.path)
        machine.words(layout.PATH, len(self.path))[:] = self.path
        rows = self._rows(machine)
        rows[:] = 0
        rows[:, [Scope.PARENT, Scope.SHAPE]] = self.scopes
        for scope, choice in self.choices.items():
            rows[scope, [Scope.CHOOSE, Scope.WANTED]] = choice
        for scope, digits in self.digits.items():
            if len(digits) <= layout.MOST_DIGITS:
                rows[scope, Scope.DIGITS :][: 1 + 3 * len(digits)] = len(digits), *chain.from_iterable(digits)
        root = machine.words(layout.STATES, _ROW_WORDS)
        root[:] = 0
        root[[State.STAMP, State.IN_FOCUS]] = head[Head.CLOCK], 1

    def _rows(self, machine: Machine) -> Words:
        return machine.words(layout.SCOPES, 2 * _ROW_WORDS * len(self.scopes)).reshape(len(self.scopes), -1)

    def read(self, machine: Machine) -> None:
        """After the run. Raises Halted or CannotRun."""
        head = machine.words(layout.HEAD, len(Head)).tolist()
        machine.words(layout.LINES, max(self.lines, default=0) + 1)[list(self.lines)] = 0
        self.is_kept = head[Head.PATIENCE] < self.patience
        self.entries, self.lost_entries = _ring(machine, layout.LOG, layout.MOST_ENTRIES, 2, head[Head.LOGGED])
        self.writes, self.lost_writes = _ring(
            machine, layout.WRITES, layout.MOST_WRITES, len(Write), head[Head.WRITTEN]
        )
        self.tallies = [
            Tally(row[Scope.COUNT], row[Scope.AXES], _visit(row[_ROW_WORDS:]) if row[Scope.IS_TAKEN] else None)
            for row in self._rows(machine).tolist()
        ]
        halt = Halt(machine[Word.FIRST_DETAIL]) if machine[Word.STOP] == Stop.BREAKPOINT else None
        if halt == Halt.RECURSION:
            raise CannotRun("the values of a recursive function are not recorded")
        self.has_arrived = halt == Halt.ARRIVED
        walker = head[Head.LATEST] - machine[Word.BASE]
        if machine[Word.THREAD] >= 0 and not halt:  # it may have waited since its last event
            walker = layout.WALKERS + ROW * (machine[Word.THREAD] + 1)
        self.position = _position(machine, walker)
        if halt:
            raise Halted
        if self.span:
            self.cells |= _printed(machine.printed())

    def renumber(self, machine: Machine, first: int, objects: Mapping[int, int]) -> None:
        """Make the writes from the `first` on ones to these other objects. Those to any else are to none."""
        rows = np.arange(max(first, self.lost_writes), self.lost_writes + len(self.writes))
        addresses = self.writes[rows - self.lost_writes, Write.ADDRESS]
        numbers = (addresses - TAG) >> OFFSET_BITS
        moved = np.where(addresses < TAG, addresses, 0)
        for old, new in objects.items():
            moved[numbers == old] = addresses[numbers == old] + ((new - old) << OFFSET_BITS)
        ring = machine.words(layout.WRITES, len(Write) * layout.MOST_WRITES).reshape(-1, len(Write))
        ring[rows % layout.MOST_WRITES, Write.ADDRESS] = self.writes[rows - self.lost_writes, Write.ADDRESS] = moved


def _ring(machine: Machine, place: int, size: int, width: int, count: int) -> tuple[Words, int]:
    """Its rows in order, and how many were overwritten."""
    rows = machine.words(place, width * min(count, size)).reshape(-1, width)
    return (np.roll(rows, -count % size, axis=0), count - size) if count > size else (rows.copy(), 0)


def _visit(state: Sequence[int]) -> Visit:
    indices = tuple(state[State.INDICES : State.INDICES + state[State.AXES]])
    return Visit(state[State.SCOPE], state[State.NUMBER], state[State.SERIAL], indices)


def _position(machine: Machine, place: int) -> Position:
    walker, visits = machine.words(place, len(Walker)).tolist(), list[Visit]()
    address = walker[Walker.PLACE]
    while address and len(visits) <= layout.MOST_SCOPES:
        state = machine.words(address - machine[Word.BASE], _ROW_WORDS).tolist()
        visits.append(_visit(state))
        address = state[State.PARENT]
    return Position(walker[Walker.LINE], visits[-2::-1])


def _printed(records: output.Records) -> dict[str, Cells]:
    """`output.compared` gives each kind of record to one name."""
    places: dict[str, NDArray[np.bool_]] = {}
    for kind, first in zip(*np.unique(records[:, 0], return_index=True), strict=True):
        for name in output.compared(records[first : first + 1]):
            places[name] = places.get(name, False) | (records[:, 0] == kind)
    return {name: Cells(np.flatnonzero(mask) + layout.PRINTS, "") for name, mask in places.items()}


def cells_from(pointer: int, view: NDArray[Any], *, is_bf16: bool = False) -> Cells:
    """For a result that lies from a pointer on as this array does in its own memory. A bf16 is half as wide there."""
    is_bf16 = is_bf16 and view.dtype == np.float32
    grids = np.indices(view.shape, np.int64, sparse=True)
    offsets = sum(grid * (stride >> is_bf16) for grid, stride in zip(grids, view.strides, strict=True))
    return Cells(np.asarray(pointer + offsets, np.int64), "bf16" if is_bf16 else kind_of(view.dtype))


def kind_of(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "f":
        return {2: "f16", 4: "float", 8: "double"}[dtype.itemsize]
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
