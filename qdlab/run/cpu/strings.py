"""What the C library's `mem*` and `str*` functions are made of. Every byte that they touch is checked."""

from typing import Final

from qdlab.run.cpu import layout, objects, printing, shadows
from qdlab.run.cpu.builder import Lane
from qdlab.run.cpu.layout import HIDDEN, Manner, Word
from qdlab.run.cpu.routine import Body, routine

UNBOUNDED: Final = layout.MEMORY_LIMIT


@routine("i64 i64 -> i64", "noinline")
def _byte_at(c: Body, site: Lane, pointer: Lane) -> Lane:
    return objects.load(c, site, pointer, 1, Manner.PLAIN)


def _bounded(most: Lane) -> Lane:
    return most.ult(UNBOUNDED).select(most, UNBOUNDED)


@routine("i64 i64 i64 i64 i1 -> i64")
def compare_bytes(c: Body, site: Lane, left: Lane, right: Lane, most: Lane, are_strings: Lane) -> Lane:
    """Only the sign of the result is certain."""
    with c.when(~are_strings & ~most.equals(0)):
        objects.checked(c, site, left, most, writes=False)
        objects.checked(c, site, right, most, writes=False)
    with c.repeat(_bounded(most)) as at:
        byte = _byte_at(c, site, left + at)
        difference = byte - _byte_at(c, site, right + at)
        with c.when(~difference.equals(0) | (are_strings & byte.equals(0))):
            c.ret(shadows.chooses_otherwise(c).select(difference * 257, difference))
    return c.constant(0)


@routine("i64 i64 i64 i64 i1 -> i64")
def find_byte(c: Body, site: Lane, pointer: Lane, byte: Lane, most: Lane, is_string: Lane) -> Lane:
    """A pointer to the first, or null."""
    with c.repeat(_bounded(most)) as at:
        found = _byte_at(c, site, pointer + at)
        with c.when(found.equals(byte & 0xFF)):
            c.ret(pointer + at)
        with c.when(is_string & found.equals(0)):
            c.ret(c.constant(0))
    return c.constant(0)


@routine("i64 i64 i64 i64 -> i64")
def find_last_byte(c: Body, site: Lane, pointer: Lane, byte: Lane, size: Lane) -> Lane:
    with c.repeat(_bounded(size)) as at:
        place = pointer + size - at - 1
        with c.when(_byte_at(c, site, place).equals(byte & 0xFF)):
            c.ret(place)
    return c.constant(0)


@routine("i64 i64 i64 -> i64")
def bounded_length(c: Body, site: Lane, string: Lane, most: Lane) -> Lane:
    end = find_byte(c, site, string, 0, most, 0)
    return end.equals(0).select(most, end - string)


@routine("i64 i64 i64 i1 -> i64")
def span_of(c: Body, site: Lane, string: Lane, letters: Lane, is_among: Lane) -> Lane:
    """How many of its first characters are, or are not, among the letters."""
    with c.repeat(UNBOUNDED) as at:
        byte = _byte_at(c, site, string + at)
        with c.when(byte.equals(0) | find_byte(c, site, letters, byte, UNBOUNDED, 1).equals(0).equals(is_among)):
            c.ret(at)
    return c.constant(0)


@routine("i64 i64 i64 -> i64")
def find_string(c: Body, site: Lane, string: Lane, part: Lane) -> Lane:
    length = objects.string_length(c, site, part)
    with c.repeat(objects.string_length(c, site, string) + 1) as at:
        difference = compare_bytes(c, site, string + at, part, length, 1)
        with c.when(difference.equals(0)):
            c.ret(string + at)
    return c.constant(0)


@routine("i64 i64 i64")
def print_bytes(c: Body, site: Lane, pointer: Lane, size: Lane) -> None:
    with c.repeat(_bounded(size)) as at:
        printing.output(c, site, layout.Record.TEXT, _byte_at(c, site, pointer + at))


@routine("i64 i64 i64 i64 i64 -> i64")
def format_into(c: Body, site: Lane, target: Lane, room: Lane, template: Lane, arguments: Lane) -> Lane:
    """As `snprintf`. It prints, and then takes the characters back."""
    first, written = c[Word.PRINTED], c.variable(0)
    length, room = printing.printf(c, site, template, arguments, 8), _bounded(room)
    with c.repeat(c[Word.PRINTED] - first) as at:
        record = c.at(layout.OUTPUT) + (first + at) * 16
        with c.when((c.get(record) < HIDDEN) & (written.get() + 1 < room)):
            objects.store(c, site, target + written.get(), 1, Manner.PLAIN, c.get(record + 8))
            written.set(written.get() + 1)
    with c.when(room > 0):
        objects.store(c, site, target + written.get(), 1, Manner.PLAIN, 0)
    c[Word.PRINTED] = first
    return length


@routine("i64 i64 i64 i64 i64")
def repeat_bytes(c: Body, site: Lane, target: Lane, address: Lane, size: Lane, count: Lane) -> None:
    """From a real address."""
    with c.repeat(_bounded(count)) as at:
        objects.store_bytes(c, site, target + at * size, size, Manner.PLAIN, address)
