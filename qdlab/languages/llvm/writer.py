"""Write the instrumented twin of an LLVM module: its lines, its sites, and values as the runtime's 64-bit words."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from qdlab.languages.llvm import syntax
from qdlab.languages.llvm.layout import bits, is_float, is_vector, lanes, word_widths
from qdlab.languages.llvm.module import Function, Module
from qdlab.languages.llvm.outside import Effects, Outside
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.run.cpu import control, layout, numbers
from qdlab.run.cpu.layout import Kind
from qdlab.run.cpu.routine import Routine
from qdlab.run.cpu.sites import NOWHERE, Cause, Site, Sites
from qdlab.run.values import float_bits

SHARED_BYTES: Final = 48 << 10
LAUNCH_ARGUMENTS, ENTRY_ARGUMENTS, ENTRY_RESULTS = 6, layout.MOST_WORDS // 4, layout.MOST_WORDS // 2
RESULT_SHADOWS, PASSED_SHADOWS = 6 * layout.MOST_WORDS // 8, 7 * layout.MOST_WORDS // 8
"""Places among the machine's words. A launch's grid and block come first."""


class Mode(NamedTuple):
    """What makes two lowerings of one step differ."""

    jitter: bool = False
    flushes: bool = False
    """Whether jitter may flush denormals."""
    observes: bool = False
    varies: bool = False
    """Whether undefined values are followed. If not, they are only noted."""
    journals: bool = False


class Variable(NamedTuple):
    """A global, or a function whose address is taken. Their objects are numbered from `Image.first_variable`."""

    name: str
    side: str
    size: int
    kind: Kind
    is_copied: bool = False
    is_dynamic: bool = False
    """Whether it is shared memory whose size the launch gives."""
    made_up: str = ""
    """The type of its contents, if another module would give them."""


class Channel(NamedTuple):
    """One thing that is recorded at each call of a declared function."""

    name: str
    type: str = ""
    """A scalar or a vector. Empty for the contents of memory, and `void` where only the calls are counted."""


@dataclass
class Image:
    """A step, lowered."""

    entry: str
    mode: Mode
    outside: Outside | None = None
    """None for a program with kernels. Its poison is not followed exactly, and it may call only known functions."""
    first_variable: int = 1
    channels: dict[Channel, int] = field(default_factory=dict[Channel, int])
    declared: dict[str, Effects] = field(default_factory=dict[str, Effects])
    """The functions whose meaning is made up."""
    makes_up_values: bool = False
    modules: list[str] = field(default_factory=list[str])
    sites: Sites = field(default_factory=Sites)
    variables: list[Variable] = field(default_factory=list[Variable])
    launches: dict[int, str] = field(default_factory=dict[int, str])
    """The kernel of each site that pauses before a launch. Any other pause ends one."""
    stored: dict[int, str] = field(default_factory=dict[int, str])
    """The type that each site stores."""

    def symbol(self, name: str) -> str:
        """All the modules on a machine share one table of symbols."""
        return f'@"{self.entry} {name}"'


def like(kind: str, element: str) -> str:
    """A type with as many lanes as `kind`."""
    return f"<{count} x {element}>" if (count := lanes(kind)[0]) else element


def splat(kind: str, value: object) -> str:
    count, element = lanes(kind)
    return f"splat ({element} {value})" if count else str(value)


def double(number: float) -> str:
    return f"0x{float_bits(number, 'double'):016X}"


class Writer:
    """Adds one module to an image. `side` is `host` or `device`; a module that has not been split is all `host`."""

    def __init__(self, module: Module, image: Image, side: str, first_row: int) -> None:
        self.module, self.image, self.side, self._first_row = module, image, side, first_row
        self.out: list[str] = []
        self.prologue: list[str] = []
        """What the current function does first."""
        self.extra: dict[str, None] = {}
        """Declarations and definitions."""
        self.names: dict[str, str] = {}
        """What stands for each global name as a value."""
        self.symbols: dict[str, str] = {}
        """And for each function as a callee."""
        self.function: Function | None = None
        self.is_exact: Final = image.outside is not None
        self.tracks: Final = self.is_exact and image.mode.varies
        self.null_is_empty: Final = "null_pointer_is_valid" not in module.text
        self.shadows: dict[str, str] = {}
        """By the names of the current function's values, what says which of their lanes are poison."""
        self.awaited: dict[str, str] = {}
        """The types of the values whose shadows were used before their definitions."""
        self.stubs: list[Function] = []
        """Functions that stand for declared ones behind a pointer, and are yet to be written."""
        self.entered: str | None = None
        """If the entry is a kernel, its name: start-up ends where the host would launch it."""
        self._count = 0

    def begin(self, function: Function) -> None:
        self.function, self.shadows, self.awaited = function, {}, {}

    def renamed(self, text: str) -> str:
        return syntax.SYMBOL.sub(lambda found: self.names.get(found[1], found[0]), text) if "@" in text else text

    def row(self, line: int) -> int:
        return NOWHERE if self.function and self.function.is_borrowed else self._first_row + line

    def site(self, line: int, cause: Cause = "undef", text: str = "") -> int:
        return self.image.sites.number(Site(self.row(line), cause, text))

    def fresh(self) -> str:
        self._count += 1
        return f"qd.{self._count}"

    def emit(self, text: str) -> str:
        name = f"%{self.fresh()}"
        self.out.append(f"{name} = {text}")
        return name

    def define(self, each: Instruction, text: str) -> None:
        self.out.append(f"{each.result} = {text}" if each.result else text)

    def alias(self, each: Instruction, value: Operand) -> None:
        """Make a value the instruction's result. One that was only just computed takes the result's name."""
        name, _, text = self.out[-1].partition(" = ")
        if name == value.value:
            self.out.pop()
        self.define(each, text if name == value.value else f"freeze {value}")

    def give(self, each: Instruction, word: str) -> None:
        """Make a word the instruction's result, if it has one."""
        if each.result:
            value = self.from_word(word, each.type) if bits(each.type) else "zeroinitializer"
            self.define(each, f"freeze {each.type} {value}")

    def call(self, routine: Routine, *arguments: Operand | str | int) -> str:
        """A pointer may be passed as it is."""
        pairs = zip(routine.parameters, arguments, strict=True)
        given = ", ".join(str(one) if isinstance(one, Operand) else f"{kind} {one}" for kind, one in pairs)
        text = f"call {routine.result} @{routine.name}({given})"
        if routine.result == "void":
            self.out.append(text)
            return ""
        return self.emit(text)

    def convert(self, given: Operand, kind: str) -> str:
        """Between integers, or between floats."""
        if given.type == kind:
            return given.value
        narrow, widen = ("fptrunc", "fpext") if is_float(kind) else ("trunc", "zext")
        return self.emit(f"{narrow if bits(kind) < bits(given.type) else widen} {given} to {kind}")

    def word(self, given: Operand) -> str:
        """A scalar's bits."""
        if given.type == "ptr":
            return self.emit(f"ptrtoint {given} to i64")
        if is_float(given.type):
            given = Operand(f"i{bits(given.type)}", self.emit(f"bitcast {given} to i{bits(given.type)}"))
        return self.convert(given, "i64")

    def from_word(self, word: str, kind: str) -> str:
        if kind == "ptr":
            return self.emit(f"inttoptr i64 {word} to ptr")
        value = self.convert(Operand("i64", word), f"i{bits(kind)}")
        return value if kind[0] == "i" else self.emit(f"bitcast i{bits(kind)} {value} to {kind}")

    def get_word(self, index: int) -> str:
        return self.emit(f"load i64, ptr {self.word_place(index)}")

    def put_word(self, index: int, word: str) -> None:
        self.out.append(f"store i64 {word}, ptr {self.word_place(index)}")

    def word_place(self, index: int) -> str:
        return self.from_word(self.emit(f"add i64 {self.call(control.words)}, {8 * index}"), "ptr")

    def get_value(self, first: int, kind: str) -> str:
        """From the machine's words, one to each of its leaves."""
        places = iter(range(first, layout.MOST_WORDS))
        return self.assembled(kind, lambda scalar: self.from_word(self.get_word(next(places)), scalar))

    def members(self, given: Operand) -> Iterator[Operand]:
        """Of a vector or an aggregate."""
        for at, (_, member) in enumerate(self.module.layout.members(self.module.layout.resolved(given.type))):
            if given.value == "zeroinitializer":
                yield Operand(member, given.value)
            elif is_vector(given.type):
                yield Operand(member, self.emit(f"extractelement {given}, i32 {at}"))
            else:
                yield Operand(member, self.emit(f"extractvalue {given}, {at}"))

    def joined(self, kind: str, members: list[Operand]) -> str:
        """The reverse."""
        value = "zeroinitializer"
        for at, member in enumerate(members):
            if is_vector(kind):
                value = self.emit(f"insertelement {kind} {value}, {member}, i32 {at}")
            else:
                value = self.emit(f"insertvalue {kind} {value}, {member}, {at}")
        return value

    def scalars(self, given: Operand) -> list[Operand]:
        if bits(given.type):
            return [given]
        return [] if given.type == "void" else [each for one in self.members(given) for each in self.scalars(one)]

    def leaves(self, given: Operand) -> list[Operand]:
        """As `Layout.leaves` lists them."""
        self.module.layout.leaves(given.type)  # it refuses what has none
        return [leaf for scalar in self.scalars(given) for leaf in self._words_of(scalar)]

    def _words_of(self, given: Operand) -> Iterator[Operand]:
        if bits(given.type) <= 64:
            yield given
            return
        for at, width in enumerate(word_widths(given.type)):
            shifted = Operand(given.type, self.emit(f"lshr {given}, {64 * at}"))
            yield Operand(f"i{width}", self.convert(shifted, f"i{width}"))

    def assembled(self, kind: str, leaf: Callable[[str], str]) -> str:
        """The reverse. `leaf` is given the type of each in turn."""
        if not bits(kind):
            members = self.module.layout.members(self.module.layout.resolved(kind))
            return self.joined(kind, [Operand(member, self.assembled(member, leaf)) for _, member in members])
        if bits(kind) <= 64:
            return leaf(kind)
        value = "0"
        for at, width in enumerate(word_widths(kind)):
            word = self.convert(Operand(f"i{width}", leaf(f"i{width}")), kind)
            value = self.emit(f"or {kind} {value}, {self.emit(f'shl {kind} {word}, {64 * at}')}")
        return value

    def splat(self, kind: str, scalar: str) -> str:
        """A scalar in every lane of the type, which may itself be a scalar."""
        count, element = lanes(kind)
        if not count:
            return scalar
        first = self.emit(f"insertelement {kind} zeroinitializer, {element} {scalar}, i32 0")
        return self.emit(f"shufflevector {kind} {first}, {kind} poison, <{count} x i32> zeroinitializer")

    def add(self, word: str, other: int | str) -> str:
        return self.emit(f"add i64 {word}, {other}")

    def at_offset(self, pointer: Operand, offset: int | str) -> Operand:
        return Operand("ptr", self.emit(f"getelementptr i8, {pointer}, i64 {offset}")) if offset else pointer

    def channel(self, name: str, kind: str = "") -> int:
        return self.image.channels.setdefault(Channel(name, kind), len(self.image.channels) + 1)

    def scratch(self, kind: str) -> str:
        """Real memory for a value, in whole words."""
        name = f"%{self.fresh()}"
        self.prologue.append(f"{name} = alloca [{self.module.layout.size(kind) // 8 + 1} x i64], align 16")
        return name

    def any_lane(self, kind: str, holds: str) -> str:
        if holds != "true" and (count := lanes(kind)[0]):
            return self.emit(f"icmp ne i{count} {self.emit(f'bitcast <{count} x i1> {holds} to i{count}')}, 0")
        return holds

    def stop_if(self, line: int, condition: str, cause: Cause, text: str, *details: str) -> None:
        holds = "false" if condition == "true" else self.emit(f"xor i1 {condition}, true")
        self.call(control.require, self.site(line, cause, text), holds, *(details or (0, 0)))

    def stop(self, each: Instruction, cause: Cause, text: str) -> None:
        self.stop_if(each.line, "true", cause, text)
        if each.result:
            self.define(each, f"freeze {each.type} zeroinitializer")

    def varied(self, value: Operand, holds: str, site: int) -> Operand:
        """A scalar or a vector, whose lanes may be anything where `holds` is true."""
        flips = self.call(numbers.poison, site, self.any_lane(value.type, holds))
        return self.flipped(value, holds, flips) if self.image.mode.varies else value

    def flipped(self, value: Operand, holds: str, word: str) -> Operand:
        """With the word's bits flipped in the lanes where `holds` is true."""
        element = lanes(value.type)[1]
        scalar = f"i{bits(element)}"
        kind = like(value.type, scalar)
        every = self.splat(kind, self.convert(Operand("i64", word), scalar))
        flips = self.emit(f"select {like(kind, 'i1')} {holds}, {kind} {every}, {kind} zeroinitializer")
        if element == scalar:
            return Operand(kind, self.emit(f"xor {value}, {flips}"))
        into, back = ("ptrtoint", "inttoptr") if element == "ptr" else ("bitcast", "bitcast")
        flipped = self.emit(f"xor {kind} {self.emit(f'{into} {value} to {kind}')}, {flips}")
        return Operand(value.type, self.emit(f"{back} {kind} {flipped} to {value.type}"))
