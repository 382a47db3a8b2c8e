"""Output. Numbers are kept as numbers beside the text, so that rounding can be told from a fault."""

from typing import Final

from qdlab.run.cpu import layout, objects
from qdlab.run.cpu.builder import Int, Lane
from qdlab.run.cpu.control import stop_if
from qdlab.run.cpu.layout import HIDDEN, Manner, Record, Stop, Word
from qdlab.run.cpu.routine import Body, routine

_LONGEST_CONVERSION: Final = 64
_WIDEST: Final = 4096


@routine("i64 i64 i64", "noinline")
def output(c: Body, site: Lane, record: Lane, bits: Lane) -> None:
    stop_if(c, c[Word.PRINTED] >= layout.MOST_PRINTED, Stop.TOO_MUCH_OUTPUT, site)
    place = c.at(layout.OUTPUT) + c[Word.PRINTED] * 16
    c.put(place, record)
    c.put(place + 8, bits)
    c[Word.PRINTED] += 1


@routine("i64 i64 -> i64")
def print_string(c: Body, site: Lane, pointer: Lane) -> Lane:
    length = objects.string_length(c, site, pointer)
    with c.repeat(length) as at:
        output(c, site, Record.TEXT, objects.load(c, site, pointer + at, 1, Manner.PLAIN))
    return length


def _among(character: Lane, letters: str) -> Lane:
    found = character.code.constant(0, "i1")
    for letter in letters:
        found |= character.equals(ord(letter))
    return found


@routine("i64 i64 i64 i1 -> i64", "noinline")
def _read(c: Body, site: Lane, pointer: Lane, size: Lane, is_raw: Lane) -> Lane:
    with c.when(~is_raw):
        c.ret(objects.load(c, site, pointer, size, Manner.PLAIN))
    word = c.at(layout.WARP_SCRATCH - 8)
    c.put(word, 0)
    c.memmove(word, pointer, size)
    return c.get(word)


class _Printf:
    """One call. Each conversion is copied, without its length, and handed to the C library."""

    def __init__(self, c: Body, site: Lane, template: Lane, arguments: Lane, least_size: Lane, is_raw: Lane) -> None:
        self._c, self._site, self._least_size, self._is_raw = c, site, least_size, is_raw
        self._next, self._argument, self._end = c.variable(template), c.variable(arguments), c.variable(0)
        self._conversion, self._text = c.at(layout.SCRATCH), c.at(layout.SCRATCH + 2 * _LONGEST_CONVERSION)
        self.count = c.variable(0)

    def character(self) -> Lane:
        self._next.set(self._next.get() + 1)
        return _read(self._c, self._site, self._next.get() - 1, 1, self._is_raw)

    def _take(self, size: Int) -> Lane:
        room = self._least_size.smax(size)
        place = (self._argument.get() + room - 1) & (room * -1)
        self._argument.set(place + room)
        return _read(self._c, self._site, place, size, self._is_raw)

    def _append(self, character: Int) -> None:
        c, end = self._c, self._end.get()
        stop_if(c, end >= _LONGEST_CONVERSION, Stop.BAD_FORMAT, self._site)
        c.put(self._conversion + end, character)
        self._end.set(end + 1)

    def _snprintf(self, target: Lane, template: Lane, value: Lane) -> Lane:
        call = f"call i32 (i64, i64, i64, ...) @snprintf({target}, i64 {_WIDEST}, {template}, {value})"
        return self._c.emit("i32", call).resized("i64")

    def _show(self, letter: Int, value: Lane, record: Record) -> None:
        c = self._c
        self._append(letter)
        length = self._snprintf(self._text, self._conversion, value)
        stop_if(c, ~length.ult(_WIDEST), Stop.BAD_FORMAT, self._site)
        with c.repeat(length) as at:
            output(c, self._site, record, c.load("i8", self._text + at).word())
        self.count.set(self.count.get() + length)

    def _modifiers(self) -> tuple[Lane, Lane, Lane]:
        """Gives the letter after them, the bits of an integer, and the precision or -1."""
        c = self._c
        letter, bits, precision = c.variable(0), c.variable(32), c.variable(-1)
        self._end.set(0)
        self._append(ord("%"))
        with c.forever() as done:
            letter.set(character := self.character())
            c.jump_if(~_among(character, "-+ #0123456789.*hlzjt"), done)
            with c.when(_among(character, "hlzjt")):
                bits.set(character.equals(ord("h")).select(bits.get() >> 1, 64).smax(8))
            with c.when(character.equals(ord("*"))):
                number = self._take(4).resized("i32").resized("i64")
                c.put(self._text, int.from_bytes(b"%lld", "little"))
                self._end.set(self._end.get() + self._snprintf(self._conversion + self._end.get(), self._text, number))
                precision.set((precision.get() < 0).select(-1, number))
            with c.when(~_among(character, "*hlzjt")):
                self._append(character)
                digits = (precision.get() < 0).select(-1, precision.get() * 10 + character - ord("0"))
                precision.set(character.equals(ord(".")).select(0, digits))
        return letter.get(), bits.get(), precision.get()

    def convert(self) -> None:
        c, site = self._c, self._site
        letter, bits, precision = self._modifiers()
        stop_if(c, ~_among(letter, "diuxXofeEgGFaAcs%"), Stop.BAD_FORMAT, site)
        with c.when(_among(letter, "diuxXo")):
            spare = c.constant(64) - bits
            high = self._take((bits >> 3).smax(4)) << spare
            value = _among(letter, "di").select(high.op("ashr", spare), high >> spare)
            output(c, site, Record.SIGNED + HIDDEN, value)
            self._append(ord("l"))
            self._show(letter, value, Record.DECOR)
        with c.when(_among(letter, "feEgGFaA")):
            value = self._take(8)
            output(c, site, Record.F64 + HIDDEN, value)
            self._show(letter, value.from_bits("double"), Record.DECOR)
        with c.when(letter.equals(ord("c"))):
            self._show(letter, self._take(4), Record.TEXT)
        with c.when(letter.equals(ord("%"))):
            self._show(letter, letter, Record.TEXT)
        with c.when(letter.equals(ord("s"))):
            string, end = self._take(8), c.label()
            with c.repeat((precision < 0).select(layout.MEMORY_LIMIT, precision)) as at:
                c.jump_if(_read(c, site, string + at, 1, self._is_raw).equals(0), end)
            c.start(end)
            self._show(letter, self._is_raw.select(string, objects.real_address(c, string)), Record.TEXT)


@routine("i64 i64 i64 i64 -> i64")
def printf(c: Body, site: Lane, template: Lane, arguments: Lane, least_size: Lane) -> Lane:
    """The arguments lie in one object, as for CUDA's `vprintf`: each has `least_size` bytes or more, and is aligned."""
    return _printf(c, site, template, arguments, least_size, 0)


@routine("i64 i64 i64 -> i64")
def raw_printf(c: Body, site: Lane, template: Lane, arguments: Lane) -> Lane:
    """CUDA's, for code that has real addresses."""
    return _printf(c, site, template, arguments, 4, 1)


@routine("i64 i64 i64 i64 i1 -> i64", "optnone noinline")
def _printf(c: Body, site: Lane, template: Lane, arguments: Lane, least_size: Lane, is_raw: Lane) -> Lane:
    call = _Printf(c, site, template, arguments, least_size, is_raw)
    with c.forever() as done:
        character = call.character()
        c.jump_if(character.equals(0), done)
        with c.when(character.equals(ord("%"))):
            call.convert()
        with c.when(~character.equals(ord("%"))):
            output(c, site, Record.TEXT, character)
            call.count.set(call.count.get() + 1)
    return call.count.get()
