"""Calls of functions that are only declared: what they are given goes into the output, hidden, word by word.

A callee sees memory through its pointers, and fills in what was never written there. How far it looks and what it
fills must not depend on the step, since passes move and merge objects. So the first step's run makes those decisions
and records them, and every other run on the same inputs follows that record.
"""

from typing import Final

from qdlab.run.cpu import layout, numbers, objects, printing, shadows
from qdlab.run.cpu.builder import Int, Lane
from qdlab.run.cpu.control import stop_if
from qdlab.run.cpu.layout import HIDDEN, Field, Kind, Manner, Stop
from qdlab.run.cpu.objects import WRITTEN, Row
from qdlab.run.cpu.routine import Body, routine
from qdlab.run.cpu.shadows import Setting, change, setting

RECORD: Final = HIDDEN + 15
CHANNEL_SHIFT, POISON_SHIFT, UNWRITTEN_SHIFT = 8, 32, 40
"""Above its kind, a record has its channel, and a bit for each byte that is poison, and for each that is missing."""
DECISIONS: Final = 0
"""The first channel."""
MOST_SEEN: Final = 256
MOST_SEEN_BEYOND: Final = 64
"""In bytes: through an argument, and through any other pointer."""
POOL_BYTES: Final = 1 << 13


@routine("i64 i64 i64 i1")
def record_word(c: Body, site: Lane, channel: Lane, bits: Lane, is_poison: Lane) -> None:
    printing.output(c, site, channel << CHANNEL_SHIFT | RECORD | is_poison.select(0xFF << POISON_SHIFT, 0), bits)


@routine("i64 i64 -> i64", "noinline")
def _decide(c: Body, site: Lane, proposed: Lane) -> Lane:
    decisions, place = setting(c, Setting.DECISIONS), setting(c, Setting.DECIDED) * 8
    with c.when(decisions.equals(0)):
        record_word(c, site, DECISIONS, proposed, 0)
        c.ret(proposed)
    change(c, Setting.DECIDED, setting(c, Setting.DECIDED) + 1)
    with c.when(shadows.room_at(c, decisions + place) < 8):
        c.ret(c.constant(0))
    return c.get(objects.real_address(c, decisions + place))


def _packed(flags: Lane) -> Lane:
    """The lowest bit of each byte."""
    return ((flags & WRITTEN) * 0x0102040810204080) >> 56


def _word_at(c: Body, pointer: Lane, size: Int) -> tuple[Lane, Lane]:
    """Its bits and its marks. Bytes that are not there count as never written."""
    room, bits, marks = shadows.room_at(c, pointer).smin(size).smin(8), c.variable(0), c.variable(0)
    with c.when(room > 0):
        address, mask = objects.real_address(c, pointer), objects.low_bytes(c, room)
        bits.set(c.get(address) & mask)
        marks.set(c.get(address + layout.HEAP_SIZE) & mask)
    return bits.get(), marks.get()


@routine("i64 i64 i64 i64 i64", "noinline")
def record_memory(c: Body, site: Lane, channel: Lane, pointer: Lane, most: Lane, depth: Lane) -> None:
    """It follows pointers to the stack and the heap, to that depth."""
    size = _decide(c, site, shadows.room_at(c, pointer).smin(most))
    with c.repeat((size + 7) >> 3) as at:
        bits, marks = _word_at(c, pointer + at * 8, size - at * 8)
        flags = _packed(marks >> 2) << POISON_SHIFT | _packed(~marks) << UNWRITTEN_SHIFT
        printing.output(c, site, channel << CHANNEL_SHIFT | RECORD | flags, bits)
        with c.when(depth > 0):
            leads_on = marks.equals(WRITTEN) & (objects.kind_of(c, bits) >= Kind.STACK)
            with c.when(~_decide(c, site, leads_on.word()).equals(0)):
                record_memory(c, site, channel, bits, MOST_SEEN_BEYOND, depth - 1)


@routine("i64 i64", "noinline")
def fill_in(c: Body, site: Lane, pointer: Lane) -> None:
    """Zeros for the bytes that were never written. They are a valid number, pointer and tag."""
    is_writable = Row(c, objects.number_of(c, pointer))[Field.KIND] >= Kind.STATIC
    size = _decide(c, site, is_writable.select(shadows.room_at(c, pointer).smin(MOST_SEEN), 0))
    with c.repeat((size + 7) >> 3) as at:
        place, rest = pointer + at * 8, (size - at * 8).smin(8)
        missing = _decide(c, site, ~_word_at(c, place, rest)[1] & WRITTEN & objects.low_bytes(c, rest))
        count = missing.equals(0).select(0, rest.smin(shadows.room_at(c, place)))
        with c.repeat(count) as byte, c.when((missing >> (byte * 8) & 1).equals(1)):
            objects.store(c, site, place + byte, 1, Manner.PLAIN, 0)


@routine("i64 i1 i1 -> i64")
def draw_for(c: Body, callee: Lane, has_state: Lane, changes_state: Lane) -> Lane:
    """The bits from which a result is made up."""
    count = setting(c, Setting.EVENTS)
    change(c, Setting.EVENTS, count + changes_state.word())
    stop_if(c, changes_state & (count + 1).equals(setting(c, Setting.LAST_EVENT)), Stop.FINISHED, 0)
    return numbers.mix(c, numbers.mix(c, setting(c, Setting.SEED) ^ callee) + has_state.select(count, 0))


@routine("i64 i64 -> i64")
def first_byte(c: Body, site: Lane, pointer: Lane) -> Lane:
    """0 if there is none."""
    with c.when(shadows.room_at(c, pointer).equals(0)):
        c.ret(c.constant(0))
    return objects.load(c, site, pointer, 1, Manner.PLAIN)


@routine("i64 -> i64")
def made_up_integer(c: Body, bits: Lane) -> Lane:
    """Most are small, so that loops end and indices fit. One in four is 0."""
    choice, small = bits >> 60, (bits & 15) + 1
    rare = choice.equals(15).select(numbers.mix(c, bits), small * -1)
    return (choice < 4).select(0, (choice < 13).select(small, rare))


@routine("i64 -> i64")
def made_up_pointer(c: Body, bits: Lane) -> Lane:
    return setting(c, Setting.POOL) + (bits & 3) * 256
