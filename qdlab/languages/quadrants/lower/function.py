"""One LLVM function in the making, and the values of the statements that it has lowered."""

import itertools
import struct
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple, TypeVar

import numpy as np

from qdlab.errors import CannotRun, IllFormed
from qdlab.ir.model import Op, Role
from qdlab.languages.quadrants.kernel import Compiling
from qdlab.languages.quadrants.layout import Trees
from qdlab.languages.quadrants.lower import runtime
from qdlab.languages.quadrants.lower.datatypes import Scalar, Type
from qdlab.run.cpu import layout

T = TypeVar("T")
Dual = Literal["forward", "reverse", "undone"]
"""`undone` is the forward launch of a reverse-mode kernel."""


class Number(NamedTuple):
    """One scalar: an LLVM name or literal."""

    scalar: Scalar
    text: str

    def __str__(self) -> str:
        return f"{self.scalar.llvm} {self.text}"

    @property
    def literal(self) -> int | None:
        return None if self.text[0] == "%" or self.scalar.is_float else int(self.text)


class Tensor(NamedTuple):
    """Any value. Tensors are always taken apart, so one table of meanings serves before `scalarize` and after it."""

    lanes: tuple[Number, ...]
    shape: tuple[int, ...] = ()


def constant(scalar: Scalar, value: float) -> Number:
    if not scalar.is_float:
        wrapped = int(value) % (1 << scalar.bits)
        negative = scalar.is_signed and wrapped >> (scalar.bits - 1)
        return Number(scalar, str(wrapped - (1 << scalar.bits) if negative else wrapped))
    with np.errstate(over="ignore"):
        rounded = np.array(value, "float32" if scalar.bits < 64 else "float64").astype(scalar.dtype)
    return Number(scalar, f"0x{struct.pack('>d', float(rounded)).hex().upper()}")


@dataclass
class Setting:
    """What all the functions of one kernel share."""

    compiling: Compiling
    trees: Trees
    slots: dict[Hashable, int] = field(default_factory=dict[Hashable, int])
    written: set[int] = field(default_factory=set[int])
    """The pointers that the front end made for a write. It makes one for each access, and later passes merge them."""
    scratch_end: dict[int, int] = field(default_factory=dict[int, int])
    """How many bytes of the temporaries and of the variables are in use, by the area's start."""
    observed: dict[int, int] = field(default_factory=dict[int, int])
    """The key under which each operation's values go to the machine's hook."""
    symbols: Iterator[int] = field(default_factory=itertools.count)
    """Numbers for the names of LLVM functions."""
    by_words: set[int] = field(default_factory=set[int])
    """The `quant_array` nodes whose loops are bit-vectorized, which a task does not print."""
    accumulations: frozenset[int] = frozenset()
    """The loads and stores that a `+=` or `-=` is made of, where that is not atomic."""
    may_overflow: frozenset[int] = frozenset()
    literals: dict[int, list[tuple[float, float]]] = field(default_factory=dict[int, list[tuple[float, float]]])
    """These two are what `probes` looks at: operations, and for a conversion, f32 constants with their meant values."""
    has_threads: bool = False
    """Whether a step may run on the machine's scheduler, which then has the heap."""
    is_edited: bool = False
    """Whether a statement may be one that the compiler would never print."""

    @property
    def arena_start(self) -> int:
        return layout.SIZE if self.has_threads else layout.HEAP

    @property
    def fast_math(self) -> bool:
        return self.compiling.options.get("fast_math") != "False"

    @property
    def on_gpu(self) -> bool:
        return self.compiling.options.get("arch") == "cuda"

    def slot(self, key: Hashable) -> int:
        if len(self.slots) >= runtime.MOST_SLOTS:
            raise CannotRun("it has too many arguments")
        return runtime.SLOTS + 8 * self.slots.setdefault(key, len(self.slots))


class Mode(NamedTuple):
    """What makes two compilations of the same statements differ."""

    jitter: bool = False
    """Floats are rounded at random."""
    watched: int | None = None
    """The operation whose indices are kept if it fails."""
    clamps: bool = False
    """`boundary="clamp"` is still implicit."""
    observes: bool = False
    journals: bool = False
    dual: Dual | None = None
    """Every float carries its derivative, for checking this kind of autodiff."""
    notices: bool = False
    """Whether signed arithmetic overflows is noted."""
    probes: bool = False
    """See the module of that name."""


class Loop(NamedTuple):
    op: int
    again: str
    out: str


@dataclass
class Threads:
    """Of a function that each of a GPU's threads runs."""

    arrays: dict[int, str]
    """The pointer to each array in shared memory, by the statement that declares it."""
    must_all_meet: str = "true"
    """Whether a thread that has written must not end while others wait at a barrier."""
    knows_its_block: bool = True
    corner: dict[int, str] = field(default_factory=dict[int, str])
    """The indices of the first cell that its block visits."""


Meaning = Callable[["Function", Op, str], object]
"""Lowers one statement, given the text after its name, and gives its value."""


class Function:
    def __init__(self, setting: Setting, mode: Mode, ops: Sequence[Op], meanings: Mapping[str, Meaning]) -> None:
        self.setting: Final = setting
        self.mode: Final = mode
        self.meanings: Final = meanings
        self.ops: Final = {op.id: op for op in ops}
        self.children: Final[dict[int, list[Op]]] = {}
        self.users: Final[dict[int, list[Op]]] = {}
        for op in ops:
            self.children.setdefault(op.parent, []).append(op)
            for operand in op.operands:
                self.users.setdefault(operand, []).append(op)
        self.values: Final[dict[int, object]] = {}
        self.tangents: Final[dict[int, object]] = {}
        self.loops: Final[list[Loop]] = []
        self.serial_loops: frozenset[int] = frozenset()
        self.threads: Threads | None = None
        self.variables_end = 0
        self.op = 0
        """The statement that is being lowered, which a fault names."""
        self.site: int | None = None
        """In a `qd.real_func`, the kernel's statement that calls it, which a fault names instead."""
        self.callees: dict[Hashable, str] = {}
        self.appendices: Final[list[str]] = []
        """The text of the functions that it calls."""
        self._entry: list[str] = []
        self._hoisted: dict[str, str] = {}
        self._lines: list[str] = []
        self._count = 0

    def text(self, name: str, parameters: Sequence[str] = ()) -> str:
        head = f"define void @{name}({', '.join(['ptr %arena', *parameters])}) {{"
        return "\n".join([*self.appendices, head, *self._entry, *self._lines, "ret void", "}\n"])

    def fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = self.fresh()
        self._lines.append(f"{name} = {instruction}")
        return name

    def number(self, scalar: Scalar, instruction: str) -> Number:
        return Number(scalar, self.let(instruction))

    def once(self, instruction: str) -> str:
        """The result of an instruction that is run at the function's start."""
        if instruction not in self._hoisted:
            self._hoisted[instruction] = name = self.fresh()
            self._entry.append(f"{name} = {instruction}")
        return self._hoisted[instruction]

    def variable(self, llvm_type: str) -> str:
        name = self.fresh()
        self._entry.append(f"{name} = alloca {llvm_type}, align 8")
        return name

    def slot(self, *key: Hashable) -> str:
        return self.once(f"getelementptr i8, ptr %arena, i64 {self.setting.slot(key)}")

    def given(self, *key: Hashable) -> str:
        """A word that the launch has filled in."""
        return self.once(f"load i64, ptr {self.slot(*key)}")

    def at(self, address: str) -> str:
        """An LLVM pointer into the arena, for an access that needs no check."""
        return self.let(f"getelementptr i8, ptr %arena, i64 {address}")

    def fail_if(self, condition: str, trap: runtime.Trap) -> None:
        if condition != "false":
            holds = self.let(f"xor i1 {condition}, true")
            self.do(f"call void @qd.require(i64 {self.op}, i1 {holds}, i64 {trap.value}, i64 0)")

    def start(self, label: str) -> None:
        """End the current block by going on to a new one."""
        self._lines += f"br label {label}", f"{label[1:]}:"

    def jump(self, label: str) -> None:
        self._lines += f"br label {label}", f"{self.fresh()[1:]}:"

    def end(self) -> None:
        self._lines += "ret void", f"{self.fresh()[1:]}:"

    def leave_unless(self, condition: str, label: str) -> None:
        following = self.fresh()
        self._lines += f"br i1 {condition}, label {following}, label {label}", f"{following[1:]}:"

    @contextmanager
    def when(self, condition: str) -> Generator[None]:
        end = self.fresh()
        self.leave_unless(condition, end)
        yield
        self.start(end)

    # Arithmetic on addresses and indices, as i64, folded where the operands are literals.

    def add(self, a: str, b: str | int) -> str:
        b = str(b)
        if a[0] != "%" and b[0] != "%":
            return str(int(a) + int(b))
        return a if b == "0" else b if a == "0" else self.let(f"add i64 {a}, {b}")

    def multiply(self, a: str, b: str | int) -> str:
        b = str(b)
        if a[0] != "%" and b[0] != "%":
            return str(int(a) * int(b))
        return "0" if "0" in (a, b) else a if b == "1" else self.let(f"mul i64 {a}, {b}")

    def digit(self, index: str, unit: int, count: int, limit: int) -> str:
        """`index // unit % count`, for an index below `limit`."""
        if count <= 1:
            return "0"
        index = index if unit == 1 else self.let(f"udiv i64 {index}, {unit}")
        return index if unit * count >= limit else self.let(f"urem i64 {index}, {count}")

    def below(self, index: str, limit: str | int) -> str:
        if index[0] != "%" and str(limit)[0] != "%":
            return "true" if 0 <= int(index) < int(limit) else "false"
        return self.let(f"icmp ult i64 {index}, {limit}")

    def both(self, a: str, b: str) -> str:
        return b if a == "true" else a if b == "true" else self.let(f"and i1 {a}, {b}")

    def is_written(self, pointer: int) -> bool:
        return any(
            user.operands[0] == pointer
            and (user.form.role & Role.WRITES or (user.form.kind == "shift ptr" and self.is_written(user.id)))
            for user in self.users.get(pointer, ())
        )

    def operand(self, op: Op, at: int, kind: type[T]) -> T:
        identity = op.operands[at]
        if identity not in self.values:
            raise IllFormed("it uses a value before its definition")
        value = self.values[identity]
        if not isinstance(value, kind):
            raise CannotRun(f"its operand is a `{self.ops[identity].form.kind}`")
        return value

    def scalar(self, op: Op, at: int) -> Number:
        lanes = self.operand(op, at, Tensor).lanes
        if len(lanes) != 1:
            raise CannotRun("it has a tensor for a scalar")
        return lanes[0]


def lanes_for(value: Tensor, kind: Type) -> tuple[Number, ...]:
    if len(value.lanes) not in (1, kind.lanes):
        raise CannotRun("its operands differ in shape")
    return value.lanes * (kind.lanes // len(value.lanes))
