"""What a GPU's thread can ask of the scheduler: its place, barriers, and the operations of a warp."""

from typing import Final

from qdlab.run.cpu import control, layout, numbers, objects
from qdlab.run.cpu.builder import Lane
from qdlab.run.cpu.control import FIRST_THREAD, SCHEDULER, stop_if
from qdlab.run.cpu.layout import WARP, Stop, Word
from qdlab.run.cpu.routine import Body, has, routine
from qdlab.run.cpu.thread_table import NAMED_BARRIERS, PER_STACK, Slot, State, Thread, register_place

REGISTERS: Final = ("tid", "ntid", "ctaid", "nctaid")
ALL_LANES: Final = (1 << WARP) - 1
_MOST_SPINS: Final = 1 << 12
_MOST_VAIN_POLLS: Final = 1 << 22
_AFTER_A_WAIT: Final = 16
"""A poll counts so many times if the block's other threads have run since the last."""


def converged(site: int) -> int:
    """In place of a mask: whichever lanes arrive at that site together."""
    return site << WARP


def register_number(name: str, axis: str) -> int:
    return 3 * REGISTERS.index(name) + "xyz".index(axis)


@routine("i64 -> i64")
def register(c: Body, number: Lane) -> Lane:
    return c.get(register_place(c, number))


@routine("-> i64")
def thread_number(c: Body) -> Lane:
    """In its block."""
    return c[Word.THREAD]


@routine("", "noinline noreturn")
def end_thread(c: Body) -> None:
    """At any depth of calls."""
    objects.free_stack(c)
    Thread(c, c[Word.THREAD])[Slot.STATE] = State.ENDED
    control.restore(c, SCHEDULER)


@routine("-> i64")
def warp_scratch(c: Body) -> Lane:
    """Real memory that all lanes write before a `meet`, and read after it.

    Two areas take turns, so a lane may go on to write the next while others still read.
    """
    thread = Thread(c, c[Word.THREAD])
    thread[Slot.SCRATCH] ^= layout.WARP_SCRATCH_SIZE
    return c.at(layout.WARP_SCRATCH) + thread[Slot.SCRATCH]


@routine("i64 i64 i64 i64", "noinline")
def _wait(c: Body, site: Lane, state: Lane, key: Lane, value: Lane) -> None:
    number = c[Word.THREAD]
    stop_if(c, number < 0, Stop.NOT_IN_KERNEL, site)
    control.tick(c, site)
    thread = Thread(c, number)
    with c.when(thread.is_in(State.NEW)):
        c[Word.STACKS] += 1
    thread[Slot.STATE], thread[Slot.SITE], thread[Slot.KEY], thread[Slot.POSTED] = state, site, key, value
    kept = {word: c[word] for word in PER_STACK}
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
    _wait(c, site, State.AT_BARRIER, identity, value)
    return c[Word.VOTES]


@routine("i64 i64 i64 i1 i64 -> i64")
def named_barrier(c: Body, site: Lane, number: Lane, count: Lane, waits: Lane, value: Lane) -> Lane:
    """One that opens for `count` threads, which are counted by whole warps. It gives what `barrier` does."""
    c[Word.IS_UNEVEN] = 1
    state = waits.select(State.AT_NAMED, State.PASSING)
    _wait(c, site, state, count * NAMED_BARRIERS + (number & (NAMED_BARRIERS - 1)), value)
    return Thread(c, c[Word.THREAD])[Slot.KEY]


@routine("i64")
def poll(c: Body, site: Lane) -> None:
    """Call it before a read that may be part of a spin. After many, the block's other threads get a turn."""
    c[Word.POLLS] += 1
    with c.when((c[Word.POLLS] > _MOST_SPINS) & (c[Word.THREAD] >= 0)):
        c[Word.IS_UNEVEN] = 1
        _wait(c, site, State.SPINNING, 0, 0)


@routine("i64 i64 i64")
def note_polled(c: Body, site: Lane, place: Lane, value: Lane) -> None:
    """Stop a thread that keeps finding the same, as it does at a barrier of the whole grid."""
    polled = place + value * 0x9E3779B97F4A7C1 + (c[Word.BLOCK] << 40)
    with c.when(~polled.equals(c[Word.POLLED])):
        c[Word.POLLED], c[Word.POLLER], c[Word.VAIN_POLLS] = polled, c[Word.THREAD], c.constant(0)
    with c.when(c[Word.POLLER].equals(c[Word.THREAD])):
        c[Word.VAIN_POLLS] += (c[Word.POLLS] <= 1).select(_AFTER_A_WAIT, 1)
        stop_if(c, c[Word.VAIN_POLLS] > _MOST_VAIN_POLLS, Stop.ENDLESS_SPIN, site)


@routine("i64 i64 i64 -> i64")
def meet(c: Body, site: Lane, mask: Lane, value: Lane) -> Lane:
    """Wait for the lanes of a mask, and give those that came."""
    own = c.constant(1) << (c[Word.THREAD] & (WARP - 1))
    stop_if(c, has(mask, ALL_LANES) & ~has(mask, own), Stop.OUTSIDE_MASK, site, c[Word.THREAD], mask)
    _wait(c, site, State.IN_WARP, mask, value)
    return Thread(c, c[Word.THREAD])[Slot.KEY]


@routine("i64 -> i64")
def from_lane(c: Body, lane: Lane) -> Lane:
    """What a lane posted at the latest `meet`."""
    return Thread(c, (c[Word.THREAD] & -WARP) + (lane & (WARP - 1)))[Slot.FOR_WARP]


@routine("i64 -> i64")
def from_thread(c: Body, number: Lane) -> Lane:
    """What a thread posted at the latest `barrier`."""
    return Thread(c, number)[Slot.FOR_BLOCK]


@routine("i64 i64 i1 -> i64")
def ballot(c: Body, site: Lane, mask: Lane, predicate: Lane) -> Lane:
    """The lanes whose predicate holds, and above bit 32 those that took part."""
    lanes, votes = meet(c, site, mask, predicate.word()), c.variable(0)
    with c.repeat(WARP) as lane:
        votes.set(votes.get() | (from_lane(c, lane) & 1) << lane)
    return votes.get() & lanes | lanes << 32


@routine("i64 i64 i64 -> i64")
def match(c: Body, site: Lane, mask: Lane, value: Lane) -> Lane:
    """The lanes that have the same value, and above bit 32 those that took part."""
    lanes, same = meet(c, site, mask, value), c.variable(0)
    with c.repeat(WARP) as lane:
        same.set(same.get() | from_lane(c, lane).equals(value).word() << lane)
    return same.get() & lanes | lanes << 32


VOTES: Final = ("ballot", "any", "all", "uni")


@routine("i64 i64 -> i64")
def vote_result(_: Body, kind: Lane, votes: Lane) -> Lane:
    """What PTX's `vote.sync` makes of a `ballot`."""
    ayes, present = votes & ALL_LANES, votes >> WARP
    result = ayes
    for number, holds in enumerate((~ayes.equals(0), ayes.equals(present), ayes.equals(0) | ayes.equals(present)), 1):
        result = kind.equals(number).select(holds.word(), result)
    return result


@routine("i32 i32 i32 -> i64")
def nth_set_bit(c: Body, mask: Lane, base: Lane, offset: Lane) -> Lane:
    """PTX's `fns`: from bit `base` on, upwards or downwards as `offset` has it. All ones if there is none."""
    step, wanted = (offset < 0).select(base.like(-1), 1), (offset < 0).select(offset * -1, offset.smax(1))
    seen = c.variable(base.like(0))
    with c.repeat(offset.equals(0).select(1, WARP)) as turn:
        place = base + turn.resized("i32") * step
        seen.set(seen.get() + place.ult(WARP).select(mask >> (place & (WARP - 1)) & 1, 0))
        with c.when(seen.get().equals(wanted)):
            c.ret(place.word())
    return c.constant(ALL_LANES)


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
