"""What LLVM IR's lowering needs to follow poison exactly: its marks in memory, and the rules for pointers.

A byte of poison counts as written, and has one more bit in its mark. Only a run that varies undefined values sets it.
"""

from enum import IntEnum, auto
from typing import Final

from qdlab.run.cpu import layout, numbers, objects
from qdlab.run.cpu.builder import Lane
from qdlab.run.cpu.control import stop_if
from qdlab.run.cpu.layout import Field, Kind, Stop, Word
from qdlab.run.cpu.objects import Row
from qdlab.run.cpu.routine import Body, has, routine

POISONED: Final = 4
"""The bit in a byte's mark."""
IN_BOUNDS, NO_SIGNED_WRAP, NO_UNSIGNED_WRAP, NULL_IS_EMPTY = 1, 2, 4, 8
"""What a step of a pointer promises."""


class Setting(IntEnum):
    """The last of the machine's words."""

    TAINTS = layout.MOST_WORDS - 8  # whether `undef`, and what `freeze` chooses, count as poison
    OTHERWISE = auto()  # whether to answer differently where a library or the optimiser may choose
    SEED = auto()  # of what declared functions give
    EVENTS = auto()  # how many calls of them there have been
    LAST_EVENT = auto()  # the one at which the run ends, or 0
    DECISIONS = auto()  # a pointer to those that the run must follow, or 0
    DECIDED = auto()  # how many it has followed
    POOL = auto()  # a pointer to the memory that made-up pointers lead to


def setting(c: Body, which: Setting) -> Lane:
    return c.get(c.at(layout.WORDS + 8 * which))


def change(c: Body, which: Setting, value: Lane) -> None:
    c.put(c.at(layout.WORDS + 8 * which), value)


@routine("-> i1")
def taints(c: Body) -> Lane:
    return ~setting(c, Setting.TAINTS).equals(0)


@routine("-> i1")
def chooses_otherwise(c: Body) -> Lane:
    return ~setting(c, Setting.OTHERWISE).equals(0)


@routine("i64 i1 -> i1")
def arises(c: Body, site: Lane, is_poison: Lane) -> Lane:
    """Note poison, and say whether this run follows it."""
    return ~numbers.poison(c, site, is_poison).equals(0)


@routine("-> i64")
def flips(c: Body) -> Lane:
    """The bits that this run flips in a value that may be any."""
    return c[Word.POISON]


def _marks(c: Body, pointer: Lane) -> Lane:
    return objects.real_address(c, pointer) + layout.HEAP_SIZE


@routine("i64 i64 i64")
def read_poison(c: Body, pointer: Lane, size: Lane, address: Lane) -> None:
    """After a load. To a real address, a byte for each that was loaded: all ones for poison, and otherwise 0."""
    marks, is_tainting = _marks(c, pointer), taints(c)
    with c.repeat(size) as at:
        mark = c.load("i8", marks + at)
        c.store((has(mark, POISONED) | (is_tainting & mark.equals(0))).resized("i8"), address + at)


@routine("i64 i64 -> i1")
def holds_poison(c: Body, pointer: Lane, size: Lane) -> Lane:
    """After a load of one to eight bytes."""
    marks, mask = c.get(_marks(c, pointer)), objects.low_bytes(c, size)
    return has(marks & mask, POISONED * objects.WRITTEN) | (taints(c) & has((marks ^ objects.WRITTEN), mask))


@routine("i64 i64 i64")
def write_poison(c: Body, pointer: Lane, size: Lane, address: Lane) -> None:
    """After a store, from bytes as `read_poison` gives them."""
    marks = _marks(c, pointer)
    with c.repeat(size) as at, c.when(~c.load("i8", address + at).equals(0)):
        c.store(c.constant(POISONED | 1, "i8"), marks + at)


@routine("i64 i64 i1")
def fill_poison(c: Body, pointer: Lane, size: Lane, is_poison: Lane) -> None:
    """After a store."""
    with c.when(is_poison & ~size.equals(0)):
        c.memset(_marks(c, pointer), POISONED | 1, size)


@routine("i64 i64")
def unwrite(c: Body, pointer: Lane, size: Lane) -> None:
    """For bytes that are there, and hold `undef`."""
    c.memset(_marks(c, pointer), 0, size)


def _is_in(c: Body, pointer: Lane) -> Lane:
    """Or just past the end."""
    return objects.offset_of(pointer).test("ule", Row(c, objects.number_of(c, pointer))[Field.SIZE])


@routine("i64 i64 i64 i64 i64 -> i1")
def strays(c: Body, site: Lane, pointer: Lane, index: Lane, stride: Lane, promises: Lane) -> Lane:
    """As `arises`, for one index of a `getelementptr`. Of a wild pointer's object, nothing is known."""
    with c.when(index.equals(0) | stride.equals(0)):
        c.ret(c.constant(0, "i1"))
    start, step = pointer.resized("i128", signed=False), stride.resized("i128")
    signed = index.resized("i128") * step
    wraps = ~signed.equals(signed.resized("i64").resized("i128")) | ~((start + signed) >> 64).equals(0)
    carries = ~((start + index.resized("i128", signed=False) * step) >> 64).equals(0)
    end, number = pointer + index * stride, objects.number_of(c, pointer)
    stays = objects.number_of(c, end).equals(number) & _is_in(c, pointer) & _is_in(c, end)
    is_at_null = has(promises, NULL_IS_EMPTY) & (pointer.equals(0) | end.equals(0))
    leaves = (Row(c, number)[Field.KIND] > Kind.DEAD).select(~stays, is_at_null)
    is_broken = has(promises, NO_SIGNED_WRAP) & wraps
    is_broken |= has(promises, NO_UNSIGNED_WRAP) & carries
    return arises(c, site, is_broken | (has(promises, IN_BOUNDS) & leaves))


@routine("i64 -> i64")
def room_at(c: Body, pointer: Lane) -> Lane:
    """How many bytes can be read there."""
    row = Row(c, objects.number_of(c, pointer))
    is_readable = (row[Field.KIND] > Kind.DEAD) & _is_in(c, pointer)
    return is_readable.select(row[Field.SIZE] - objects.offset_of(pointer), 0)


@routine("i64 i64 i1 i64 -> i1")
def is_misplaced(c: Body, site: Lane, pointer: Lane, is_never_null: Lane, alignment: Lane) -> Lane:
    """As `arises`, for `nonnull` and `align`."""
    return arises(c, site, (is_never_null & pointer.equals(0)) | has(pointer, alignment - 1))


@routine("i64 i64 i64 i1")
def require_room(c: Body, site: Lane, pointer: Lane, size: Lane, may_be_null: Lane) -> None:
    is_short = room_at(c, pointer).ult(size) & ~(may_be_null & pointer.equals(0))
    stop_if(c, is_short, Stop.AT_SITE, site, size, room_at(c, pointer))


@routine("i64 i64 i64 i64 i64 i64 i64")
def load_lanes(c: Body, site: Lane, count: Lane, size: Lane, manner: Lane, at: Lane, on: Lane, to: Lane) -> None:
    """Real addresses: `at` of each lane's pointer, `on` of its byte of the mask, `to` of the values and then of the
    bytes that say which are poison."""
    with c.repeat(count) as lane, c.when(~c.load("i8", on + lane).equals(0)):
        pointer, place = c.get(at + lane * 8), to + lane * size
        others = c.get(place) & ~objects.low_bytes(c, size)
        c.put(place, others | objects.load(c, site, pointer, size, manner))
        read_poison(c, pointer, size, place + count * size)


@routine("i64 i64 i64 i64 i64 i64 i64")
def store_lanes(c: Body, site: Lane, count: Lane, size: Lane, manner: Lane, at: Lane, on: Lane, of: Lane) -> None:
    """The reverse, from the first lane to the last."""
    with c.repeat(count) as lane, c.when(~c.load("i8", on + lane).equals(0)):
        pointer, place = c.get(at + lane * 8), of + lane * size
        objects.store(c, site, pointer, size, manner, c.get(place))
        write_poison(c, pointer, size, place + count * size)
