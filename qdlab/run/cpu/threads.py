"""The scheduler of a GPU's threads. They run one at a time, in a fixed order, so that every run can be repeated.

Blocks run one after another. Within one, each warp runs until all its threads have ended or wait at a barrier, and
then the barrier opens. A warp runs in sweeps over its lanes; after each, the lanes that have all reached an operation
under one mask exchange their values. A thread keeps a stack only from its first wait on.

A thread that has ended holds no other up, as on a GPU.
"""

from enum import IntEnum, auto
from typing import Final

from qdlab.run.cpu import control, layout, numbers, objects, races
from qdlab.run.cpu.builder import Int, Lane
from qdlab.run.cpu.control import FIRST_THREAD, SCHEDULER, stop_if
from qdlab.run.cpu.layout import WARP, Field, Stop, Word
from qdlab.run.cpu.routine import Body, has, routine

REGISTERS: Final = ("tid", "ntid", "ctaid", "nctaid")
ALL_LANES: Final = (1 << WARP) - 1
_PER_STACK: Final = (Word.STACK_TOP, Word.DEPTH, Word.CALL_PATH)
_COLOURS: Final = 448
"""Stacks start at different offsets, or all their tops would compete for the same lines of the cache."""


class _State(IntEnum):
    NEW = 0
    READY = auto()
    IN_WARP = auto()
    AT_BARRIER = auto()
    ENDED = auto()


class _Slot(IntEnum):
    """The words of a thread's row."""

    STATE = 0
    SITE = auto()
    KEY = auto()  # the barrier's identity, or the mask; after a warp's operation, the lanes that took part
    POSTED = auto()
    FOR_WARP = auto()
    FOR_BLOCK = auto()  # what it posted, kept until all have read it
    STACK = auto()
    X = auto()
    Y = auto()
    Z = auto()


class _Thread:
    def __init__(self, c: Body, number: Lane) -> None:
        self._c, self._address = c, c.at(layout.THREAD_TABLE) + number * 128

    def __getitem__(self, slot: _Slot) -> Lane:
        return self._c.get(self._address + 8 * slot)

    def __setitem__(self, slot: _Slot, value: Int) -> None:
        self._c.put(self._address + 8 * slot, value)

    def is_in(self, state: _State) -> Lane:
        return self[_Slot.STATE].equals(state)


def converged(site: int) -> int:
    """In place of a mask: whichever lanes arrive at that site together."""
    return site << WARP


def register_number(name: str, axis: str) -> int:
    return 3 * REGISTERS.index(name) + "xyz".index(axis)


def _register(c: Body, number: Int) -> Lane:
    return c.at(layout.REGISTERS) + c.constant(8) * number


@routine("i64 -> i64")
def register(c: Body, number: Lane) -> Lane:
    return c.get(_register(c, number))


@routine("-> i64")
def thread_number(c: Body) -> Lane:
    """In its block."""
    return c[Word.THREAD]


def _position(linear: Lane, sizes: tuple[Lane, ...]) -> list[Lane]:
    rest = linear.op("udiv", sizes[0])
    return [linear.op("urem", sizes[0]), rest.op("urem", sizes[1]), rest.op("udiv", sizes[1])]


# A thread's side


@routine("", "noinline")
def _thread_main(c: Body) -> None:
    c.do(f"call void {c.pointer(c[Word.KERNEL]).text}()")
    _Thread(c, c[Word.THREAD])[_Slot.STATE] = _State.ENDED
    control.restore(c, SCHEDULER)


@routine("", "noinline")
def _start_thread(c: Body) -> None:
    control.start_on(c, SCHEDULER, Word.NEW_STACK, _thread_main)


@routine("i64 i64 i64 i64", "noinline")
def _wait(c: Body, site: Lane, state: Lane, key: Lane, value: Lane) -> None:
    number = c[Word.THREAD]
    stop_if(c, number < 0, Stop.NOT_IN_KERNEL, site)
    control.tick(c, site)
    thread = _Thread(c, number)
    with c.when(thread.is_in(_State.NEW)):
        c[Word.STACKS] += 1
    thread[_Slot.STATE], thread[_Slot.SITE], thread[_Slot.KEY], thread[_Slot.POSTED] = state, site, key, value
    kept = {word: c[word] for word in _PER_STACK}
    control.switch(c, number + FIRST_THREAD, SCHEDULER)
    for word, own in kept.items():
        c[word] = own


@routine("i64 i64 i64 -> i64")
def barrier(c: Body, site: Lane, identity: Lane, value: Lane) -> Lane:
    """Wait for the block. Gives how many threads arrived, and above bit 32 how many posted a value other than 0.

    All must arrive with one identity. One that is not negative also bars the others from writing and then ending,
    and from coming by other calls.
    """
    identity = (identity < 0).select(identity, (identity + c[Word.CALL_PATH]) & ((1 << 63) - 1))
    _wait(c, site, _State.AT_BARRIER, identity, value)
    return c[Word.VOTES]


@routine("i64 i64 i64 -> i64")
def meet(c: Body, site: Lane, mask: Lane, value: Lane) -> Lane:
    """Wait for the lanes of a mask, and give those that came."""
    own = c.constant(1) << (c[Word.THREAD] & (WARP - 1))
    stop_if(c, has(mask, ALL_LANES) & ~has(mask, own), Stop.OUTSIDE_MASK, site, c[Word.THREAD], mask)
    _wait(c, site, _State.IN_WARP, mask, value)
    return _Thread(c, c[Word.THREAD])[_Slot.KEY]


@routine("i64 -> i64")
def from_lane(c: Body, lane: Lane) -> Lane:
    """What a lane posted at the latest `meet`."""
    return _Thread(c, (c[Word.THREAD] & -WARP) + (lane & (WARP - 1)))[_Slot.FOR_WARP]


@routine("i64 -> i64")
def from_thread(c: Body, number: Lane) -> Lane:
    """What a thread posted at the latest `barrier`."""
    return _Thread(c, number)[_Slot.FOR_BLOCK]


@routine("i64 i64 i1 -> i64")
def ballot(c: Body, site: Lane, mask: Lane, predicate: Lane) -> Lane:
    """The lanes whose predicate holds, and above bit 32 those that took part."""
    lanes, votes = meet(c, site, mask, predicate.word()), c.variable(0)
    with c.repeat(WARP) as lane:
        votes.set(votes.get() | (from_lane(c, lane) & 1) << lane)
    return votes.get() & lanes | lanes << 32


VOTES: Final = ("ballot", "any", "all", "uni")


@routine("i64 i64 -> i64")
def vote_result(_: Body, kind: Lane, votes: Lane) -> Lane:
    """What PTX's `vote.sync` makes of a `ballot`."""
    ayes, present = votes & ALL_LANES, votes >> WARP
    result = ayes
    for number, holds in enumerate((~ayes.equals(0), ayes.equals(present), ayes.equals(0) | ayes.equals(present)), 1):
        result = kind.equals(number).select(holds.word(), result)
    return result


ABSENT_LANE: Final = "shuffles{at} from a lane that takes no part"
SHUFFLES: Final = ("up", "down", "bfly", "idx")


@routine("i64 i64 i64 -> i64")
def shuffle_source(c: Body, kind: Lane, offset: Lane, packed: Lane) -> Lane:
    """The lane that PTX's `shfl.sync` reads, or -1. `packed` holds the mask of a segment and the bound within it."""
    own = c[Word.THREAD] & (WARP - 1)
    offset, segment = offset & 31, packed >> 8 & 31
    bound = own & segment | packed & 31 & ~segment
    lane = own & segment | offset & ~segment
    for number, other in enumerate((own - offset, own + offset, own ^ offset)):
        lane = kind.equals(number).select(other, lane)
    return kind.equals(0).select(lane >= bound, lane <= bound).select(lane, -1)


@routine("i64 i64 i64 i64 -> i64")
def shuffle(c: Body, site: Lane, mask: Lane, value: Lane, source: Lane) -> Lane:
    """The value of the `source` lane, or with -1 its own. That of a lane which takes no part is undefined."""
    lanes = meet(c, site, mask, value)
    with c.when(source < 0):
        c.ret(value)
    is_there = has(lanes >> source, 1)
    return is_there.select(from_lane(c, source), value) ^ numbers.poison(c, site, ~is_there)


# The scheduler's side


@routine("i64", "noinline")
def _take_turn(c: Body, number: Lane) -> None:
    thread = _Thread(c, number)
    c[Word.THREAD], c[Word.NOW] = number, c[Word.SWEEP] + (number & (WARP - 1))
    c[Word.HAS_WRITTEN] = 0
    for axis, slot in enumerate((_Slot.X, _Slot.Y, _Slot.Z)):
        c.put(_register(c, axis), thread[slot])
    is_new = thread.is_in(_State.NEW)
    with c.when(is_new):
        thread[_Slot.STACK] = c.at(layout.THREAD_STACKS) + (c[Word.STACKS] + 1) * layout.THREAD_STACK
        c[Word.NEW_STACK] = thread[_Slot.STACK] + layout.THREAD_STACK - (c[Word.STACKS] & 63) * _COLOURS
        for word in _PER_STACK:
            c[word] = 0
    c[Word.STACK_LIMIT] = thread[_Slot.STACK] + control.STACK_MARGIN
    with c.when(is_new):
        _start_thread(c)
    with c.when(~is_new):
        control.switch(c, SCHEDULER, number + FIRST_THREAD)
    with c.when(thread.is_in(_State.ENDED) & (c[Word.HAS_WRITTEN] > 0)):
        c[Word.SKIPPER] = number
    c[Word.THREAD] = -1


@routine("i64 i64 i64 i64 -> i64", "noinline")
def _lanes_in(c: Body, first: Lane, width: Lane, state: Lane, key: Lane) -> Lane:
    """As a mask, the lanes in that state; with a key other than -1, only those that have it."""
    lanes = c.variable(0)
    with c.repeat(width) as lane:
        thread = _Thread(c, first + lane)
        matches = thread[_Slot.STATE].equals(state) & (key.equals(-1) | thread[_Slot.KEY].equals(key))
        lanes.set(lanes.get() | matches.word() << lane)
    return lanes.get()


@routine("i64", "noinline")
def _order_lanes(c: Body, lanes: Lane) -> None:
    """Each of them learns what any of them knows, and all that they have done."""
    with c.repeat(WARP) as other:
        latest = c.variable(has(lanes >> other, 1).select(c[Word.CLOCK], 0))
        with c.repeat(WARP) as lane, c.when(has(lanes >> lane, 1)):
            latest.set(latest.get().smax(c.get(races.lane_clock(c, lane, other))))
        with c.repeat(WARP) as lane, c.when(has(lanes >> lane, 1)):
            c.put(races.lane_clock(c, lane, other), latest.get())


def _lowest(c: Body, lanes: Lane) -> Lane:
    return c.call("i64", "llvm.cttz.i64", lanes, c.constant(0, "i1"))


@routine("i64 i64 -> i1", "noinline")
def _release_lanes(c: Body, first: Lane, width: Lane) -> Lane:
    """Let each group of lanes go on that is complete. False if no lane waits in the warp."""
    waiting = _lanes_in(c, first, width, _State.IN_WARP, -1)
    with c.when(waiting.equals(0)):
        c.ret(c.constant(0, "i1"))
    alive = ((c.constant(1) << width) - 1) & ~_lanes_in(c, first, width, _State.ENDED, -1)
    left, has_released = c.variable(waiting), c.variable(c.constant(0, "i1"))
    with c.forever() as done:
        c.jump_if(left.get().equals(0), done)
        mask = _Thread(c, first + _lowest(c, left.get()))[_Slot.KEY]
        group = _lanes_in(c, first, width, _State.IN_WARP, mask)
        left.set(left.get() & ~group)
        with c.when((mask & alive & ~group).equals(0)):
            has_released.set(1)
            with c.repeat(width) as lane, c.when(has(group >> lane, 1)):
                thread = _Thread(c, first + lane)
                thread[_Slot.STATE], thread[_Slot.KEY] = _State.READY, group
                thread[_Slot.FOR_WARP] = thread[_Slot.POSTED]
            with c.when(group.equals(alive)):
                c[Word.WARP_START] = c[Word.CLOCK] + 1
            with c.when(~group.equals(alive)):
                _order_lanes(c, group)
    with c.when(~has_released.get()):
        stuck = _Thread(c, first + _lowest(c, waiting))
        group = _lanes_in(c, first, width, _State.IN_WARP, stuck[_Slot.KEY])
        absent = first + _lowest(c, stuck[_Slot.KEY] & alive & ~group)
        control.stop(c, Stop.DEADLOCK, stuck[_Slot.SITE], absent, _Thread(c, absent)[_Slot.SITE])
    return c.constant(1, "i1")


@routine("i64 i64", "noinline")
def _run_warp(c: Body, site: Lane, first: Lane) -> None:
    width = (c[Word.BLOCK_SIZE] - first).smin(WARP)
    c[Word.WARP_START] = c[Word.CLOCK] + 1
    with c.forever() as done:
        c[Word.SWEEP] = races.advance(c, site, WARP)
        with c.repeat(width) as turn:
            number = first + races.permuted(c, turn, width)
            with c.when(_Thread(c, number)[_Slot.STATE] <= _State.READY):
                _take_turn(c, number)
        c.jump_if(c[Word.STACKS].equals(0), done)
        c.jump_if(~_release_lanes(c, first, width), done)


@routine("-> i1", "noinline")
def _open_barrier(c: Body) -> Lane:
    """False if no thread waits at one."""
    leader, votes = c.variable(-1), c.variable(0)
    with c.repeat(c[Word.STACKS].equals(0).select(0, c[Word.BLOCK_SIZE])) as number:
        thread = _Thread(c, number)
        with c.when(thread.is_in(_State.AT_BARRIER)):
            leader.set((leader.get() < 0).select(number, leader.get()))
            first = _Thread(c, leader.get())
            diverges = ~thread[_Slot.KEY].equals(first[_Slot.KEY])
            stop_if(c, diverges, Stop.DIVERGENT_BARRIER, first[_Slot.SITE], number, thread[_Slot.SITE])
            is_skipped = (c[Word.SKIPPER] >= 0) & (thread[_Slot.KEY] >= 0)
            stop_if(c, is_skipped, Stop.SKIPPED_BARRIER, thread[_Slot.SITE], c[Word.SKIPPER])
            thread[_Slot.STATE], thread[_Slot.FOR_BLOCK] = _State.READY, thread[_Slot.POSTED]
            votes.set(votes.get() + 1 + (has(thread[_Slot.POSTED], -1).word() << 32))
    c[Word.VOTES] = votes.get()
    return leader.get() >= 0


@routine("i64", "noinline")
def _run_block(c: Body, site: Lane) -> None:
    shared = c.variable(c[Word.SHARED_TOP])
    with c.forever() as done:
        c.jump_if(shared.get().equals(0), done)
        row = objects.Row(c, shared.get())
        objects.forget_contents(c, row)
        row[Field.BORN] = c[Word.CLOCK]
        shared.set(row[Field.BELOW])
    with c.repeat(c[Word.BLOCK_SIZE]) as number:
        _Thread(c, number)[_Slot.STATE] = _State.NEW
    c[Word.STACKS], warps = 0, (c[Word.BLOCK_SIZE] + (WARP - 1)).op("udiv", WARP)
    with c.forever() as done:
        c[Word.SKIPPER] = -1
        races.fork(c, site)
        with c.repeat(warps) as turn:
            _run_warp(c, site, races.iteration(c, site, turn, warps) * WARP)
        races.join(c, site)
        c.jump_if(~_open_barrier(c), done)


@routine("i64 i64 i64 i64 i64 i64 i64 i64")
def launch(c: Body, site: Lane, kernel: Lane, *sizes: Lane) -> None:
    """Call a function with no parameters on each thread. The sizes are the grid's x, y and z, and then the block's."""
    grid, block = sizes[:3], sizes[3:]
    blocks, threads = (x * y * z for x, y, z in (grid, block))
    stop_if(c, c[Word.THREAD] >= 0, Stop.NOT_IN_KERNEL, site)
    stop_if(c, ~threads.ult(layout.MOST_THREADS + 1), Stop.BLOCK_TOO_LARGE, site, threads)
    c[Word.KERNEL], c[Word.BLOCK_SIZE] = kernel, threads
    c[Word.LAUNCHES] += 1
    for name, shape in (("ntid", block), ("nctaid", grid)):
        for axis, size in zip("xyz", shape, strict=True):
            c.put(_register(c, register_number(name, axis)), size)
    with c.repeat(threads) as number:
        thread = _Thread(c, number)
        thread[_Slot.X], thread[_Slot.Y], thread[_Slot.Z] = _position(number, block)
    host = {word: c[word] for word in (*_PER_STACK, Word.STACK_LIMIT)}
    races.fork(c, site)
    with c.repeat(threads.equals(0).select(0, blocks)) as turn:
        for axis, index in zip("xyz", _position(races.iteration(c, site, turn, blocks), grid), strict=True):
            c.put(_register(c, register_number("ctaid", axis)), index)
        _run_block(c, site)
    races.join(c, site)
    for word, value in host.items():
        c[word] = value
