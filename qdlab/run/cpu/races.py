"""The race detector, and the parallel loops that it knows.

Everything runs on one thread, depth first. A clock advances whenever another iteration or GPU thread takes over, and
each open parallel loop has a frame with two times: when it began, and when its current iteration did. An earlier
access is *concurrent* with the present if its time lies between those two, for any open loop. A grid is a loop over
blocks. A block is a series of loops over its warps, one from each barrier to the next. Within a warp, a time also
gives the lane, and vector clocks say which lanes have met since.

Each element of memory has a cell of four stamps: a write, an atomic write, and two reads. A stamp is kept while
it is concurrent. For nested loops that misses no race, whatever the order (Feng and Leiserson's SP-bags); the second
read is for lanes that meet under partial masks.

Two concurrent writes of different values, not both atomic, stop the run, unless it is told to let either win. A read
that is concurrent with a write that changes the element is recorded, and the run goes on: a `stale` run then shows
whether the value that it gets matters.
A thread that has itself stored the same value gets that value in any order. Its store takes the atomic write's stamp.

An atomic that acquires is ordered after *all* that ran before the release that it reads, and so is the rest of its
block. That is more than the memory model promises, so locks and flags are never accused, and a race by them can hide.
"""

from typing import Final

from qdlab.run.cpu import control, layout
from qdlab.run.cpu.builder import Int, Lane
from qdlab.run.cpu.control import stop_if
from qdlab.run.cpu.layout import Access, Manner, Stop, Witness, Word
from qdlab.run.cpu.routine import Body, has, routine

_LOOP_START, _ITERATION_START, _INDEX = 0, 8, 16
"""In a frame."""
_WRITE, _ATOMIC_WRITE, _FIRST_READ, _LAST_READ = 0, 4, 8, 12
"""In a cell. A stamp is twice a time, plus 1 for a write that changed the element, or for an atomic read."""
_SHUFFLER: Final = 2_147_483_647
"""A prime above any trip count, so that multiplying by it permutes."""


def _frame(c: Body, depth: Lane) -> Lane:
    return c.at(layout.FRAMES) + depth * 24


def advance(c: Body, site: Int, by: int) -> Lane:
    """Gives the first of so many new times."""
    first = c[Word.CLOCK] + 1
    stop_if(c, first > layout.LAST_TIME, Stop.OUT_OF_CLOCK, site)
    c[Word.CLOCK] += by
    return first


def _in_thread(c: Body) -> Lane:
    return c[Word.THREAD] >= 0


@routine("i64")
def fork(c: Body, site: Lane) -> None:
    """Open a parallel loop. Inside a GPU thread, it is a serial one."""
    with c.when(_in_thread(c)):
        c.ret()
    depth, now = c[Word.FORKS], advance(c, site, 1)
    stop_if(c, depth >= layout.MOST_FORKS, Stop.OUT_OF_STACK, site)
    c.put(_frame(c, depth) + _LOOP_START, now)
    c.put(_frame(c, depth) + _ITERATION_START, now)
    c[Word.HORIZON] = depth.equals(0).select(now, c[Word.HORIZON])
    c[Word.FORKS] = depth + 1


@routine("i64 i64 -> i64")
def permuted(c: Body, turn: Lane, count: Lane) -> Lane:
    order = c[Word.ORDER]
    with c.when(order.equals(0)):
        c.ret(turn)
    shuffled = (turn * _SHUFFLER + order * 7919 + 1).op("urem", count)
    return order.equals(1).select(count - turn - 1, shuffled)


@routine("i64 i64 i64 -> i64")
def iteration(c: Body, site: Lane, turn: Lane, count: Lane) -> Lane:
    """Begin the iteration that has this turn, and give its number."""
    control.tick(c, site)
    index = permuted(c, turn, count)
    with c.when(_in_thread(c) | c[Word.WATCHES_RACES].equals(0)):
        c.ret(index)
    depth, now = c[Word.FORKS] - 1, advance(c, site, 1)
    c.put(_frame(c, depth) + _ITERATION_START, now)
    c.put(_frame(c, depth) + _INDEX, index)
    c[Word.NOW] = c[Word.ITERATION_START] = now
    with c.when(depth.equals(0)):
        c[Word.ACQUIRED] = c[Word.FENCED] = 0
    return index


@routine("i64")
def join(c: Body, site: Lane) -> None:
    with c.when(_in_thread(c)):
        c.ret()
    c[Word.FORKS] -= 1
    c[Word.NOW], c[Word.ITERATION_START] = advance(c, site, 1), 0
    with c.when((c[Word.FORKS] > 0) & (c[Word.WATCHES_RACES] > 0)):
        c[Word.ITERATION_START] = c.get(_frame(c, c[Word.FORKS] - 1) + _ITERATION_START)


def lane_clock(c: Body, knower: Lane, lane: Int) -> Lane:
    """Where it is kept until when a lane's accesses are ordered before the knower's."""
    return c.at(layout.LANE_CLOCKS) + (knower * layout.WARP + lane) * 8


@routine("i64 -> i1", "noinline")
def _is_unordered(c: Body, time: Lane) -> Lane:
    with c.when(time <= c[Word.ACQUIRED]):
        c.ret(c.constant(0, "i1"))
    with c.when(_in_thread(c) & (time >= c[Word.WARP_START])):
        lane, own = (time - c[Word.WARP_START]) & (layout.WARP - 1), c[Word.THREAD] & (layout.WARP - 1)
        c.ret(~lane.equals(own) & (time > c.get(lane_clock(c, own, lane))))
    with c.repeat(c[Word.FORKS]) as depth:
        frame = _frame(c, depth)
        with c.when(time < c.get(frame + _ITERATION_START)):
            c.ret(time >= c.get(frame + _LOOP_START))
    return c.constant(0, "i1")


@routine("i64 i64 -> i1", "alwaysinline")
def _is_concurrent(c: Body, stamp: Lane, since: Lane) -> Lane:
    time = stamp >> 1
    with c.when((time < c[Word.HORIZON].smax(since)) | time.equals(c[Word.NOW])):
        c.ret(c.constant(0, "i1"))
    with c.when(time < c.get(c.at(layout.FRAMES) + _ITERATION_START)):  # an earlier iteration of the outermost loop
        c.ret(time > c[Word.ACQUIRED])
    return _is_unordered(c, time)


def _stamp(c: Body, place: Lane) -> Lane:
    return c.load("i32", place).word()


@routine("i64 i64 i64 i64 i64", "noinline cold")
def _describe(c: Body, witness: Lane, access: Lane, site: Lane, address: Lane, size: Lane) -> None:
    words = {
        Witness.ACCESS: access,
        Witness.SITE: site,
        Witness.ADDRESS: address,
        Witness.SIZE: size,
        Witness.THREAD: c[Word.THREAD],
        Witness.DEPTH: c[Word.FORKS],
    }
    for place, word in words.items():
        c.put(witness + 8 * place, word)
    with c.repeat(c[Word.FORKS]) as depth:
        c.put(witness + (depth + len(Witness)) * 8, c.get(_frame(c, depth) + _INDEX))


class _Touch:
    """The access that is being checked."""

    def __init__(self, c: Body, site: Lane, cell: Lane, address: Lane, size: Lane, since: Lane, access: Lane) -> None:
        self._c, self._cell, self._address, self._size, self._since = c, cell, address, size, since
        self._described = access, site, address, size

    def _slot(self, place: Lane) -> Lane:
        """Names a stamp by its element's address, since an object's cells move when they are made finer."""
        return self._address * layout.CELL + (place - self._cell)

    def is_concurrent(self, place: Lane) -> Lane:
        return _is_concurrent(self._c, _stamp(self._c, place), self._since)

    def leave_stamp(self, place: Lane, flag: Lane) -> None:
        c = self._c
        stamp = c[Word.NOW] * 2 + flag.word()
        c.store(stamp.resized("i32"), place)
        with c.when(stamp.equals(c[Word.SUSPECT_STAMP])):
            distance = c[Word.SUSPECT_SLOT] - self._slot(place)
            with c.when(distance.ult(self._size * layout.CELL) & ~has(distance, layout.CELL - 1)):
                _describe(c, c.at(layout.EARLIER), *self._described)

    def collide(self, place: Lane, *, replacing: bool = False) -> None:
        c = self._c
        with c.when(c[Word.RACE_SLOT].equals(0) | int(replacing)):
            c[Word.RACE_SLOT], c[Word.RACE_STAMP] = self._slot(place), _stamp(c, place)
            _describe(c, c.at(layout.LATER), *self._described)
            stop_if(c, c[Word.STOPS_AT_RACE] > 0, Stop.RACE, self._described[1])


def _release_time(c: Body, address: Lane) -> Lane:
    return c.at(layout.RELEASES) + ((address >> 2) & (layout.RELEASES_COUNT - 1)) * 8


@routine("i64")
def fence(c: Body, site: Lane) -> None:
    """What has run so far is published by the next atomic write. What follows gets later times."""
    with c.when(c[Word.ITERATION_START].equals(0)):
        c.ret()
    c[Word.FENCED] = c[Word.CLOCK]
    with c.when(_in_thread(c)):
        c[Word.SWEEP] = advance(c, site, layout.WARP)
        c[Word.NOW] = c[Word.SWEEP] + (c[Word.THREAD] & (layout.WARP - 1))
        c.ret()
    c[Word.NOW] = advance(c, site, 1)


@routine("i64 i64 i64 i64 i64 i64 -> i64", "alwaysinline")
def check_read(c: Body, site: Lane, cell: Lane, address: Lane, size: Lane, manner: Lane, since: Lane) -> Lane:
    """Gives the address to read from. Stamps from before `since` are those of another object."""
    is_atomic = has(manner, Manner.ATOMIC)
    touch = _Touch(c, site, cell, address, size, since, is_atomic.select(Access.ATOMIC_READ, Access.READ))
    source = c.variable(address)
    with c.when(has(manner, Manner.ACQUIRE)):
        c[Word.ACQUIRED] = c[Word.ACQUIRED].smax(c.get(_release_time(c, address)))
    for slot, conflicts in ((_WRITE, c.constant(1, "i1")), (_ATOMIC_WRITE, ~is_atomic)):
        with c.when(conflicts & has(_stamp(c, cell + slot), 1)), c.when(touch.is_concurrent(cell + slot)):
            is_repeated = _stamp(c, cell + _ATOMIC_WRITE) > _stamp(c, cell + slot)
            with c.when(~is_repeated | touch.is_concurrent(cell + _ATOMIC_WRITE)):
                touch.collide(cell + slot)
                source.set(address + c[Word.STALE])
    with c.when(~has(manner, Manner.UPDATE)):
        first = _stamp(c, cell + _FIRST_READ)
        # An atomic read conflicts with less than a plain one, so it gives way to one.
        keeps = touch.is_concurrent(cell + _FIRST_READ) & (is_atomic | ~has(first, 1))
        touch.leave_stamp(cell + keeps.select(_LAST_READ, _FIRST_READ), is_atomic)
    return source.get()


@routine("i64 i64 i64 i64 i64 i64 i1 -> i1", "alwaysinline")
def check_write(
    c: Body, site: Lane, cell: Lane, address: Lane, size: Lane, manner: Lane, since: Lane, changes: Lane
) -> Lane:
    """Call it before the write. Gives whether a concurrent write of the same manner came first."""
    is_atomic = has(manner, Manner.ATOMIC)
    touch = _Touch(c, site, cell, address, size, since, is_atomic.select(Access.ATOMIC_WRITE, Access.WRITE))
    with c.when(changes):
        for slot, conflicts in ((_WRITE, c.constant(1, "i1")), (_ATOMIC_WRITE, ~is_atomic)):
            with c.when(conflicts), c.when(touch.is_concurrent(cell + slot)), c.when(c[Word.STOPS_AT_RACE] >= 0):
                touch.collide(cell + slot, replacing=True)
                control.stop(c, Stop.RACE, site, 0, 0)
        for slot in (_FIRST_READ, _LAST_READ):
            with c.when(~(is_atomic & has(_stamp(c, cell + slot), 1))), c.when(touch.is_concurrent(cell + slot)):
                touch.collide(cell + slot)
        with c.when(c[Word.STALE] > 0):
            c.memmove(address + c[Word.STALE], address, size)
    own = cell + is_atomic.select(_ATOMIC_WRITE, _WRITE)
    stamp, is_contended = _stamp(c, own), touch.is_concurrent(own)
    is_ours = (stamp >> 1).equals(c[Word.NOW])
    with c.when(~(is_contended | is_ours) | (changes & ~has(stamp, 1))):
        touch.leave_stamp(own, changes)
    with c.when(is_contended & ~is_atomic):
        spare = cell + _ATOMIC_WRITE
        with c.when(~(has(_stamp(c, spare), 1) & touch.is_concurrent(spare))):
            touch.leave_stamp(spare, c.constant(0, "i1"))
    c[Word.HAS_WRITTEN] = 1
    with c.when(has(manner, Manner.RELEASE)):
        fence(c, site)
    with c.when(is_atomic & (c[Word.FENCED] > 0)):
        c.put(_release_time(c, address), c[Word.FENCED].smax(c.get(_release_time(c, address))))
    return is_contended


@routine("-> i1")
def is_watching(c: Body) -> Lane:
    return c[Word.ITERATION_START] > 0
