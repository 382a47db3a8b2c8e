"""How the runtime's functions are written, and how lowered code calls them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from qdlab.run.cpu.builder import Builder, Int, Lane
from qdlab.run.cpu.layout import Word


class Body(Builder):
    """Indexing gives the runtime's variables."""

    def __getitem__(self, word: Word) -> Lane:
        return self.emit("i64", f"load i64, ptr @{word.name}")

    def __setitem__(self, word: Word, value: Int) -> None:
        self.do(f"store {self.constant(0).like(value)}, ptr @{word.name}")

    def at(self, offset: Int) -> Lane:
        """The address of a place in the block."""
        return self.emit("i64", "load i64, ptr @base") + offset

    def get(self, address: Lane) -> Lane:
        return self.load("i64", address)

    def put(self, address: Lane, value: Int) -> None:
        self.store(address.like(value), address)


def has(bits: Lane, flag: Int) -> Lane:
    return ~(bits & flag).equals(0)


@dataclass(frozen=True)
class Routine:
    body: Callable[..., Lane | None]
    result: str
    parameters: tuple[str, ...]
    attributes: str

    @property
    def name(self) -> str:
        """All libraries share one table of symbols with libc."""
        return f"qd.{self.body.__name__}"

    @property
    def is_public(self) -> bool:
        return not self.body.__name__.startswith("_")

    def __call__(self, code: Builder, *arguments: Int) -> Lane:
        pairs = zip(arguments, self.parameters, strict=True)
        lanes = [each if isinstance(each, Lane) else code.constant(each, kind) for each, kind in pairs]
        return code.call(self.result, self.name, *lanes)


ROUTINES: Final[list[Routine]] = []


def routine(signature: str, attributes: str = "") -> Callable[[Callable[..., Lane | None]], Routine]:
    """The signature is as in `i64 i1 -> i64`. A routine whose name starts with `_` is the runtime's own."""
    parameters, _, result = signature.partition("->")

    def register(body: Callable[..., Lane | None]) -> Routine:
        ROUTINES.append(Routine(body, result.strip() or "void", tuple(parameters.split()), attributes))
        return ROUTINES[-1]

    return register
