"""Memory: objects with bounds and a lifetime, whose bytes are undefined until they are written."""

from collections.abc import Callable
from typing import Final

from qdlab.run.cpu import control, layout, numbers, races
from qdlab.run.cpu.builder import Int, Lane
from qdlab.run.cpu.control import stop_if
from qdlab.run.cpu.layout import Field, Kind, Manner, Stop, Word
from qdlab.run.cpu.routine import Body, has, routine

NEVER: Final = 1 << 62
"""The time of birth of an object that no two threads can race on."""
WRITTEN: Final = 0x0101010101010101
IN_FLIGHT: Final = 2 * WRITTEN


class Row:
    def __init__(self, c: Body, number: Lane) -> None:
        self._c, self._address = c, c.at(layout.ROWS) + number * (8 * len(Field))

    def __getitem__(self, field: Field) -> Lane:
        return self._c.get(self._address + 8 * field)

    def __setitem__(self, field: Field, value: Int) -> None:
        self._c.put(self._address + 8 * field, value)


def number_of(c: Body, pointer: Lane) -> Lane:
    number = (pointer - layout.TAG) >> layout.OFFSET_BITS
    return number.ult(c[Word.ROWS] + 1).select(number, 0)


def offset_of(pointer: Lane) -> Lane:
    return (pointer & ((1 << layout.OFFSET_BITS) - 1)) - layout.ORIGIN


def _fits(row: Row, offset: Lane, size: Lane) -> Lane:
    return offset.test("ule", row[Field.SIZE]) & size.test("ule", row[Field.SIZE] - offset)


# Blocks of the heap. Their sizes are powers of two, and each size has a list of free ones.


def _size_class(c: Body, size: Lane) -> Lane:
    return c.constant(64) - c.call("i64", "llvm.ctlz.i64", size.smax(16) - 1, c.constant(0, "i1"))


@routine("i64 i64 i1 -> i64", "noinline")
def _take_block(c: Body, site: Lane, size: Lane, has_marks: Lane) -> Lane:
    """Zeroed."""
    size_class = _size_class(c, size)
    head = c.at(layout.FREE_LISTS) + size_class * 8
    block = c.variable(c.get(head))
    with c.when(~block.get().equals(0)):
        c.put(head, c.get(block.get()))
        c.put(block.get(), 0)
    with c.when(block.get().equals(0)):
        block.set(c.at(layout.HEAP) + c[Word.HEAP_TOP])
        c[Word.HEAP_TOP] += c.constant(1) << size_class
        stop_if(c, c[Word.HEAP_TOP] > layout.HEAP_SIZE - 8, Stop.OUT_OF_MEMORY, site)
    start = block.get() - c.at(layout.HEAP)
    dirty = (c[Word.HEAP_DIRTY] - start).smin(size).smax(0)
    c.memset(block.get(), 0, dirty)
    c.memset(block.get() + layout.HEAP_SIZE, 0, has_marks.select(dirty, 0))
    c[Word.HEAP_DIRTY] = c[Word.HEAP_DIRTY].smax(start + size.smax(8))
    return block.get()


def _return_block(c: Body, block: Lane, size: Lane) -> None:
    head = c.at(layout.FREE_LISTS) + _size_class(c, size) * 8
    c.put(block, c.get(head))
    c.put(head, block)


def _shadow_size(row: Row, granule: Lane) -> Lane:
    return ((row[Field.SIZE] >> granule) + 1) * layout.CELL


# Lifetimes


@routine("i64 i64 i64 -> i64", "noinline")
def allocate(c: Body, site: Lane, size: Lane, kind: Lane) -> Lane:
    """Numbers go round, so that a stale pointer finds a dead object for a long time."""
    c[Word.LIVE_BYTES] += size
    c[Word.LIVE_OBJECTS] += 1
    fits = size.ult(layout.MEMORY_LIMIT) & (c[Word.LIVE_BYTES] < layout.MEMORY_LIMIT)
    stop_if(c, ~fits | (c[Word.LIVE_OBJECTS] >= layout.MOST_OBJECTS // 2), Stop.OUT_OF_MEMORY, site)
    c[Word.CAPACITY] = c[Word.CAPACITY].smax(c[Word.LIVE_OBJECTS] * 2)
    with c.forever() as found:
        c[Word.NEWEST] = (c[Word.NEWEST] < c[Word.CAPACITY]).select(c[Word.NEWEST] + 1, 1)
        c.jump_if(c[Word.NEWEST] > c[Word.ROWS], found)
        c.jump_if(Row(c, c[Word.NEWEST])[Field.KIND].equals(Kind.DEAD), found)
    number = c[Word.NEWEST]
    c[Word.ROWS] = c[Word.ROWS].smax(number)
    is_private = kind.equals(Kind.STACK) & (c[Word.THREAD] >= 0)
    row = Row(c, number)
    row[Field.DATA], row[Field.SIZE], row[Field.KIND] = _take_block(c, site, size, 1), size, kind
    row[Field.SHADOW], row[Field.WRITER] = 0, site
    row[Field.BORN] = is_private.select(NEVER, c[Word.NOW])
    for stacked, top in ((Kind.STACK, Word.STACK_TOP), (Kind.SHARED, Word.SHARED_TOP)):
        with c.when(kind.equals(stacked)):
            row[Field.BELOW], c[top] = c[top], number
    return (number << layout.OFFSET_BITS) | (layout.TAG | layout.ORIGIN)


@routine("i64", "noinline")
def _destroy(c: Body, number: Lane) -> None:
    row = Row(c, number)
    _return_block(c, row[Field.DATA], row[Field.SIZE])
    with c.when(~row[Field.SHADOW].equals(0)):
        _return_block(c, row[Field.SHADOW] & -4, _shadow_size(row, row[Field.SHADOW] & 3))
    row[Field.KIND] = Kind.DEAD
    c[Word.LIVE_BYTES] -= row[Field.SIZE]
    c[Word.LIVE_OBJECTS] -= 1


def _pop_down_to(c: Body, top: Word, floor: Int) -> None:
    with c.forever() as done:
        number = c[top]
        c.jump_if(number.equals(floor) | number.equals(0), done)
        c[top] = Row(c, number)[Field.BELOW]
        _destroy(c, number)


@routine("i64 -> i64")
def kind_of(c: Body, pointer: Lane) -> Lane:
    return Row(c, number_of(c, pointer))[Field.KIND]


@routine("i64 -> i64")
def _size_of(c: Body, pointer: Lane) -> Lane:
    return Row(c, number_of(c, pointer))[Field.SIZE]


@routine("i64 i64")
def free(c: Body, site: Lane, pointer: Lane) -> None:
    with c.when(~pointer.equals(0)):
        stop_if(c, ~(kind_of(c, pointer).equals(Kind.HEAP) & offset_of(pointer).equals(0)), Stop.BAD_FREE, site)
        _destroy(c, number_of(c, pointer))


@routine("i64 i64 -> i64", "noinline")
def enter(c: Body, site: Lane, caller: Lane) -> Lane:
    """Call it first in each function, with that function's return address. Gives what `leave` takes."""
    c[Word.CALL_PATH] += numbers.mix(c, caller)
    control.tick(c, site)
    c[Word.DEPTH] += 1
    stop_if(c, c[Word.DEPTH] > layout.MOST_CALLS, Stop.RECURSION, site)
    stack = c.call("ptr", "llvm.stacksave.p0").cast("ptrtoint", "i64")
    stop_if(c, stack < c[Word.STACK_LIMIT], Stop.OUT_OF_STACK, site)
    return c[Word.STACK_TOP]


@routine("i64 i64")
def leave(c: Body, frame: Lane, caller: Lane) -> None:
    c[Word.CALL_PATH] -= numbers.mix(c, caller)
    c[Word.DEPTH] -= 1
    _pop_down_to(c, Word.STACK_TOP, frame)


def free_stack(c: Body) -> None:
    _pop_down_to(c, Word.STACK_TOP, 0)


def forget_contents(c: Body, row: Row) -> None:
    c.memset(row[Field.DATA] + layout.HEAP_SIZE, 0, row[Field.SIZE])


@routine("i64 i1")
def set_in_scope(c: Body, pointer: Lane, is_in_scope: Lane) -> None:
    """Begin or end the lifetime of a stack object. Outside it, a read is undefined, and a write is a fault."""
    row = Row(c, number_of(c, pointer))
    with c.when(row[Field.KIND].equals(Kind.STACK) | row[Field.KIND].equals(Kind.OUT_OF_SCOPE)):
        row[Field.KIND] = is_in_scope.select(Kind.STACK, Kind.OUT_OF_SCOPE)
        forget_contents(c, row)


@routine("")
def free_shared(c: Body) -> None:
    """The newest object in shared memory."""
    _pop_down_to(c, Word.SHARED_TOP, Row(c, c[Word.SHARED_TOP])[Field.BELOW])


@routine("-> i64")
def sole_shared(c: Body) -> Lane:
    """The number of the object in shared memory, or 0 unless there is just one."""
    return Row(c, c[Word.SHARED_TOP])[Field.BELOW].equals(0).select(c[Word.SHARED_TOP], 0)


@routine("i64 i64 i64 i64")
def initialise(c: Body, pointer: Lane, source: Lane, size: Lane, count: Lane) -> None:
    """Give a new object its first contents: `count` copies of the bytes at a real address."""
    row = Row(c, number_of(c, pointer))
    with c.repeat(count) as at:
        c.memmove(row[Field.DATA] + at * size, source, size)
    c.memset(row[Field.DATA] + layout.HEAP_SIZE, 1, size * count)
    row[Field.BORN] = row[Field.KIND].equals(Kind.CONSTANT).select(NEVER, row[Field.BORN])


# Accesses


@routine("i64 i64 i64", "noinline cold")
def _refine(c: Body, site: Lane, number: Lane, granule: Lane) -> None:
    """An object gets cells when threads first touch it, and finer ones when an access is smaller than any before."""
    row = Row(c, number)
    old, size = row[Field.SHADOW], _shadow_size(row, granule)
    cells = _take_block(c, site, size, 0)
    with c.when(~old.equals(0)):
        with c.repeat(size.op("udiv", layout.CELL)) as at:
            coarse = at >> ((old & 3) - granule)
            c.memmove(cells + at * layout.CELL, (old & -4) + coarse * layout.CELL, layout.CELL)
        _return_block(c, old & -4, _shadow_size(row, old & 3))
    row[Field.SHADOW] = cells | granule


def _each_cell(c: Body, site: Lane, pointer: Lane, size: Lane, check: Callable[[Lane, Lane, Lane], None]) -> None:
    """`check` takes the cell, and the offset in the access and the size of the bytes that it stands for."""
    number, offset = number_of(c, pointer), offset_of(pointer)
    row = Row(c, number)
    wanted = c.call("i64", "llvm.cttz.i64", offset | size | 8, c.constant(1, "i1"))
    with c.when(row[Field.SHADOW].equals(0) | (wanted < (row[Field.SHADOW] & 3))):
        _refine(c, site, number, wanted)
    cells, granule = row[Field.SHADOW] & -4, row[Field.SHADOW] & 3
    with c.repeat(size >> granule) as at:
        check(cells + ((offset >> granule) + at) * layout.CELL, at << granule, c.constant(1) << granule)


def is_watched(c: Body, row: Row) -> Lane:
    return row[Field.BORN] < c[Word.ITERATION_START]


def low_bytes(c: Body, size: Lane) -> Lane:
    return c.constant(-1) >> (c.constant(64) - size * 8)


@routine("i64 i64 i64 i64 -> i64", "noinline")
def _watched_load(c: Body, site: Lane, pointer: Lane, size: Lane, manner: Lane) -> Lane:
    row = Row(c, number_of(c, pointer))
    address, bits = row[Field.DATA] + offset_of(pointer), c.variable(0)

    def check(cell: Lane, within: Lane, width: Lane) -> None:
        source = races.check_read(c, site, cell, address + within, width, manner, row[Field.BORN])
        bits.set(bits.get() | (c.get(source) & low_bytes(c, width)) << (within * 8))

    _each_cell(c, site, pointer, size, check)
    return bits.get()


@routine("i64 i64 i64 i64 i64", "noinline")
def _watch_store(c: Body, site: Lane, pointer: Lane, size: Lane, manner: Lane, changed: Lane) -> None:
    row = Row(c, number_of(c, pointer))
    address = row[Field.DATA] + offset_of(pointer)

    def check(cell: Lane, within: Lane, width: Lane) -> None:
        changes = has(changed >> (within * 8), low_bytes(c, width))
        races.check_write(c, site, cell, address + within, width, manner, row[Field.BORN], changes)

    _each_cell(c, site, pointer, size, check)


def note_read(row: Row) -> None:
    row[Field.WAS_READ] |= row[Field.WRITER].equals(0).word()


def checked(c: Body, site: Lane, pointer: Lane, size: Lane, *, writes: bool) -> tuple[Row, Lane]:
    """The object, and the real address."""
    row, offset = Row(c, number_of(c, pointer)), offset_of(pointer)
    is_allowed = row[Field.KIND] >= (Kind.STATIC if writes else Kind.OUT_OF_SCOPE)
    reason = Stop.BAD_WRITE if writes else Stop.BAD_READ
    stop_if(c, ~(is_allowed & _fits(row, offset, size)), reason, site, pointer, size)
    if writes:
        row[Field.WRITER] = site
    else:
        note_read(row)
    return row, row[Field.DATA] + offset


@routine("i64 i64 i64 i64 -> i64", "noinline")
def load(c: Body, site: Lane, pointer: Lane, size: Lane, manner: Lane) -> Lane:
    """One to eight bytes. Memory is read by whole words, which the heap has room for."""
    with c.when(has(manner, Manner.DISABLED)):
        c.ret(c.constant(0))
    with c.when(has(manner, Manner.LENIENT)):
        row = Row(c, number_of(c, pointer))
        with c.when((row[Field.KIND] > Kind.DEAD) & ~_fits(row, offset_of(pointer), size)):
            c.ret(numbers.poison(c, site, 1) & low_bytes(c, size))
    row, address = checked(c, site, pointer, size, writes=False)
    require_aligned(c, site, pointer, (manner >> layout.ALIGNMENT_SHIFT) + 1)
    bits = c.variable(c.get(address) & low_bytes(c, size))
    with c.when(is_watched(c, row)):
        bits.set(_watched_load(c, site, pointer, size, manner))
    unwritten = (c.get(address + layout.HEAP_SIZE) ^ WRITTEN) & low_bytes(c, size)
    with c.when(~unwritten.equals(0)):
        origin = site | has(unwritten, IN_FLIGHT).select(layout.IN_FLIGHT, 0)
        origin |= has(~unwritten & WRITTEN, low_bytes(c, size)).select(layout.PARTLY_WRITTEN, 0)
        c.ret(bits.get() ^ (numbers.poison(c, origin, 1) & (unwritten & WRITTEN) * 0xFF))
    return bits.get()


def store_marked(c: Body, site: Lane, pointer: Lane, size: Lane, manner: Int, bits: Lane, marks: Int) -> None:
    row, address = checked(c, site, pointer, size, writes=True)
    mask, marks_address = low_bytes(c, size), address + layout.HEAP_SIZE
    changed_bits, changed_marks = (c.get(address) ^ bits) & mask, (c.get(marks_address) ^ marks) & mask
    with c.when(is_watched(c, row)):
        _watch_store(c, site, pointer, size, manner, changed_bits | changed_marks)
    c.put(address, c.get(address) ^ changed_bits)
    with c.when(~changed_marks.equals(0)):
        c.put(marks_address, c.get(marks_address) ^ changed_marks)


@routine("i64 i64 i64 i64 i64", "noinline")
def store(c: Body, site: Lane, pointer: Lane, size: Lane, manner: Lane, bits: Lane) -> None:
    with c.when(~has(manner, Manner.DISABLED)):
        store_marked(c, site, pointer, size, manner, bits, WRITTEN)
        require_aligned(c, site, pointer, (manner >> layout.ALIGNMENT_SHIFT) + 1)


@routine("i64 i64 i64")
def require_aligned(c: Body, site: Lane, pointer: Lane, alignment: Lane) -> None:
    """An object's own start counts as aligned to anything."""
    stop_if(c, has(pointer, alignment - 1), Stop.MISALIGNED, site, pointer, alignment)


def _by_words(c: Body, size: Lane, act: Callable[[Lane, Lane], object], backwards: Lane | None = None) -> None:
    """`act` takes an offset, and a size of at most 8."""
    count = (size + 7) >> 3
    with c.repeat(count) as turn:
        at = (turn if backwards is None else backwards.select(count - turn - 1, turn)) * 8
        act(at, (size - at).smin(8))


@routine("i64 i64 i64 i64 i64")
def load_bytes(c: Body, site: Lane, pointer: Lane, size: Lane, manner: Lane, address: Lane) -> None:
    """To a real address, which has room for whole words."""
    checked(c, site, pointer, size, writes=False)
    _by_words(c, size, lambda at, width: c.put(address + at, load(c, site, pointer + at, width, manner)))


@routine("i64 i64 i64 i64 i64")
def store_bytes(c: Body, site: Lane, pointer: Lane, size: Lane, manner: Lane, address: Lane) -> None:
    checked(c, site, pointer, size, writes=True)
    _by_words(c, size, lambda at, width: store(c, site, pointer + at, width, manner, c.get(address + at)))


@routine("i64 i64 i64 i64")
def copy(c: Body, site: Lane, target: Lane, source: Lane, size: Lane) -> None:
    """Copying what was never written leaves it so, and is no use of it."""
    with c.when(size.equals(0)):
        c.ret()
    origin, read = checked(c, site, source, size, writes=False)
    destination, written = checked(c, site, target, size, writes=True)
    with c.when(~(is_watched(c, origin) | is_watched(c, destination))):
        c.memmove(written, read, size)
        c.memmove(written + layout.HEAP_SIZE, read + layout.HEAP_SIZE, size)
        c.ret()

    def move(at: Lane, width: Lane) -> None:
        bits = c.variable(c.get(read + at))
        with c.when(is_watched(c, origin)):
            bits.set(_watched_load(c, site, source + at, width, Manner.PLAIN))
        store_marked(c, site, target + at, width, Manner.PLAIN, bits.get(), c.get(read + at + layout.HEAP_SIZE))

    _by_words(c, size, move, backwards=source < target)


@routine("i64 i64 i64 i64")
def fill(c: Body, site: Lane, target: Lane, byte: Lane, size: Lane) -> None:
    with c.when(size.equals(0)):
        c.ret()
    row, address = checked(c, site, target, size, writes=True)
    with c.when(~is_watched(c, row)):
        c.memset(address, byte.resized("i8"), size)
        c.memset(address + layout.HEAP_SIZE, 1, size)
        c.ret()

    def put(at: Lane, width: Lane) -> None:
        store(c, site, target + at, width, Manner.PLAIN, (byte & 0xFF) * WRITTEN)

    _by_words(c, size, put)


@routine("i64 i64 -> i64")
def string_length(c: Body, site: Lane, pointer: Lane) -> Lane:
    with c.repeat(layout.MEMORY_LIMIT) as at, c.when(load(c, site, pointer + at, 1, Manner.PLAIN).equals(0)):
        c.ret(at)
    return c.constant(0)


@routine("i64 i64 i64 i64")
def copy_disjoint(c: Body, site: Lane, target: Lane, source: Lane, size: Lane) -> None:
    """As `llvm.memcpy`, whose two ranges are the same or do not overlap."""
    copy(c, site, target, source, size)
    overlaps = (target - source).ult(size) | (source - target).ult(size)
    stop_if(c, overlaps & ~target.equals(source), Stop.OVERLAPPING_COPY, site)


@routine("i64 i64 i64 -> i64")
def reallocate(c: Body, site: Lane, old: Lane, size: Lane) -> Lane:
    new = allocate(c, site, size, Kind.HEAP)
    copy(c, site, new, old, old.equals(0).select(0, _size_of(c, old).smin(size)))
    free(c, site, old)
    return new


def real_address(c: Body, pointer: Lane) -> Lane:
    """Of bytes that have been checked."""
    return Row(c, number_of(c, pointer))[Field.DATA] + offset_of(pointer)
