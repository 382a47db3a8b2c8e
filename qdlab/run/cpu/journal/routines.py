"""What code calls that keeps a journal. A line is named by its row, or by whatever else its language has for a site.

Each line lies in a scope: a loop's body, a function, or the root. Each thread has a state for each scope, which
describes its latest turn there. A turn is in focus if the turn around it is, and it is the one that was chosen.
Values are logged only in focus, so the log is as long as the text and not as long as the run.
"""

import re
from collections.abc import Callable
from enum import IntEnum
from typing import Final

from qdlab.run.cpu import control, fast_paths, numbers, objects, printing, shadows, strings
from qdlab.run.cpu import layout as machine
from qdlab.run.cpu.builder import Int, Lane
from qdlab.run.cpu.journal import layout
from qdlab.run.cpu.journal.layout import ROW, Choose, Entry, Halt, Head, Mark, Scope, Shape, State, Walker, Write
from qdlab.run.cpu.layout import Field, Kind, Manner, Stop, Word
from qdlab.run.cpu.routine import Body, Routine, has, routine

COUNTED: Final = -1
"""For `turn`: its number is one more than the last one's."""


class _Words:
    def __init__(self, c: Body, address: Lane) -> None:
        self._c, self.address = c, address

    def __getitem__(self, word: IntEnum) -> Lane:
        return self._c.get(self.address + 8 * word)

    def __setitem__(self, word: IntEnum, value: Int) -> None:
        self._c.put(self.address + 8 * word, value)


def _head(c: Body) -> _Words:
    return _Words(c, c.at(layout.HEAD))


def _walker(c: Body, thread: Int) -> _Words:
    return _Words(c, c.at(layout.WALKERS + ROW) + c.constant(ROW) * thread)


def _scope(c: Body, scope: Lane) -> _Words:
    return _Words(c, c.at(layout.SCOPES) + scope * (2 * ROW))


def _state(c: Body, scope: Int, thread: Int) -> _Words:
    first = c.at(layout.STATES + ROW * layout.MOST_SCOPES) + c.constant(ROW * layout.MOST_SCOPES) * thread
    return _Words(c, first + c.constant(ROW) * scope)


def _marks(c: Body, line: Lane) -> Lane:
    return c.get(c.at(layout.LINES) + (line & (machine.MOST_SITES - 1)) * 8)


def _home(marks: Lane) -> Lane:
    return marks >> layout.SCOPE_SHIFT & (layout.MOST_SCOPES - 1)


def _halt_if(c: Body, condition: Lane, reason: Halt) -> None:
    control.stop_if(c, condition, Stop.BREAKPOINT, 0, reason)


def _stamp(c: Body) -> Lane:
    head = _head(c)
    head[Head.CLOCK] += 1
    return head[Head.CLOCK]


def _latest_turn(c: Body, scope: Lane) -> _Words:
    """A thread that has had no turn of a scope is inside the host's."""
    own = _state(c, scope, c[Word.THREAD])
    is_own = own[State.STAMP] > _walker(c, c[Word.THREAD])[Walker.BORN]
    return _Words(c, is_own.select(own.address, _state(c, scope, -1).address))


def _is_logged(c: Body, state: _Words) -> Lane:
    """Of the threads that share a turn of the host's, only the first speaks."""
    is_hosts = state.address < _state(c, 0, 0).address
    is_first = (c[Word.THREAD] < 0) | (c[Word.THREAD] | c[Word.BLOCK]).equals(0)
    return has(state[State.IN_FOCUS], 1) & (~is_hosts | is_first)


@routine("i1")
def undefined_if(c: Body, is_undefined: Lane) -> None:
    """For a language with undefined values of its own, while the line that makes one is the latest."""
    head = _head(c)
    is_suspect = _Words(c, head[Head.LATEST])[Walker.LINE].equals(head[Head.SUSPECT])
    _halt_if(c, is_undefined & is_suspect, Halt.ARRIVED)


@routine("-> i64")
def _event(c: Body) -> Lane:
    """Gives the running thread's walker."""
    head, walker = _head(c), _walker(c, c[Word.THREAD])
    head[Head.PATIENCE] -= 1
    _halt_if(c, head[Head.PATIENCE] < 0, Halt.IMPATIENT)
    with c.when(c[Word.THREAD] >= 0):
        key = c[Word.LAUNCHES] << 40 | c[Word.BLOCK]
        is_new = (walker[Walker.BORN] < head[Head.STARTED]) | ~walker[Walker.KEY].equals(key)
        walker[Walker.IS_NEW] = is_new.word()
        with c.when(is_new):
            walker[Walker.BORN], walker[Walker.KEY] = _stamp(c), key
    with c.when(walker[Walker.IS_NEW].equals(0)):  # it has run since the last event, whoever had that
        head[Head.LATEST] = walker.address
    undefined_if(c, c[Word.UNDEFINED_COUNT] > head[Head.UNDEFINED_SEEN])
    head[Head.UNDEFINED_SEEN], head[Head.LATEST] = c[Word.UNDEFINED_COUNT], walker.address
    return walker.address


@routine("i64 i64")
def _log(c: Body, key: Lane, bits: Lane) -> None:
    head = _head(c)
    number = head[Head.LOGGED]
    entry = c.at(layout.LOG) + (number & (layout.MOST_ENTRIES - 1)) * 16
    c.put(entry, key)
    c.put(entry + 8, bits)
    head[Head.LOGGED] = number + 1
    _halt_if(c, number.equals(head[Head.LAST_ENTRY]), Halt.ARRIVED)


@routine("i64")
def index(c: Body, value: Lane) -> None:
    """One of the indices of the turn that the next event begins."""
    head = _head(c)
    with c.when(head[Head.PENDING_AXES] < layout.MOST_AXES):
        c.put(c.at(layout.PENDING) + head[Head.PENDING_AXES] * 8, value)
        head[Head.PENDING_AXES] += 1


def _follows_path(c: Body, state: _Words, start: Lane) -> Lane:
    follows = c.variable(c.constant(1, "i1"))
    with c.repeat(state[State.AXES].smin(_head(c)[Head.PATH_LENGTH] - start)) as axis:
        own = c.get(state.address + (axis + State.INDICES) * 8)
        follows.set(follows.get() & own.equals(c.get(c.at(layout.PATH) + (start + axis) * 8)))
    return follows.get()


def _take_apart(c: Body, row: _Words, flat: Lane) -> None:
    _head(c)[Head.PENDING_AXES] = 0
    with c.repeat(row[Scope.DIGITS]) as digit:
        unit, extent, first = (c.get(row.address + (digit * 3 + Scope.DIGITS + word) * 8) for word in (1, 2, 3))
        quotient = flat.op("udiv", unit)
        index(c, (extent > 0).select(quotient.op("urem", extent.smax(1)), quotient) + first)


@routine("i64 i64 i64 i64", "noinline")
def _begin(c: Body, scope: Lane, place: Lane, around: Lane, given: Lane) -> None:
    """Make the state at `place` that of a new turn, inside the state `around`."""
    head, row, state, parent = _head(c), _scope(c, scope), _Words(c, place), _Words(c, around)
    is_loop, is_call = row[Scope.SHAPE].equals(Shape.LOOP), row[Scope.SHAPE].equals(Shape.CALLS)
    goes_on = state[State.PARENT_STAMP].equals(parent[State.STAMP])
    counted = is_call.select(row[Scope.COUNT], goes_on.select(state[State.NUMBER] + 1, 0))
    number = given.equals(COUNTED).select(counted, given)
    with c.when(is_loop & head[Head.PENDING_AXES].equals(0)):
        index(c, number)
    with c.when(row[Scope.DIGITS] > 0):
        _take_apart(c, row, head[Head.PENDING_AXES].equals(1).select(c.get(c.at(layout.PENDING)), number))
    is_chunk = row[Scope.SHAPE].equals(Shape.CHUNKS)
    axes, folded = is_chunk.select(0, head[Head.PENDING_AXES]), c.variable(0)
    with c.repeat(axes) as axis:
        pending = c.get(c.at(layout.PENDING) + axis * 8)
        c.put(place + (axis + State.INDICES) * 8, pending)
        folded.set(folded.get() * layout.FOLD + pending)
    head[Head.PENDING_AXES] = 0
    state[State.STAMP], state[State.PARENT], state[State.PARENT_STAMP] = _stamp(c), around, parent[State.STAMP]
    state[State.SCOPE], state[State.NUMBER], state[State.SERIAL] = scope, number, row[Scope.SERIAL]
    state[State.AXES], state[State.USED], state[State.IN_FOCUS] = axes, parent[State.USED] + axes, 0
    state[State.HASH] = axes.equals(0).select(parent[State.HASH], numbers.mix(c, parent[State.HASH] + number + 1))
    row[Scope.SERIAL] += 1
    with c.when(parent[State.IN_FOCUS].equals(0)):
        c.ret()
    row[Scope.COUNT], row[Scope.AXES] = row[Scope.COUNT].smax(number + 1), axes
    choose, wanted = row[Scope.CHOOSE], row[Scope.WANTED]
    is_chosen = choose.equals(Choose.BY_PATH) & _follows_path(c, state, parent[State.USED])
    is_chosen |= choose.equals(Choose.BY_NUMBER) & wanted.equals(number)
    is_chosen |= choose.equals(Choose.BY_SERIAL) & wanted.equals(state[State.SERIAL])
    is_chosen |= choose.equals(Choose.BY_INDICES) & wanted.equals(folded.get())
    is_chosen &= row[Scope.IS_TAKEN].equals(0)
    with c.when(is_chunk & choose.equals(Choose.BY_PATH)):
        state[State.IN_FOCUS] = _scope(c, scope + 1)[Scope.IS_TAKEN].equals(0).word()
        c.ret()
    with c.when(choose.equals(Choose.EVERY) | is_chosen):
        state[State.IN_FOCUS] = row[Scope.IS_TAKEN] = 1
        c.memmove(row.address + ROW, place, ROW)


def _begin_loop(c: Body, scope: Lane, number: Int) -> None:
    around = _latest_turn(c, _scope(c, scope)[Scope.PARENT])
    _begin(c, scope, _state(c, scope, c[Word.THREAD]).address, around.address, number)


def _begin_thread(c: Body, scope: Lane) -> None:
    launches, launch = _scope(c, scope - 1), _state(c, scope - 1, -1).address
    key = _head(c)[Head.STARTED] + c[Word.LAUNCHES]
    with c.when(~launches[Scope.LAUNCH].equals(key)):
        launches[Scope.LAUNCH] = key
        _begin(c, scope - 1, launch, _walker(c, -1)[Walker.CURRENT], COUNTED)
    number = c[Word.BLOCK] * c[Word.BLOCK_SIZE] + c[Word.THREAD]
    index(c, number)
    _begin(c, scope, _state(c, scope, c[Word.THREAD]).address, launch, number)


def _begin_call(c: Body, scope: Lane, caller: Lane) -> None:
    around = c.variable(caller)
    with c.forever() as done:
        c.jump_if(around.get().equals(0), done)
        _halt_if(c, _Words(c, around.get())[State.SCOPE].equals(scope), Halt.RECURSION)
        around.set(_Words(c, around.get())[State.PARENT])
    call = _state(c, scope - 1, c[Word.THREAD]).address
    _begin(c, scope - 1, call, caller, COUNTED)
    _begin(c, scope, _state(c, scope, c[Word.THREAD]).address, call, 0)


def _arrive(c: Body, walker: _Words, line: Lane, scope: Lane, entry: Entry) -> None:
    state = _latest_turn(c, scope)
    walker[Walker.CURRENT] = walker[Walker.PLACE] = state.address
    walker[Walker.LINE], walker[Walker.TAKEN], _head(c)[Head.PENDING_AXES] = line, 0, 0
    with c.when(_is_logged(c, state)):
        _log(c, line << layout.LINE_SHIFT | entry, 0)


@routine("i64 i64")
def turn(c: Body, line: Lane, number: Lane) -> None:
    """The body of the line's loop, region or function begins."""
    scope = _marks(c, line) >> layout.OPENS_SHIFT
    with c.when(scope.equals(0)):
        _head(c)[Head.PENDING_AXES] = 0
        c.ret()
    walker, is_function = _Words(c, _event(c)), _scope(c, scope)[Scope.SHAPE].equals(Shape.THREADS)
    with c.when(~is_function):
        _begin_loop(c, scope, number)
    with c.when(is_function & has(walker[Walker.IS_NEW], 1)):
        _begin_thread(c, scope)
    with c.when(is_function & ~has(walker[Walker.IS_NEW], 1)):
        _begin_call(c, scope, walker[Walker.CURRENT])
    _arrive(c, walker, line, scope, Entry.TURNED)


@routine("i64")
def reach(c: Body, line: Lane) -> None:
    """The line is about to run."""
    marks = _marks(c, line)
    with c.when(marks.equals(0)):
        c.ret()
    walker = _Words(c, _event(c))
    with c.when(has(marks, Mark.HEADS)):
        _begin_loop(c, _home(marks), COUNTED)
    _arrive(c, walker, line, _home(marks), Entry.REACHED)
    with c.when(has(marks, Mark.RETURNS)):  # what calls the next function may be no line
        walker[Walker.CURRENT] = _state(c, 0, -1).address


@routine("i64 -> i1")
def is_wanted(c: Body, key: Lane) -> Lane:
    marks = _marks(c, key >> layout.LINE_SHIFT)
    inner, is_carried = marks >> layout.OPENS_SHIFT, (key & 15).equals(Entry.CARRIES)
    scope = (is_carried & ~inner.equals(0)).select(inner, _home(marks))
    return ~marks.equals(0) & _is_logged(c, _latest_turn(c, scope))


@routine("i64")
def label(c: Body, line: Lane) -> None:
    """The line has values to note, and does not run."""
    with c.when(is_wanted(c, line << layout.LINE_SHIFT)):
        _log(c, line << layout.LINE_SHIFT | Entry.REACHED, 0)


@routine("i64 i64")
def note(c: Body, key: Lane, bits: Lane) -> None:
    """One scalar or one extent of a value, under a `layout.key`."""
    with c.when((key & (0xFFFF << layout.PLACE_SHIFT | 15)).equals(Entry.TAKES)):
        _walker(c, c[Word.THREAD])[Walker.TAKEN] = key
    with c.when(is_wanted(c, key)):
        _log(c, key, bits)


def _read(c: Body, address: Lane, size: Lane) -> Lane:
    return c.get(address) & c.constant(-1) >> (c.constant(64) - size * 8)


@routine("i64 i64 i64 i64")
def note_elements(c: Body, key: Lane, pointer: Lane, count: Lane, size: Lane) -> None:
    """The scalars of a value that lies in an object. It is no access of the program's."""
    row, offset = objects.Row(c, objects.number_of(c, pointer)), objects.offset_of(pointer)
    is_inside = (row[Field.KIND] > Kind.DEAD) & (offset >= 0) & (offset + count * size <= row[Field.SIZE])
    with c.when(is_inside & count.ult(layout.MOST_ELEMENTS + 1) & is_wanted(c, key)), c.repeat(count) as at:
        _log(c, key, _read(c, row[Field.DATA] + offset + at * size, size))


@routine("i64 i64 i64")
def wrote(c: Body, address: Lane, size: Lane, bits: Lane) -> None:
    """By the running thread's latest line."""
    head, walker = _head(c), _walker(c, c[Word.THREAD])
    with c.when((address + size <= head[Head.LOW]) | (address >= head[Head.HIGH])):
        c.ret()
    number = head[Head.WRITTEN]
    write = _Words(c, c.at(layout.WRITES) + (number & (layout.MOST_WRITES - 1)) * (8 * len(Write)))
    write[Write.LINE], write[Write.ADDRESS], write[Write.SIZE] = walker[Walker.LINE], address, size
    write[Write.BITS], write[Write.HASH] = bits, _Words(c, walker[Walker.PLACE])[State.HASH]
    write[Write.TAKEN] = walker[Walker.TAKEN]
    head[Head.WRITTEN], head[Head.LATEST] = number + 1, walker.address
    _halt_if(c, number.equals(head[Head.LAST_WRITE]), Halt.ARRIVED)


@routine("i64 i64", "noinline")
def _wrote_object(c: Body, pointer: Lane, size: Lane) -> None:
    with c.repeat((size + 7) >> 3) as word:
        start, width = pointer + word * 8, (size - word * 8).smin(8)
        wrote(c, start, width, _read(c, objects.real_address(c, start), width))


# The runtime's own stores pay nothing for the journal: code that keeps one calls a twin of each.

_TWINS: Final[dict[str, Routine]] = {}


def _twin(original: Routine, body: Callable[..., Lane | None]) -> None:
    body.__name__ = f"{original.body.__name__}.journaled"
    _TWINS[original.name] = routine(f"{' '.join(original.parameters)} -> {original.result}")(body)


def notes_writes(original: Routine, size: int, manner: int | None = None) -> None:
    """For a routine that writes through the pointer after its site. These are the places of its other parameters."""

    def body(c: Body, *given: Lane) -> None:
        original(c, *given)
        with c.when(c.constant(1, "i1") if manner is None else ~has(given[manner], Manner.DISABLED)):
            _wrote_object(c, given[1], given[size])

    _twin(original, body)


def notes_prints(original: Routine) -> None:
    def body(c: Body, *given: Lane) -> Lane | None:
        first, result = c[Word.PRINTED], original(c, *given)
        with c.repeat(c[Word.PRINTED] - first) as at:
            wrote(c, first + at + layout.PRINTS, 1, 0)
        return None if original.result == "void" else result

    _twin(original, body)


def _store_lanes(c: Body, site: Lane, count: Lane, size: Lane, manner: Lane, at: Lane, on: Lane, of: Lane) -> None:
    shadows.store_lanes(c, site, count, size, manner, at, on, of)
    with c.repeat(count) as lane, c.when(~c.load("i8", on + lane).equals(0)):
        wrote(c, c.get(at + lane * 8), size, _read(c, of + lane * size, size))


def _repeat_bytes(c: Body, site: Lane, target: Lane, address: Lane, size: Lane, count: Lane) -> None:
    strings.repeat_bytes(c, site, target, address, size, count)
    _wrote_object(c, target, size * count)


for _store in (objects.store, objects.store_bytes, fast_paths.store_4, fast_paths.store_8):
    notes_writes(_store, size=2, manner=3)
for _move in (objects.copy, objects.copy_disjoint, objects.fill):
    notes_writes(_move, size=3)
for _print in (printing.output, printing.print_string, printing.printf, strings.print_bytes):
    notes_prints(_print)
_twin(shadows.store_lanes, _store_lanes)
_twin(strings.repeat_bytes, _repeat_bytes)

_CALL: Final = re.compile(r"(call \w+ @)(qd\.\w+)(?=\()")


def with_twins(module: str) -> str:
    """The same LLVM module, with its writes and prints noted."""
    text = _CALL.sub(lambda call: call[1] + (_TWINS[call[2]].name if call[2] in _TWINS else call[2]), module)
    heads = (f"declare {each.result} @{each.name}({', '.join(each.parameters)})" for each in _TWINS.values())
    return "\n".join([text, *(head for head in heads if head not in text)])
