"""Write one LLVM function as text. It has no phis: what crosses a branch goes through a slot."""

import itertools
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import Final

FLOAT_BITS: Final = {"f16": 16, "bf16": 16, "float": 32, "double": 64}
"""The kind of a scalar is one of these, or `iN`. Addresses are `i64`."""


def bits_of(kind: str) -> int:
    return FLOAT_BITS.get(kind) or int(kind[1:])


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def bytes_of(kind: str) -> int:
    return power_of_two((bits_of(kind) + 7) // 8)


def stored(kind: str) -> str:
    """Half-width floats travel as their bits, and are computed in wider types."""
    return "i16" if kind in ("f16", "bf16") else kind


class Lane:
    """One scalar. The operators are wrapping, signed integer arithmetic."""

    __slots__ = ("code", "kind", "known", "text")

    def __init__(self, code: "Builder", kind: str, text: str, known: int | None = None) -> None:
        self.code, self.kind, self.text, self.known = code, kind, text, known

    def __str__(self) -> str:
        return f"{stored(self.kind)} {self.text}"

    @property
    def bits(self) -> int:
        return bits_of(self.kind)

    @property
    def is_float(self) -> bool:
        return self.kind in FLOAT_BITS

    def like(self, other: "Int") -> "Lane":
        return other if isinstance(other, Lane) else self.code.constant(other, self.kind)

    def op(self, opcode: str, other: "Int") -> "Lane":
        return self.code.emit(self.kind, f"{opcode} {self}, {self.like(other).text}")

    def test(self, predicate: str, other: "Int") -> "Lane":
        return self.code.emit(
            "i1", f"{'fcmp' if self.is_float else 'icmp'} {predicate} {self}, {self.like(other).text}"
        )

    def cast(self, opcode: str, kind: str) -> "Lane":
        if stored(kind) == stored(self.kind):
            return Lane(self.code, kind, self.text, self.known)
        return self.code.emit(kind, f"{opcode} {self} to {stored(kind)}")

    def resized(self, kind: str, *, signed: bool = True) -> "Lane":
        return self.cast("trunc" if bits_of(kind) < self.bits else "sext" if signed else "zext", kind)

    def word(self) -> "Lane":
        """Its bits, in an i64."""
        return self.as_bits().resized("i64", signed=False)

    def as_bits(self) -> "Lane":
        return self.cast("bitcast", f"i{self.bits}")

    def from_bits(self, kind: str) -> "Lane":
        return self.resized(f"i{bits_of(kind)}", signed=False).cast("bitcast", kind)

    def select(self, yes: "Int", no: "Int") -> "Lane":
        model = yes if isinstance(yes, Lane) else no if isinstance(no, Lane) else self.code.constant(0)
        if self.known is not None:
            return model.like(yes if self.known else no)
        return self.code.emit(model.kind, f"select {self}, {model.like(yes)}, {model.like(no)}")

    def smin(self, other: "Int") -> "Lane":
        return (self < other).select(self, other)

    def smax(self, other: "Int") -> "Lane":
        return (self < other).select(other, self)

    def ult(self, other: "Int") -> "Lane":
        """Unsigned, so that it is a whole bounds check."""
        other = self.like(other)
        if self.known is not None and other.known is not None and other.known >= 0:
            return self.code.constant(0 <= self.known < other.known, "i1")
        return self.test("ult", other)

    def equals(self, other: "Int") -> "Lane":
        other = self.like(other)
        if self.known is not None and other.known is not None:
            return self.code.constant(self.known == other.known, "i1")
        return self.test("eq", other)

    def __add__(self, other: "Int") -> "Lane":
        other = self.like(other)
        if self.known is not None and other.known is not None:
            return self.like(self.known + other.known)
        return self if other.known == 0 else other if self.known == 0 else self.op("add", other)

    def __mul__(self, other: "Int") -> "Lane":
        other = self.like(other)
        if self.known is not None and other.known is not None:
            return self.like(self.known * other.known)
        return self if other.known == 1 else other if self.known == 1 else self.op("mul", other)

    def __sub__(self, other: "Int") -> "Lane":
        other = self.like(other)
        return self + -other.known if other.known is not None else self.op("sub", other)

    def __and__(self, other: "Int") -> "Lane":
        other = self.like(other)
        return self if other.known == -1 else other if self.known == -1 else self.op("and", other)

    def __or__(self, other: "Int") -> "Lane":
        other = self.like(other)
        if -1 in (self.known, other.known):
            return self.like(-1)
        return self if other.known == 0 else other if self.known == 0 else self.op("or", other)

    def __xor__(self, other: "Int") -> "Lane":
        return self.op("xor", other)

    def __lshift__(self, other: "Int") -> "Lane":
        return self.op("shl", other)

    def __rshift__(self, other: "Int") -> "Lane":
        """Unsigned."""
        return self.op("lshr", other)

    def __invert__(self) -> "Lane":
        return self.op("xor", -1) if self.known is None else self.like(~self.known)

    def __lt__(self, other: "Int") -> "Lane":
        other = self.like(other)
        if self.known is not None and other.known is not None:
            return self.code.constant(self.known < other.known, "i1")
        return self.test("slt", other)

    def __gt__(self, other: "Int") -> "Lane":
        return self.like(other) < self

    def __le__(self, other: "Int") -> "Lane":
        return ~(self > other)

    def __ge__(self, other: "Int") -> "Lane":
        return ~(self < other)


Int = Lane | int
Lanes = list[Lane]


class Slots:
    """Variables for a row of lanes."""

    def __init__(self, code: "Builder", kinds: Sequence[str]) -> None:
        self._code = code
        self._slots = [(kind, code.slot(kind)) for kind in kinds]

    def get(self) -> Lanes:
        return [self._code.emit(kind, f"load {stored(kind)}, ptr {slot}") for kind, slot in self._slots]

    def set(self, lanes: Sequence[Lane]) -> None:
        for lane, (_, slot) in zip(lanes, self._slots, strict=True):
            self._code.do(f"store {lane}, ptr {slot}")


class Variable:
    def __init__(self, first: Lane) -> None:
        self._slots, self._model = first.code.variables([first]), first

    def get(self) -> Lane:
        return self._slots.get()[0]

    def set(self, value: Int) -> None:
        self._slots.set([self._model.like(value)])


class Builder:
    def __init__(
        self, name: str, parameters: Sequence[str], declarations: dict[str, str], result: str = "void"
    ) -> None:
        self.name, self.result = name, result
        self.lines: list[str] = []
        self.parameters = [Lane(self, kind, f"%p{at}") for at, kind in enumerate(parameters)]
        self._declarations = declarations
        self._numbers = itertools.count()
        self._slots: list[tuple[str, str]] = []

    def text(self, linkage: str = "internal", attributes: str = "") -> str:
        head = f"define {linkage} {self.result} @{self.name}({', '.join(map(str, self.parameters))}) {attributes} {{"
        slots = [f"{name} = alloca {stored(kind)}" for name, kind in self._slots]
        return "\n".join([head, *slots, *self.lines, "ret void" if self.result == "void" else "unreachable", "}"])

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def emit(self, kind: str, instruction: str) -> Lane:
        name = f"%t{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return Lane(self, kind, name)

    def constant(self, bits: int, kind: str = "i64") -> Lane:
        width = bits_of(kind)
        half = 1 << (width - 1)
        signed = (bits + half) % (2 * half) - half
        if kind in ("float", "double"):
            return Lane(self, kind, f"bitcast (i{width} {signed} to {kind})")
        return Lane(self, kind, str(signed), signed)

    def call(self, kind: str, function: str, *arguments: Int) -> Lane:
        lanes = [each if isinstance(each, Lane) else self.constant(each) for each in arguments]
        if function not in self._declarations:
            kinds = ", ".join(stored(lane.kind) for lane in lanes)
            self._declarations[function] = f"declare {stored(kind)} @{function}({kinds})"
        instruction = f"call {stored(kind)} @{function}({', '.join(map(str, lanes))})"
        if kind != "void":
            return self.emit(kind, instruction)
        self.do(instruction)
        return Lane(self, kind, "")

    def address_of(self, symbol: str) -> Lane:
        return Lane(self, "i64", f"ptrtoint (ptr {symbol} to i64)")

    def pointer(self, address: Lane) -> Lane:
        return address.cast("inttoptr", "ptr")

    def load(self, kind: str, address: Lane) -> Lane:
        if kind != "i64" and bits_of(kind) != 8 * bytes_of(kind):
            return self.load(f"i{8 * bytes_of(kind)}", address).resized(kind)
        return self.emit(kind, f"load {stored(kind)}, {self.pointer(address)}, align 1")

    def store(self, lane: Lane, address: Lane) -> None:
        whole = lane if lane.is_float else lane.resized(f"i{8 * bytes_of(lane.kind)}", signed=False)
        self.do(f"store {whole}, {self.pointer(address)}, align 1")

    def memset(self, address: Lane, byte: Int, size: Int) -> None:
        byte = self.constant(0, "i8").like(byte)
        self.call("void", "llvm.memset.p0.i64", self.pointer(address), byte, size, self.constant(0, "i1"))

    def memmove(self, target: Lane, source: Lane, size: Int) -> None:
        ends = self.pointer(target), self.pointer(source)
        self.call("void", "llvm.memmove.p0.p0.i64", *ends, size, self.constant(0, "i1"))

    def slot(self, kind: str) -> str:
        self._slots.append((name := f"%s{next(self._numbers)}", kind))
        return name

    def variables(self, lanes: Sequence[Lane]) -> Slots:
        slots = Slots(self, [lane.kind for lane in lanes])
        slots.set(lanes)
        return slots

    def variable(self, first: Int) -> Variable:
        return Variable(first if isinstance(first, Lane) else self.constant(first))

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        """Fall into a new block."""
        self.lines += (f"br label %{label}", f"{label}:")

    def leave(self, terminator: str) -> None:
        """End the block. Anything that follows is dead."""
        self.lines += (terminator, f"{self.label()}:")

    def jump(self, label: str) -> None:
        self.leave(f"br label %{label}")

    def jump_if(self, condition: Lane, label: str) -> None:
        otherwise = self.label()
        self.lines += (f"br {condition}, label %{label}, label %{otherwise}", f"{otherwise}:")

    def ret(self, result: Lane | None = None) -> None:
        self.leave(f"ret {result or 'void'}")

    @contextmanager
    def when(self, condition: Lane) -> Generator[None]:
        after = self.label()
        self.jump_if(~condition, after)
        yield
        self.start(after)

    @contextmanager
    def forever(self) -> Generator[str]:
        """Gives the label that leaves the loop."""
        head, after = self.label(), self.label()
        self.start(head)
        yield after
        self.lines += (f"br label %{head}", f"{after}:")

    @contextmanager
    def repeat(self, count: Int) -> Generator[Lane]:
        counter, head, after = self.variables([self.constant(0)]), self.label(), self.label()
        self.start(head)
        (index,) = counter.get()
        self.jump_if(index.test("sge", count), after)
        yield index
        counter.set([index + 1])
        self.lines += (f"br label %{head}", f"{after}:")
