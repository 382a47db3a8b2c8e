"""Where lowered PTX keeps its memory, and whether it is checked."""

from typing import Final, NamedTuple

from qdlab.languages.ptx.model import Function, Variable
from qdlab.run.cpu import control, copies, fast_paths, layout, numbers, objects, printing
from qdlab.run.cpu.builder import Builder, Int, Lane
from qdlab.run.cpu.layout import Kind


class Mode(NamedTuple):
    """What makes two checked lowerings of one module differ."""

    jitter: bool = False
    is_generated: bool = False
    """It is a compiler's step. That may touch the padding after an array, and shuffle in lanes outside the mask."""
    journals: bool = False


class Target:
    """A pointer is a generic address. Only shared memory has addresses of its own, which fit 32 bits."""

    is_checked: bool
    mode = Mode()

    def variable(self, c: Builder, variable: Variable) -> Lane:
        """The pointer to one in global, constant or shared memory."""
        raise NotImplementedError

    def local(self, c: Builder, site: int, size: Int) -> Lane:
        """Room until the function returns."""
        raise NotImplementedError

    def function(self, c: Builder, function: Function, symbol: str) -> Lane:
        raise NotImplementedError

    def from_shared(self, c: Builder, address: Lane) -> Lane:
        raise NotImplementedError

    def to_shared(self, c: Builder, pointer: Lane) -> Lane:
        raise NotImplementedError

    def is_in(self, c: Builder, space: str, pointer: Lane) -> Lane:
        """For `shared` or `local`."""
        raise NotImplementedError

    def load(self, c: Builder, site: int, pointer: Lane, size: int, manner: int) -> Lane:
        """At most eight bytes, as an integer of that size."""
        raise NotImplementedError

    def store(self, c: Builder, site: int, pointer: Lane, bits: Lane, manner: int) -> None:
        raise NotImplementedError

    def fill(self, c: Builder, pointer: Lane, source: Lane, size: int) -> None:
        """New memory, from a real address."""
        raise NotImplementedError

    def start_copy(self, c: Builder, site: int, target: Lane, source: Lane, size: int, length: Lane) -> None:
        raise NotImplementedError

    def printf(self, c: Builder, site: int, template: Lane, arguments: Lane) -> Lane:
        raise NotImplementedError

    def malloc(self, c: Builder, site: int, size: Lane) -> Lane:
        raise NotImplementedError

    def free(self, c: Builder, site: int, pointer: Lane) -> None:
        raise NotImplementedError

    def undefined(self, c: Builder, site: int, value: Lane, condition: Lane) -> Lane:
        """An integer that is undefined if the condition holds."""
        return value


_WINDOW_BITS: Final = 20
_MIDDLE: Final = 1 << (_WINDOW_BITS - 1)
MOST_SHARED_VARIABLES: Final = (1 << (32 - _WINDOW_BITS)) - 1
_FIRST_FUNCTION: Final = 1 << 12


class Checked(Target):
    """Each variable is one of the machine's objects.

    A shared address has the object's number in its top bits, so each array lies in the middle of a window of its own.
    """

    is_checked = True

    def __init__(self, mode: Mode, numbered: dict[Variable, int], functions: list[Function]) -> None:
        self.mode, self._numbered, self._functions = mode, numbered, functions

    def address_of(self, thing: Variable | Function, *, is_generic: bool = True) -> int:
        if isinstance(thing, Function):
            return _FIRST_FUNCTION + 16 * self._functions.index(thing)
        number = self._numbered.get(thing, 0)
        return layout.pointer_to(number) if is_generic or thing.space != "shared" else number << _WINDOW_BITS | _MIDDLE

    def variable(self, c: Builder, variable: Variable) -> Lane:
        return c.constant(self.address_of(variable))

    def local(self, c: Builder, site: int, size: Int) -> Lane:
        return objects.allocate(c, site, size, Kind.STACK)

    def function(self, c: Builder, function: Function, symbol: str) -> Lane:
        return c.constant(self.address_of(function))

    def from_shared(self, c: Builder, address: Lane) -> Lane:
        number, place = address >> _WINDOW_BITS & MOST_SHARED_VARIABLES, address & (2 * _MIDDLE - 1)
        return (number << layout.OFFSET_BITS) + place + (layout.pointer_to(0) - _MIDDLE)

    def to_shared(self, c: Builder, pointer: Lane) -> Lane:
        number = pointer >> layout.OFFSET_BITS & MOST_SHARED_VARIABLES
        return (number << _WINDOW_BITS) + objects.offset_of(pointer) + _MIDDLE

    def is_in(self, c: Builder, space: str, pointer: Lane) -> Lane:
        return objects.kind_of(c, pointer).equals(Kind.SHARED if space == "shared" else Kind.STACK)

    def load(self, c: Builder, site: int, pointer: Lane, size: int, manner: int) -> Lane:
        return fast_paths.load(size, manner)(c, site, pointer, size, manner).resized(f"i{8 * size}")

    def store(self, c: Builder, site: int, pointer: Lane, bits: Lane, manner: int) -> None:
        size = bits.bits // 8
        fast_paths.store(size, manner)(c, site, pointer, size, manner, bits.word())

    def fill(self, c: Builder, pointer: Lane, source: Lane, size: int) -> None:
        objects.initialise(c, pointer, source, size, 1)

    def start_copy(self, c: Builder, site: int, target: Lane, source: Lane, size: int, length: Lane) -> None:
        copies.issue_copy(c, site, target, source, size, length)

    def printf(self, c: Builder, site: int, template: Lane, arguments: Lane) -> Lane:
        return printing.printf(c, site, template, arguments, 4)

    def malloc(self, c: Builder, site: int, size: Lane) -> Lane:
        return objects.allocate(c, site, size, Kind.HEAP)

    def free(self, c: Builder, site: int, pointer: Lane) -> None:
        objects.free(c, site, pointer)

    def undefined(self, c: Builder, site: int, value: Lane, condition: Lane) -> Lane:
        return value ^ numbers.poison(c, site, condition).resized(value.kind)


class Inline(Checked):
    """In another language's code, whose pointers to shared memory are the machine's own."""

    def __init__(self, mode: Mode, site: int) -> None:
        """`site` reports an address whose array is not known."""
        super().__init__(mode, {}, [])
        self._site = site

    def from_shared(self, c: Builder, address: Lane) -> Lane:
        is_whole = (address >> 60).equals(layout.TAG >> 60)
        is_cut = address.ult(2 * _MIDDLE)  # to 32 bits, which leaves a pointer's offset alone
        sole = objects.sole_shared(c)
        control.require(c, self._site, ~(is_cut & sole.equals(0)), 0, 0)
        mended = (sole << layout.OFFSET_BITS) + address + layout.pointer_to(0)
        return is_whole.select(address, is_cut.select(mended, super().from_shared(c, address)))


SHARED_WINDOW: Final = 1 << 26


class Native(Target):
    """Real addresses, and no checks. Shared memory is the start of the machine's heap, and an address wraps there."""

    is_checked = False
    mode = Mode(is_generated=True)
    BLOCK: Final = "@block"
    """Holds the address of the machine's block."""

    def __init__(self, places: dict[Variable, int | str]) -> None:
        """A variable has an offset in shared memory, or a symbol."""
        self._places = places

    def at(self, c: Builder, offset: int) -> Lane:
        return c.emit("i64", f"load i64, ptr {self.BLOCK}") + offset

    def variable(self, c: Builder, variable: Variable) -> Lane:
        place = self._places[variable]
        return c.address_of(place) if isinstance(place, str) else self.at(c, layout.HEAP + place)

    def local(self, c: Builder, site: int, size: Int) -> Lane:
        return c.emit("ptr", f"alloca i8, {c.constant(0).like(size)}, align 16").cast("ptrtoint", "i64")

    def function(self, c: Builder, function: Function, symbol: str) -> Lane:
        return c.address_of(f"@{symbol}")

    def from_shared(self, c: Builder, address: Lane) -> Lane:
        return self.at(c, layout.HEAP) + (address & (SHARED_WINDOW - 1))

    def to_shared(self, c: Builder, pointer: Lane) -> Lane:
        return pointer - self.at(c, layout.HEAP)

    def is_in(self, c: Builder, space: str, pointer: Lane) -> Lane:
        is_shared = self.to_shared(c, pointer).ult(SHARED_WINDOW)
        return is_shared if space == "shared" else ~is_shared & (pointer - self.at(c, 0)).ult(layout.SIZE)

    def load(self, c: Builder, site: int, pointer: Lane, size: int, manner: int) -> Lane:
        return c.load(f"i{8 * size}", pointer)

    def store(self, c: Builder, site: int, pointer: Lane, bits: Lane, manner: int) -> None:
        c.store(bits, pointer)

    def fill(self, c: Builder, pointer: Lane, source: Lane, size: int) -> None:
        c.memmove(pointer, source, size)

    def start_copy(self, c: Builder, site: int, target: Lane, source: Lane, size: int, length: Lane) -> None:
        c.memset(target, 0, size)
        c.memmove(target, source, length.smin(size))

    def printf(self, c: Builder, site: int, template: Lane, arguments: Lane) -> Lane:
        count = printing.raw_printf(c, site, template, arguments)
        control.pause(c, site)
        return count

    def malloc(self, c: Builder, site: int, size: Lane) -> Lane:
        return c.call("i64", "malloc", size)

    def free(self, c: Builder, site: int, pointer: Lane) -> None:
        c.call("void", "free", pointer)
