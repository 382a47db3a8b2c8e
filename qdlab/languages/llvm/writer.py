"""Write the instrumented twin of an LLVM module: its lines, its sites, and values as the runtime's 64-bit words."""

from dataclasses import dataclass, field
from typing import Final, NamedTuple

from qdlab.languages.llvm import syntax
from qdlab.languages.llvm.layout import bits, is_float, is_vector, lanes
from qdlab.languages.llvm.module import Module
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.run.cpu import control, layout, numbers
from qdlab.run.cpu.layout import Kind
from qdlab.run.cpu.routine import Routine
from qdlab.run.cpu.sites import Cause, Site, Sites
from qdlab.run.values import float_bits

SHARED_BYTES: Final = 48 << 10
LAUNCH_ARGUMENTS, ENTRY_ARGUMENTS, ENTRY_RESULTS = 6, layout.MOST_WORDS // 4, layout.MOST_WORDS // 2
"""Places among the machine's words. A launch's grid and block come first."""


class Mode(NamedTuple):
    """What makes two lowerings of one step differ."""

    jitter: bool = False
    flushes: bool = False
    """Whether jitter may flush denormals."""
    observes: bool = False


class Variable(NamedTuple):
    """A global. Its object's number is its place in `Image.variables`, from 1."""

    name: str
    side: str
    size: int
    kind: Kind
    is_copied: bool


@dataclass
class Image:
    """A step, lowered."""

    entry: str
    mode: Mode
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
        """What stands for each global name."""
        self.entered: str | None = None
        """If the entry is a kernel, its name: start-up ends where the host would launch it."""
        self._count = 0

    def renamed(self, text: str) -> str:
        return syntax.SYMBOL.sub(lambda found: self.names.get(found[1], found[0]), text) if "@" in text else text

    def row(self, line: int) -> int:
        return self._first_row + line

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
            self.define(each, f"freeze {each.type} {self.from_word(word, each.type)}")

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

    def _word_place(self, index: int) -> str:
        return self.from_word(self.emit(f"add i64 {self.call(control.words)}, {8 * index}"), "ptr")

    def get_word(self, index: int) -> str:
        return self.emit(f"load i64, ptr {self._word_place(index)}")

    def put_word(self, index: int, word: str) -> None:
        self.out.append(f"store i64 {word}, ptr {self._word_place(index)}")

    def get_value(self, first: int, kind: str) -> str:
        """From the machine's words, one to each of its scalars."""
        value = "zeroinitializer"
        for at, (path, _, scalar) in enumerate(self.module.layout.leaves(kind), first):
            leaf, place = self.from_word(self.get_word(at), scalar), ", ".join(map(str, path))
            if not path:
                return leaf
            if is_vector(kind):
                value = self.emit(f"insertelement {kind} {value}, {scalar} {leaf}, i32 {place}")
            else:
                value = self.emit(f"insertvalue {kind} {value}, {scalar} {leaf}, {place}")
        return value

    def leaves(self, given: Operand) -> list[Operand]:
        if is_vector(given.type):
            count, element = lanes(given.type)
            return [Operand(element, self.emit(f"extractelement {given}, i32 {at}")) for at in range(count)]
        return [
            Operand(scalar, self.emit(f"extractvalue {given}, {', '.join(map(str, path))}") if path else given.value)
            for path, _, scalar in self.module.layout.leaves(given.type)
        ]

    def scratch(self, kind: str) -> str:
        """Real memory for a value, in whole words."""
        name = f"%{self.fresh()}"
        self.prologue.append(f"{name} = alloca [{self.module.layout.size(kind) // 8 + 1} x i64], align 16")
        return name

    def any_lane(self, kind: str, holds: str) -> str:
        if count := lanes(kind)[0]:
            return self.emit(f"icmp ne i{count} {self.emit(f'bitcast <{count} x i1> {holds} to i{count}')}, 0")
        return holds

    def stop_if(self, line: int, condition: str, cause: Cause, text: str, *details: str) -> None:
        holds = "false" if condition == "true" else self.emit(f"xor i1 {condition}, true")
        self.call(control.require, self.site(line, cause, text), holds, *(details or (0, 0)))

    def stop(self, each: Instruction, cause: Cause, text: str) -> None:
        self.stop_if(each.line, "true", cause, text)
        if each.result:
            self.define(each, f"freeze {each.type} zeroinitializer")

    def poisoned(self, value: Operand, holds: str, site: int) -> Operand:
        """A scalar or a vector, whose lanes are undefined where `holds` is true."""
        count, element = lanes(value.type)
        scalar = f"i{bits(element)}"
        kind = like(value.type, scalar)
        flips = self.convert(Operand("i64", self.call(numbers.poison, site, self.any_lane(kind, holds))), scalar)
        if count:
            first = self.emit(f"insertelement {kind} zeroinitializer, {scalar} {flips}, i32 0")
            every = self.emit(f"shufflevector {kind} {first}, {kind} poison, <{count} x i32> zeroinitializer")
            flips = self.emit(f"select <{count} x i1> {holds}, {kind} {every}, {kind} zeroinitializer")
        if element == scalar:
            return Operand(kind, self.emit(f"xor {value}, {flips}"))
        into, back = ("ptrtoint", "inttoptr") if element == "ptr" else ("bitcast", "bitcast")
        flipped = self.emit(f"xor {kind} {self.emit(f'{into} {value} to {kind}')}, {flips}")
        return Operand(value.type, self.emit(f"{back} {kind} {flipped} to {value.type}"))
