"""A PTX module as data, with its names resolved. Rows count from 0."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final, NamedTuple


class Type(NamedTuple):
    name: str
    kind: str
    """Of one element, as the machine spells it."""
    bits: int
    """Of all its elements."""
    lanes: int = 1

    @property
    def is_float(self) -> bool:
        return self.name.startswith(("f", "bf"))

    @property
    def is_signed(self) -> bool:
        return self.name[0] == "s"

    @property
    def size(self) -> int:
        return (self.bits + 7) // 8


TYPES: Final = {
    each.name: each
    for each in (
        Type("pred", "i1", 1),
        Type("b128", "i128", 128),
        *(Type(f"{letter}{bits}", f"i{bits}", bits) for letter in "bus" for bits in (8, 16, 32, 64)),
        *(Type(f"{letter}16x2", "i16", 32, 2) for letter in "us"),
        *(Type(name, name, 16) for name in ("f16", "bf16")),
        *(Type(f"{name}x2", name, 32, 2) for name in ("f16", "bf16")),
        *(Type(f"{name}x2", "i8", 16, 2) for name in ("e4m3", "e5m2")),
        Type("tf32", "i32", 32),
        Type("f32", "float", 32),
        Type("f64", "double", 64),
    )
}
PRED, B32, U32, S32, U64, F32, F64 = (TYPES[name] for name in ("pred", "b32", "u32", "s32", "u64", "f32", "f64"))


class Register(NamedTuple):
    name: str
    scope: int
    type: Type


class Immediate(NamedTuple):
    value: int | float
    exact: tuple[int, int] | None = None
    """The bits and the width of a float that is written in hexadecimal."""


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    type: Type
    size: int
    """In bytes. 0 for an array with no size."""
    alignment: int
    row: int
    is_extern: bool = False
    is_array: bool = False
    is_pointer: bool = False
    initial: dict[int, "Immediate | Symbol"] = field(default_factory=dict[int, "Immediate | Symbol"])
    """By the number of the element."""


class Symbol(NamedTuple):
    """The address of a variable, or of the function that has this name."""

    of: Variable | str
    offset: int = 0
    is_generic: bool = False
    byte: int | None = None
    """In an initialiser, the one byte of the address that is meant."""


class Name(NamedTuple):
    """A label, or a special register."""

    text: str
    scopes: tuple[int, ...]


class Negated(NamedTuple):
    of: "Operand"


class Address(NamedTuple):
    base: "Operand"
    offset: int


class Group(NamedTuple):
    """A vector in braces, a list in parentheses, or two results with `|` between them."""

    bracket: str
    items: tuple["Operand", ...]


SINK: Final = Name("_", ())
Operand = Register | Immediate | Symbol | Name | Negated | Address | Group


def leaves(operand: Operand) -> Iterator[Operand]:
    if isinstance(operand, Group):
        for item in operand.items:
            yield from leaves(item)
    elif isinstance(operand, Address | Negated):
        yield from leaves(operand[0])
    else:
        yield operand


_NO_RESULT: Final = frozenset({"bar", "barrier", "bra", "brx", "nanosleep", "stackrestore", "pmevent"})


class Instruction(NamedTuple):
    row: int
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Operand | None = None

    @property
    def spelled(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    @property
    def has_result(self) -> bool:
        if not self.operands or isinstance(self.operands[0], Address):
            return False
        if self.opcode == "call":
            return isinstance(self.operands[0], Group)
        return self.opcode not in _NO_RESULT or "red" in self.modifiers

    def results(self) -> list[Register]:
        return _registers(self.operands[: self.has_result])

    def sources(self) -> list[Register]:
        return _registers((*self.operands[self.has_result :], *([self.guard] if self.guard else [])))


def _registers(operands: Iterable[Operand]) -> list[Register]:
    return [leaf for operand in operands for leaf in leaves(operand) if isinstance(leaf, Register)]


@dataclass(eq=False)
class Function:
    name: str
    row: int
    is_entry: bool = False
    has_body: bool = False
    parameters: list[Variable | Register] = field(default_factory=list[Variable | Register])
    results: list[Variable | Register] = field(default_factory=list[Variable | Register])
    body: list[Instruction] = field(default_factory=list[Instruction])
    labels: dict[tuple[int, str], int] = field(default_factory=dict[tuple[int, str], int])
    """By scope and name, the place in `body` that each stands before."""
    tables: dict[tuple[int, str], list[Name]] = field(default_factory=dict[tuple[int, str], list[Name]])
    """Its `.branchtargets`."""
    bounds: dict[str, tuple[int, ...]] = field(default_factory=dict[str, tuple[int, ...]])
    """Such as `reqntid`."""

    def place_of(self, label: Operand) -> int | None:
        keys = ((scope, label.text) for scope in label.scopes) if isinstance(label, Name) else ()
        return next((self.labels[key] for key in keys if key in self.labels), None)

    def targets(self, jump: Instruction) -> list[int | None]:
        """Where a `bra` or a `brx` may go. None stands for what is no label."""
        label = jump.operands[-1] if jump.operands else SINK
        if jump.opcode == "bra" or not isinstance(label, Name):
            return [self.place_of(label)]
        tables = (self.tables.get((scope, label.text)) for scope in label.scopes)
        return [self.place_of(each) for each in next(filter(None, tables), [SINK])]

    def _leaves(self) -> Iterator[Operand]:
        return (leaf for each in self.body for operand in each.operands for leaf in leaves(operand))

    @cached_property
    def mentions(self) -> dict[Variable | str, None]:
        return dict.fromkeys(leaf.of for leaf in self._leaves() if isinstance(leaf, Symbol))

    @property
    def reads_its_place(self) -> bool:
        """Whether it uses a special register."""
        return any(isinstance(leaf, Name) and leaf.text[0] == "%" for leaf in self._leaves())


@dataclass
class Module:
    functions: dict[str, Function] = field(default_factory=dict[str, Function])
    address_bits: int = 32
    origins: dict[int, tuple[str, int]] = field(default_factory=dict[int, tuple[str, int]])
    """By an instruction's row, the file and the line that `.loc` gives it."""

    @property
    def entries(self) -> list[Function]:
        return [each for each in self.functions.values() if each.is_entry and each.has_body]

    def reached(self, roots: Iterable[Function]) -> tuple[list[Function], list[Variable]]:
        """All that they mention, directly or not."""
        found: dict[Function | Variable, None] = dict.fromkeys(roots)
        waiting = list(found)
        for each in waiting:
            if isinstance(each, Function):
                mentioned = list(each.mentions)
            else:
                mentioned = [value.of for value in each.initial.values() if isinstance(value, Symbol)]
            for other in (self.functions[one] if isinstance(one, str) else one for one in mentioned):
                if other not in found:
                    found[other] = None
                    waiting.append(other)
        functions = [each for each in found if isinstance(each, Function)]
        return functions, [each for each in found if isinstance(each, Variable)]
