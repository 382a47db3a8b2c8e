"""`objects.load` and `objects.store` again, for the commonest case: a plain access to a whole element that is there.

They are about twice as quick, and leave every other case, and so every fault but a race, to the general routines.
"""

from typing import Final

from qdlab.run.cpu import layout, objects, races
from qdlab.run.cpu.builder import Int, Lane
from qdlab.run.cpu.layout import Field, Kind, Manner
from qdlab.run.cpu.objects import Row
from qdlab.run.cpu.routine import Body, Routine, has, routine


class _Access:
    def __init__(self, c: Body, pointer: Lane, size: int, least: Kind, otherwise: str) -> None:
        """Jumps to `otherwise` unless the access is allowed, and aligned to its size."""
        self._c, self._size, self._otherwise = c, size, otherwise
        self.row, self._offset = Row(c, objects.number_of(c, pointer)), objects.offset_of(pointer)
        c.jump_if(self.row[Field.KIND] < least, otherwise)
        c.jump_if(has(self._offset, (1 << 63) | (size - 1)), otherwise)
        c.jump_if(self._offset + size > self.row[Field.SIZE], otherwise)
        self.address = self.row[Field.DATA] + self._offset
        self.marks = self.address + layout.HEAP_SIZE
        self.all_written = c.constant(objects.WRITTEN, f"i{8 * size}")
        self.is_written = c.load(self.all_written.kind, self.marks).equals(self.all_written)

    def cell(self) -> Lane:
        """Jumps to `otherwise` unless one cell stands for just these bytes."""
        shadow, granule = self.row[Field.SHADOW], self._size.bit_length() - 1
        self._c.jump_if(~(shadow & 3).equals(granule), self._otherwise)
        return (shadow & -4) + (self._offset >> granule) * layout.CELL


def _load(c: Body, site: Lane, pointer: Lane, size: int, manner: Lane) -> Lane:
    access = _Access(c, pointer, size, Kind.OUT_OF_SCOPE, otherwise := c.label())
    row, source = access.row, c.variable(access.address)
    c.jump_if(~access.is_written, otherwise)
    with c.when(objects.is_watched(c, row)):
        source.set(races.check_read(c, site, access.cell(), access.address, size, Manner.PLAIN, row[Field.BORN]))
    objects.note_read(row)
    c.ret(c.load(f"i{8 * size}", source.get()).word())
    c.start(otherwise)
    return objects.load(c, site, pointer, size, manner)


def _store(c: Body, site: Lane, pointer: Lane, size: int, manner: Lane, bits: Lane) -> None:
    access = _Access(c, pointer, size, Kind.STATIC, otherwise := c.label())
    row, value = access.row, bits.resized(f"i{8 * size}")
    with c.when(objects.is_watched(c, row)):
        changes = ~(access.is_written & c.load(value.kind, access.address).equals(value))
        races.check_write(c, site, access.cell(), access.address, size, Manner.PLAIN, row[Field.BORN], changes)
    row[Field.WRITER] = site
    c.store(value, access.address)
    c.store(access.all_written, access.marks)
    c.ret()
    c.start(otherwise)
    objects.store(c, site, pointer, size, manner, bits)


@routine("i64 i64 i64 i64 -> i64")
def load_4(c: Body, site: Lane, pointer: Lane, _: Lane, manner: Lane) -> Lane:
    return _load(c, site, pointer, 4, manner)


@routine("i64 i64 i64 i64 -> i64")
def load_8(c: Body, site: Lane, pointer: Lane, _: Lane, manner: Lane) -> Lane:
    return _load(c, site, pointer, 8, manner)


@routine("i64 i64 i64 i64 i64")
def store_4(c: Body, site: Lane, pointer: Lane, _: Lane, manner: Lane, bits: Lane) -> None:
    _store(c, site, pointer, 4, manner, bits)


@routine("i64 i64 i64 i64 i64")
def store_8(c: Body, site: Lane, pointer: Lane, _: Lane, manner: Lane, bits: Lane) -> None:
    _store(c, site, pointer, 8, manner, bits)


_LOADS: Final = {4: load_4, 8: load_8}
_STORES: Final = {4: store_4, 8: store_8}


def _is_plain(size: int, manner: Int | str) -> bool:
    if not isinstance(manner, int):
        return False
    promised, flags = divmod(manner, 1 << layout.ALIGNMENT_SHIFT)
    return flags == Manner.PLAIN and promised < size


def load(size: int, manner: Int | str) -> Routine:
    """The quickest routine that does what `objects.load` would. It takes the same arguments."""
    return _LOADS.get(size, objects.load) if _is_plain(size, manner) else objects.load


def store(size: int, manner: Int | str) -> Routine:
    return _STORES.get(size, objects.store) if _is_plain(size, manner) else objects.store
