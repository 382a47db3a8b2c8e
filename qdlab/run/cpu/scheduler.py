"""The scheduler of a GPU's threads. They run one at a time, in a fixed order, so that every run can be repeated.

Blocks run one after another. Within one, each warp runs until all its threads have ended or wait at a barrier, and
then the barrier opens. A warp runs in sweeps over its lanes; after each, the lanes that have all reached an operation
under one mask exchange their values. A thread keeps a stack only from its first wait on.

A thread that has ended holds no other up, as on a GPU. The race detector takes a named barrier, and a spin that gives
way, for a barrier of the whole block. So neither is ever accused, and a race across one can hide.
"""

from collections.abc import Sequence
from typing import Final

from qdlab.run.cpu import control, layout, objects, races
from qdlab.run.cpu.builder import Lane
from qdlab.run.cpu.control import FIRST_THREAD, SCHEDULER, stop_if
from qdlab.run.cpu.layout import WARP, Field, Stop, Word
from qdlab.run.cpu.routine import Body, has, routine
from qdlab.run.cpu.thread_table import NAMED_BARRIERS, PER_STACK, Slot, State, Thread, register_place
from qdlab.run.cpu.threads import register_number

_COLOURS: Final = 448
"""Stacks start at different offsets, or all their tops would compete for the same lines of the cache."""


def _position(linear: Lane, sizes: tuple[Lane, ...]) -> list[Lane]:
    rest = linear.op("udiv", sizes[0])
    return [linear.op("urem", sizes[0]), rest.op("urem", sizes[1]), rest.op("udiv", sizes[1])]


@routine("", "noinline")
def _thread_main(c: Body) -> None:
    c.do(f"call void {c.pointer(c[Word.KERNEL]).text}()")
    Thread(c, c[Word.THREAD])[Slot.STATE] = State.ENDED
    control.restore(c, SCHEDULER)


@routine("", "noinline")
def _start_thread(c: Body) -> None:
    control.start_on(c, SCHEDULER, Word.NEW_STACK, _thread_main)


@routine("i64", "noinline")
def _take_turn(c: Body, number: Lane) -> None:
    thread = Thread(c, number)
    c[Word.THREAD], c[Word.NOW] = number, c[Word.SWEEP] + (number & (WARP - 1))
    c[Word.HAS_WRITTEN] = c[Word.POLLS] = 0
    for axis, slot in enumerate((Slot.X, Slot.Y, Slot.Z)):
        c.put(register_place(c, axis), thread[slot])
    is_new = thread.is_in(State.NEW)
    with c.when(is_new):
        thread[Slot.STACK] = c.at(layout.THREAD_STACKS) + (c[Word.STACKS] + 1) * layout.THREAD_STACK
        c[Word.NEW_STACK] = thread[Slot.STACK] + layout.THREAD_STACK - (c[Word.STACKS] & 63) * _COLOURS
        thread[Slot.ISSUED] = thread[Slot.COMPLETED] = thread[Slot.GROUPS] = thread[Slot.SCRATCH] = 0
        for word in PER_STACK:
            c[word] = 0
    c[Word.STACK_LIMIT] = thread[Slot.STACK] + control.STACK_MARGIN
    with c.when(is_new):
        _start_thread(c)
    with c.when(~is_new):
        control.switch(c, SCHEDULER, number + FIRST_THREAD)
    with c.when(thread.is_in(State.ENDED) & (c[Word.HAS_WRITTEN] > 0)):
        c[Word.SKIPPER] = number
    c[Word.THREAD] = -1


@routine("i64 i64 i64 i64 -> i64", "noinline")
def _lanes_in(c: Body, first: Lane, width: Lane, state: Lane, key: Lane) -> Lane:
    """As a mask, the lanes in that state; with a key other than -1, only those that have it."""
    lanes = c.variable(0)
    with c.repeat(width) as lane:
        thread = Thread(c, first + lane)
        matches = thread[Slot.STATE].equals(state) & (key.equals(-1) | thread[Slot.KEY].equals(key))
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
    """Let each group of lanes go on that is complete. False if the warp can go no further."""
    waiting = _lanes_in(c, first, width, State.IN_WARP, -1)
    with c.when(waiting.equals(0)):
        c.ret(c.constant(0, "i1"))
    alive = ((c.constant(1) << width) - 1) & ~_lanes_in(c, first, width, State.ENDED, -1)
    left, has_released = c.variable(waiting), c.variable(c.constant(0, "i1"))
    with c.forever() as done:
        c.jump_if(left.get().equals(0), done)
        mask = Thread(c, first + _lowest(c, left.get()))[Slot.KEY]
        group = _lanes_in(c, first, width, State.IN_WARP, mask)
        left.set(left.get() & ~group)
        with c.when((mask & alive & ~group).equals(0)):
            has_released.set(1)
            with c.repeat(width) as lane, c.when(has(group >> lane, 1)):
                thread = Thread(c, first + lane)
                thread[Slot.STATE], thread[Slot.KEY] = State.READY, group
                thread[Slot.FOR_WARP] = thread[Slot.POSTED]
            with c.when(group.equals(alive)):
                c[Word.WARP_START] = c[Word.CLOCK] + 1
            with c.when(~group.equals(alive)):
                _order_lanes(c, group)
    with c.when(~has_released.get()):
        with c.when(has(_lanes_in(c, first, width, State.SPINNING, -1), -1)):
            c.ret(c.constant(0, "i1"))
        stuck = Thread(c, first + _lowest(c, waiting))
        group = _lanes_in(c, first, width, State.IN_WARP, stuck[Slot.KEY])
        absent = first + _lowest(c, stuck[Slot.KEY] & alive & ~group)
        control.stop(c, Stop.DEADLOCK, stuck[Slot.SITE], absent, Thread(c, absent)[Slot.SITE])
    return c.constant(1, "i1")


@routine("i64 i64", "noinline")
def _run_warp(c: Body, site: Lane, first: Lane) -> None:
    width = (c[Word.BLOCK_SIZE] - first).smin(WARP)
    c[Word.WARP_START] = c[Word.CLOCK] + 1
    with c.forever() as done:
        c[Word.SWEEP] = races.advance(c, site, WARP)
        with c.repeat(width) as turn:
            number = first + races.permuted(c, turn, width)
            with c.when(Thread(c, number)[Slot.STATE] <= State.READY):
                _take_turn(c, number)
        c.jump_if(c[Word.STACKS].equals(0), done)
        c.jump_if(~_release_lanes(c, first, width), done)


def _vote(thread: Thread) -> Lane:
    return (has(thread[Slot.POSTED], -1).word() << 32) + 1


@routine("i64 -> i1", "noinline")
def _open_named_barrier(c: Body, name: Lane) -> Lane:
    """Whether any thread goes on."""
    arrivals = c.at(layout.ARRIVALS) + name * 8
    alive, waiting, passing, needed, votes = (c.variable(0) for _ in range(5))

    def is_here(thread: Thread, state: State) -> Lane:
        return thread.is_in(state) & (thread[Slot.KEY] & (NAMED_BARRIERS - 1)).equals(name)

    def threads_in(warps: Lane) -> Lane:
        return c.call("i64", "llvm.ctpop.i64", warps) * WARP

    with c.repeat(c[Word.BLOCK_SIZE]) as number:
        thread, warp = Thread(c, number), c.constant(1) << number.op("udiv", WARP)
        alive.set(alive.get() | thread.is_in(State.ENDED).select(0, warp))
        with c.when(is_here(thread, State.PASSING)):
            passing.set(passing.get() | warp)
            thread[Slot.STATE] = State.READY
        with c.when(is_here(thread, State.AT_NAMED)):
            waiting.set(waiting.get() | warp)
            needed.set(thread[Slot.KEY].op("udiv", NAMED_BARRIERS))
            votes.set(votes.get() + _vote(thread))
    c.put(arrivals, c.get(arrivals) + threads_in(passing.get()))
    missing = (needed.get() - threads_in(waiting.get())).smax(0)
    is_for_all = (needed.get() >= c[Word.BLOCK_SIZE]) & waiting.get().equals(alive.get())
    with c.when(waiting.get().equals(0) | ~((missing <= c.get(arrivals)) | is_for_all)):
        c.ret(has(passing.get(), -1))
    c.put(arrivals, (c.get(arrivals) - missing).smax(0))
    with c.repeat(c[Word.BLOCK_SIZE]) as number, c.when(is_here(thread := Thread(c, number), State.AT_NAMED)):
        thread[Slot.STATE], thread[Slot.KEY] = State.READY, votes.get()
    return c.constant(1, "i1")


@routine("-> i1", "noinline")
def _release_some(c: Body) -> Lane:
    """Let those go on that need not wait for the whole block. False if there are none."""
    has_released = c.variable(c.constant(0, "i1"))
    with c.repeat(c[Word.BLOCK_SIZE]) as number, c.when((thread := Thread(c, number)).is_in(State.SPINNING)):
        thread[Slot.STATE] = State.READY
        has_released.set(1)
    with c.repeat(NAMED_BARRIERS) as name:
        has_released.set(has_released.get() | _open_named_barrier(c, name))
    with c.repeat(has_released.get().select(0, c[Word.BLOCK_SIZE])) as number:
        thread = Thread(c, number)
        count = thread[Slot.KEY].op("udiv", NAMED_BARRIERS)
        stop_if(c, thread.is_in(State.AT_NAMED), Stop.STUCK_BARRIER, thread[Slot.SITE], number, count)
    return has_released.get()


@routine("-> i1", "noinline")
def _open_barrier(c: Body) -> Lane:
    """False if no thread waits at one."""
    with c.when(c[Word.IS_UNEVEN] > 0), c.when(_release_some(c)):
        c.ret(c.constant(1, "i1"))
    leader, votes = c.variable(-1), c.variable(0)
    with c.repeat(c[Word.STACKS].equals(0).select(0, c[Word.BLOCK_SIZE])) as number:
        thread = Thread(c, number)
        with c.when(thread.is_in(State.AT_BARRIER)):
            leader.set((leader.get() < 0).select(number, leader.get()))
            first = Thread(c, leader.get())
            diverges = ~thread[Slot.KEY].equals(first[Slot.KEY])
            stop_if(c, diverges, Stop.DIVERGENT_BARRIER, first[Slot.SITE], number, thread[Slot.SITE])
            is_skipped = (c[Word.SKIPPER] >= 0) & (thread[Slot.KEY] >= 0)
            stop_if(c, is_skipped, Stop.SKIPPED_BARRIER, thread[Slot.SITE], c[Word.SKIPPER])
            thread[Slot.STATE], thread[Slot.FOR_BLOCK] = State.READY, thread[Slot.POSTED]
            votes.set(votes.get() + _vote(thread))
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
        Thread(c, number)[Slot.STATE] = State.NEW
    c.memset(c.at(layout.ARRIVALS), 0, 8 * NAMED_BARRIERS)
    c[Word.IS_UNEVEN] = 0
    c[Word.STACKS], warps = 0, (c[Word.BLOCK_SIZE] + (WARP - 1)).op("udiv", WARP)
    with c.forever() as done:
        c[Word.SKIPPER] = -1
        races.fork(c, site)
        with c.repeat(warps) as turn:
            _run_warp(c, site, races.iteration(c, site, turn, warps) * WARP)
        races.join(c, site)
        c.jump_if(~_open_barrier(c), done)


def _set_registers(c: Body, name: str, values: Sequence[Lane]) -> None:
    for axis, value in zip("xyz", values, strict=True):
        c.put(register_place(c, register_number(name, axis)), value)


@routine("i64 i64 i64 i64 i64 i64 i64 i64")
def launch_in_a_loop(c: Body, _: Lane, kernel: Lane, *sizes: Lane) -> None:
    """As `launch`, with no checks, for a kernel whose threads never wait."""
    grid, block = sizes[:3], sizes[3:]
    _set_registers(c, "nctaid", grid)
    _set_registers(c, "ntid", block)
    with c.repeat(grid[0] * grid[1] * grid[2]) as number:
        _set_registers(c, "ctaid", _position(number, grid))
        with c.repeat(block[2]) as z, c.repeat(block[1]) as y, c.repeat(block[0]) as x:
            _set_registers(c, "tid", (x, y, z))
            c.do(f"call void {c.pointer(kernel).text}()")


@routine("i64 i64 i64 i64 i64 i64 i64 i64")
def launch(c: Body, site: Lane, kernel: Lane, *sizes: Lane) -> None:
    """Call a function with no parameters on each thread. The sizes are the grid's x, y and z, and then the block's."""
    grid, block = sizes[:3], sizes[3:]
    blocks, threads = (x * y * z for x, y, z in (grid, block))
    stop_if(c, c[Word.THREAD] >= 0, Stop.NOT_IN_KERNEL, site)
    stop_if(c, ~threads.ult(layout.MOST_THREADS + 1), Stop.BLOCK_TOO_LARGE, site, threads)
    c[Word.KERNEL], c[Word.BLOCK_SIZE] = kernel, threads
    c[Word.LAUNCHES] += 1
    _set_registers(c, "nctaid", grid)
    _set_registers(c, "ntid", block)
    with c.repeat(threads) as number:
        thread = Thread(c, number)
        thread[Slot.X], thread[Slot.Y], thread[Slot.Z] = _position(number, block)
    host = {word: c[word] for word in (*PER_STACK, Word.STACK_LIMIT)}
    races.fork(c, site)
    with c.repeat(threads.equals(0).select(0, blocks)) as turn:
        c[Word.BLOCK] = races.iteration(c, site, turn, blocks)
        _set_registers(c, "ctaid", _position(c[Word.BLOCK], grid))
        _run_block(c, site)
    races.join(c, site)
    for word, value in host.items():
        c[word] = value
