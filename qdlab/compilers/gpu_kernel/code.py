"""The language's types, and the IR of one function as it is written."""

import ast
from collections.abc import Generator
from contextlib import contextmanager
from typing import Final, NamedTuple

from qdlab.errors import SourceError

INT, FLOAT, BOOL, NONE = "int", "float", "bool", "None"
SCALARS: Final = {
    **{f"{sign}{width}": f"i{width}" for sign in "iu" for width in (8, 16, 32)},
    INT: "i64",
    "u64": "i64",
    FLOAT: "double",
    "float32": "float",
    BOOL: "i1",
}
SPELLINGS: Final = {name: name for name in SCALARS} | {"i64": INT, "f64": FLOAT, "float64": FLOAT, "f32": "float32"}


class Outside(SourceError):
    """The program is outside the subset."""

    def __init__(self, where: ast.AST | int, reason: str) -> None:
        super().__init__(reason, where if isinstance(where, int) else getattr(where, "lineno", 1))


def unsupported(node: ast.AST) -> Outside:
    text = ast.unparse(node).partition("\n")[0][:60]
    return Outside(node, f"`{text}` is outside the subset that qdlab's own `@gpu.kernel` front end compiles")


class Value(NamedTuple):
    """A type is a scalar's name, or `list[T]`. A list points to its length and the address of its elements."""

    type: str
    text: str

    def __str__(self) -> str:
        return f"{ir_type(self.type)} {self.text}"

    @property
    def is_literal(self) -> bool:
        return self.text[:1] not in "%@"


def ir_type(kind: str) -> str:
    return "void" if kind == NONE else SCALARS.get(kind, "ptr")


def is_float(kind: str) -> bool:
    return kind.startswith(FLOAT)


def is_signed(kind: str) -> bool:
    return kind[0] == "i"


def element_of(kind: str) -> str | None:
    return kind[5:-1] if kind.startswith("list[") else None


class Code:
    def __init__(self) -> None:
        self.line = 0
        self.is_open = True
        """Whether control can reach the next instruction."""
        self.slots: list[tuple[str, int]] = []
        self.body: list[tuple[str, int]] = []
        self._count = 0

    def name(self, stem: str) -> str:
        self._count += 1
        return f"{stem if stem.isascii() else 'v'}.{self._count}"

    def do(self, text: str) -> None:
        if not self.is_open:
            self.body.append((f"{self.name('dead')}:", self.line))
        self.body.append((f"  {text}", self.line))
        self.is_open = not text.startswith(("br ", "ret ", "unreachable"))

    def get(self, kind: str, text: str) -> Value:
        self.do(f"{(name := '%' + self.name('t'))} = {text}")
        return Value(kind, name)

    def slot(self, stem: str, kind: str) -> str:
        self.slots.append((f"  {(name := '%' + self.name(stem))} = alloca {kind}", self.line))
        return name

    def jump(self, label: str) -> None:
        if self.is_open:
            self.do(f"br label %{label}")

    def start(self, label: str) -> None:
        self.jump(label)
        self.body.append((f"{label}:", self.line))
        self.is_open = True

    @contextmanager
    def counting(self, count: Value) -> Generator[tuple[Value, str, str]]:
        """A loop from 0. Gives its index, and the labels for `continue` and `break`."""
        slot, test, body, step, end = self.slot("count", "i64"), *map(self.name, ("for", "body", "next", "done"))
        self.do(f"store i64 0, ptr {slot}")
        self.start(test)
        index, line = self.get(INT, f"load i64, ptr {slot}"), self.line
        self.do(f"br {self.get(BOOL, f'icmp slt {index}, {count.text}')}, label %{body}, label %{end}")
        self.start(body)
        yield index, step, end
        self.line = line
        self.start(step)
        self.do(f"store {self.get(INT, f'add {index}, 1')}, ptr {slot}")
        self.jump(test)
        self.start(end)
