"""One function as it is lowered, and one instruction of it: its modifiers, and the reading and writing of operands."""

import struct
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Final

from qdlab.errors import SourceError
from qdlab.languages.ptx.lower import specials
from qdlab.languages.ptx.lower.targets import Target
from qdlab.languages.ptx.model import (
    PRED,
    SINK,
    TYPES,
    Function,
    Group,
    Immediate,
    Instruction,
    Module,
    Name,
    Negated,
    Operand,
    Register,
    Symbol,
    Type,
    Variable,
)
from qdlab.run.cpu import control
from qdlab.run.cpu.builder import Builder, Int, Lane, Lanes
from qdlab.run.cpu.sites import Cause, Site, Sites
from qdlab.run.values import float_bits


class Unsupported(Exception):
    """This form of the instruction has no meaning here. An argument says what else to name."""


@dataclass
class Unit:
    """What the functions of one LLVM module share."""

    module: Module
    target: Target
    sites: Sites
    symbols: dict[Function, str]
    declarations: dict[str, str] = field(default_factory=dict[str, str])
    pointed_to: list[Function] = field(default_factory=list[Function])
    waiting: set[Function] = field(default_factory=set[Function])
    """Those that need the scheduler."""
    row: int | None = None
    """For inline assembly, the row that all its sites have."""

    def site(self, row: int, cause: Cause = "undef", text: str = "") -> int:
        return self.sites.number(Site(row if self.row is None else self.row, cause, text))

    def address(self, c: Builder, of: Variable | str, *, is_generic: bool) -> Lane:
        if isinstance(of, str):
            function = self.module.functions[of]
            return self.target.function(c, function, self.symbols[function])
        pointer = self.target.variable(c, of)
        return pointer if is_generic or of.space != "shared" else self.target.to_shared(c, pointer)


def immediate_bits(given: Immediate, kind: Type) -> int | None:
    """None if it is no value of that type."""
    if given.exact and given.exact[1] == kind.bits:
        return given.exact[0]
    if kind.is_float and kind.lanes == 1:
        return float_bits(given.value, kind.kind)
    if isinstance(given.value, int):
        return int(given.value != 0) if kind is PRED else given.value
    return int.from_bytes(struct.pack("<d", given.value), "little") if kind.name == "b64" else None


class Frame:
    def __init__(self, unit: Unit, function: Function, c: Builder, doubtful: Collection[Register]) -> None:
        """The `doubtful` registers may be read before they are written."""
        self.unit, self.function, self.c = unit, function, c
        self.buffers: dict[Variable, Lane] = {}
        """The real memory of each `.param`."""
        self.locals: dict[Variable, Lane] = {}
        self.end = c.label()
        self.flushed: Collection[Register] = ()
        """The registers that never hold a denormal `.f32`."""
        self._slots: dict[Register, str] = {}
        self._flags = {each: c.variable(c.constant(0, "i1")) for each in doubtful if unit.target.is_checked}
        for each in doubtful:
            c.do(f"store i{each.type.bits} 0, ptr {self._slot(each)}")

    def _slot(self, register: Register) -> str:
        if register not in self._slots:
            self._slots[register] = self.c.slot(f"i{register.type.bits}")
        return self._slots[register]

    def peek(self, register: Register) -> Lane:
        """It is no read of the program's."""
        kind = f"i{register.type.bits}"
        return self.c.emit(kind, f"load {kind}, ptr {self._slot(register)}")

    def get(self, register: Register, row: int) -> Lane:
        value = self.peek(register)
        if register not in self._flags:
            return value
        site = self.unit.site(row, "undef", f"reads `{register.name}`{{at}} before anything is written to it")
        return self.unit.target.undefined(self.c, site, value, ~self._flags[register].get())

    def set(self, register: Register, bits: Lane) -> None:
        self.c.do(f"store {bits}, ptr {self._slot(register)}")
        if register in self._flags:
            self._flags[register].set(1)

    def buffer(self, size: int) -> Lane:
        return Lane(self.c, "ptr", self.c.slot(f"[{size} x i8], align 16"))

    def read_buffer(self, buffer: Lane, offset: int, kind: str) -> Lane:
        place = self.c.emit("ptr", f"getelementptr i8, {buffer}, i64 {offset}")
        return self.c.emit(kind, f"freeze {self.c.emit(kind, f'load {kind}, {place}, align 1')}")

    def write_buffer(self, buffer: Lane, offset: int, bits: Lane) -> None:
        self.c.do(f"store {bits}, {self.c.emit('ptr', f'getelementptr i8, {buffer}, i64 {offset}')}, align 1")


class Op:
    """A meaning takes each modifier that it knows. One that is left over makes the instruction unsupported."""

    def __init__(self, frame: Frame, instruction: Instruction, place: int) -> None:
        self.frame, self.instruction, self.place = frame, instruction, place
        self.c, self.target = frame.c, frame.unit.target
        self.opcode, self.operands = instruction.opcode, instruction.operands
        self.types = [TYPES[each] for each in instruction.modifiers if each in TYPES]
        self.left = [each for each in instruction.modifiers if each not in TYPES]

    def malformed(self, reason: str) -> SourceError:
        return SourceError(reason, self.instruction.row + 1)

    def site(self, cause: Cause = "undef", text: str = "") -> int:
        return self.frame.unit.site(self.instruction.row, cause, text)

    def require(self, holds: Lane, cause: Cause, text: str, detail: Int = 0) -> None:
        control.require(self.c, self.site(cause, text), holds, detail, 0)

    def stop(self, cause: Cause, text: str) -> None:
        self.require(self.c.constant(0, "i1"), cause, text)

    def waits(self) -> None:
        self.frame.unit.waiting.add(self.frame.function)

    # Modifiers

    def choice(self, *names: str) -> str:
        """The first of these that it has, or nothing."""
        found = next((each for each in self.left if each in names), "")
        if found:
            self.left.remove(found)
        return found

    def flag(self, name: str) -> bool:
        return bool(self.choice(name))

    def one_of(self, *names: str) -> str:
        if not (found := self.choice(*names)):
            raise Unsupported
        return found

    def ignore(self, *names: str) -> None:
        self.left = [each for each in self.left if each not in names]

    def typed(self, *allowed: str) -> list[Type]:
        """Its types. Each argument lists the names that one of them may have."""
        if len(self.types) != len(allowed):
            raise Unsupported
        if any(each.name not in names.split() for each, names in zip(self.types, allowed, strict=True)):
            raise Unsupported
        return self.types

    def type(self, allowed: str) -> Type:
        return self.typed(allowed)[0]

    # Operands

    def arity(self, *counts: int) -> None:
        if len(self.operands) not in counts:
            wanted = " or ".join(map(str, counts))
            raise self.malformed(f"`{self.instruction.spelled}` takes {wanted} operands, and has {len(self.operands)}")

    def items(self, operand: Operand, count: int) -> Sequence[Operand]:
        items = operand.items if isinstance(operand, Group) and operand.bracket == "{" else (operand,)
        if len(items) != count:
            raise self.malformed(f"`{self.instruction.spelled}` needs a vector of {count}, and has {len(items)}")
        return items

    def _fit(self, register: Register, kind: Type, *, wider: bool) -> None:
        bits = register.type.bits
        if bits != kind.bits and not (wider and 1 < kind.bits < bits):
            needs = f"`{self.instruction.spelled}` needs a `.{kind.name}`"
            raise self.malformed(f"`{register.name}` is a `.{register.type.name}`, where {needs}")

    def bits(self, operand: Operand, kind: Type, *, wider: bool = False) -> Lane:
        """As an integer of the type's width. With `wider`, a register may have more."""
        c, integer = self.c, f"i{kind.bits}"
        match operand:
            case Register():
                self._fit(operand, kind, wider=wider)
                return self.frame.get(operand, self.instruction.row).resized(integer)
            case Immediate() if (bits := immediate_bits(operand, kind)) is not None:
                return c.constant(bits, integer)
            case Negated() if kind is PRED:
                return ~self.bits(operand.of, kind)
            case Symbol():
                return self.address_of(operand).resized(integer)
            case Name() if specials.is_special(operand.text):
                if (value := specials.read(c, self.target, operand.text)) is None:
                    raise Unsupported(f"`{operand.text}`")
                return value.resized(integer)
            case Name():
                raise self.malformed(f"`{operand.text}` is not declared")
            case Group("{", (only,)):
                return self.bits(only, kind, wider=wider)
            case _:
                raise self.malformed(f"`{self.instruction.spelled}` has an operand that is no `.{kind.name}`")

    def address_of(self, symbol: Symbol, *, is_generic: bool = False) -> Lane:
        of, unit = symbol.of, self.frame.unit
        if isinstance(of, Variable) and of.space in ("local", "param"):
            if of not in self.frame.locals:
                raise Unsupported(f"the address of `{of.name}`")
            return self.frame.locals[of] + symbol.offset
        if isinstance(of, Variable) and (of.space == "tex" or (of.is_extern and of.space != "shared")):
            raise Unsupported(f"the use of `{of.name}`, which another module defines,")
        return unit.address(self.c, of, is_generic=is_generic) + symbol.offset

    def value(self, operand: Operand, kind: Type) -> Lane:
        bits = self.bits(operand, kind)
        return bits.cast("bitcast", kind.kind) if kind.is_float and kind.lanes == 1 else bits

    def sources(self, *kinds: Type) -> Lanes:
        """All the operands after the result."""
        self.arity(len(kinds) + 1)
        return [self.value(operand, kind) for operand, kind in zip(self.operands[1:], kinds, strict=True)]

    def constant(self, operand: Operand) -> int:
        if not isinstance(operand, Immediate) or not isinstance(operand.value, int):
            raise self.malformed(f"`{self.instruction.spelled}` needs an integer constant")
        return operand.value

    def write(self, operand: Operand, value: Lane, extended_as: Type | None = None) -> None:
        """With `extended_as`, the register may be wider."""
        match operand:
            case Register():
                kind = extended_as or (PRED if value.bits == 1 else TYPES[f"b{value.bits}"])
                self._fit(operand, kind, wider=extended_as is not None)
                self.frame.set(operand, value.as_bits().resized(f"i{operand.type.bits}", signed=kind.is_signed))
            case Group("{", (only,)):
                self.write(only, value, extended_as)
            case Name() if operand is not SINK:
                raise self.malformed(f"`{operand.text}` is not a register that has been declared")
            case _ if operand is not SINK:
                raise self.malformed(f"`{self.instruction.spelled}` needs a register for its result")
            case _:
                pass

    def give(self, value: Lane, second: Lane | None = None) -> None:
        """`second` is for a result after `|`."""
        result = self.operands[0]
        if second and isinstance(result, Group) and result.bracket == "|":
            self.write(result.items[1], second)
            result = result.items[0]
        self.write(result, value)

    def elementwise(self, kind: Type, count: int, compute: Callable[..., Lane]) -> None:
        """Give `compute` of that many sources, for each element of a packed type."""
        columns = [unpacked(each.as_bits(), kind.kind) for each in self.sources(*[kind] * count)]
        self.give(packed([compute(*row) for row in zip(*columns, strict=True)]))


def unpacked(bits: Lane, kind: str) -> Lanes:
    """The lowest first."""
    width = Lane(bits.code, kind, "").bits
    return [(bits >> at if at else bits).from_bits(kind) for at in range(0, bits.bits, width)]


def packed(lanes: Sequence[Lane]) -> Lane:
    if len(lanes) == 1:
        return lanes[0]
    kind = f"i{sum(each.bits for each in lanes)}"
    whole = lanes[0].as_bits().resized(kind, signed=False)
    for at, lane in enumerate(lanes[1:], 1):
        whole |= lane.as_bits().resized(kind, signed=False) << at * lane.bits
    return whole


Meaning = Callable[[Op], None]
MEANINGS: Final[dict[tuple[str, bool], Meaning]] = {}
"""By the opcode, and whether it is only for float types."""


def means(opcodes: str, *, floats: bool = False) -> Callable[[Meaning], Meaning]:
    def enter(meaning: Meaning) -> Meaning:
        MEANINGS.update({(opcode, floats): meaning for opcode in opcodes.split()})
        return meaning

    return enter
